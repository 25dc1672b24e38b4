import json
import math
from pathlib import Path

import pytest

import simloader
from simloader.advice.planning.least_amount import least_count
from simloader.scenario.keys import Origin

LONG = {"samples": 20_000, "batch_size": 10, "step_time": "100ms"}


def busy(summary):
    return 1 - summary.accelerator_idle_fraction


@pytest.fixture(scope="module")
def cpu_plan():
    """Two ranks take 190 samples a second at the target, which is 11.4 cores' work."""
    return simloader.plan(**LONG, sample_cpu="60ms", ranks=2, cores=8, progress=False)


def test_cores_and_workers_are_the_demand_rounded_up(cpu_plan):
    assert (cpu_plan.needs.cores, cpu_plan.needs.num_workers) == (12, 6)
    assert busy(cpu_plan.summary) >= 0.95
    assert busy(simloader.simulate(cpu_plan.scenario, cores=11, num_workers=12).summary) < 0.95
    assert cpu_plan.needs_range.cores == [12, 12]


def test_the_curve_rises_in_proportion_until_the_step_is_the_limit(cpu_plan):
    for point in cpu_plan.curve:
        assert point.busy == pytest.approx(min(1, point.cores / 12), abs=0.01)
    assert "Needed, 12" in [text.get_text() for text in cpu_plan.plot().axes[0].get_legend().get_texts()]


def test_a_node_that_is_too_small_is_told_what_runs_out_and_what_must_shrink(cpu_plan):
    assert cpu_plan.runs_out_first == "cores"
    assert cpu_plan.limits[0].load == 12 / 8
    assert [(each.name, each.factor) for each in cpu_plan.shrink] == [
        ("all CPU work", pytest.approx(8 / 11.4, abs=0.04))
    ]


@pytest.mark.parametrize(("cores", "is_sure"), [(13, False), (24, True)])
def test_a_node_within_the_range_of_the_need_is_not_called_enough(cpu_plan, cores, is_sure):
    measured = cpu_plan.given.replace(cores=cores).but(origin=Origin(cores=cores, workers=(1, 16), cpu_error=0.1))
    found = simloader.plan(measured, progress=False)
    most = found.needs_range.cores[1]
    assert found.needs.cores <= cores and (most <= cores) == is_sure
    assert ("is enough" if is_sure else f"it has {cores}, and the need may be up to {most}") in found.verdict


@pytest.mark.parametrize(("target", "workers"), [("50%", 5), (0.85, 9), ("95%", 10)])
def test_waiting_takes_workers_and_no_cores(target, workers):
    found = simloader.plan(**LONG, sample_time="98ms", target=target, progress=False)
    assert (found.needs.cores, found.needs.num_workers) == (1, workers)


def test_the_storage_rate_is_mlperf_storages_demand_for_unet3d():
    found = simloader.plan(sample_bytes="146.6MB", batch_size=7, step_time=0.323, samples=28_000, target="90%")
    assert found.needs.storage_rate == pytest.approx(0.9 * 7 * 146.6e6 / 0.323, rel=0.02)
    assert busy(found.summary) == pytest.approx(0.91, abs=0.01)


def test_shared_memory_holds_every_prefetch_slot():
    found = simloader.plan(**LONG, sample_time="30ms", tensor_bytes="1MB", batch_tensors=1, shm="20MB")
    assert found.needs.num_workers == 3
    assert 3 * 2 * 10e6 <= found.needs.shm <= (3 * 2 + 2) * 10e6 + 1e5
    assert found.runs_out_first == "shm"
    assert "shm-too-small" not in [finding.code for finding in found.summary.findings]


def test_the_stage_that_must_shrink_is_named(staged):
    found = simloader.plan(staged, samples=20_000, cores=8)
    # 9.5 cores' work must become 8, and the first stage is half of it.
    assert (found.shrink[0].name, found.shrink[0].factor) == ("ColorJitter", pytest.approx(0.68, abs=0.05))
    fixed = simloader.plan(staged, samples=20_000, cores=8, scale_stage={"ColorJitter": found.shrink[0].factor})
    assert fixed.needs.cores <= 8


def test_no_node_helps_where_the_loop_itself_is_the_limit():
    found = simloader.plan(**LONG, sample_cpu="20ms", sampler_cpu="5ms")
    assert set(found.needs.values()) == {None}
    assert "No node keeps" in found.verdict and "67%" in found.verdict
    assert found.shrink[0].factor == pytest.approx(0.105, abs=0.035)
    with pytest.raises(simloader.InputError, match="no curve"):
        found.plot()


def test_too_few_shards_are_part_of_the_plan():
    found = simloader.plan(**LONG, sample_time="40ms", kind="iterable", shards=2, shard_samples=10)
    assert (found.needs.num_workers, found.scenario.data.shards) == (4, 4)
    assert found.findings[0].code == "idle-workers"


def test_a_short_epoch_is_planned_past_its_start_and_says_so():
    found = simloader.plan(samples=200, batch_size=10, step_time="100ms", sample_cpu="40ms")
    assert found.needs.cores == 4
    assert found.findings[0].code == "slow-start"


def test_a_plan_for_steady_training_gives_the_whole_run_and_does_not_advise_against_itself():
    found = simloader.plan(samples=384, batch_size=32, sample_time="20ms", step_time="20ms", epochs=3)
    # Each epoch waits 0.64 s for its first batch, and then trains for 0.24 s.
    assert "in steady training" in found.verdict and "the whole run reaches only 27%" in found.verdict
    assert [finding.message for finding in found.findings if finding.code == "idle-workers"] == [
        "The plan's 31 workers are for longer epochs. An epoch of 12 batches has work for only 12 of them."
    ]


def test_a_measured_scenario_gets_ranges_around_its_needs(kept):
    found = simloader.plan(
        kept("mixed"), step_time="20ms", samples=16_000, target="80%", ranks=1, machine="g5.12xlarge", progress=False
    )
    for name in ("cores", "num_workers", "memory"):
        low, high = found.needs_range[name]
        assert low <= found.needs[name] <= high
    assert found.needs_range.memory[0] < found.needs_range.memory[1]
    assert "scale_cpu" in found.carried_over


def test_the_command(cli):
    flags = ["--samples", "20000", "--batch-size", "10", "--step-time", "100ms", "--sample-cpu", "25ms"]
    printed = cli("plan", *flags, "--gpu-price", "2", "--json").json
    assert printed["needs"] == {"cores": 3, "num_workers": 3, "memory": None, "shm": None, "storage_rate": None}
    assert printed["summary"]["gpu_hours"] == pytest.approx(200 / 3600, rel=5e-3)
    assert printed == json.loads(json.dumps(simloader.plan(**LONG, sample_cpu="25ms", gpu_price=2)))
    assert "a node needs 3 cores and 3 workers" in " ".join(cli("plan", *flags).out.split())


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["every-nth", "--target", "100%"], "target"),
        (["every-nth", "--target", "soon"], "target"),
        (["every-nth", "--machine", "dgx-h10"], "dgx-h100"),
        (["--sample-cpu", "1ms"], "--step-time"),
    ],
)
def test_bad_input(cli, flags, named):
    outcome = cli("plan", *flags)
    assert outcome.status == 2 and named in outcome.err


@pytest.mark.parametrize("start", [1, 7, 37, 38, 500])
def test_the_search_finds_the_least_count_from_any_start(start):
    assert least_count(lambda count: min(1, count / 39), 0.95, start, 1000) == math.ceil(0.95 * 39)
    tried = []
    assert least_count(lambda count: tried.append(count) or 0.4, 0.95, start, 10**6) is None
    assert len(tried) == 2


@pytest.fixture(scope="module")
def straggler_plan():
    """Its samples mostly wait, and one batch in twelve takes fifty steps."""
    return simloader.plan(Path(__file__).parents[2] / "released" / "saved" / "recording-2", progress=False)


def test_stragglers_get_workers_and_the_curve_agrees_with_the_plan(straggler_plan):
    assert straggler_plan.needs.cores <= 2
    for point in straggler_plan.curve:
        assert (point.busy >= 0.95) == (point.cores >= straggler_plan.needs.cores)


def test_a_plan_shows_what_its_recording_could_not_tell(straggler_plan):
    assert any("A run with 2 workers alone" in finding.message for finding in straggler_plan.shown_findings)
