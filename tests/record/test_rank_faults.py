"""What shows only across ranks. Each rank is recorded in turn in this process, as its environment names it."""

import os
import runpy
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

import simloader
from simloader.capture.system.heartbeat import LoopState
from simloader.hangs.uneven_ranks import RankWatch

Yielding = runpy.run_path(str(Path(__file__).with_name("faulty.py")))["Yielding"]


class Noisy(Dataset):
    def __init__(self, rows):
        self.rows = list(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return torch.rand(2) + self.rows[index]


class AsksForItsRank(Noisy):
    def __getitem__(self, index):
        return index + 100 * int(os.environ["RANK"])


@pytest.fixture
def findings_of(tmp_path, monkeypatch):
    def findings_of(loader_of):
        for rank in range(2):
            monkeypatch.setenv("WORLD_SIZE", "2")
            monkeypatch.setenv("RANK", str(rank))
            with simloader.record(tmp_path / "rec", append=True) as recording:
                list(loader_of(rank))
        return {each.code: each.message for each in recording.run.summary.findings}

    return findings_of


def split(rank):
    dataset = Noisy(range(64))
    return DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 2, rank))


@pytest.mark.parametrize(
    ("loader_of", "words"),
    [
        (lambda rank: DataLoader(TensorDataset(torch.arange(64)), 4), "byte for byte"),
        (lambda rank: DataLoader(Noisy(range(64)), 4, shuffle=True), "seem to read the same samples"),
        (lambda rank: split(0), "the same indices"),
        (lambda rank: DataLoader(Yielding(lambda *_: range(64)), 4), "the same shards"),
        (split, None),
        (lambda rank: DataLoader(Noisy(range(rank, 64, 2)), 4), None),
        (lambda rank: DataLoader(AsksForItsRank(range(64)), 4), None),
        (lambda rank: DataLoader(TensorDataset(torch.arange(64) + 64 * rank), 4), None),
        (lambda rank: DataLoader(Yielding(lambda *_: range(rank, 64, 2)), 4), None),
    ],
)
def test_ranks_that_read_the_same_data(findings_of, loader_of, words):
    found = findings_of(loader_of)
    assert words in found["duplicate-data"] if words else "duplicate-data" not in found
    assert "uneven-ranks" not in found


def test_validation_may_give_every_rank_everything(findings_of):
    with torch.no_grad():
        assert "duplicate-data" not in findings_of(lambda rank: DataLoader(range(64), 4))


def test_epochs_of_different_lengths(findings_of):
    found = findings_of(lambda rank: DataLoader(Yielding(lambda *_: range(100 * rank, 80 + 60 * rank)), 4))
    assert "Rank 1 ran out after 10 batches, while rank 0 went on to 20" in found["uneven-ranks"]


@pytest.mark.parametrize(
    ("other", "is_stuck"),
    [
        (LoopState(0, 0, 1, batches=11, ran_dry_at=-1), True),
        (LoopState(0, 0, 1, batches=10, ran_dry_at=-1), False),  # in its last step, or saving after it
        (LoopState(0, 0, 1, batches=12, ran_dry_at=12), False),  # it got through, as under join()
        (LoopState(5, 0, 1, batches=11, ran_dry_at=-1), False),  # it waits for its loader
    ],
)
def test_a_rank_that_waits_for_one_that_ran_dry(other, is_stuck):
    watch = RankWatch()
    watch.see(0, 100, [other])
    watch.see(1, 101, [LoopState(0, 0, 1, batches=10, ran_dry_at=10)])
    assert watch.uneven(60) is None
    report = watch.uneven(0)
    assert (report and (report.code, report.pid)) == (("uneven-ranks", 100) if is_stuck else None)
    assert watch.uneven(0) is None
