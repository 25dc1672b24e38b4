"""Comparing saved recordings. `make_saved.py` packed this folder's, of a program whose stages have known costs."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import simloader
from simloader import compare

TESTS = Path(__file__).parents[1]
PLANTED_S = 0.15 * 0.0048  # of a sample's 1 + 2 + 1.2 + 0.6 ms


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for tests in ("compare", "device"):
        shutil.unpack_archive(TESTS / tests / "saved.tar.xz", folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def baseline(saved):
    return simloader.explain(saved / "baseline").run


@pytest.fixture
def edited(saved, tmp_path):
    """A copy of the unchanged run, with `change` applied to each row of a kind."""

    def edit(**changes):
        copy = shutil.copytree(saved / "same", tmp_path / "edited")
        for file in copy.rglob("*.jsonl"):
            rows = [json.loads(line) for line in file.read_text().splitlines()]
            rows = [row | changes.get(row["row"], lambda row: {})(row) for row in rows]
            file.write_text(
                "".join(json.dumps(row | ({"file_bytes": None} if "status" in row else {})) + "\n" for row in rows)
            )
        return copy

    return edit


def codes(comparison):
    return [finding.code for finding in comparison.findings]


def changed(records):
    return [each.name for each in records if each.changed]


def test_equal_runs_pass_and_nothing_is_blamed(saved, baseline):
    found = compare(baseline, saved / "same", tolerance="5%")
    assert found.passed and found.speedup_range[0] < 1 < found.speedup_range[1]
    assert changed(found.stages + found.costs) == found.settings == found.machine == found.batch_fields == []
    assert found.verdict.startswith("No change in speed can be told from noise")


@pytest.mark.parametrize(
    ("name", "stage", "cost"), [("slow-resize", "Resize", "on a core"), ("slow-fetch", "Fetch", "waiting")]
)
def test_a_planted_regression_fails_with_its_stage_named(saved, baseline, name, stage, cost):
    found = compare(baseline, saved / name, tolerance="5%")
    assert found.passed is False and found.speedup_range[0] < 1 / 1.15 < found.speedup_range[1]
    assert (changed(found.stages), changed(found.costs)) == ([stage], [f"loading, {cost}"])
    assert sum(each.change_s for each in found.costs if each.changed) == approx(PLANTED_S, rel=0.3)
    assert found.sentences[-1] == "Failed: slower by more than the tolerance of 5%, and beyond the noise."
    assert f"The stage {stage} (compare_workloads.py:{found.stages[0].line}) went from" in found.verdict
    assert compare(saved / name, baseline, tolerance="5%").passed


def test_without_stages_the_kind_of_cost_is_named(saved):
    found = compare(saved / "hidden", saved / "starved")
    assert (found.stages, changed(found.costs)) == ([], ["loading, waiting"])
    assert "record both runs with --stages" in found.findings[-1].message
    assert found.settings == [{"name": "num_workers", "before": 0, "after": 1}]


def test_a_run_agrees_with_the_scenario_fitted_to_it(baseline):
    found = compare(baseline, baseline.fit())
    assert found.speedup == approx(1, abs=0.05) and "simulated and the other measured" in found.findings[0].message
    assert changed(found.stages + found.costs) == found.settings == found.machine == found.batch_fields == []


def test_another_machine_and_another_batch_are_told(baseline, edited):
    doubles = [["batch", "array", "float64", 1, 196_608, 196_608]]
    other = edited(
        launch=lambda row: {"host": "other"},
        loader=lambda row: {"host": "other"},
        fetch=lambda row: {"fields": doubles} if "fields" in row else {},
    )
    found = compare(baseline, other)
    assert codes(found)[0] == "other-machine" and found.machine == [
        {"name": "host", "before": "node", "after": "other"}
    ]
    assert [(each.name, each.before.dtype, each.after.dtype) for each in found.batch_fields] == [
        ("batch", "float32", "float64")
    ]
    assert "| batch | float32 tensor, 12.3 kB a sample | float64 NumPy array, 24.6 kB a sample |" in found.markdown()


def test_a_program_that_failed_cannot_pass(baseline, edited):
    found = compare(baseline, edited(exit=lambda row: {"status": 7}), tolerance="5%")
    assert (found.passed, found.speedup) == (None, None) and "exit status 7" in found.verdict


def test_a_pass_that_only_the_noise_allows_says_so():
    shards = TESTS / "record" / "saved"
    found = compare(shards / "skipping", shards / "healthy-raw-bytes", tolerance="5%")
    assert found.passed and found.sentences[-1].startswith("Passed, but in doubt: it seems 10% slower")


def test_a_failure_with_no_cause_to_be_seen_is_in_doubt(saved, edited):
    def on_a_slower_clock(row):
        return {key: 1.09 * value for key, value in row.items() if key.endswith("_s")}

    slower = edited(**dict.fromkeys(("begin", "fetch", "turn", "totals", "end"), on_a_slower_clock))
    found = compare(saved / "same", slower, tolerance="5%")
    assert found.speedup == approx(1 / 1.09) and changed(found.stages + found.costs) == []
    assert found.passed is False and found.sentences[-1].startswith("Failed, but in doubt")


def test_one_reason_for_both_runs_is_given_once():
    short = TESTS / "record" / "saved" / "long-steps"
    found = compare(short, short)
    assert codes(found) == ["not-comparable"] and found.verdict.count("It has no batch past the warm-up") == 1


def test_the_devices_idle_time_counts_and_not_the_hosts_wait(saved):
    found = compare(saved / "hidden", saved / "starved")
    # The stand-in's step takes 50 ms, and its starved loader 150 ms.
    assert found.speedup == approx(1 / 3, rel=0.03) and found.steady.before.wait_fraction > 0.7
    idle = [found.steady[side].accelerator_idle_fraction for side in ("before", "after")]
    assert idle == approx([0, 2 / 3], abs=0.02)
    assert "The loader keeps up in both runs." in compare(saved / "hidden", saved / "far-ahead").verdict


def test_the_gate_on_recordings(cli, saved):
    def gate(after, *flags):
        return cli("compare", saved / "baseline", after, "--tolerance", "5%", *flags)

    passed = gate(saved / "same", "--json").json
    assert passed["passed"] is True and passed["before"]["kind"] == passed["after"]["kind"] == "measured"
    failed = gate(saved / "slow-resize", "--json")
    assert failed.status == 1 and json.loads(failed.out)["stages"][0]["name"] == "Resize"
    assert (
        gate(saved / "slow-resize").status == 1
        and cli("compare", saved / "baseline", saved / "slow-resize").status == 0
    )
    markdown = gate(saved / "slow-resize", "--markdown").out
    assert "| Stage of loading | Before | After | Change |\n|---|---|---|---|\n| Resize (" in markdown
    undecided = gate(TESTS / "released" / "saved" / "recording-1-error")
    assert undecided.status == 2 and "Undecided" in undecided.out
    assert gate("missing").status == gate(saved / "same", "--loader", 5).status == 2
