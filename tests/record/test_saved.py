"""What is concluded from recordings that were made once, by make_saved.py. No clock runs in these tests.

The expected figures follow from the sleeps and sizes in the recorded programs.
"""

import re
from pathlib import Path

import pytest
from pytest import approx

import simloader
from simloader.api.recorded_run import read_loader, run_of_loader
from simloader.trace.rows import ReportRow

SAVED = Path(__file__).with_name("saved")
SILENT = {"duplicate-data", "memory-growth", "thread-oversubscription", "cpu-affinity", "idle-workers", "slow-start"}
SILENT |= {"iterator-restarts", "waits-rise", "uneven-ranks", "shared-handle", "same-random-stream"}


def faults_in(name):
    findings = simloader.explain(SAVED / name).findings
    return [(finding.code, finding.message) for finding in findings if finding.code in SILENT]


def test_a_starved_loop_needs_more_workers():
    explanation = simloader.explain(SAVED / "starved")
    # Each of two workers loads 15 batches in 200 ms each, and the 30 steps take 10 ms each.
    assert (explanation.bottleneck, explanation.batches) == ("workers", 30)
    first_s = explanation.run.waits_s[0]
    assert (explanation.total_s - first_s, explanation.wait_s - first_s) == approx((2.82, 2.52), rel=0.05)


def test_the_fit_finds_the_costs_and_predicts_more_workers():
    scenario = simloader.explain(SAVED / "starved").fit()
    assert (scenario.data.sample_wait.mean, scenario.trainer.step_s) == approx((0.05, 0.01), rel=0.1)
    five = simloader.simulate(scenario, num_workers=5, cores=8)
    # After the first batch, which includes starting the workers, each has five more to load.
    assert five.summary.total_s - five.waits_s[0] == approx(5 * 0.2 + 5 * 0.01, rel=0.1)
    assert "extrapolated" in [finding.code for finding in five.summary.findings]


def test_long_steps_are_the_trainers_own():
    explanation = simloader.explain(SAVED / "long-steps")
    assert (explanation.bottleneck, explanation.findings) == ("trainer", [])
    assert explanation.total_s == approx(2 * 0.9, rel=0.05)


def test_the_loader_is_not_cleared_while_a_rank_is_missing():
    explanation = simloader.explain(SAVED / "missing-rank")
    assert explanation.wait_fraction < 0.1
    assert explanation.bottleneck == "unknown" and "went unrecorded" in explanation.verdict


def test_a_slow_rank_holds_up_the_other():
    explanation = simloader.explain(SAVED / "slow-rank")
    assert explanation.bottleneck == "workers" and explanation.verdict.startswith("Rank 1 waits")
    # Rank 1 loads 12 batches in 120 ms each. Rank 0 waits for it in its steps, and free batches would end that too.
    spared_s = explanation.total_s * (1 - 1 / explanation.max_speedup)
    assert spared_s == approx(12 * 0.12, rel=0.15)


def test_the_slowest_batch_holds_the_slow_sample(cli):
    """In train.py, sample 37 sleeps for 300 ms and a step for 5 ms."""
    recording = Path(__file__).parents[1] / "released" / "saved" / "recording-1"
    batches = simloader.explain(recording).run.batches
    assert batches.groupby("epoch").read_s.max().tolist() == approx([0.3, 0.3], rel=0.1)
    assert 0.005 <= batches.step_s.min() < 0.007
    slowest = " ".join(cli("explain", "-v", recording).out.partition("Slowest batches")[2].split())
    assert "37" in re.search(r"samples ((?:\d+, ){3}\d+)", slowest)[1].split(", ")


def test_a_loop_that_keeps_views_of_its_batches():
    code, message = faults_in("kept-batches")[0]
    assert code == "memory-growth" and "keeps its batches" in message and "runs out in" in message
    assert float(re.search(r"\(([\d.]+) MB", message)[1]) == approx(4.194 / 0.08, rel=0.15)


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("copy-on-write", "memory-growth", "copy-on-write"),
        ("skipping", "slow-start", "for worker 2"),
        ("threaded", "thread-oversubscription", "2 threads"),
    ],
)
def test_a_silent_fault_is_named_alone(name, code, words):
    ((found, message),) = faults_in(name)
    assert found == code and words in message


@pytest.mark.parametrize("name", ["shards", "tokenizing", "raw-bytes", "zarr"])
def test_healthy_workloads_raise_none(name):
    """benchmarks/recording.py goes through all of them, live."""
    assert faults_in(f"healthy-{name}") == []


def test_a_hang_after_fork_in_a_recording_keeps_advice_from_forking():
    recording, loader = read_loader(SAVED / "starved", None)
    assert not run_of_loader(recording, loader).fit().data.hangs_after_fork
    loader.ranks[0].reports.append(ReportRow("hang-after-fork", "It is stuck after the fork."))
    scenario = run_of_loader(recording, loader).fit()
    assert simloader.tune(scenario, max_workers=4).settings["multiprocessing_context"] == "spawn"
