"""Every place that names a number of workers names the same one, and none that could change the data."""

import random

import pytest

import simloader
from simloader import Scenario
from simloader.advice.tuning.loader_speed import cheapest_fast, loader_speeds
from simloader.advice.tuning.recommendation import advise
from simloader.advice.tuning.sweep import curve_counts
from simloader.advice.tuning.worker_count import enough_workers, more_workers
from simloader.scenario.schema import Origin


def pipeline(seed):
    draw = random.Random(seed)
    return Scenario().replace(
        samples=draw.choice([150, 2000]),
        sample_cpu=draw.uniform(0.001, 0.1),
        sample_time=draw.choice([0, draw.uniform(0, 0.1)]),
        step_time=draw.uniform(0.005, 0.05),
        cores=draw.randint(2, 8),
        startup={"fork": {"launch_cpu": draw.choice([0, 0.02])}},
    )


@pytest.mark.parametrize("seed", range(12))
def test_tune_the_knee_and_the_fix_agree(seed):
    scenario = pipeline(seed)
    workers = advise(scenario).tuned.loader.num_workers
    assert curve_counts(scenario).knee == enough_workers(scenario.replace(num_workers=30)) == workers
    assert more_workers(scenario) == ({"num_workers": workers} if workers else {})
    assert more_workers(scenario.replace(num_workers=workers)) == {}


@pytest.mark.parametrize("cores", [3, 5, 6])
def test_the_loaders_speed_is_given_at_the_workers_that_tune_takes(cores):
    scenario = Scenario().replace(samples=5000, sample_cpu=0.01, cores=cores).but(origin=Origin(workers=(1, 8)))
    assert cheapest_fast(loader_speeds(scenario)).workers == advise(scenario).tuned.loader.num_workers


@pytest.mark.parametrize("step_s", [0.015, 0.02])
def test_a_remedy_names_the_workers_that_tune_takes_once_it_is_made(step_s):
    scenario = Scenario().replace(samples=5000, sample_cpu=0.098, step_time=step_s, cores=4)
    remedy = next(each for each in simloader.tune(scenario).remedies if each.code == "more-cores")
    assert remedy.num_workers == simloader.tune(scenario, cores=8).settings["num_workers"]


def named_counts(scenario):
    advice, curve = advise(scenario), curve_counts(scenario)
    plan = simloader.plan(scenario, progress=False)
    counts = [advice.tuned.loader.num_workers, curve.knee, curve.rule_of_thumb, plan.settings["num_workers"]]
    counts += [more_workers(scenario).get("num_workers"), *(speed.workers for speed in loader_speeds(scenario))]
    counts += [*(point.num_workers for point in plan.curve), *(plan.needs_range.num_workers or ())]
    unsplit = [each for each in advice.remedies if all(change.code != "unsharded-stream" for change in each.changes)]
    return {*counts, *(remedy.num_workers for remedy in unsplit)} - {None}


def stream(step_s, **origin):
    typed = Scenario().replace(kind="iterable", samples=2000, sample_time=0.1, step_time=step_s, num_workers=2, cores=4)
    return typed.but(origin=Origin(cores=4, workers=(1, 8), **origin))


@pytest.mark.parametrize("step_s", [0.01, 1])
def test_a_stream_that_is_not_proven_to_split_keeps_its_workers(step_s):
    assert named_counts(stream(step_s)) == {2}


def test_a_stream_gets_no_more_workers_than_it_was_proven_for():
    assert max(named_counts(stream(0.01, split="proven", split_workers=4))) == 4


@pytest.mark.parametrize(("epoch_change", "persists"), [("nothing", True), ("", False)])
def test_workers_persist_only_where_that_is_shown_to_be_safe(epoch_change, persists):
    typed = Scenario().replace(
        samples=200, epochs=50, sample_time=0.1, step_time=0.1, startup={"fork": {"boot_time": 3}}
    )
    scenario = typed.but(origin=Origin(built_at="train.py:3", epoch_change=epoch_change))
    assert simloader.tune(scenario).settings["persistent_workers"] == persists
    assert simloader.plan(scenario, progress=False).settings["persistent_workers"] == persists
