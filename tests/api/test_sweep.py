import itertools

import pandas as pd
import pytest

import simloader
from simloader.advice.tuning.sweep import glance, value_of, vary, worker_curve
from simloader.scenario.documents import EXAMPLES
from simloader.views.snippets import loader_call
from simloader.workspace.controls import CONTROLS, spelled_value, trial_values
from simloader.workspace.example_stories import STORIES


def test_rows_are_what_simulate_gives():
    table = simloader.sweep("npy-volumes", num_workers=[2, 6], storage=["hdd", "nvme"], step_time="1s")
    assert list(zip(table.num_workers, table.storage, strict=True)) == [
        (2, "hdd"),
        (2, "nvme"),
        (6, "hdd"),
        (6, "nvme"),
    ]
    for row in table.itertuples():
        summary = simloader.simulate(
            "npy-volumes", num_workers=row.num_workers, storage=row.storage, step_time=1
        ).summary
        assert (row.total_s, row.bottleneck, row.error) == (summary.total_s, summary.bottleneck, None)
        assert [row.total_low_s, row.total_high_s] == summary.total_range_s


def test_a_failing_point_is_a_row():
    table = simloader.sweep("every-nth", num_workers=[-1, 4])
    assert "num_workers" in table.error[0]
    assert pd.isna(table.total_s[0])
    assert table.total_s[1] == 6


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"num_worker": [1]}, "num_workers"),
        ({"seed": []}, "no values"),
        ({"seed": itertools.count()}, "fewer"),
        ({"executor": 4}, "get_executor"),
        ({"progress": "yes"}, "progress"),
    ],
)
def test_a_senseless_sweep_is_refused(ranges, words):
    with pytest.raises(simloader.InputError, match=words):
        simloader.sweep("every-nth", **ranges)


def test_nested_settings_change_one_figure_and_keep_its_neighbours():
    base = simloader.example("npy-volumes")
    varied = vary(base, {"storage.latency": "1s", "handover.receive.tensor": "2ms", "startup.boot_time": 3})
    assert varied.machine.storage == base.machine.storage.but(latency=1)
    assert varied.machine.handover.receive == base.machine.handover.receive.but(tensor=0.002)
    assert value_of(varied, "startup.boot_time") == 3


def test_the_knee_meets_the_rule_of_thumb_only_with_cores_to_spare():
    ideal = simloader.Scenario().replace(samples=1400, sample_cpu=1.3, step_time=0.1, num_workers=2)
    spare, crowded = worker_curve(ideal), worker_curve(ideal.replace(cores=5))
    assert (spare.knee, spare.rule_of_thumb) == (13, 13)
    assert (crowded.knee, crowded.rule_of_thumb) == (5, 13)


def test_a_run_that_would_fail_is_never_the_knee():
    scenario = simloader.example("every-nth").replace(samples=200, worker_memory="1GB", memory="2.5GB")
    assert glance(scenario, {"num_workers": 4}).problem.code == "memory-too-small"
    assert worker_curve(scenario).knee == 2


@pytest.mark.parametrize("example", EXAMPLES)
def test_what_a_control_shows_or_suggests_can_be_typed_back(example):
    scenario = simloader.example(example)
    for name in CONTROLS.keys() - {"nodes", "scale_step", "scale_cpu"}:  # a scenario keeps only a factor's result
        shown = [] if name == "storage" else [spelled_value(scenario, name)]
        for text in filter(None, [*shown, *trial_values(scenario, name)]):
            assert spelled_value(vary(scenario, {name: text}), name) == text


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_story_has_a_fix_that_helps(example):
    scenario = simloader.example(example)
    assert glance(scenario, STORIES[example].fix).total_s < 0.9 * glance(scenario, {}).total_s


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("workers", [0, 2])
def test_torch_accepts_the_copied_call(workers):
    pytest.importorskip("torch", "2.6", reason="in_order needs torch 2.6")
    from torch.utils.data import DataLoader

    settings = {"persistent_workers": True, "in_order": False, "start_method": "spawn", "prefetch_factor": 5}
    call = loader_call(simloader.example("every-nth").replace(num_workers=workers, **settings))
    loader = eval(call, {"DataLoader": DataLoader, "dataset": range(16)})
    assert (loader.num_workers, loader.batch_size, loader.prefetch_factor) == (workers, 2, 5 if workers else None)
