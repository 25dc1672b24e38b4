"""The built-in examples give the patterns that their reports describe."""

import numpy as np
from pytest import approx

from simloader import example, simulate


def test_every_nth():
    three, four = simulate("every-nth"), simulate("every-nth", num_workers=4)
    assert three.waits_s == approx([2, 0, 0, 0.5, 0, 0, 0.5, 0])
    assert (three.summary.stall_period, three.summary.bottleneck) == (3, "workers")
    assert four.waits_s == approx([2] + [0] * 7)
    assert (four.summary.stall_period, four.summary.bottleneck) == (None, "trainer")


def test_npy_volumes_stall_at_every_sixth_batch_until_they_are_cached():
    cold, warm = simulate("npy-volumes"), simulate("npy-volumes", cache="warm")
    assert (cold.summary.stall_period, cold.summary.batches, cold.summary.bottleneck) == (6, 30, "storage")
    rounds_s = (cold.batches.wait_s + cold.batches.step_s).to_numpy().reshape(5, 6)
    assert 6 < rounds_s[:, 0].mean() / rounds_s[:, 1:].mean() < 16
    assert 12 < cold.summary.total_s / warm.summary.total_s < 24


def test_a_buffer_that_fills_during_a_slow_first_step_postpones_the_stalls():
    even = example("npy-volumes").replace(cold_wait={"mean": "8ms", "spread": 0.1})
    run = simulate(even, num_workers=8, step_time=0.3, first_step_time=40, max_batches=50)
    stalls = np.flatnonzero(run.batches.wait_s > 2)[1:]
    assert 16 <= stalls[0] <= 32
    assert set(np.diff(stalls)) == {8}


def test_npz_shards_load_slower_in_a_crowd():
    calm = example("npz-shards").machine.storage.but(slow_read_chance=0.0)
    for workers, load_s in ((1, 9), (2, 13), (4, 30)):
        run = simulate("npz-shards", storage=calm, num_workers=workers, max_batches=4)
        assert run.waits_s[0] == approx(load_s, rel=0.05)


def test_one_stuck_shard_stops_the_whole_loop_while_other_batches_are_ready():
    batches = simulate("npz-shards").batches
    worst = batches.loc[batches.wait_s.idxmax()]
    assert worst.wait_s > 86
    assert ((batches.batch > worst.batch) & (batches.ready_s < worst.delivered_s - 60)).any()


def test_zarr_skip_delays_the_second_batch_only_when_the_array_is_large():
    large, small = simulate("zarr-skip"), simulate("zarr-skip", samples=4_700_000)
    assert large.waits_s[0] < 1 and large.waits_s[1] > 200
    assert max(small.waits_s) < 5
    assert (large.summary.bottleneck, large.summary.findings[0].code) == ("startup", "slow-start")


def test_raw_bytes_wait_for_each_chunk():
    assert simulate("raw-bytes").summary.stall_period == 2048 // 256
