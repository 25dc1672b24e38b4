"""Stages of real loaders. Only what is named is checked: how true the shares are is for benchmarks/stages.py."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from torch.utils.data import DataLoader

import simloader
from simloader.capture.inspection.batch_fields import batch_fields
from simloader.capture.stages.names import StackReader
from simloader.capture.system import counters

PIPELINES = Path(__file__).with_name("pipelines.py")


def check_stages(stages):
    by_line = {
        PIPELINES.read_text().splitlines()[stage["line"] - 1].partition("# ")[2]: stage
        for stage in stages
        if stage["file"] == str(PIPELINES)
    }
    first, second, hashing = (by_line[name] for name in ("the first nap", "the second nap", "the hashing"))
    assert (first["name"], second["name"]) == ("Nap #1", "Nap #2")
    assert hashing["name"] == "Staged.__getitem__: hashlib.sha256"
    # On crowded cores, part of the hashing is booked as waiting, so only the order of the two is sure.
    nap_on_core, hashing_on_core = (stage["cpu_s"] / (stage["cpu_s"] + stage["wait_s"]) for stage in (second, hashing))
    assert nap_on_core < 0.5 and hashing_on_core > 2 * nap_on_core
    assert sum(stage["share"] for stage in stages) == pytest.approx(1)


def test_a_calibration_names_each_stage_by_its_line(cli):
    flags = "--budget", 3, "--step-time", "5ms", "-o", "s.toml", "--keep", "kept", "--json"
    check_stages(stages := cli("calibrate", "--dataset", f"{PIPELINES}:staged", *flags).json["stages"])
    assert [stage["name"] for stage in cli("explain", "s.toml", "--json").json["stages"]] == [s["name"] for s in stages]
    assert "storage" not in simloader.explain("kept").wait_causes_s


@pytest.mark.parametrize(
    ("workers", "method"), [("0", "fork"), ("1", "fork"), pytest.param("1", "spawn", marks=pytest.mark.slow)]
)
def test_a_recording_samples_stages_and_leaves_the_programs_timer_alone(tmp_path, workers, method):
    record = [sys.executable, "-m", "simloader", "record", "-v", "--stages", "-o", tmp_path / "rec", "--"]
    done = subprocess.run([*record, sys.executable, PIPELINES, workers, method], capture_output=True, timeout=240)
    assert done.returncode == 0 and b"Where a sample's" in done.stderr, done.stderr
    check_stages(simloader.explain(tmp_path / "rec").stages)


@pytest.mark.slow
def test_what_a_batch_wastes_is_found(cli):
    flags = "--budget", 4, "--step-time", "5ms", "--json"
    findings = cli("calibrate", "--dataset", f"{PIPELINES}:wasteful", *flags).json["findings"]
    messages = {finding["code"]: finding["message"] for finding in findings}
    assert "['clip']" in messages["oversized-storage"]
    assert "['mask']" in messages["pickled-arrays"] and "['mask']" in messages["float64"]
    assert "gc.freeze()" in messages["garbage-collection"]


def test_a_slow_sampler_is_in_the_model(cli):
    flags = "--budget", 2, "--step-time", "5ms", "--json"
    summary = cli("calibrate", "--dataset", f"{PIPELINES}:slowly_sampled", *flags).json
    assert summary["bottleneck"] == "sampler" and "slow-sampler" in [each["code"] for each in summary["findings"]]
    assert summary["samples_per_s"] <= 4 / 0.04 and summary["stages"][0]["name"] == "the sampler"


class Rows:
    """pandas lets the GIL go often, and each time too briefly for another thread to get it."""

    def __init__(self):
        self.frame = pandas.DataFrame({"start": np.arange(20_000), "stop": np.arange(20_000) + 32, "name": "a"})
        self.signal = np.zeros((4, 20_032), np.float32)

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, index):
        start, stop = self.frame.iloc[index][["start", "stop"]].tolist()
        return self.signal[:, start:stop], start, stop


@pytest.mark.slow
def test_time_in_pandas_is_not_booked_to_the_collating_that_follows():
    scenario = simloader.calibrate(DataLoader(Rows(), 128), budget=3, step_time="1ms", progress=False)
    assert sum(stage.cpu_share for stage in scenario.data.stages if "(pandas)" in stage.name) > 0.8


def test_a_batch_is_listed_by_field():
    video = torch.zeros(10, 100, dtype=torch.uint8)
    batch = {"views": [video[number] for number in range(4)], "array": np.zeros(5), "pair": (torch.zeros(3), "text")}
    assert {field.name: tuple(field)[1:] for field in batch_fields(batch)} == {
        "batch['views'][*]": ("tensor", "uint8", 1, 400, 1000),
        "batch['array']": ("array", "float64", 1, 40, 40),
        "batch['pair'][0]": ("tensor", "float32", 1, 12, 12),
        "batch['pair'][1]": ("object", "str", 1, 4, 4),
    }


@pytest.mark.skipif(not counters.HAS_PROC, reason="Queueing is read from /proc.")
@pytest.mark.parametrize(("name", "counted_s"), [(counters.SAMPLER_THREAD, 0), ("a library's helper", 1)])
def test_the_samplers_own_queueing_is_not_the_fetchs(monkeypatch, name, counted_s):
    done = threading.Event()
    (thread := threading.Thread(target=done.wait, name=name)).start()
    monkeypatch.setattr(counters, "_tasks", lambda: {thread.native_id})
    monkeypatch.setattr(counters, "_queued_s", lambda schedstat: 1.0)
    clocks = counters.Clocks()
    added_s = clocks.read(all_threads=True).queued_s - clocks.read().queued_s
    done.set()
    assert added_s == counted_s


def test_sampling_goes_on_after_a_stack_that_could_not_be_read(monkeypatch, tmp_path):
    read, failures = StackReader.read, [RuntimeError("dictionary changed size during iteration")]

    def read_after_failing(self, frame):
        if failures:
            raise failures.pop()
        return read(self, frame)

    monkeypatch.setattr(StackReader, "read", read_after_failing)
    with simloader.record(tmp_path / "rec", stages=True) as recording:
        list(DataLoader(range(40), collate_fn=lambda _: time.sleep(0.02)))
    assert not failures and any("collate" in stage.name and stage.share > 0.5 for stage in recording.run.stages)
