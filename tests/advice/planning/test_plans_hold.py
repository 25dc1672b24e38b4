"""A plan's needs, as they are shown and given to `simulate`, meet the target, and one worker or core fewer does not."""

import random

import pytest

import simloader
from simloader.advice.diagnosis.assessment import Figures
from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.tuning.savings import saving_of
from simloader.scenario.storage import PRESETS
from simloader.views.layout.blocks import Table


def shown_needs(plan):
    table = next(block for block in plan.layout().blocks if isinstance(block, Table))
    return {row[0]: row[1] for row in table.rows if row[1] not in ("not known", "0 B")}


def carried_out(plan, storage=None, fewer_cores=0, fewer_workers=0):
    """The user's own scenario, with the plan's table typed in."""
    shown = shown_needs(plan)
    storage = storage or plan.given.machine.storage.model_dump()
    settings = {
        "cores": int(shown.get("Cores") or shown["vCPUs"]) - fewer_cores,
        "num_workers": int(shown["Workers a rank"]) - fewer_workers,
        "memory": shown.get("Memory"),
        "shm": shown.get("/dev/shm"),
        "storage": storage | {"total_rate": shown["Storage"]} if "Storage" in shown else None,
    }
    return simloader.simulate(plan.given, progress=False, **settings).summary


def check_holds(plan, storage=None):
    summary = carried_out(plan, storage)
    assert 1 - summary.accelerator_idle_fraction >= plan.target
    assert not {finding.code for finding in summary.findings} & set(WOULD_FAIL)
    assert summary.total_s == pytest.approx(plan.summary.total_s, rel=1e-6)
    for fewer, room in (("fewer_cores", plan.needs.cores - 1), ("fewer_workers", plan.needs.num_workers)):
        if room:
            assert 1 - carried_out(plan, storage, **{fewer: 1}).accelerator_idle_fraction < plan.target, fewer


def drawn(seed):
    draw = random.Random(seed)
    batch_size, step_s, ranks = draw.choice([4, 16, 50]), draw.uniform(0.05, 0.3), draw.choice([1, 1, 2, 4])
    sample_s = step_s / batch_size
    return {
        "samples": batch_size * ranks * draw.choice([600, 5000]),
        "batch_size": batch_size,
        "step_time": step_s,
        "ranks": ranks,
        "epochs": draw.choice([1, 1, 3]),
        "sample_cpu": {"mean": sample_s * draw.uniform(0.3, 5), "spread": draw.choice([0, 0, 0.8])},
        "sample_time": sample_s * draw.choice([0, 0.7, 3]),
        "sample_bytes": draw.choice([0, 123_457, 2_345_678]),
        "tensor_bytes": draw.choice([0, 602_113]),
        "batch_tensors": 2,
        "pin_memory": draw.random() < 0.3,
        "storage": draw.choice([None, "nvme", "nfs", "lustre", "s3"]),
        "threads_per_core": draw.choice([1, 2]),
        "target": draw.choice([0.8, 0.9, 0.95]),
    }


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))])
def test_a_plan_holds_and_has_nothing_to_spare(seed):
    plan = simloader.plan(**drawn(seed), progress=False)
    if plan.found.conditions or plan.found.is_past_start_up:
        # It rests on more than the table, and says so.
        assert "provided that" in plan.verdict or "in steady training" in plan.verdict
        assert plan.found.is_past_start_up or 1 - plan.summary.accelerator_idle_fraction >= plan.target
    else:
        check_holds(plan)


def test_shards_that_are_read_in_bursts_need_more_than_their_mean_rate():
    plan = simloader.plan("npz-shards", machine="dgx-h100", storage="lustre", progress=False)
    check_holds(plan)
    assert plan.needs.storage_rate > 1.5 * 0.95 * 8 * 64 * 3_655_352 / 0.5


@pytest.mark.slow
def test_no_workers_are_added_to_save_on_storage():
    run = {"samples": 2_000_000, "batch_size": 64, "ranks": 8, "sample_cpu": "10ms", "sample_bytes": 200_000}
    plan = simloader.plan(**run, step_time="100ms", progress=False)
    assert (plan.needs.cores, plan.needs.num_workers) == (49, 7)
    check_holds(plan)


def test_the_headline_and_the_table_lack_the_same_storage():
    plan = simloader.plan("npz-shards", ranks=8, storage="nvme", progress=False)
    more = plan.needs.storage_rate / PRESETS["nvme"]["total_rate"] - 1
    assert plan.limits[0].load == pytest.approx(1 + more)
    assert plan.runs_out_first == "storage"
    assert f"needs {more:.0%} more" in plan.verdict or f"needs {1 + more:.1f} times" in plan.verdict


def test_storage_whose_reads_stick_is_replaced_and_idling_is_priced_before_and_after():
    plan = simloader.plan("npz-shards", machine="dgx-h100", gpu_price=4, progress=False)
    assert "provided that the data moves to storage" in plan.verdict and plan.runs_out_first == "storage"
    check_holds(plan, {"preset": "lustre"})
    assert (
        plan.current == simloader.simulate(plan.given).summary and plan.current.idle_cost > 100 * plan.summary.idle_cost
    )
    assert "as given" in repr(plan)


def test_skipping_is_named_as_the_prediction_names_it():
    plan = simloader.plan("zarr-skip", progress=False)
    assert "seeks to its share" in plan.verdict and "epochs as short" not in repr(plan)
    assert plan.findings[0].code == plan.current.findings[0].code
    assert 1 - plan.summary.accelerator_idle_fraction >= plan.target


def test_no_preset_gives_all_readers_less_than_one():
    assert all(preset["total_rate"] >= preset["stream_rate"] for preset in PRESETS.values())


@pytest.mark.parametrize(("speedup", "after", "saved_s"), [(2, 1, 50), (2, 2, 25), (3, 0.25, 0), (5, 0.25, 20)])
def test_under_a_cap_only_what_beats_the_present_run_is_saved(speedup, after, saved_s):
    figures = Figures("simulated", 10, [100.0], None, total_s=100.0)
    assert saving_of(figures, speedup, after).time_s == pytest.approx(saved_s)
