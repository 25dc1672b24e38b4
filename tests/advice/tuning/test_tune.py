import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.utils.data import DataLoader

import simloader
from simloader import Scenario, explain, simulate, tune
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.tuning import search
from simloader.scenario.schema import Origin

WAITING = Scenario().replace(samples=2000, sample_time=1, step_time=0.05, cores=2, tensor_bytes="1MB", batch_tensors=10)


def test_work_that_waits_gets_more_workers_than_cores():
    assert tune(WAITING).settings["num_workers"] == 20


@pytest.mark.parametrize(
    ("limit", "most_workers"),
    [
        ({"max_workers": 6}, 6),
        ({"max_workers": 0}, 0),
        ({"memory": "1GB", "worker_memory": "100MB"}, 9),
        ({"memory": "1GB", "worker_memory": "100MB", "ranks": 2}, 4),
        ({"shm": "8MB"}, 7),
        ({"open_files": 160}, 9),
    ],
)
def test_the_pick_fits_the_limits_and_uses_them(limit, most_workers):
    tuning = tune(WAITING, **limit)
    assert most_workers * 0.7 <= tuning.settings["num_workers"] <= most_workers
    assert "would fail" not in tuning.best.verdict
    DataLoader(range(3), **tuning.settings)


def test_order_is_given_up_only_when_allowed():
    scenario = Scenario().replace(
        samples=600, sample_time=[0.1] * 29 + [30], step_time=0.01, num_workers=4, shuffle=True
    )
    kept, free = tune(scenario, max_workers=4), tune(scenario, max_workers=4, allow_reorder=True)
    assert "in_order" not in kept.settings and kept.scenario.loader.batch_size == 1
    assert free.settings["in_order"] is False and free.best.total_s < kept.best.total_s
    assert explain(scenario).bottleneck == "stragglers"


def test_an_unsharded_iterable_is_not_sped_up_by_repeating_its_data():
    assert tune(WAITING, kind="iterable", sharding="none").settings["num_workers"] <= 1


def test_two_limits_at_once_are_relieved_together_not_added_up():
    disk = {"name": "disk", "total_rate": "100MB/s"}
    scenario = Scenario().replace(
        samples=4000, sample_bytes="1MB", sample_cpu=0.04, cores=4, storage=disk, step_time=0.001
    )
    *singles, pair = tune(scenario).remedies
    assert "faster-storage" in pair.code.split("+")
    assert pair.speedup > 1.8 > 1 + sum(remedy.speedup - 1 for remedy in singles)


@settings(max_examples=12)
@given(
    st.fixed_dictionaries(
        {
            "sample_cpu": st.floats(0, 0.1),
            "sample_time": st.floats(0, 0.1),
            "step_time": st.floats(0.005, 0.05),
            "cores": st.integers(1, 8),
            "startup": st.fixed_dictionaries({"fork": st.fixed_dictionaries({"launch_cpu": st.floats(0, 0.1)})}),
        }
    )
)
def test_the_search_is_as_good_as_a_full_grid_on_the_model(costs):
    scenario = Scenario().replace(samples=150, **costs)
    grid_s = [quick_totals(scenario.replace(num_workers=workers)).total_s for workers in range(17)]
    assert tune(scenario, max_workers=16).best.total_s <= 1.03 * min(grid_s)


def test_a_cheap_setting_that_was_lucky_once_is_not_picked(monkeypatch):
    def total_s(scenario):
        workers = scenario.loader.num_workers
        if workers == 3:
            return 1.005 if scenario.trainer.seed == 0 else 1.1
        return 1.0 if workers > 3 else 4.0 - workers

    monkeypatch.setattr(search, "feasible_total_s", total_s)
    scenario = Scenario().replace(sample_time={"mean": 1, "spread": 1})
    assert search.Search(scenario, cap=8, allow_reorder=False).best().num_workers == 4


def test_explain_bounds_the_gain_and_splits_the_waiting():
    scenario = Scenario().replace(samples=10, sample_cpu=1, sample_time=3, step_time=1)
    explanation = explain(scenario)
    assert (explanation["max_speedup"], explanation["wait_causes_s"]) == (approx(5), approx({"delay": 30, "cpu": 10}))


def test_where_two_remedies_gain_the_same_both_are_named_and_the_cheaper_leads():
    explanation = explain(Scenario().replace(samples=200, sample_cpu=1, cores=8, num_workers=2, step_time=0.01))
    assert explanation.bottleneck == "workers"
    assert "from twice the workers as from half the CPU time" in " ".join(repr(explanation).split())


@pytest.mark.parametrize("change", [{"cores": 64}, {"num_workers": 40}, {"start_method": "spawn"}, {"batch_size": 64}])
def test_leaning_on_the_unmeasured_widens_the_range_and_says_so(change):
    origin = Origin(cores=2, batch_size=1, workers=(1, 8), start_methods=("fork",), cpu_error=0.03)
    scenario = Scenario(origin=origin).replace(
        samples=640, sample_cpu=0.01, cores=2, num_workers=2, startup={"fork": {}}
    )
    near, far = simulate(scenario).summary, simulate(scenario, **change).summary
    assert (near.findings, far.findings[-1].code) == ([], "extrapolated")
    assert far.total_range_s[1] / far.total_s > near.total_range_s[1] / near.total_s > 1


def test_the_commands_agree_with_python_and_print_what_to_run_next(cli):
    assert cli("tune", "every-nth", "--max-workers", 20, "--json").json == simloader.tune("every-nth", max_workers=20)
    assert cli("explain", "every-nth", "--json").json == simloader.explain("every-nth")
    screen = cli("tune", "every-nth").out
    assert "num_workers=4" in screen and "simloader validate every-nth --dataset FILE.py:NAME --num-workers 4" in screen
    assert cli("tune", "every-nth", "--max-workers", "-2").status == 2
