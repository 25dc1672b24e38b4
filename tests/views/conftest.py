import numpy as np
import pytest

import simloader
from simloader.trace.tables import Trace, batch_table


@pytest.fixture
def every_nth():
    return simloader.simulate("every-nth")


@pytest.fixture
def real_run():
    """Makes a run that has no scenario, from the few columns that its source would know."""

    def make(kind="measured", total_s=np.nan, **columns):
        return simloader.Run(Trace(kind, batch_table(columns), (total_s,)))

    return make
