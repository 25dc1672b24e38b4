"""Cases whose answer can be worked out by hand."""

import math

import numpy as np
import pytest
from pytest import approx

from simloader import Scenario, simulate
from simloader.engine.cache import miss_chance
from simloader.engine.simulation import simulate_events
from simloader.scenario.fields import Cost


def total_s(**settings):
    return simulate_events(Scenario().replace(**settings)).epoch_ends_s[-1]


def test_without_workers_loading_and_stepping_alternate():
    assert total_s(samples=20, batch_size=4, sample_time=0.1, sample_cpu=0.05, step_time=0.3) == approx(5 * 0.9)


def test_enough_workers_hide_all_but_the_first_batch():
    assert total_s(samples=50, sample_time=1, step_time=0.25, num_workers=4) == approx(1 + 50 * 0.25)


def test_too_few_workers_set_the_pace():
    assert total_s(samples=60, sample_time=1, step_time=0.1, num_workers=3) == approx(20 + 3 * 0.1)


def test_one_slot_is_refilled_on_hand_over_not_on_completion():
    batches = simulate(samples=4, sample_time=1, step_time=3, num_workers=1, prefetch_factor=1).batches
    assert list(batches.started_s) == [0, 1, 4, 7]


@pytest.mark.parametrize("workers", [2, 4, 8])
def test_workers_beyond_the_cores_gain_nothing(workers):
    assert total_s(samples=64, sample_cpu=0.5, cores=2, num_workers=workers) == approx(16)


@pytest.mark.parametrize(("workers", "expected_s"), [(1, 64), (2, 32), (4, 16), (8, 16)])
def test_storage_has_a_stream_rate_and_a_ceiling(workers, expected_s):
    storage = {"stream_rate": "1MB/s", "total_rate": "4MB/s"}
    assert total_s(samples=64, sample_bytes="1MB", storage=storage, num_workers=workers) == approx(expected_s)


def test_reads_a_second_are_a_ceiling_too():
    storage = {"latency": 0.01, "total_reads": 200}
    assert total_s(samples=800, sample_bytes=1, storage=storage, num_workers=8) == approx(4)


def test_reading_and_computing_overlap_as_in_a_closed_network():
    # Four customers between a delay and two processors, half their work at each: 1.7 processors are busy.
    elapsed_s = total_s(samples=400, sample_cpu=0.5, sample_time=0.5, cores=2, num_workers=4)
    assert 400 * 0.5 / elapsed_s == approx(1.7)


def test_crowding_makes_cpu_time_dearer():
    settings = {"samples": 64, "sample_cpu": 0.5, "cores": 2, "crowding": [[0.5, 1], [4, 1.25]]}
    assert total_s(**settings, num_workers=8) == approx(16 * 1.25)
    assert total_s(**settings, num_workers=1) == approx(32)


def test_threads_in_a_worker_use_spare_cores_only():
    settings = {"samples": 32, "sample_cpu": 1, "threads": 4, "cores": 4}
    assert total_s(**settings, num_workers=1) == approx(8) == total_s(**settings, num_workers=4)


def test_a_step_on_the_cpu_competes_with_the_workers():
    assert total_s(samples=100, sample_cpu=0.1, step_cpu=0.1, cores=1, num_workers=2) == approx(20)


def test_receiving_is_paid_inside_next_unless_a_pin_thread_does_it():
    settings = {"samples": 100, "step_time": 1, "num_workers": 2, "batch_tensors": 10}
    settings["handover"] = {"receive": {"tensor": 0.05}}
    assert total_s(**settings) == approx(150)
    assert total_s(**settings, pin_memory=True) == approx(100.5)


@pytest.mark.parametrize(("cores", "handover_s"), [(4, 0.1 + 0.3), (1, 0.02 + 0.05)])
def test_a_hand_over_has_its_own_price_while_no_core_is_idle(cores, handover_s):
    prices = {"receive": 0.1, "busy": 0.3, "packed": 0.02, "crowded": 0.05}
    handover = {stage: {"batch": price_s} for stage, price_s in prices.items()}
    run = simulate(samples=2, sample_cpu=1, num_workers=1, cores=cores, handover=handover)
    assert run.batches.delivered_s[0] == approx(1 + handover_s)


def test_a_busy_sender_delays_the_receiver_only_while_it_is_busy():
    settings = {"samples": 2, "sample_cpu": 1, "num_workers": 1}
    assert list(simulate(**settings, handover={"busy": {"batch": 0.3}}).batches.delivered_s) == approx([1.3, 2])
    assert list(simulate(**settings, handover={"busy": {"batch": 5}}).batches.delivered_s) == approx([2, 2])


def test_start_and_stop_are_paid_each_epoch_unless_workers_persist():
    settings = {"samples": 4, "sample_time": 1, "num_workers": 4, "epochs": 3}
    settings["startup"] = {"fork": {"launch_cpu": 0.25, "boot_time": 2, "stop_time": 0.5}}
    assert simulate(**settings).summary.epoch_s == approx([4.5] * 3)
    assert simulate(**settings, persistent_workers=True).summary.epoch_s == approx([4, 1, 1])
    assert simulate(**settings).summary.wait_s == approx(3 * 4)


def test_a_new_workers_first_batch_is_dearer_once():
    settings = {"samples": 3, "sample_cpu": 1, "first_batch_cpu": 2, "num_workers": 1, "epochs": 2}
    assert simulate(**settings, persistent_workers=True).summary.epoch_s == approx([5, 3])


def test_shuffling_is_paid_before_the_first_batch_and_again_near_the_end():
    run = simulate(samples=10, shuffle_cpu=0.1, shuffle=True, step_time=1, num_workers=1)
    assert [round(wait_s, 6) for wait_s in run.waits_s] == [1, 0, 0, 0, 0, 0, 0, 0, 1, 0]


def test_drop_last_drops_one_batch_of_a_map_and_one_for_each_worker_of_an_iterable():
    settings = {"samples": 30, "batch_size": 4, "num_workers": 3, "drop_last": True}
    assert simulate(**settings).summary.batches == 7
    assert simulate(**settings, kind="iterable").summary.batches == 6


def test_an_unsharded_iterable_repeats_for_each_worker():
    summary = simulate(samples=10, kind="iterable", sharding="none", num_workers=3, step_time=1).summary
    assert (summary.batches, summary.findings[0].code) == (30, "duplicate-data")


def test_striding_workers_each_read_everything():
    assert total_s(samples=12, kind="iterable", sharding="stride", sample_time=1, num_workers=4) == approx(12)


def test_out_of_order_delivery_passes_a_straggler():
    settings = {"samples": 200, "sample_time": [0.1] * 9 + [5], "num_workers": 4, "step_time": 0.01}
    assert total_s(**settings, in_order=False) < 0.7 * total_s(**settings)


def test_two_settings_meet_the_same_luck():
    def costs_s(**settings):
        scenario = Scenario().replace(samples=40, sample_time={"mean": 1, "spread": 1}, **settings)
        return simulate_events(scenario).batches["delay_s"]

    assert costs_s(num_workers=2) == approx(costs_s(num_workers=7))
    assert costs_s(num_workers=2) != approx(costs_s(num_workers=2, seed=1))


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_measured_costs_keep_their_mean_at_any_batch_size(batch_size):
    cost = {"values": [1, 2, 9], "per": 2}
    assert total_s(samples=96, batch_size=batch_size, sample_time=cost, shuffle=True) == approx(96 * 4)


def test_the_second_epoch_is_warm_unless_the_store_is_remote():
    settings = {"samples": 10, "sample_bytes": "1MB", "epochs": 2, "step_time": 0.1}
    assert simulate(**settings, storage={"stream_rate": 1e6}).summary.epoch_s == approx([11, 1])
    assert simulate(**settings, storage={"stream_rate": 1e6, "cached": False}).summary.epoch_s == approx([11, 11])


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_the_cache_model_matches_a_real_lru_cache_under_shuffling(share):
    samples, random, cache, misses = 4000, np.random.default_rng(0), {}, 0
    for epoch in range(2):
        for sample in random.permutation(samples).tolist():
            misses += epoch * (cache.pop(sample, None) is None)
            cache[sample] = True
            if len(cache) > share * samples:
                del cache[next(iter(cache))]
    scenario = Scenario().replace(samples=samples, sample_bytes=1, memory=share * samples, shuffle=True)
    assert miss_chance(scenario, 1, np.arange(samples) / samples).mean() == approx(misses / samples, abs=0.015)
    assert miss_chance(scenario.replace(shuffle=False), 1, np.zeros(1)) == 1


def test_a_host_that_runs_ahead_hides_the_loader_from_the_accelerator():
    settings = {"samples": 100, "sample_time": 0.5, "step_time": 1}
    ahead = simulate(**settings, sync_every=100).summary
    assert (ahead.total_s, ahead.wait_s, ahead.accelerator_idle_s) == approx((100.5, 50, 0.5))
    assert simulate(**settings).summary.accelerator_idle_s == approx(50)


def test_a_pageable_copy_holds_the_host_and_a_pinned_one_is_quicker():
    settings = {"samples": 10, "tensor_bytes": 1e9, "step_time": 1, "copy_rate": 2e9, "pinned_copy_rate": 1e10}
    assert total_s(**settings) == approx(15)
    assert total_s(**settings, pin_memory=True) == approx(11)


def test_ranks_share_a_node_and_meet_at_each_step():
    settings = {"samples": 80, "sample_cpu": 1, "cores": 2, "num_workers": 2, "ranks": 4}
    assert total_s(**settings) == approx(40)
    assert total_s(**settings, nodes=2) == approx(20)
    # Each step lasts as long as the slowest of two log-normal loads, unless gradients accumulate.
    uneven = {"samples": 8000, "sample_time": {"mean": 1, "spread": 1}, "ranks": 2}
    slowest_s = 1 + math.erf(math.sqrt(math.log(2)) / 2)
    assert total_s(**uneven) == approx(4000 * slowest_s, rel=0.04)
    assert total_s(**uneven, accumulate=1000) == approx(4000, rel=0.05)


@pytest.mark.parametrize("sync_every", [1, 4])
@pytest.mark.parametrize(("ranks", "accumulate", "all_reduces"), [(1, 1, 0), (2, 1, 12), (4, 1, 12), (2, 4, 3)])
def test_each_all_reduce_adds_its_time_once(ranks, accumulate, all_reduces, sync_every):
    settings = {"samples": 12 * ranks, "ranks": ranks, "accumulate": accumulate, "sync_every": sync_every}
    assert total_s(**settings, step_time=1, reduce_time=0.25) == approx(12 + all_reduces * 0.25)


def test_workers_go_on_loading_during_an_all_reduce():
    settings = {"samples": 20, "ranks": 2, "num_workers": 1, "sample_time": 2, "step_time": 1}
    assert total_s(**settings, reduce_time=0.5) == approx(10 * 2 + 1.5)
    assert total_s(**settings, reduce_time=2) == approx(2 + 10 * 3)


def test_validation_starts_its_own_workers_after_each_epoch():
    settings = {"samples": 2, "sample_time": 1, "num_workers": 2, "epochs": 2, "startup": {"fork": {"boot_time": 3}}}
    summary = simulate(**settings, validation_samples=4, validation_step_time=0.25).summary
    assert (summary.epoch_s, summary.batches) == (approx([4 + 5.5] * 2), 4)


def test_a_loop_that_breaks_off_waits_for_the_fetches_under_way():
    assert total_s(samples=100, sample_time=1, step_time=0.1, num_workers=2, max_batches=3) == approx(3)


def test_peak_shared_memory_is_the_window_and_the_batch_in_use():
    summary = simulate(samples=50, tensor_bytes=1000, sample_time=0.01, step_time=1, num_workers=3).summary
    assert summary.peak_shm_bytes == (3 * 2 + 1) * 1000


@pytest.mark.parametrize(("workers", "batches"), [(0, 2 + 1), (1, 3 + 1), (6, 13 + 1)])
def test_at_the_peak_of_a_full_window_only_one_worker_holds_loose_samples(workers, batches):
    costs = {"sample_time": {"mean": 0.01, "spread": 0.3}, "step_time": 1}
    summary = simulate(samples=200, batch_size=4, tensor_bytes=1000, num_workers=workers, **costs).summary
    assert summary.peak_memory_bytes == batches * 4 * 1000


@pytest.mark.parametrize(("batch_size", "threads", "expected_s"), [(2, 1, 0), (4, 1, 0.16), (4, 4, 0.1)])
def test_a_batch_over_32_mib_is_faulted_in_and_threads_share_only_its_stacking(batch_size, threads, expected_s):
    scenario = Scenario().edit(
        data={"samples": 8, "tensor_bytes": 1e7, "batch_tensors": 1.0, "inline_threads": threads},
        loader={"num_workers": 0, "batch_size": batch_size},
        machine={"fault_time": 1e-9},
    )
    assert simulate(scenario).summary.total_s == approx(expected_s)


def test_the_summarys_rates_count_all_ranks_and_its_waits_one():
    summary = simulate(samples=40, batch_size=4, ranks=2, sample_time=0.25, step_time=3).summary
    assert (summary.total_s, summary.wait_s, summary.wait_fraction, summary.samples_per_s) == approx((20, 5, 0.25, 2))


def test_pinned_batches_take_the_next_power_of_two():
    settings = {"samples": 50, "tensor_bytes": 600, "sample_time": 0.01, "step_time": 1, "num_workers": 1}
    plain, pinned = (simulate(**settings, pin_memory=pin).summary.peak_memory_bytes for pin in (False, True))
    # Two prefetched batches and the one in use
    assert pinned - plain == 3 * (1024 - 600)


def test_workers_that_wait_for_their_shards_together_unpack_them_together():
    def refill(cost_s):
        return Cost(mean=cost_s / 4, values=(cost_s, 0, 0, 0))

    stream = {"kind": "iterable", "samples": 16, "shard_samples": 4, "sample_wait": refill(2), "sample_cpu": refill(1)}
    scenario = Scenario().edit(data=stream, loader={"num_workers": 4}, machine={"cores": 1})
    assert simulate_events(scenario).epoch_ends_s[-1] == approx(2 + 4 * 1)
