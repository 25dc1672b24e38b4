"""One simulated rank that stands for all, against simulating each of them."""

from pathlib import Path

import pytest
from pytest import approx

import simloader
from simloader import Scenario
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.engine.forecast import forecast
from simloader.engine.lru_cache import LruCache
from simloader.engine.memory import peaks_of
from simloader.engine.simulation import Excerpt, simulate_events

CALIBRATED = Path(__file__).parents[2] / "calibrate" / "scenarios"
NODE = {"samples": 12_000, "ranks": 4, "num_workers": 3, "step_time": 0.01}
UNEVEN = {"mean": 0.02, "spread": 0.5}
RUNS = {
    "stragglers": {"sample_time": UNEVEN},
    "any order": {"sample_time": UNEVEN, "in_order": False, "num_workers": 2},
    "shared cores": {"sample_cpu": UNEVEN, "cores": 4},
    "uneven steps": {"sample_time": 0.001, "step_time": {"mean": 0.01, "spread": 0.3}},
    "refills": {"kind": "iterable", "shard_samples": 10, "refill_time": {"mean": 0.3, "spread": 0.2}},
    "persistent workers": {"sample_time": UNEVEN, "epochs": 2, "persistent_workers": True, "first_batch_time": 9},
}


@pytest.mark.parametrize("name", RUNS)
def test_a_quick_forecast_of_one_rank_agrees_with_all_of_them(name):
    scenario = Scenario().replace(**NODE | RUNS[name])
    quick, full = quick_forecast(scenario), simulate_events(scenario)
    assert quick.is_extended and quick.trace.batches["rank"].max() == 0
    assert quick.totals.samples.sum() == full.batches["samples"].sum()
    assert quick.totals.epoch_s.cumsum() == approx(full.epoch_ends_s, rel=0.04)


def test_uneven_ranks_without_workers_are_each_simulated():
    scenario = Scenario().replace(**NODE | {"sample_cpu": UNEVEN, "num_workers": 0, "cores": 2})
    assert quick_forecast(scenario).trace.batches["rank"].max() == 3


def test_a_measured_store_gives_its_ceiling_at_any_number_of_workers():
    store = simloader.load(CALIBRATED / "http_store.json").replace(samples=10**6, ranks=8, cores=64)
    least_s = 10**6 * store.data.sample_wait.mean / store.machine.storage.streams
    for workers in (1, 8, 32):
        assert quick_forecast(store.replace(num_workers=workers)).totals.total_s == approx(least_s, rel=0.02)


def test_even_ranks_fold_exactly_with_their_memory():
    scenario = Scenario().replace(**NODE | {"samples": 400, "sample_cpu": 0.02, "cores": 5, "tensor_bytes": "1MB"})
    folded, full = simulate_events(scenario, Excerpt(is_folded=True)), simulate_events(scenario)
    assert folded.epoch_ends_s == approx(full.epoch_ends_s)
    assert peaks_of(scenario, folded) == peaks_of(scenario, full)


def test_a_forecast_is_kept_only_for_the_same_scenario():
    scenario = Scenario().replace(samples=10, step_time=1)
    assert forecast(scenario) is forecast(Scenario().replace(samples=10, step_time=1))
    assert forecast(scenario.replace(step_time=2)).totals.total_s == 20


def test_the_results_used_longest_ago_make_room():
    recent = LruCache(most_weight=10, most_items=10)
    recent.put("a", 1, 4)
    recent.put("b", 2, 4)
    recent.get("a")
    recent.put("c", 3, 4)
    recent.put("too large", 4, 11)
    assert [recent.get(key) for key in ("a", "b", "c", "too large")] == [1, None, 3, None]
