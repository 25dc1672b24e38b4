"""Any scenario that simloader writes opens again, and gives the same run."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simloader import InputError, Scenario
from simloader.advice.experiments import variants
from simloader.engine.simulation import simulate_events
from simloader.scenario import stages
from simloader.scenario.documents import parse_scenario
from simloader.scenario.keys import Origin, Undecoded
from simloader.scenario.saving import dump_scenario

VARIANTS = {
    name: function
    for name, function in inspect.getmembers(variants, inspect.isfunction)
    if function.__module__ == variants.__name__ and name.startswith(("scale_", "with"))
}
STAGES = [
    {"name": "decode", "cpu_share": 0.7, "spread_share": 0.9, "stacks": [[0.5, ["outer", "inner"]]]},
    {"name": "read", "cpu_share": 0.1, "wait_share": 1, "spread_share": 0.1},
]
STAGE_NAMES = ["decode", "read", stages.NOT_PLACED, stages.SAMPLER, stages.COLD_READS, *stages.HANDOVER_PRICES]
TIME_COSTS = (
    "sample_time",
    "sample_cpu",
    "sample_wait",
    "cold_wait",
    "refill_cpu",
    "refill_time",
    "step_time",
    "step_cpu",
)
FACTORS = st.sampled_from([0.0, 0.1, 0.5, 1.0, 2.0])


def costs(most):
    mean = st.floats(most / 100, most)
    values = st.lists(st.just(0.0) | mean, min_size=1, max_size=4)
    return st.one_of(
        st.just(0),
        mean,
        values,
        st.fixed_dictionaries({"mean": st.just(0) | mean, "spread": st.sampled_from([0, 0.3, 2])}),
        st.fixed_dictionaries({"mean": st.just(0) | mean, "values": values, "per": st.integers(1, 3)}),
    )


SETTINGS = {
    **{name: costs(0.1) for name in TIME_COSTS},
    "sample_bytes": costs(1e6),
    "sampler_cpu": st.sampled_from([0, 1e-3]),
    "kind": st.sampled_from(["map", "iterable"]),
    "sharding": st.sampled_from(["shards", "skip", "stride"]),
    "batch_size": st.integers(1, 5),
    "num_workers": st.integers(0, 3),
    "start_method": st.sampled_from(["fork", "spawn"]),
    "cores": st.sampled_from([1, 2.5]),
    "cache": st.sampled_from(["cold", "warm"]),
    "storage": st.sampled_from(["hdd", "s3", {"total_rate": "1Gb/s"}, {}]),
    "handover": st.sampled_from([{}, {"send": {"batch": 0.004}, "receive": {"batch": 0.002}}]),
    "startup": st.sampled_from([{}, {"fork": {}}, {"fork": {"launch_cpu": 0.02, "boot_time": 0.05}}]),
}
ORIGINS = [None, Origin(), Origin(workers=(0, 2), undecoded=Undecoded(kinds=(".x",), rates=(("cold", 1, 1e6),)))]
first_scenarios = st.builds(
    lambda given, name, origin: Scenario(name=name, origin=origin).replace(samples=12, stages=STAGES, **given),
    st.fixed_dictionaries(SETTINGS),
    st.text(max_size=12),
    st.sampled_from(ORIGINS),
)
changes = st.one_of(
    st.tuples(
        st.just("replace"),
        st.sampled_from(list(SETTINGS)).flatmap(lambda key: st.fixed_dictionaries({key: SETTINGS[key]})),
    ),
    st.tuples(
        st.just("replace"),
        st.fixed_dictionaries({"scale_stage": st.dictionaries(st.sampled_from(STAGE_NAMES), FACTORS)}),
    ),
    st.tuples(st.sampled_from(list(VARIANTS)), FACTORS),
)


def changed(scenario, name, argument):
    if name == "replace":
        return scenario.replace(**argument) if scenario.data.stages or "scale_stage" not in argument else scenario
    if name == "scale_storage":
        argument = argument or 0.01  # Its rates cannot be infinite.
    takes_factor = "factor" in inspect.signature(VARIANTS[name]).parameters
    return VARIANTS[name](scenario, argument) if takes_factor else VARIANTS[name](scenario)


def check_round_trip(scenario):
    run = simulate_events(scenario).batches
    for as_toml in (False, True):
        opened = parse_scenario(dump_scenario(scenario, as_toml).encode(), "saved")
        assert (opened.name, opened.origin) == (scenario.name, scenario.origin)
        assert dump_scenario(opened) == dump_scenario(scenario)
        np.testing.assert_equal(dict(simulate_events(opened).batches), dict(run))


@settings(max_examples=100)
@given(first_scenarios, st.lists(changes, max_size=4))
def test_any_scenario_opens_again_and_gives_the_same_run(scenario, steps):
    for name, argument in steps:
        scenario = changed(scenario, name, argument)
    check_round_trip(scenario)


@pytest.mark.parametrize(
    "change",
    [
        *((name, 0.0) for name in VARIANTS),
        *(("replace", {"scale_stage": {name: 0}}) for name in STAGE_NAMES),
        ("replace", {"sample_bytes": 0}),
    ],
    ids=str,
)
def test_measured_costs_that_are_scaled_to_nothing(change):
    measured = dict.fromkeys((*TIME_COSTS, "sample_bytes"), (0.01, 0.03))
    check_round_trip(changed(Scenario().replace(samples=4, stages=STAGES, storage="hdd", **measured), *change))


def test_a_scenario_scaled_out_of_range_is_not_written(tmp_path):
    with pytest.raises(InputError, match=r"cannot be saved.*step_time.*out of range"):
        Scenario().replace(step_time=1000).replace(batch_size=10_000).save(tmp_path / "scenario.json")
    assert not list(tmp_path.iterdir())
