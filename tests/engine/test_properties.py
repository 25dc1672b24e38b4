import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simloader import Scenario
from simloader.engine.simulation import simulate_events


def costs(most):
    mean = st.floats(most / 100, most)
    return st.one_of(
        st.just(0),
        mean,
        st.fixed_dictionaries({"mean": mean, "spread": st.floats(0, 3)}),
        st.lists(mean, min_size=2, max_size=9),
    )


scenarios = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["map", "iterable"]),
        "sharding": st.sampled_from(["shards", "even", "skip", "stride"]),
        "samples": st.integers(1, 90),
        "shard_samples": st.integers(1, 20),
        "batch_size": st.integers(1, 7),
        "num_workers": st.integers(0, 6),
        "prefetch_factor": st.integers(1, 4),
        "in_order": st.booleans(),
        "persistent_workers": st.booleans(),
        "pin_memory": st.booleans(),
        "shuffle": st.booleans(),
        "epochs": st.integers(1, 3),
        "ranks": st.integers(1, 3),
        "sync_every": st.integers(1, 3),
        "seed": st.integers(0, 99),
        "sample_time": costs(0.1),
        "sample_cpu": costs(0.1),
        "sample_bytes": costs(1e6),
        "step_time": costs(0.2),
        "step_cpu": costs(0.05),
        "threads": st.sampled_from([1, 2.5]),
        "cores": st.sampled_from([0.5, 1, 2, 4]),
        "storage": st.sampled_from(["hdd", "s3", {"total_rate": 1e7}]),
        "handover": st.sampled_from(
            [{}, {stage: {"batch": 0.004} for stage in ("send", "receive", "busy", "packed", "pin", "free")}]
        ),
        "startup": st.sampled_from([{}, {"fork": {"launch_cpu": 0.02, "boot_cpu": 0.05, "stop_time": 0.01}}]),
    }
).map(lambda settings: Scenario().replace(**settings))


def epochs_of(trace):
    keys = trace.batches["rank"] * 1000 + trace.batches["epoch"]
    for key in np.unique(keys):
        yield {name: values[keys == key] for name, values in trace.batches.items()}


@given(scenarios)
def test_every_sample_is_delivered_once(scenario):
    epochs = list(epochs_of(simulate_events(scenario)))
    assert len(epochs) == scenario.trainer.epochs * scenario.trainer.ranks
    for batches in epochs:
        assert batches["samples"].sum() == scenario.rank_samples
        assert len(set(batches["task"])) == len(batches["task"])
        if scenario.loader.in_order:
            assert (np.diff(batches["task"]) > 0).all()


@given(scenarios)
def test_no_more_batches_are_outstanding_than_slots(scenario):
    slots = max(1, scenario.loader.num_workers * scenario.loader.prefetch_factor)
    for batches in epochs_of(simulate_events(scenario)):
        for moment_s in batches["dispatched_s"]:
            assert ((batches["dispatched_s"] <= moment_s) & (batches["delivered_s"] > moment_s)).sum() <= slots


@given(scenarios)
def test_time_runs_forward_and_a_worker_loads_one_batch_at_a_time(scenario):
    for batches in epochs_of(simulate_events(scenario)):
        moments_s = np.array([batches[name] for name in ("dispatched_s", "started_s", "ready_s", "delivered_s")])
        assert (np.diff(moments_s, axis=0) >= 0).all()
        parts_s = sum(batches[name] for name in ("read_s", "delay_s", "core_wait_s", "cpu_s", "send_s"))
        assert parts_s == pytest.approx(batches["ready_s"] - batches["started_s"], abs=1e-6)
        for worker in set(batches["worker"]):
            own = batches["worker"] == worker
            assert (batches["started_s"][own][1:] >= batches["ready_s"][own][:-1]).all()


@given(scenarios)
def test_no_resource_is_used_beyond_its_capacity(scenario):
    trace = simulate_events(scenario)
    assert trace.usage["cores"].max() <= scenario.machine.cores + 1e-9
    assert trace.usage["storage"].max() <= 1 + 1e-9


@given(scenarios, st.floats(0.001, 0.1), st.floats(1e3, 1e6))
def test_a_run_lasts_at_least_as_long_as_its_demand_on_each_resource(scenario, cpu_s, size_bytes):
    """Unlike the test above, this does not rely on the engine's own account of its usage."""
    even = scenario.edit(data={"sample_cpu": Scenario().data.sample_cpu, "sample_bytes": Scenario().data.sample_bytes})
    even = even.replace(sample_cpu=cpu_s, sample_bytes=size_bytes, storage={"name": "x", "total_rate": 1e7}, epochs=1)
    total_s, samples = simulate_events(even).epoch_ends_s[-1], even.data.samples
    assert total_s >= samples * cpu_s / even.machine.cores * (1 - 1e-9)
    assert total_s >= samples * size_bytes / 1e7 * (1 - 1e-9)


@given(scenarios)
def test_the_same_seed_gives_the_same_trace(scenario):
    first, second = simulate_events(scenario), simulate_events(scenario)
    assert first.epoch_ends_s == second.epoch_ends_s
    for name, values in first.batches.items():
        np.testing.assert_array_equal(values, second.batches[name])
