"""A loader that is changed as it runs gives what a plain run gives, or is left alone."""

import functools
import gc
import multiprocessing
import os
import random
import re
import signal
import sqlite3
import tempfile
import threading
import types
from unittest.mock import Mock

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital' is deprecated")
PLAIN = Mock()
SCALE = 1


def users_module(name):
    module = types.ModuleType(name)
    module.__file__ = f"/home/someone/{name}.py"
    return module


class Rows(Dataset):
    def __init__(self, length=48):
        self.length, self.offset = length, 0
        self.table, self.notes = np.arange(length), [{"weight": 1} for _ in range(length)]
        self.config, self.config.sizes = users_module("config"), users_module("sizes")
        self.config.sizes.SHIFT = 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return SCALE * (self.table[index] + self.offset + self.config.sizes.SHIFT) * self.notes[index]["weight"]


def seeded(seed=0):
    torch.manual_seed(seed)
    random.seed(seed)


def epochs_of(loader, steer, orders, epochs=2, leave_at=None, each_step=lambda step: None):
    """All batches, and the loop's own draws. `orders` are by the step."""
    seen, step = [], 0
    for _ in range(epochs):
        for number, batch in enumerate(loader):
            seen.append((batch.tolist(), torch.rand(()).item(), random.random()))
            if step in orders:
                steer.order(**orders[step])
            each_step(step)
            step += 1
            if number == leave_at:
                break
    return seen


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))])
def test_settings_that_change_at_random_moments_change_no_batch_and_no_draw(steered, seed):
    choose = random.Random(seed)
    workers = seed % 3
    own = {"num_workers": workers, "persistent_workers": bool(workers) and choose.random() < 0.5}
    own |= {"drop_last": choose.random() < 0.5, "batch_size": choose.choice([3, 4, 5]), "shuffle": True}
    has_generator, leave_at = choose.random() < 0.5, choose.choice([None, None, 6, 8, 11])
    orders = {
        step: {
            "workers": choose.choice([None, 2, 3, 3]) if step else 3,
            "prefetch": choose.choice([1, 2, 4]),
            "cures": choose.choice([(), ("pack", "freeze")]),
        }
        for step in (0, *choose.sample(range(4, 20), 3))
    }
    changed = []

    def train(steer):
        seeded(seed)
        generator = torch.Generator().manual_seed(1) if has_generator else None
        loader = DataLoader(Rows(), generator=generator, **own)
        return epochs_of(loader, steer, orders, 3, leave_at, lambda _: changed.append(steer.is_changed is True))

    expected, (seen, steer) = train(PLAIN), steered(train)
    assert seen == expected and any(changed) and not steer.refusal


def set_offset(rows):
    rows.offset = 1000


def write_into_array(rows):
    rows.table[:] = -rows.table


def write_into_record(rows):
    rows.notes[40]["weight"] = 7


def set_global(_):
    global SCALE
    SCALE = 3


def set_in_module(rows):
    rows.config.sizes.SHIFT = 5


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("change", [set_offset, write_into_array, write_into_record, set_global, set_in_module])
def test_a_dataset_that_the_loop_changes_late_in_an_epoch(steered, monkeypatch, workers, change):
    def train(steer):
        monkeypatch.setitem(globals(), "SCALE", 1)
        rows = Rows()
        loader, orders = DataLoader(rows, 4, num_workers=workers), {0: {"workers": 2}, 8: {"workers": 3}}
        return epochs_of(loader, steer, orders, each_step=lambda step: step == 7 and change(rows))

    seeded()
    expected = train(PLAIN)
    seeded()
    seen, steer = steered(train)
    assert seen == expected and steer.is_changed and expected[10][0] + expected[22][0] != [*range(40, 44)] * 2


class Drawn:
    """A sampler that shares the loop's generator, and counts what it has given for a checkpoint."""

    given = 0

    def __iter__(self):
        for _ in range(12):
            self.given += 1
            yield random.sample(range(48), 4)


class Counted(Drawn):
    def __iter__(self):
        for self.given in range(12):
            yield [self.given]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Drawn, Counted])
def test_a_sampler_is_asked_at_the_moments_of_a_plain_run(steered, workers, kind):
    def train(steer):
        seeded()
        loader, positions = DataLoader(Rows(), batch_sampler=(sampler := kind()), num_workers=workers), []
        note = lambda _: positions.append(sampler.given)  # noqa: E731
        return epochs_of(loader, steer, {0: {"workers": 3}}, each_step=note), positions

    expected, (seen, steer) = train(PLAIN), steered(train)
    assert seen == expected
    assert "cannot be known ahead" in steer.refusal if kind is Drawn else steer.is_changed, steer.refusal


class Counting(Rows):
    calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return index + self.calls // 30


class LateState(Rows):
    def __getitem__(self, index):
        self.offset += index == 30
        return index + self.offset if index != 30 else 0


class Connected(Rows):
    def __init__(self):
        super().__init__()
        self.connection = sqlite3.connect(":memory:")


class ByWorker(Rows):
    def __getitem__(self, index):
        return index + (info.num_workers if (info := get_worker_info()) else 0)


class Caching(Rows):
    def __getitem__(self, index):
        with open(os.path.join(self.folder, str(index)), "w") as file:  # noqa: PTH118, PTH123
            return file.write("x") + index


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(48))


@pytest.mark.parametrize(
    ("kind", "workers", "reason"),
    [
        (Counting, 0, "keeps state"),
        (Counting, 1, "keeps state"),
        (LateState, 0, "keeps state"),
        (Connected, 0, "something open (Connection)"),
        (ByWorker, 0, "came out differently"),
        (ByWorker, 2, "came out differently"),
        (Caching, 1, "writes files"),
        (Stream, 0, "a stream"),
    ],
)
def test_what_cannot_be_shown_to_be_safe_is_left_alone(steered, tmp_path, kind, workers, reason):
    def train(steer):
        seeded()
        dataset = kind()
        dataset.folder = str(tmp_path)
        return epochs_of(DataLoader(dataset, 4, num_workers=workers), steer, {0: {"workers": 3}})

    expected, (seen, steer) = train(PLAIN), steered(train)
    assert seen == expected and reason in steer.refusal


class Remembering(Rows):
    def __init__(self):
        super().__init__()
        self.size = functools.lru_cache(maxsize=8)(abs)
        self.size(2**17)

    def __getitem__(self, index):
        return torch.full((2**17,), index)


def test_pythons_own_files_and_caches_are_not_taken_for_the_datasets(steered, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setitem(multiprocessing.current_process()._config, "tempdir", None)  # noqa: SLF001
    _, steer = steered(lambda steer: epochs_of(DataLoader(Remembering(), 4), steer, {0: {"workers": 2}}, 1, 4))
    assert steer.is_changed, steer.refusal


def test_a_loader_that_saves_its_state_is_left_alone(steered):
    _, steer = steered(lambda steer: epochs_of(StatefulDataLoader(Rows(), 4), steer, {0: {"workers": 3}}, 1))
    assert "saves its state" in steer.refusal


class Noisy(Rows):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def __getitem__(self, index):
        return torch.tensor([index, random.random(), self.generator.random()], dtype=torch.float64)


def seed_by_number(worker):
    random.seed(worker)


@pytest.mark.parametrize("workers", [0, 1])
def test_no_draw_is_repeated(steered, workers):
    orders = {1: {"workers": 2}, 6: {"workers": 3}}
    loader = DataLoader(Noisy(), 4, num_workers=workers, worker_init_fn=seed_by_number)
    seen, steer = steered(lambda steer: epochs_of(loader, steer, orders, 1))
    indices, *draws = zip(*(sample for batch, *_ in seen for sample in batch), strict=True)
    assert indices == tuple(range(48)) and all(len(set(each)) == 48 for each in draws)
    assert steer.is_changed and steer.loaders[0].pace.draws


def test_ranks_that_must_agree_keep_their_draws(steered):
    _, steer = steered(lambda steer: epochs_of(DataLoader(Noisy(), 4), steer, {0: {"workers": 2, "may_draw": False}}))
    assert "different random draws" in steer.refusal


class Mortal(Rows):
    def __getitem__(self, index):
        if index == 33 and (info := get_worker_info()) and info.num_workers == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return index


@pytest.mark.parametrize("workers", [0, 1])
def test_training_goes_on_when_an_added_worker_dies(steered, workers):
    def train(steer):
        seeded()
        return epochs_of(DataLoader(Mortal(), 4, num_workers=workers), steer, {0: {"workers": 3}})

    expected, (seen, steer) = train(PLAIN), steered(train)
    assert seen == expected and "added workers failed" in steer.refusal


class Broken(Rows):
    def __getitem__(self, index):
        if index == 33:
            raise KeyError("no such row")
        return index


@pytest.mark.parametrize("workers", [0, 1])
def test_the_datasets_own_error_comes_at_its_batch(steered, workers):
    def train(steer):
        batches, seen = iter(DataLoader(Broken(), 4, num_workers=workers)), []
        steer.order(workers=3)
        for _ in range(12):
            try:
                seen.append(next(batches).tolist())
            except KeyError:
                seen.append(None)
        return seen

    assert steered(train)[0] == train(PLAIN)


def test_a_loop_that_keeps_its_labels_holds_no_descriptors(steered):
    def train(steer):
        kept = []
        for number, batch in enumerate(DataLoader(Rows(400), 2)):
            kept.append(batch)
            steer.order(workers=2) if number == 0 else None
        return sum(batch.is_shared() for batch in kept)

    shared, steer = steered(train)
    assert shared == 0 and steer.is_changed


@pytest.mark.slow
def test_a_worker_that_is_spawned(steered):
    def train(steer):
        seeded()
        loader = DataLoader(range(48), 4, num_workers=1, multiprocessing_context="spawn")
        return epochs_of(loader, steer, {0: {"workers": 2, "cures": ("pack",)}}, 1)

    seen, steer = steered(train)
    assert [batch for batch, *_ in seen] == [[*range(at, at + 4)] for at in range(0, 48, 4)] and steer.is_changed


class Table(Rows):
    def __init__(self):
        super().__init__()
        self.frame, self.pattern, self.scale = pd.DataFrame({"name": map(str, range(48))}), re.compile("."), np.log1p

    def __getitem__(self, index):
        return self.scale(int(self.pattern.search(self.frame.iloc[index]["name"])[0]))


def test_a_dataframe_is_nothing_open(steered):
    _, steer = steered(lambda steer: epochs_of(DataLoader(Table(), 4), steer, {0: {"workers": 2}}, 1))
    assert steer.is_changed, steer.refusal


class ReadsDescriptor(Rows):
    def __getitem__(self, index):
        os.lseek(self.descriptor, index, os.SEEK_SET)
        return os.read(self.descriptor, 1)[0]


def test_a_file_that_only_a_descriptor_holds_is_noticed(steered, tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(48)))
    with (tmp_path / "rows").open("rb") as file:
        rows = ReadsDescriptor()
        rows.descriptor = file.fileno()
        seen, steer = steered(lambda steer: epochs_of(DataLoader(rows, 4), steer, {0: {"workers": 2}}, 1))
    assert "something open" in steer.refusal and [each for batch, *_ in seen for each in batch] == [*range(48)]


def test_batches_that_are_parts_of_the_dataset_stay_so(steered):
    def train(steer):
        for batch in DataLoader(rows := list(torch.zeros(24, 2)), 4, collate_fn=list):
            steer.order(workers=2) if not sum(rows).any() else None
            batch[0] += 1
        return sum(rows).tolist()

    total, steer = steered(train)
    assert total == [6, 6] and "parts of its dataset" in steer.refusal


class RarelyDrawing:
    def __init__(self):
        self.generator = random.Random(0)

    def __call__(self, samples):
        return torch.tensor([self.generator.random() if samples[0] >= 24 else 0.0], dtype=torch.float64)


def test_a_collator_that_draws_only_late_is_told_of_and_repeats_nothing(steered):
    loader = DataLoader(Rows(), 4, collate_fn=RarelyDrawing())
    seen, steer = steered(lambda steer: epochs_of(loader, steer, {0: {"workers": 3}}))
    assert len({batch[0] for batch, *_ in seen}) == 13 and steer.loaders[0].pace.draws


def test_generators_deep_in_a_dataset_repeat_nothing(steered):
    loader = DataLoader(ConcatDataset([Noisy() for _ in range(30)]), 24)
    seen, steer = steered(lambda steer: epochs_of(loader, steer, {0: {"workers": 2}}, 1))
    assert len({sample[2] for batch, *_ in seen[-2:] for sample in batch}) == 48 and steer.is_changed


class Advancing:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        self.rows.offset += 100
        yield from range(48)


def test_a_sampler_that_changes_the_dataset_as_an_epoch_begins(steered):
    def train(steer):
        seeded()
        return epochs_of(
            DataLoader(rows := Rows(), 4, sampler=Advancing(rows), num_workers=1), steer, {0: {"workers": 2}}
        )

    assert steered(train)[0] == train(PLAIN)


def test_no_added_process_runs_the_programs_handler(steered, tmp_path):
    def train(steer):
        for number, _ in enumerate(DataLoader(range(10**6), 1000)):
            steer.order(workers=2) if number == 0 else None
            if number == 8:
                for child in set(multiprocessing.active_children()) - others:
                    child.terminate()
                    child.join(10)
                break
        return steer.is_changed

    others = set(multiprocessing.active_children())
    before = signal.signal(signal.SIGTERM, lambda *_: (tmp_path / "saved").touch())
    try:
        assert steered(train)[0] and not (tmp_path / "saved").exists()
    finally:
        signal.signal(signal.SIGTERM, before)


class Interrupted:
    """Another thread draws from its generator at a moment that no copy of it can know."""

    def __init__(self):
        self.given = []

    def __iter__(self):
        for number in range(12):
            if number == 8:
                (thread := threading.Thread(target=lambda: random.seed(os.getpid()))).start()
                thread.join()
            self.given.append(random.sample(range(48), 4))
            yield self.given[-1]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_real_sampler_decides_when_another_thread_draws(steered, workers):
    def train(steer):
        seen = []
        for batch in DataLoader(range(48), batch_sampler=sampler, num_workers=workers):
            steer.order(workers=2) if not seen else None
            seen.append(batch.tolist())
        return seen

    sampler = Interrupted()
    seen, steer = steered(train)
    assert seen == sampler.given and len(seen) == 12 and "cannot be known ahead" in steer.refusal


class NoisyStream(IterableDataset):
    def __iter__(self):
        for _ in range(32):
            yield torch.rand(2**16), torch.rand(1), gc.get_freeze_count()


@pytest.mark.parametrize("persists", [False, True])
def test_a_stream_is_cured_in_its_own_workers_and_keeps_its_draws(steered, persists):
    def train(steer):
        seeded()
        loader, seen = DataLoader(NoisyStream(), 4, num_workers=2, persistent_workers=persists, collate_fn=list), []
        for _ in range(2):
            for (large, small, frozen), *_ in loader:
                steer.order(workers=2, cures=("pack", "freeze")) if len(seen) == 2 else None
                seen.append((large[::999].tolist(), small.item()))
                last = small.is_shared(), frozen > gc.get_freeze_count()
        return seen, last

    (expected, plain), ((seen, cured), _) = train(PLAIN), steered(train)
    assert seen == expected and (plain, cured) == ((True, False), (False, True))


class LazyFile(Rows):
    file = None

    def __getitem__(self, index):
        if self.file is None:
            self.file = h5py.File(self.path, self.mode)
        return self.file["rows"][index][0]


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_hdf5_file_is_shared_only_if_it_is_open_for_reading(steered, tmp_path, mode):
    rows = LazyFile()
    rows.path, rows.mode = tmp_path / "rows.h5", mode
    with h5py.File(rows.path, "w") as file:
        file.create_dataset("rows", data=np.arange(48).repeat(2**12).reshape(48, -1), chunks=(1, 2**12))
    seen, steer = steered(lambda steer: epochs_of(DataLoader(rows, 4), steer, {0: {"workers": 3}}, 1))
    rows.file.close()
    assert [each for batch, *_ in seen for each in batch] == [*range(48)]
    assert steer.is_changed if mode == "r" else "something open" in steer.refusal, steer.refusal
