"""What is advised for a cause, and the model of a dataset's cache, on scenarios whose answers have closed forms."""

import pytest

import simloader
from simloader.advice.causes import cures_of
from simloader.scenario.schema import Scenario
from simloader.views.layout.first_screen import fit
from simloader.views.screens.tuning import tuning_parts

PLACE = {"file": "/code/train.py", "line": 7, "subject": "Index(self.path)"}


def scenario_with(*causes, stacks=(), **settings):
    stage = {"name": "Index.__init__: h5py.File", "file": "/code/index.py", "line": 2, "cpu_share": 0.9}
    stage |= {"callers": [("/code/train.py", 7)], "stacks": stacks}
    data = {"samples": 4000, "sample_cpu": "10ms", "stages": [stage]}
    fields = {"data": data, "loader": {"batch_size": 10, "num_workers": 1}, "origin": {"causes": causes}}
    return Scenario.model_validate(fields).replace(step_time="5ms", **settings)


def remedies_of(scenario):
    return {each.code: each for each in simloader.tune(scenario, max_workers=1, progress=False).remedies}


def codes(scenario):
    return [finding.code for finding in simloader.simulate(scenario).summary.findings]


def test_repeated_work_gets_its_gain_and_its_code_in_place_of_a_pattern():
    scenario = scenario_with({"code": "repeated-work", "form": "member", "cpu_share": 0.75, **PLACE})
    remedies = remedies_of(scenario)
    cure = remedies["repeated-work"]
    assert cure.speedup == pytest.approx(4, rel=0.03) and not cure.is_bound and "open-once" not in remedies
    assert "train.py:7" in cure.title and "stays the same" in cure.how and "return Index(self.path)" in cure.snippet
    assert "repeated-work" in codes(scenario)


@pytest.mark.parametrize(("cores", "is_told"), [(1, True), (4, False)])
def test_a_step_that_was_timed_on_full_cores_may_hide_some_gain(cores, is_told):
    scenario = scenario_with({"code": "repeated-work", "cpu_share": 0.9, **PLACE}, step_cpu="20ms", cores=cores)
    assert ("may gain more" in cures_of(scenario)[0].proposal.sentence) == is_told


def test_a_stage_that_an_experiment_contradicts_gets_no_gain():
    cause = {"code": "repeated-work", **PLACE, "line": 99}
    assert "open-once" in remedies_of(scenario_with(cause | {"cpu_share": 0.1}))
    assert "open-once" not in remedies_of(scenario_with(cause | {"cpu_share": 0.9}))


def test_a_cause_is_not_told_where_the_loader_keeps_up_or_once_its_stage_is_scaled():
    scenario = scenario_with({"code": "discarded-work", "form": "array", "cpu_share": 0.9, **PLACE})
    assert "discarded-work" in codes(scenario) and remedies_of(scenario)["discarded-work"].is_bound
    assert "discarded-work" not in codes(scenario.replace(step_time="1s"))
    assert "discarded-work" not in codes(scenario.replace(scale_stage={"Index": 0.5}))


@pytest.mark.parametrize(("call", "is_named"), [("_iLocIndexer.__getitem__", True), ("read_csv", False)])
def test_pandas_is_named_for_its_indexers(call, is_named):
    assert ("dataframe-rows" in remedies_of(scenario_with(stacks=[(1.0, [f"pandas.{call}"])]))) == is_named


def test_a_search_of_a_dataframe_gets_an_index():
    stacks = [(1.0, ["pandas.new_method", "pandas.OpsMixin.__eq__"])]
    assert "groupby" in remedies_of(scenario_with(stacks=stacks))["dataframe-rows"].snippet


def test_a_cache_is_offered_only_if_it_fits():
    cause = {"code": "cache-prefix", "form": "sample", "cpu_share": 0.9, "size_bytes": 1e6}
    cure = remedies_of(scenario_with(cause, memory="64GB"))["cache-prefix"]
    assert "4 GB" in cure.how and cure.later_epochs_only
    assert "cache-prefix" not in remedies_of(scenario_with(cause, memory="6GB"))


CACHING = {"samples": 2000, "batch_size": 10, "sample_time": "10ms", "cached_share": 0.8, "epochs": 3, "shuffle": True}


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"num_workers": 0}, [1, 0.2, 0.2]),
        ({"num_workers": 2}, [1, 1, 1]),
        ({"num_workers": 2, "persistent_workers": True}, [1, 0.6, 0.4]),
        ({"num_workers": 2, "persistent_workers": True, "shuffle": False}, [1, 0.2, 0.2]),
        ({"num_workers": 2, "cache_scope": "shared"}, [1, 0.2, 0.2]),
    ],
)
def test_a_later_epoch_costs_what_the_cache_leaves(settings, shares):
    summary = simloader.simulate(**CACHING | settings).summary
    first_s = 20 / max(1, settings["num_workers"])
    assert summary.epoch_s == pytest.approx([share * first_s for share in shares], rel=0.02)
    assert ("cache-lost" in [each.code for each in summary.findings]) == (shares[1] == 1)


def test_a_long_run_is_extended_with_its_cache():
    long = {"samples": 100_000, "epochs": 60, "num_workers": 4, "persistent_workers": True}
    expected_s = sum(250 * (0.2 + 0.8 * 0.75**epoch) for epoch in range(60))
    assert simloader.simulate(**CACHING | long).summary.total_s == pytest.approx(expected_s, rel=0.02)


def test_work_for_each_batch_is_told_as_that():
    scenario = scenario_with({"code": "repeated-work", "detail": "batch", "cpu_share": 0.5, **PLACE})
    (message,) = [each.message for each in simloader.simulate(scenario).summary.findings if "redoes" in each.message]
    assert message.startswith("Every batch redoes") and message.endswith("50 ms a batch.")


def test_a_streams_work_is_not_said_to_be_the_same_for_good():
    scenario = scenario_with({"code": "repeated-work", "form": "member", "cpu_share": 0.75, **PLACE})
    cure = remedies_of(scenario.edit(data={"kind": "iterable"}))["repeated-work"]
    assert "anew wherever its inputs change" in cure.how and not cure.snippet


def test_validation_in_small_batches_is_named_without_a_gain():
    scenario = scenario_with({"code": "small-batches", "number": 600, "samples": 1, **PLACE})
    (finding,) = [each for each in simloader.simulate(scenario).summary.findings if each.code == "slow-validation"]
    assert "600 batches of 1 sample" in finding.message and "would have 60." in finding.message


@pytest.mark.parametrize(("planned", "epochs", "is_told"), [(None, 10, True), (10, 10, False), (None, 4, False)])
def test_assumed_epochs_are_on_the_first_screen(planned, epochs, is_told):
    scenario = scenario_with(cached_share=0.9, epochs=epochs, samples=200).edit(origin={"planned_epochs": planned})
    parts = tuning_parts(simloader.tune(scenario, max_workers=1, progress=False))
    assert ("assumes 10" in str(fit(parts))) == is_told
