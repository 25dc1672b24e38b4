"""Faults that raise no error, and healthy pipelines that resemble them."""

import os
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import simloader
from simloader.advice.findings.memory_growth import steady_growth
from simloader.api.recording import record
from simloader.trace.rows import VitalsRow

FAULTY = Path(__file__).with_name("faulty.py")
SILENT = {"duplicate-data", "memory-growth", "thread-oversubscription", "cpu-affinity", "idle-workers", "slow-start"}
faulty = runpy.run_path(str(FAULTY))
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@pytest.fixture
def faults_of(tmp_path):
    def faults_of(loader):
        with record(tmp_path / "rec") as recording:
            list(loader)
        findings = reversed(recording.run.summary.findings)
        return {each.code: each.message for each in findings if each.code in SILENT}

    return faults_of


def one_hot(number):
    """Alike in all but one value, far from the start."""
    return torch.zeros(5000).index_fill(0, torch.tensor(4000 + number), 1)


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (lambda worker, workers: range(200), "Every worker yields the same"),
        (lambda worker, workers: ({"text": str(row)} for row in random.sample(range(200), 200)), "Every worker"),
        (faulty["shuffled_apart"], "in part"),
        (lambda worker, workers: range(90 * worker, 90 * worker + 110), "in part"),
        (lambda worker, workers: range(worker, 400, workers), None),
        (lambda worker, workers: (torch.zeros(4) for _ in range(200)), None),
        (lambda worker, workers: (row % 10 for row in range(200)), None),
        (lambda worker, workers: np.random.default_rng(worker).integers(1000, size=300), None),
        (lambda worker, workers: map(one_hot, range(worker, 200, workers)), None),
    ],
)
def test_duplicates_need_proof(faults_of, stream, words):
    found = faults_of(DataLoader(faulty["Yielding"](stream), batch_size=8, num_workers=2))
    assert words in found["duplicate-data"] if words else "duplicate-data" not in found


@pytest.mark.parametrize(
    ("megabytes", "per_s"),
    [
        (range(0, 1000, 100), 100e6),
        ([0, 500, 800, 900, 900, 900, 900, 900, 900, 900], None),
        ([0, 0, 0, 0, 0, 900, 900, 900, 900, 900], None),
        ([0, 300, 600, 0, 300, 600, 0, 300, 600, 900], None),
        (range(10), None),
    ],
)
def test_growth_is_what_goes_on(megabytes, per_s):
    looks = [VitalsRow(0, 1, moment_s, 0, 0, 0, 0, 0, 0, []) for moment_s in range(10)]
    growth = steady_growth(looks, [size * 10**6 for size in megabytes], 48e6, 0.4)
    assert (growth and growth.bytes_per_s) == per_s


def test_idle_workers(faults_of):
    assert "2 of 4 workers" in faults_of(DataLoader(range(8), batch_size=4, num_workers=4))["idle-workers"]


@needs_two_cores
@pytest.mark.parametrize(("name", "code"), [("pinned_down", "cpu-affinity"), ("overlapping", "duplicate-data")])
def test_calibrate_finds_them_too(name, code):
    scenario = simloader.calibrate(faulty[name], budget=1.5, progress=False)
    assert [found for found, _ in scenario.origin.findings if found != "busy-machine"] == [code]
    assert simloader.simulate(scenario).summary.findings[0].code == code


@pytest.mark.parametrize(("name", "code"), [("multiplying", "thread-oversubscription"), ("copying", "memory-growth")])
def test_a_kept_calibration_shows_those_that_need_a_quiet_machine(kept, name, code):
    explanation = simloader.explain(kept(name))
    assert [found for found, _ in explanation.fit().origin.findings] == [code]
    assert explanation.findings[0].code == code
