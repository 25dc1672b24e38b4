"""Recordings that benchmarks/gpu_check.py made on an H100, with shortened paths. truth.json names the hardware."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import simloader

WORKERS = {"no-workers": 0, "few-workers": 2, "many-workers": 12}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("h100")
    shutil.unpack_archive(Path(__file__).with_name("h100.tar.xz"), folder, filter="data")
    return folder


@pytest.fixture
def truth(saved):
    return json.loads((saved / "truth.json").read_text())


@pytest.mark.parametrize("name", [*WORKERS, "graph"])
def test_the_idle_time_is_the_profilers(saved, truth, name):
    explanation = simloader.explain(saved / name)
    assert explanation.accelerator_idle_fraction == approx(truth["profiler_idle_fraction"][name], abs=0.015)
    assert explanation.fit().trainer.sync_every == 1  # GradScaler looks at the gradients.


@pytest.mark.parametrize("other", WORKERS)
@pytest.mark.parametrize("name", WORKERS)
def test_each_recording_predicts_the_others(saved, truth, name, other):
    steady = {"samples": 128_000, "max_batches": 2000, "num_workers": WORKERS[other]}
    predicted = simloader.simulate(simloader.explain(saved / name).fit(), **steady).summary
    assert predicted.samples_per_s == approx(truth["samples_per_s"][other], rel=0.1)
