"""The rule for the bottleneck, on evidence with known answers, and its agreement across sources."""

import io

import pytest

import simloader
from simloader import explain, simulate
from simloader.advice.diagnosis.bottleneck import Evidence, diagnose, evidence_of_waits

NO_GAINS = dict.fromkeys(("stragglers", "workers", "startup", "transfer", "cpu", "storage"), 0.0)


@pytest.mark.parametrize(
    ("evidence", "bottleneck"),
    [
        (Evidence(), "unknown"),
        (Evidence(0.04), "trainer"),
        (Evidence(0.04, is_complete=False), "unknown"),
        (Evidence(0.06), "unknown"),
        (Evidence(0.06, gains=NO_GAINS), "trainer"),
        (Evidence(0.12, gains=NO_GAINS), "unknown"),
        (Evidence(0.5, receive_share=0.9, core_wait_share=0.5), "transfer"),
        (Evidence(0.5, core_wait_share=0.5, loads_without_workers=True), "cpu"),
        (Evidence(0.5, loads_without_workers=True), "workers"),
        (Evidence(0.01, core_wait_share=0.9), "trainer"),
        (Evidence(0.5, core_wait_share=0.9, gains=NO_GAINS | {"storage": 0.4}), "storage"),
        (Evidence(0.5, gains=NO_GAINS | {"workers": 0.25, "cpu": 0.4}), "workers"),
        (Evidence(0.5, gains=NO_GAINS | {"workers": 0.1, "cpu": 0.4}), "cpu"),
        (Evidence(0.0, startup_share=0.3), "trainer"),
        (Evidence(0.0, startup_share=0.6), "startup"),
        (Evidence(0.0, startup_share=0.3, startup_recurs=True), "startup"),
        (Evidence(0.0, startup_share=0.15, startup_recurs=True, gains=NO_GAINS), "trainer"),
        (Evidence(0.0, startup_share=0.3, startup_recurs=True, gains=NO_GAINS), "startup"),
    ],
)
def test_the_rule(evidence, bottleneck):
    assert diagnose(evidence).bottleneck == bottleneck


def test_of_reliefs_that_gain_alike_the_cheapest_leads():
    diagnosis = diagnose(Evidence(0.5, gains=NO_GAINS | {"transfer": 0.32, "cpu": 0.2, "storage": 0.4}))
    assert (diagnosis.bottleneck, diagnosis.rivals) == ("transfer", ("storage",))


def test_a_long_start_up_does_not_hide_a_starved_loop():
    evidence = evidence_of_waits(total_s=100, wait_s=42, startup_s=40, epochs=1)
    assert (evidence.steady_wait_share, evidence.startup_share) == pytest.approx((1 / 30, 0.4))
    assert not evidence.is_starved and evidence_of_waits(100, 44, 40, 1).is_starved


@pytest.mark.parametrize(("workers", "bottleneck"), [(0, "workers"), (4, "trainer")])
def test_a_simulation_and_the_log_of_its_waits_agree(workers, bottleneck):
    run = simulate(samples=200, sample_time=0.2, step_time=0.1, num_workers=workers)
    log = io.StringIO(", ".join(map(str, run.waits_s)))
    logged = explain(log, step_time=0.1, num_workers=workers).summary
    assert (run.summary.bottleneck, logged.bottleneck) == (bottleneck, bottleneck)
    assert logged.wait_fraction == pytest.approx(run.summary.wait_fraction)
    assert list(logged) == list(run.summary)


def test_two_limits_that_meet_are_both_named():
    # A sample takes 10 ms of four cores, and 2.45 ms of the storage.
    storage = {"total_rate": "400MB/s", "cached": False}
    tied = {"samples": 8000, "sample_cpu": 0.01, "cores": 4, "sample_bytes": "980kB", "storage": storage}
    summary = simloader.simulate(**tied, num_workers=128, step_time=0.0005).summary
    assert summary.bottleneck == "cpu"
    assert "Two limits meet: the cores and waiting for storage." in summary.verdict
    alone = simloader.simulate(**tied | {"sample_bytes": "100kB"}, num_workers=16, step_time=0.0005).summary
    assert alone.bottleneck == "cpu" and "Two limits" not in alone.verdict


def test_idle_cores_are_not_blamed_where_workers_cost_more_than_they_save():
    costs = {"sample_cpu": "1ms", "step_time": "1ms", "handover": {"receive": {"batch": "5ms"}}}
    summary = simloader.simulate(samples=200, cores=8, **costs).summary
    assert summary.bottleneck == "cpu" and "main process is the limit" in summary.verdict
    assert "more cores" not in summary.verdict
