"""Open files and random generators that workers inherit, and the sound uses that resemble the faults."""

import mmap
import os
import random
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info

import simloader

faulty = runpy.run_path(str(Path(__file__).with_name("faulty.py")))
Calling, Yielding = faulty["Calling"], faulty["Yielding"]


@pytest.fixture
def findings_of(tmp_path):
    def findings_of(dataset, epochs=1, **settings):
        loader = DataLoader(dataset, **{"batch_size": 4, "num_workers": 2} | settings)
        with simloader.record(tmp_path / "rec") as recording:
            for _ in range(epochs):
                list(loader)
        return {each.code: each.message for each in reversed(recording.run.summary.findings)}

    return findings_of


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "rows.bin").write_bytes(bytes(100_000))
    with path.open("rb", buffering=0) as opened:
        yield opened


def seek_and_read(file, index):
    file.seek(8 * index + 8)
    return len(file.read(8))


def reopened(file, index):
    """The new file gets the old one's number, as it often does."""
    with Path(file.name).open("rb") as own:
        os.dup2(own.fileno(), file.fileno())
    return seek_and_read(file, index)


@pytest.mark.parametrize(
    ("read", "is_shared"),
    [
        (seek_and_read, True),
        (lambda file, index: len(os.pread(file.fileno(), 8, index)), False),
        (lambda file, index: mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[index], False),
        (reopened, False),
    ],
)
def test_a_shared_offset_is_told_though_nothing_fails(findings_of, file, read, is_shared):
    found = findings_of(Calling(lambda index: read(file, index), 32))
    assert (
        "rows.bin was opened before the fork" in found["shared-handle"] if is_shared else "shared-handle" not in found
    )


def test_an_error_that_comes_of_a_shared_offset_does_not_blame_the_sample(tmp_path, file):
    def read(index):
        seek_and_read(file, index)
        raise zipfile.BadZipFile("Bad CRC-32")

    with pytest.raises(zipfile.BadZipFile), simloader.record(tmp_path / "rec") as recording:
        list(DataLoader(Calling(read), num_workers=2))
    first = recording.run.summary.findings[0]
    assert first.code == "shared-handle" and "Bad CRC-32" in first.message and "leave it out" not in first.message


class Augmenting(Calling):
    def __init__(self, generator, draw):
        super().__init__(lambda index: float(draw(self.transforms[0]["rng"])), 32)
        self.transforms = [{"rng": generator}]


GENERATORS = {
    "numpy": (np.random.default_rng, lambda rng: rng.random(50_000)[0]),
    "legacy": (np.random.RandomState, lambda rng: rng.rand(get_worker_info().id + 1)[0]),
    "python": (random.Random, lambda rng: rng.random()),
    "torch": (torch.Generator, lambda rng: torch.rand(get_worker_info().id + 1, generator=rng)[0]),
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_generator_that_is_copied_into_every_worker(findings_of, kind):
    make, draw = GENERATORS[kind]
    message = findings_of(Augmenting(make(), draw))["same-random-stream"]
    assert "dataset.transforms[0]['rng']" in message and "in every worker" in message


def test_one_worker_repeats_its_stream_in_every_epoch(findings_of):
    found = findings_of(Augmenting(random.Random(), random.Random.random), epochs=2, num_workers=1)
    assert "same state in every epoch" in found["same-random-stream"]


def test_one_seed_for_all_workers(findings_of):
    found = findings_of(Calling(lambda _: random.random(), 32), worker_init_fn=lambda _: random.seed(0))
    assert "Python's random" in found["same-random-stream"]


def seed_in_worker(_):
    worker = get_worker_info()
    worker.dataset.transforms[0]["rng"].seed(worker.seed)


class Reseeding(Calling):
    def __init__(self):
        self.rng = random.Random()
        super().__init__(lambda index: (self.rng.seed(index), self.rng.random())[1], 32)


class ShufflingShards(Yielding):
    def __init__(self):
        self.rng = random.Random(0)
        super().__init__(lambda worker, workers: self.rng.sample(range(64), 64)[worker::workers])


@pytest.mark.parametrize(
    ("dataset", "settings"),
    [
        (Augmenting(random.Random(), random.Random.random), {"worker_init_fn": seed_in_worker}),
        (Augmenting(random.Random(), lambda _: torch.rand(1) + random.random()), {}),
        (Reseeding(), {}),
        (ShufflingShards(), {}),
    ],
)
def test_sound_uses_of_a_generator(findings_of, dataset, settings):
    assert "same-random-stream" not in findings_of(dataset, epochs=2, **settings)


def test_watching_a_generator_leaves_its_numbers_alone(tmp_path):
    loader = DataLoader(Augmenting(np.random.default_rng(1), lambda rng: rng.random()), batch_size=4, num_workers=2)
    with simloader.record(tmp_path / "rec"):
        watched = torch.cat(list(loader))
    assert torch.equal(watched, torch.cat(list(loader)))
