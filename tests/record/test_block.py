"""`with simloader.record():`, and the recordings that it leaves."""

import gc
import json
import multiprocessing
import os
import shutil
import signal
import time
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, dataloader

import simloader
from simloader import capture
from simloader.api.recorded_run import open_recording
from simloader.api.recording import record
from simloader.capture.inspection.contents import plain_indices
from simloader.capture.meter import loop_meter
from simloader.trace import rows
from simloader.trace.row_files import RowFile
from simloader.trace.row_lines import line_of


class Sleepy(Dataset):
    def __init__(self, length=40, sample_s=0.002, slow_index=None):
        self.length = length
        self.sample_s = sample_s
        self.slow_index = slow_index

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0.4 if index == self.slow_index else self.sample_s)
        return index


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with record(tmp_path_factory.mktemp("block") / "rec") as recording:
        for _ in DataLoader(Sleepy(120, 0.01), batch_size=4, num_workers=2):
            time.sleep(0.002)
    return recording


def test_every_batch_is_recorded_with_its_fetch(recorded):
    batches = recorded.run.batches
    assert (list(batches.worker), list(batches.samples)) == ([0, 1] * 15, [4] * 30)
    moments_s = batches[["dispatched_s", "started_s", "ready_s", "delivered_s"]].to_numpy(float)
    assert (np.diff(moments_s) >= 0).all() and batches[["cpu_s", "read_s", "wait_s", "step_s"]].notna().all(axis=None)


def test_the_loops_memory_is_recorded(tmp_path):
    peaks_bytes, held = [], []
    for name in ("before", "after"):
        with record(tmp_path / name) as recording:
            list(DataLoader(range(3)))
        peaks_bytes.append(recording.run.summary.peak_memory_bytes)
        held.append(np.ones(200_000_000, np.uint8))
    assert peaks_bytes[1] - peaks_bytes[0] == pytest.approx(200e6, rel=0.2)


def test_torch_is_left_as_it_was_and_a_dropped_iterator_still_stops_its_workers(tmp_path):
    kinds = (dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter)
    before = [dict(vars(kind)) for kind in kinds]
    gc.disable()
    try:
        with record(tmp_path / "rec"):
            iterator = iter(DataLoader(Sleepy(), num_workers=2))
            workers = iterator._workers
            assert type(iterator) is kinds[1] and next(iterator) == 0
            del iterator
            assert not any(worker.is_alive() for worker in workers)
            with pytest.raises(simloader.InputError, match="already"), record(tmp_path / "other"):
                pass
    finally:
        gc.enable()
    assert [dict(vars(kind)) for kind in kinds] == before


@pytest.mark.skipif(torch.__version__ < "2.6", reason="in_order needs torch 2.6")
def test_batches_out_of_order_keep_their_own_fetches(tmp_path):
    with record(tmp_path / "rec") as recording:
        order = [int(batch[0]) // 4 for batch in DataLoader(Sleepy(slow_index=5), 4, num_workers=2, in_order=False)]
    batches = recording.run.batches
    assert list(batches.task) == order
    # A sleep never ends early, however busy the machine is.
    assert 1 in set(batches.task[batches.ready_s - batches.started_s >= 0.4])


def test_persistent_workers_and_epochs_that_are_left_early(tmp_path):
    loader = DataLoader(Sleepy(), batch_size=2, num_workers=2, persistent_workers=True)
    with record(tmp_path / "rec") as recording:
        for _ in range(3):
            assert len(list(zip(range(5), loader, strict=False))) == 5
    assert list(recording.run.batches.samples) == [2] * 15
    assert recording.run.fit().trainer.max_batches == 5
    with record(tmp_path / "again") as again:
        assert len(list(loader)) == 20
    with pytest.raises(simloader.InputError, match="belong to an earlier recording"):
        again.loader(0)


def test_stop_after_leaves_the_block(tmp_path):
    with record(tmp_path / "rec", stop_after=7) as recording:
        while True:
            list(DataLoader(Sleepy(5)))
    assert recording.run.summary.batches == 7


def test_a_fault_of_the_recorder_is_reported_and_changes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop_meter.Epoch, "deliver", lambda *_: 1 / 0)
    with record(tmp_path / "rec"):
        assert [int(batch) for batch in DataLoader(Sleepy(5), num_workers=1)] == [0, 1, 2, 3, 4]
    assert "The recording is incomplete" in capsys.readouterr().err


def test_what_a_signal_handler_raises_is_not_swallowed(tmp_path, monkeypatch):
    def handler(*_):
        raise TimeoutError

    monkeypatch.setattr(loop_meter.Epoch, "deliver", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError), record(tmp_path / "rec"):
            list(DataLoader(Sleepy(5)))
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("workers", [0, 2])
def test_memory_and_disk_are_bounded_and_the_totals_are_the_whole_runs(tmp_path, workers):
    loader = DataLoader(range(250), collate_fn=list, num_workers=workers, persistent_workers=workers > 0)
    sizes_bytes = []
    with record(tmp_path / "rec", max_size="128kB") as recording:
        tracemalloc.start()
        for _ in range(8):
            assert sum(1 for _ in loader) == 250
            # The loop's profile grows with the code that it meets, and not with the batches.
            meter = [
                tracemalloc.Filter(True, f"{capture.__path__[0]}/*"),
                tracemalloc.Filter(False, "*/loop_profile/*"),
                tracemalloc.Filter(False, "*/thread_stacks.py"),
            ]
            gc.collect()  # This empties Python's lists of freed tuples, which count as allocated.
            own = tracemalloc.take_snapshot().filter_traces(meter)
            sizes_bytes.append(sum(trace.size for trace in own.traces))
        tracemalloc.stop()
    # A look may catch rows on their way to the disk.
    assert 0 < min(sizes_bytes[-3:]) < max(sizes_bytes[:3]) + 20_000
    assert sum(file.stat().st_size for file in recording.path.rglob("0-*.jsonl")) < 130_000
    summary, batches = recording.run.summary, recording.run.batches
    assert (summary.batches, len(summary.epoch_s), summary.epoch_s[0]) == (2000, 8, None)
    assert 50 < len(batches) < 2000 and batches.cpu_s.notna().all()
    assert recording.run.fit().data.samples == 250


def _train_as_rank(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="3")
    list(DataLoader(range(8)))


def test_forked_ranks_and_one_that_was_not_recorded(tmp_path):
    with record(tmp_path / "rec") as recording:
        ranks = [multiprocessing.get_context("fork").Process(target=_train_as_rank, args=(rank,)) for rank in (0, 1)]
        for action in ("start", "join"):
            for rank in ranks:
                getattr(rank, action)()
    assert recording.run.batches.groupby("rank").size().tolist() == [8, 8]
    assert "went unrecorded" in recording.run.summary.verdict


def test_another_hosts_clock_is_related_by_the_calendar(recorded, tmp_path):
    folder = shutil.copytree(recorded.path, tmp_path / "rec")
    (process,) = folder.glob("*/*/")
    row = RowFile(process / rows.LOADERS_FILE).take_last(rows.LoaderRow)._replace(ranks=2)
    (process / rows.LOADERS_FILE).write_text(line_of(row))
    other = shutil.copytree(process, process.with_name("other-1"))
    moved = row._replace(rank=1, host="other", clock_offset_s=row.clock_offset_s + 0.25)
    (other / rows.LOADERS_FILE).write_text(line_of(moved))
    run = open_recording(folder)
    assert run.batches.groupby("rank").asked_s.min().tolist() == pytest.approx([0, 0.25], abs=1e-5)
    assert (run.fit().trainer.nodes, run.fit().data.samples) == (2, 240)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("recording.json", lambda text: text.replace("simloader", "other"), "not simloader's"),
        ("recording.json", lambda text: text.replace("2", "3"), "format version 3"),
        ("*/*/loaders.jsonl", lambda text: text.replace("Sleepy", '",'), "damaged"),
        ("*/*/loaders.jsonl", lambda text: text.replace('"num_workers":2', '"num_workers":-2'), "num_workers"),
    ],
)
def test_a_ruined_recording_gives_a_message(recorded, tmp_path, pattern, damage, message):
    (file,) = shutil.copytree(recorded.path, tmp_path / "rec").glob(pattern)
    file.write_text(damage(file.read_text()))
    with pytest.raises(simloader.InputError, match=message):
        open_recording(tmp_path / "rec")


def test_damaged_lines_are_counted_and_a_cut_one_is_not(recorded, tmp_path):
    (file,) = shutil.copytree(recorded.path, tmp_path / "rec").glob("*/*/0-worker1.jsonl")
    file.write_bytes(b'\xff\0\n["fetch",1]\n["totals",NaN,1,1,1,true]\n7\n' + file.read_bytes() + b'["fetch",0,')
    summary = open_recording(tmp_path / "rec").summary
    assert summary.batches == 30 and "4 lines could not be read" in summary.findings[-1].message


def test_any_wrong_number_gives_an_answer_or_a_message(recorded, tmp_path):
    folder, random, opened = shutil.copytree(recorded.path, tmp_path / "rec"), np.random.default_rng(0), 0
    for file in [*folder.glob("*/*/0-*.jsonl")] * 8:
        original = file.read_text()
        lines = [json.loads(line) for line in original.splitlines()]
        for line in (lines[number] for number in random.integers(len(lines), size=3)):
            line[list(line)[random.integers(1, len(line))]] = [-1, 0, 10**9, None, "x"][random.integers(5)]
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
        try:
            opened += bool(json.dumps(open_recording(folder).summary, allow_nan=False))
        except simloader.InputError as error:
            assert "damaged" in str(error)
        file.write_text(original)
    assert opened > 12


@pytest.mark.parametrize(
    ("task", "plain"),
    [
        ([3, 4, 5], "3..5"),
        ([3, 9, 5], [3, 9, 5]),
        (np.array([7, 1]), [7, 1]),
        ([torch.tensor(2), np.int64(1), "a.jpg", (1, 2), object()], [2, 1, "a.jpg", "(1, 2)", "<object>"]),
        (6, [6]),
    ],
)
def test_indices_of_any_kind(task, plain):
    assert plain_indices(task) == plain


def test_twin_loaders_stay_apart_and_rebuilt_ones_are_one(tmp_path):
    with record(tmp_path / "rec") as recording:
        for _ in range(3):
            assert len(list(zip(DataLoader(Sleepy(4)), DataLoader(Sleepy(4)), strict=True))) == 4
    assert [recording.loader(number).summary.batches for number in (0, 1)] == [12, 12]
    with pytest.raises(simloader.InputError, match="loader"):
        recording.loader(2)


def test_a_loader_that_the_program_drops_is_freed_at_once(tmp_path):
    gc.disable()
    try:
        with record(tmp_path / "rec"):
            loader = DataLoader(Sleepy(4))
            assert len(list(loader)) == 4
            reference = weakref.ref(loader)
            del loader
            assert reference() is None
    finally:
        gc.enable()
