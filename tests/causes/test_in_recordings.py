"""What plain recordings show: epochs that repeat, a dataset's cache, the same batches, and the names of stages."""

import random
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

import simloader
from simloader.capture.stages.expressions import expression_at
from simloader.capture.system.heartbeat import Card
from simloader.hangs.hang_report import Frame
from simloader.hangs.process_state import ProcessState
from simloader.hangs.retry_loop import retry_loop

Samples = runpy.run_path(str(Path(__file__).with_name("datasets_of_each_kind.py")))["Samples"]


def recorded(path, loader, epochs=1, before=lambda _: None, **options):
    with simloader.record(path, **options) as recording:
        for epoch in range(epochs):
            before(epoch)
            for _ in loader:
                pass
    return recording


def codes(recording):
    return [finding.code for finding in recording.run.summary.findings]


@pytest.mark.parametrize("is_told", [False, True])
def test_a_sampler_that_is_not_told_the_epoch(tmp_path, is_told):
    sampler = DistributedSampler(range(200), 1, 0)
    loader = DataLoader(range(200), 10, sampler=sampler)
    recording = recorded(tmp_path / "rec", loader, 2, lambda epoch: sampler.set_epoch(epoch * is_told))
    assert ("repeated-epochs" in codes(recording)) != is_told


class Drawn:
    def __init__(self, is_shared):
        self.epoch = torch.zeros(1).share_memory_() if is_shared else torch.zeros(1)

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return index + 100 * int(self.epoch)


class DrawnStream(Drawn, IterableDataset):
    def __iter__(self):
        return map(self.__getitem__, range(16))


@pytest.mark.parametrize("kind", [Drawn, DrawnStream])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_change_that_persistent_workers_miss(tmp_path, kind, is_shared):
    loader = DataLoader(dataset := kind(is_shared), 4, num_workers=1, persistent_workers=True)
    assert ("repeated-epochs" in codes(recorded(tmp_path / "rec", loader, 2, dataset.epoch.fill_))) != is_shared


def test_a_global_that_has_an_attributes_name_is_no_change(tmp_path, monkeypatch):
    def count(epoch):
        monkeypatch.setitem(globals(), "epoch", epoch)

    loader = DataLoader(Drawn(False), 4, num_workers=1, persistent_workers=True)
    assert "repeated-epochs" not in codes(recorded(tmp_path / "rec", loader, 2, count))


def test_a_generator_in_a_closure_is_named(tmp_path):
    chance = random.Random(1)
    loader = DataLoader(Samples(lambda _: chance.random() + random.random(), 32), 4, num_workers=2)
    (finding,) = (each for each in recorded(tmp_path / "r", loader).run.summary.findings if "random" in each.code)
    assert "`chance in dataset.load`" in finding.message


def spin(index):
    until_s = time.thread_time() + 0.002
    while time.thread_time() < until_s:
        pass
    return index


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_fit_keeps_a_first_epochs_cost_apart_from_a_cached_ones(tmp_path, is_cached):
    seen = {}
    load = (lambda index: seen[index] if index in seen else seen.setdefault(index, spin(index))) if is_cached else spin
    recorded(tmp_path / "rec", DataLoader(Samples(load, 64), 4, shuffle=True), 3)
    data = simloader.simulate(tmp_path / "rec").scenario.data
    assert (data.cached_share > 0.5) == is_cached and data.sample_cpu.mean > 0.0019


@pytest.mark.parametrize(
    ("load", "seed", "is_same", "says"),
    [
        (lambda index: torch.tensor([index]), 0, True, "the same batches"),
        (lambda index: torch.tensor([index + 1]), 0, False, "batches differ"),
        (lambda index: torch.tensor([index]), 1, None, "different orders"),
    ],
)
def test_compare_tells_whether_the_batches_are_the_same(tmp_path, load, seed, is_same, says):
    def loader(load, seed):
        return DataLoader(Samples(load, 200), 4, shuffle=True, generator=torch.Generator().manual_seed(seed))

    before = recorded(tmp_path / "before", loader(lambda index: np.array([index]), 0))
    comparison = simloader.compare(before, recorded(tmp_path / "after", loader(load, seed)))
    assert comparison.same_batches is is_same and says in comparison.verdict


class Asking:
    """Notes the expression from which it is called."""

    def note(self, *_):
        frame = sys._getframe(1)  # noqa: SLF001
        self.name = expression_at(frame.f_code, frame.f_lasti)
        return self

    __getitem__ = __matmul__ = note

    def frames(self):
        frame = sys._getframe(1)  # noqa: SLF001
        self.name = expression_at(frame.f_code, frame.f_lasti)
        yield self

    __iter__ = frames


def loops(video):
    for _ in enumerate(video.frames()):
        pass


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (loops, "video.frames"),
        (lambda video: [each for each in video.frames()][0], "video.frames"),  # noqa: C416, RUF015
        (lambda video: [0 for _ in enumerate(video)], "a loop over video"),
        (lambda video: [0 for _ in video], "a loop over video"),
        (lambda linalg: str(linalg.note()).upper(), "linalg.note"),
        (lambda table: id(table["a secret"]), "table[...]"),
        (lambda basis: id(basis @ basis), "basis @ basis"),
    ],
)
def test_a_stage_is_named_for_the_expression_under_way(use, name):
    use(asking := Asking())
    assert asking.name == name


@pytest.mark.slow
def test_a_librarys_stage_has_the_users_line(tmp_path):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"number": [list(range(300))] * 300})
    table[0]  # Its first use imports much.

    def load(_):
        return len(table[:]["number"])

    stages = recorded(tmp_path / "rec", DataLoader(Samples(load, 48), 4), stages=True).run.stages
    rows = {stage.name: stage for stage in stages}["datasets: formatting rows"]
    assert (rows.file, rows.line) == (__file__, load.__code__.co_firstlineno + 1)


LOOPS = {
    "draws": "while True:\n    crop = rng.integers(9)",
    "converges": "while error > 1e-9:\n    error = step()",
    "streams": "while True:\n    yield rng.random()",
    "is bounded": "for _ in range(9):\n    crop = rng.integers(9)",
}


@pytest.mark.parametrize(
    ("loop", "usual_s", "is_overdue", "is_found"),
    [
        ("draws", 0.001, False, True),
        ("draws", 1.0, False, False),
        ("draws", 1.0, True, True),
        ("converges", 0.001, False, False),
        ("converges", 1.0, True, False),
        ("streams", 0.001, True, False),
        ("is bounded", 0.001, True, False),
    ],
)
def test_a_worker_that_spins_on_one_sample(tmp_path, loop, usual_s, is_overdue, is_found):
    (file := tmp_path / "data.py").write_text(LOOPS[loop])
    card = Card(1, 1, 0, False, time.monotonic() - 100, [], [], ["/lib"])
    seen = {"frames": [Frame(str(file), 2, "load", "")], "first_fetch_s": usual_s, "sample": "sample 7"}
    found = retry_loop([ProcessState(card, "computing", **seen)], 10.0, is_overdue)
    assert bool(found) == is_found
    assert not found or "Worker 1 retries sample 7 without end, in the loop at data.py:1" in found.sentence


def test_a_real_worker_tells_its_sample_and_the_error_that_it_swallows():
    def load(index):
        while True:
            try:
                return 1 / (index - 5)
            except ZeroDivisionError:
                time.sleep(60)

    with pytest.raises(simloader.HangError) as caught:
        simloader.calibrate(DataLoader(Samples(load, 8), 4), hang_after=1.5, progress=False)
    assert caught.value.code == "retry-loop"
    assert "sample 5" in str(caught.value) and "ZeroDivisionError" in str(caught.value)


@pytest.mark.slow
def test_a_calibration_runs_the_experiments(loaders, tmp_path):
    scenario = simloader.calibrate(loaders["caches_in_dictionary"](tmp_path), budget=2, step_time=0, progress=False)
    assert scenario.data.cached_share > 0.5 and scenario.trainer.epochs > 1
    assert "cache-lost" in [finding.code for finding in simloader.simulate(scenario).summary.findings]


def test_a_sample_that_is_cheaper_without_workers_is_not_taken_for_a_cached_one():
    def load(index):
        return spin(index) if get_worker_info() else index

    scenario = simloader.calibrate(DataLoader(Samples(load, 64), 4), budget=2, step_time=0, progress=False)
    assert not scenario.data.cached_share and scenario.trainer.epochs == 1
