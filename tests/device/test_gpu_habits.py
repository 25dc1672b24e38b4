"""What programs on a GPU do that others do not: compile again, copy in a stream, and step several optimizers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils.data import DataLoader

import simloader
from simloader.capture import patches
from simloader.capture.loaders import adapters, optimizer_steps
from simloader.capture.meter.device_clock import DeviceClock
from simloader.capture.trial import control
from simloader.trace.steady_state import find_warm_up


def steps_with(pauses, length=60):
    steps_s = np.full(length, 0.02)
    steps_s[list(pauses)] += 4
    return steps_s


@pytest.mark.parametrize("pauses", [[2], [30], [59], [5, 41], [3, 6, 7, 12]])
def test_rare_pauses_are_counted_once_wherever_they_fall(pauses):
    found = find_warm_up(steps_with(pauses))
    assert found.pauses_s == approx(dict.fromkeys(pauses, 4)) and found.extra_s == approx(4 * len(pauses))


@pytest.mark.parametrize("pauses", [range(9, 60, 10), [4, 19, 25, 47]])
def test_pauses_that_keep_coming_are_part_of_the_step(pauses):
    found = find_warm_up(steps_with(pauses))
    assert not found.pauses_s and found.extra_s == 0


@pytest.mark.parametrize("paused", [3, 4, 9])
def test_a_pause_does_not_use_up_the_time_for_timing_steps(monkeypatch, paused):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(control, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    progress = control.Progress()
    while not progress.is_step_known:
        clock.now_s += (step_s := 20 if progress.cycles == paused else 0.1)
        progress.add(step_s, True)
    assert 23 <= progress.cycles <= 27


def test_a_recorded_pause_is_named_and_stays_out_of_the_step(device, tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        for number, _ in enumerate(DataLoader(range(14))):
            device.launch(1.5 if number == 6 else 0.02)
            device.wait()
    scenario = recording.run.fit()
    assert scenario.trainer.first_step_time > 1.2 and max(scenario.trainer.step_time.values) < 1
    for summary in (recording.run.summary, simloader.simulate(scenario).summary):
        assert "The 7th step paused" in {each.code: each.message for each in summary.findings}["rare-pause"]


@pytest.mark.parametrize(
    ("begins_in", "asks_in", "trains_in", "has_optimizer"),
    [("main", "copy", "main", False), ("copy", "copy", "main", True), ("main", "side", "side", False)],
)
def test_the_stream_that_trains_is_timed(
    stand_in, device, monkeypatch, request, begins_in, asks_in, trains_in, has_optimizer
):
    """On a clock that the test moves: a batch takes 40 ms to load, behind a step of 50 ms."""
    time_ = SimpleNamespace(now_s=1.0, monotonic=lambda: time_.now_s)
    time_.sleep = lambda seconds: setattr(time_, "now_s", time_.now_s + seconds)
    monkeypatch.setattr(stand_in, "time", time_)
    request.addfinalizer(patches.restore_all)
    streams, clock = {name: stand_in.Stream(device) for name in ("main", "copy", "side")}, DeviceClock(0)
    optimizer_steps.watch()
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    for batch in range(30):
        with device.using(streams[asks_in if batch else begins_in]):
            clock.ask()
        with device.using(streams[asks_in]):
            time_.sleep(0.04)
            clock.deliver(batch)
        with device.using(streams[trains_in]):
            device.launch(0.05)
            if has_optimizer:
                optimizer.step()
    time_.sleep(9)
    rows = clock.finished_rows()[2:]
    assert [(row.idle_s, row.step_s) for row in rows] == [approx((0, 0.05))] * 27


def test_the_frameworks_own_count_says_when_training_ends(monkeypatch):
    """DeepSpeed steps a torch optimizer once for each group of parameters, here three."""
    progress, near = control.Progress(), []
    for step in range(100):
        monkeypatch.setattr(optimizer_steps, "count", 3 * step)
        monkeypatch.setattr(adapters, "updates_left", lambda left=100 - step: left)
        if not step:
            progress.count_updates_left()
        near.append(progress.is_last_step_near)
    assert near.index(True) == 99
