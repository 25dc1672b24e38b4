"""Properties of every answer, over made-up pipelines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simloader
from simloader.advice.diagnosis.verdict import percent
from simloader.scenario.schema import Origin, Scenario

TIMES_S = st.sampled_from([0, 0.0005, 0.004, 0.02])
PIPELINES = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["map", "map", "iterable"]),
        "samples": st.integers(200, 1200),
        "batch_size": st.sampled_from([4, 16]),
        "sample_cpu": st.builds(dict, mean=st.sampled_from([0.0005, 0.004]), spread=st.sampled_from([0, 1.5])),
        "sample_time": TIMES_S,
        "sample_bytes": st.sampled_from([0, 1e5]),
        "tensor_bytes": st.sampled_from([0, 1e6]),
        "storage": st.sampled_from([None, "hdd", "nfs"]),
        "step_time": st.sampled_from([0.005, 0.05, 0.3]),
        "sync_every": st.sampled_from([1, 1, 0]),
        "num_workers": st.integers(0, 9),
        "prefetch_factor": st.sampled_from([1, 2, 8]),
        "epochs": st.integers(1, 2),
        "ranks": st.sampled_from([1, 1, 2]),
        "cores": st.sampled_from([1, 4]),
    }
).map(lambda chosen: Scenario().replace(**chosen))


@settings(max_examples=40)
@given(PIPELINES)
def test_verdict_figures_and_causes_agree(scenario):
    explained = simloader.explain(scenario)
    assert ("keeps up" in explained.verdict) == (explained.bottleneck == "trainer")
    assert f" {percent(explained.accelerator_idle_fraction)} of the time" in explained.verdict
    assert sum(explained.wait_causes_s.values()) == pytest.approx(explained.accelerator_idle_s, rel=1e-6)
    assert explained.total_range_s[0] <= explained.total_s <= explained.total_range_s[1]
    # No relief gains more than free batches do, and those gain no more than the idle time. Draws differ a little.
    most_saved = 1 - 1 / explained.max_speedup
    assert max(explained.relief_gains.values()) - 0.03 <= most_saved <= explained.accelerator_idle_fraction + 0.05
    if explained.bottleneck not in ("trainer", "unknown", "startup"):
        assert explained.relief_gains[explained.bottleneck] > 0


@settings(max_examples=15)
@given(PIPELINES)
def test_tuning_is_never_worse_than_the_present(scenario):
    tuning = simloader.tune(scenario)
    assert tuning.best.total_s <= tuning.current.total_s * (1 + 1e-9) and tuning.speedup >= 1 - 1e-9
    assert all(remedy.speedup > 1.03 for remedy in tuning.remedies)


WAITING = {"samples": 200_000, "sample_time": 0.1, "batch_size": 32, "step_time": 0.01, "num_workers": 2}


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"cores": 2}, "The search stopped at its own limit: num_workers=64"),
        ({"max_workers": 8}, "Your limit on workers bound the search: num_workers=16"),
        ({"shm": "400MB", "tensor_bytes": "1MB"}, "The 400 MB of /dev/shm bound the search"),
        ({"memory": "2GB", "worker_memory": "100MB"}, "The 2 GB of memory bound the search"),
    ],
)
def test_a_limit_that_bound_the_search_is_named(limits, words):
    assert any(words in note for note in simloader.tune(Scenario(), **WAITING, **limits).notes)


def test_no_limit_is_named_where_none_binds():
    notes = simloader.tune(Scenario(), **WAITING | {"step_time": 1}, max_workers=4).notes
    assert not any("search" in note for note in notes)


def test_a_large_node_is_not_held_to_a_few_hundred_workers():
    tuning = simloader.tune(Scenario(), **WAITING | {"samples": 2_000_000, "step_time": 0.04}, ranks=8, cores=112)
    assert 75 <= tuning.settings["num_workers"] <= 85


def test_storage_that_was_never_read_gets_no_remedy():
    measured = Scenario().replace(samples=4000, sample_wait=0.01, batch_size=8, step_time=0.001)
    tuning = simloader.tune(measured.but(origin=Origin(cores=2)), max_workers=2)
    assert not {"faster-storage", "cache"} & {remedy.code for remedy in tuning.remedies + tuning.futile}
