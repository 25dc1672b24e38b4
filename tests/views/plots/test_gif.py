import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import simloader
from simloader.trace.summary import Summary
from simloader.views.plots.gif import gif_of


@pytest.mark.slow
def test_a_long_verdict_wraps_and_leaves_the_picture_below_it_alone():
    short = simloader.simulate("every-nth", samples=4).showing
    long = replace(short, summary=Summary(short.summary, verdict="The loop waits for its many batches. " * 15))
    first, second = (
        np.asarray(Image.open(io.BytesIO(gif_of(each, each.scenes[0])[0])).convert("L")) < 160 for each in (short, long)
    )
    assert len(second) > len(first) and not second[:, -10:].any()
    assert (first[-450:] != second[-450:]).mean() < 0.03
