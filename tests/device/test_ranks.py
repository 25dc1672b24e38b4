"""Ranks whose hosts run ahead, and ranks that share one model."""

import os
import random
import sys
from pathlib import Path

import pytest
from pytest import approx

import simloader
from simloader.capture.trial.stopping_point import StoppingPoint


@pytest.fixture
def two_ranks(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone", "--local-addr", "127.0.0.1")
    return "--", sys.executable, *launcher, Path(__file__).with_name("rank_programs.py")


@pytest.mark.parametrize("seed", range(10))
def test_ranks_stop_at_one_batch_however_they_interleave(tmp_path, seed):
    chance, batches, running = random.Random(seed), [0] * 4, {0, 1, 2, 3}
    ready_at = [chance.randrange(5, 200) for _ in batches]
    while running:
        (rank,) = chance.choices(sorted(running), [4**each for each in sorted(running)])
        if StoppingPoint(str(tmp_path), "train.py:9").is_reached(batches[rank], batches[rank] >= ready_at[rank]):
            running.remove(rank)
        else:
            batches[rank] += 1
    assert len(set(batches)) == 1 and min(ready_at) <= batches[0] <= max(ready_at)


@pytest.mark.slow
def test_ranks_launch_as_many_exchanges_in_a_trial_and_in_its_check(cli, two_ranks, tmp_path):
    """Rank 1's stream is the shorter, and runs out in the check."""
    os.mkfifo(pipe := tmp_path / "tells")
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as told:
        assert cli("calibrate", "--budget", 1, "-o", "s.json", *two_ranks, "ahead", pipe).status == 0
        stopped = told.read(2**16)
        assert stopped.count(b"0") == stopped.count(b"1") > 4
        quick = simloader.load("s.json").replace(sample_time=0.001, sample_cpu=0, step_time=0.001, samples=180)
        quick.save("quick.json")
        outcome = cli("validate", "quick.json", "--repeats", 1, *two_ranks, "ahead", pipe)
        resumed = told.read(2**16)
    assert outcome.status == 0, outcome
    # The trial ends as soon as both have been measured, which may be before rank 1 has answered the last exchanges.
    assert 0 <= resumed.count(b"0") - resumed.count(b"1") <= 12 and resumed.count(b"0") > 90


@pytest.mark.slow
def test_the_same_batches_are_right_for_tensor_parallel_ranks_and_wrong_under_fsdp(cli, two_ranks):
    assert cli("record", "-o", "rec", *two_ranks, "split").status == 0
    split, sharded = (simloader.explain("rec", loader=number) for number in (0, 1))
    assert "duplicate-data" in [each.code for each in sharded.findings]
    assert sharded.samples_per_s * sharded.total_s == approx(96)
    assert split.samples_per_s * split.total_s == approx(48)
    predicted = simloader.simulate(split.fit()).summary
    assert predicted.samples_per_s * predicted.total_s == approx(48)
    assert "duplicate-data" not in [each.code for each in predicted.findings]
