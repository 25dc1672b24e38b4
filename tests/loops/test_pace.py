"""Samples grow rarer only where further ones would tell little."""

import pytest

from simloader.capture.loop_profile.profile import enough_samples
from simloader.capture.stages.sampler import StageSampler
from simloader.trace.loop_rows import DATA, NO_LOADER, SAVING, START_UP, STEP, USUAL, LoopLine

FEW, ALL = 50, 3000


def line(kind, time_s, number=1, phase=USUAL, loader=0):
    return LoopLine(kind, "", "train.py", number, phase, loader, time_s, 0.0)


@pytest.mark.parametrize(
    ("lines", "samples", "are_waits_timed", "enough"),
    [
        ([line(STEP, 6), line(STEP, 4, 2)], 500, True, FEW),
        ([line(STEP, 10)], 8, True, ALL),
        ([line(STEP, 9), line(SAVING, 1)], 500, True, ALL),
        ([line(STEP, 8), line(STEP, 2, loader=1)], 500, True, ALL),
        ([line(STEP, 5), line(DATA, 5)], 500, True, FEW),
        ([line(STEP, 5), line(DATA, 5)], 500, False, ALL),
        ([line(STEP, 0.1), line(DATA, 9.9)], 500, True, ALL),
        ([line(DATA, 10)], 500, False, ALL),
        ([line(STEP, 9, phase=START_UP, loader=NO_LOADER), line(STEP, 1)], 500, True, 10 * FEW),
    ],
)
def test_only_a_loop_of_one_part_needs_few_samples(lines, samples, are_waits_timed, enough):
    assert enough_samples(lines, samples, 10.0, are_waits_timed) == pytest.approx(enough)


@pytest.mark.parametrize(
    ("epoch", "fetches_s", "interval_s"),
    [
        (None, [1.0] * 50, 0.004),
        (0, [1.0] * 50, 0.004),
        (99, [0.001] * 50 + [60.0], 0.008),
        (99, [0.1] * 99, 0.02),
        (99, [9.0] * 99, 0.05),
    ],
)
def test_known_stages_are_still_sampled_within_each_fetch(epoch, fetches_s, interval_s):
    sampler = StageSampler(0.004, print, True, epoch)
    for fetch_s in fetches_s:
        sampler.take(fetch_s)
    assert sampler.interval_s == pytest.approx(interval_s, rel=0.01)
