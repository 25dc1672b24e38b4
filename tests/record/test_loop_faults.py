"""Faults in how a program iterates its loader."""

import itertools
import runpy
import time
from itertools import cycle as repeated
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import simloader
from simloader.advice.findings.memory_growth import Growth, LoopMemoryGrowth
from simloader.trace.patterns import rise_of_waits
from simloader.trace.recording_reader import read_recording
from simloader.trace.tables import Trace, batch_table
from simloader.views.layout.blocks import Layout
from simloader.views.layout.terminal import as_text
from simloader.views.layout.wait_strip import wait_strips

Yielding = runpy.run_path(str(Path(__file__).with_name("faulty.py")))["Yielding"]


def messages(summary):
    return {each.code: each.message for each in summary.findings}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_new_iterator_for_every_step_is_one_epoch_with_steps(tmp_path, workers):
    loader = DataLoader(range(1000), batch_size=4, num_workers=workers)
    with simloader.record(tmp_path / "rec") as recording:
        for _ in range(8):
            next(iter(loader))
            time.sleep(0.02)
    summary = recording.run.summary
    assert "made 8 iterators" in messages(summary)["iterator-restarts"] and "same first batch" in str(summary.findings)
    assert (summary.batches, len(summary.epoch_s)) == (8, 1) and "The loader keeps up." not in summary.verdict
    assert recording.run.fit().trainer.step_s >= 0.019


def test_epochs_that_have_one_batch_are_no_restarts(tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        for _ in range(8):
            list(DataLoader(range(4), batch_size=4))
    assert "iterator-restarts" not in messages(recording.run.summary)


def test_the_gain_of_keeping_an_iterator():
    """Each batch takes 80 ms and a step 20 ms. Kept, two workers give a batch every 40 ms."""
    scenario = simloader.simulate(sample_time=0.01, batch_size=8, num_workers=2, step_time=0.02).scenario
    scenario = scenario.replace(epochs=100, max_batches=1).but(origin=simloader.scenario.schema.Origin())
    scenario = scenario.edit(origin={"restarts_iterator": True}, loader={"prefetch_factor": 1})
    restarting_s = simloader.simulate(scenario).summary.total_s
    kept_s = simloader.simulate(scenario, epochs=1, max_batches=100).summary.total_s
    assert restarting_s > 2 * kept_s
    assert f"{restarting_s / kept_s:.1f}x as fast" in simloader.simulate(scenario).summary.verdict
    assert simloader.tune(scenario).remedies[0].code == "keep-iterator"


@pytest.mark.parametrize(("shards", "idle"), [(1, "2 of 3 workers"), (3, None)])
def test_too_few_shards_show_without_the_end_of_an_epoch(tmp_path, shards, idle):
    stream = Yielding(lambda worker, _: itertools.count(worker, 3) if worker < shards else ())
    with simloader.record(tmp_path / "rec") as recording:
        list(itertools.islice(DataLoader(stream, batch_size=4, num_workers=3), 12))
    found = messages(recording.run.summary)
    assert idle in found["idle-workers"] if idle else "idle-workers" not in found
    assert recording.run.fit().data.shards == (1 if idle else None)


def test_more_shards_are_a_what_if_and_a_remedy():
    settings = {"kind": "iterable", "samples": 4800, "sample_time": 0.01, "batch_size": 8, "step_time": 0.001}
    one = simloader.simulate(**settings, shards=1, num_workers=6)
    assert "only 1 shard for 6 workers" in one.summary.verdict and "torage" not in one.summary.verdict
    six = simloader.simulate(one.scenario, shards=6)
    assert (one.summary.total_s, six.summary.total_s) == pytest.approx((48, 8), rel=0.01)
    assert simloader.tune(one.scenario).remedies[0].code == "more-shards"


def forever(loader):
    while True:
        yield from loader


@pytest.mark.parametrize("name", ["plain", "renamed", "generator"])
def test_itertools_cycle_is_recognized(tmp_path, name):
    with simloader.record(tmp_path / "rec"):
        if name == "plain":
            batches = itertools.cycle(DataLoader(range(8)))
        elif name == "renamed":
            batches = repeated(DataLoader(range(8)))
        else:
            batches = forever(DataLoader(range(8)))
        next(batches)
    is_cycled = read_recording(tmp_path / "rec").loaders[0].ranks[0].row.is_cycled
    message = LoopMemoryGrowth(Growth(1e9, 1e7), 4e9, 400, True, False, is_cycled).sentence
    assert ("yield from loader" in message, ".clone()" in message) == (name != "generator", name == "generator")


def batches_with(waits_s, epochs=1):
    count = len(waits_s)
    columns = {"wait_s": np.tile(waits_s, epochs), "step_s": np.full(count * epochs, 0.05)}
    return batch_table(columns | {"batch": np.tile(np.arange(count), epochs), "epoch": np.repeat(range(epochs), count)})


@pytest.mark.parametrize("epochs", [1, 4])
def test_waits_that_rise_late_are_found_and_drawn(epochs):
    batches = batches_with(np.where(np.arange(600) < 480, 0.001, 0.08), epochs)
    rise = rise_of_waits(batches)
    assert (batches["batch"][rise.place], rise.after_s) == pytest.approx((480, 0.08), rel=0.02)
    whole_run = as_text(Layout.of(wait_strips(Trace("measured", batches, (1.0,) * epochs), 3)[0]))
    assert f"whole run of {600 * epochs:,} batches" in whole_run and whole_run.splitlines()[1].endswith("█")


def test_uneven_and_periodic_waits_do_not_rise():
    random = np.random.default_rng(0)
    for _ in range(30):
        assert rise_of_waits(batches_with(random.lognormal(-4, 1.5, 400))) is None
    assert rise_of_waits(batches_with(np.where(np.arange(400) % 50 == 49, 2.0, 0.0))) is None
