"""Long runs that are extended from short ones, against the full simulation."""

from pathlib import Path

import pytest
from pytest import approx

from simloader import InputError, Scenario, explain, simulate
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.experiments.variants import scale_startup
from simloader.engine.forecast import forecast
from simloader.engine.simulation import simulate_events


def stuck(chance, time_s):
    storage = {"latency": "5ms", "slow_read_chance": chance, "slow_read_time": time_s, "cached": False}
    return {"sample_bytes": "1MB", "storage": storage}


SHUFFLED = {"sample_bytes": "1MB", "memory": "12GB", "shuffle": True}
RUNS = {
    "shared cores": {"sample_cpu": {"mean": 0.01, "spread": 0.2}, "cores": 4},
    "refills": {"kind": "iterable", "shard_samples": 50, "refill_time": 0.5},
    "a cache that warms": {"sample_bytes": "1MB", "storage": "ssd", "epochs": 3, "samples": 20_000},
    "data beyond memory": SHUFFLED | {"storage": "ssd", "epochs": 3, "samples": 20_000},
    "caches that fill over many epochs": SHUFFLED
    | {"storage": "hdd", "epochs": 24, "samples": 4000, "nodes": 8, "ranks": 8},
    "a few stuck reads": stuck(5e-5, 20),
    "stuck reads on several ranks": stuck(1e-4, 10) | {"ranks": 4, "epochs": 4, "samples": 16_000},
    "a buffer that drains slowly": {"sample_time": 0.0126, "prefetch_factor": 200, "first_step_time": 10},
}


@pytest.mark.parametrize("name", RUNS)
def test_an_extended_run_agrees_with_the_full_one(name):
    scenario = Scenario().replace(**{"samples": 80_000, "num_workers": 6, "step_time": 0.002} | RUNS[name])
    extended, full = forecast(scenario), simulate_events(scenario)
    assert extended.is_extended
    assert extended.totals.batches.sum() == len(full.rank(0)["batch"])
    assert extended.totals.total_s == approx(full.epoch_ends_s[-1], rel=0.01)


@pytest.mark.parametrize(
    "settings", [{"sample_time": {"mean": 0.01, "spread": 4}}, stuck(5e-5, 20) | {"in_order": False}], ids=str
)
def test_a_run_that_does_not_settle_is_simulated_further(settings):
    scenario = Scenario().replace(samples=60_000, num_workers=6, step_time=0.0005, **settings)
    assert forecast(scenario).totals.total_s == approx(simulate_events(scenario).epoch_ends_s[-1], rel=0.01)


def test_the_output_says_whether_it_was_extended():
    def codes(**options):
        return [finding.code for finding in simulate(samples=45_000, step_time=1, **options).summary.findings]

    assert (codes(), codes(every_event=True)) == (["extended"], [])


def test_too_many_events_are_refused_but_can_be_extended():
    assert simulate(samples=10**12, step_time=1, num_workers=2).summary.total_s == approx(1e12)
    with pytest.raises(InputError, match="limit is 5,000,000"):
        simulate(samples=10**12, step_time=1, every_event=True)


def test_a_few_nodes_stand_for_many_with_all_their_stuck_reads():
    scenario = Scenario().replace(samples=128_000, ranks=128, nodes=16, num_workers=2, step_time=0.01, **stuck(1e-4, 1))
    quick = quick_forecast(scenario)
    assert quick.trace.batches["rank"].max() < 32
    assert quick.totals.samples.sum() == 128_000
    # A thousand steps, and 12.8 stuck reads that each stop all ranks for a second, less what was prefetched
    assert quick.totals.total_s == approx(10 + 12.8, rel=0.05)


def test_a_lucky_short_run_does_not_outrun_the_steps():
    """One batch in twelve of this recording takes fifty steps, which about 30 workers just cover."""
    recorded = explain(Path(__file__).parents[1] / "released" / "saved" / "recording-2").run.fit()
    scenario = scale_startup(recorded, 0.0).replace(samples=400_000, epochs=1)
    for workers in range(30, 40):
        totals = quick_forecast(scenario.replace(num_workers=workers)).totals
        assert totals.total_s >= totals.device_s.sum()
