"""Advice never changes which samples arrive, and names all that must change."""

import itertools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import simloader
from simloader.capture import requests
from simloader.capture.passes import sample_check
from simloader.capture.passes.pipeline import pipeline_of


class Stream(IterableDataset):
    def __init__(self, items, noise, sample_s=0.0):
        self.items, self.noise, self.sample_s = items, noise, sample_s

    def __iter__(self):
        draw = self.noise(info := get_worker_info())
        for item in self.items(info):
            time.sleep(self.sample_s)
            yield torch.tensor([item + draw()])


class Cursor:
    position = 0

    def __len__(self):
        return 400

    def __getitem__(self, _):
        self.position += 1
        return torch.tensor([self.position + random.random()])


def whole(info):
    return range(400)


def strided(info):
    return range(info.id, 400, info.num_workers) if info else range(400)


def in_blocks(info):
    size = 400 // info.num_workers
    return range(info.id * size, (info.id + 1) * size)


NOISES = {
    "global": lambda info: lambda: float(torch.rand(())) + np.random.rand(),  # noqa: NPY002
    "entropy": lambda info: np.random.default_rng().random,
    "by worker": lambda info: random.Random(info.id).random,
}
ITEMS = {
    whole: "repeats",
    strided: "proven",
    in_blocks: "drops",
    lambda info: np.array_split(range(400), min(info.num_workers, 400))[info.id] if info.id < 400 else (): "proven",
    lambda info: itertools.count(info.id, info.num_workers): "proven",
    lambda info: (each for each in range(400) if each % info.num_workers == info.id): "proven",
    lambda info: random.sample(range(400), 400): "repeats",
    lambda info: range(info.id, 400): "repeats",
    lambda info: range(info.id, 400, 2): "unproven",  # it was built for two workers
    lambda info: itertools.count(os.getpid() * 1000): "unproven",
}


def experiment(run, dataset, request, indices=None):
    pipeline = pipeline_of(DataLoader(dataset))
    return run(pipeline, pipeline.settings, request, indices, lambda: None)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("items", ITEMS)
def test_the_experiment_sees_through_augmentation(items, noise):
    found = experiment(sample_check.test_split, Stream(items, NOISES[noise]), requests.TestSplit(4, 60))["split"]
    # Draws that go on from sample to sample can hide a repeat. They never make a proof.
    assert found == ITEMS[items] or (noise != "global" and (found, ITEMS[items]) == ("unproven", "repeats"))


def test_seeding_by_the_number_of_workers_is_no_split():
    stream = Stream(whole, lambda info: np.random.default_rng(3 * info.num_workers + info.id).random)
    assert experiment(sample_check.test_split, stream, requests.TestSplit(4, 60)) == {"split": "repeats"}


@pytest.mark.parametrize(
    ("dataset", "indices", "is_same"),
    [
        (Stream(strided, NOISES["global"]), None, True),
        (Stream(whole, NOISES["global"]), None, False),
        (Stream(in_blocks, NOISES["global"]), None, False),  # three workers drop the last sample
        (range(400), list(range(12)), True),
        ([(Image.new("L", (2, 2), at), torch.ones(at)) for at in range(12)], list(range(12)), True),
        (Cursor(), list(range(12)), False),
    ],
)
def test_the_check_compares_which_samples_arrive(dataset, indices, is_same):
    assert (
        experiment(sample_check.compare_samples, dataset, requests.CompareSamples((1, 3), 60), indices).is_same
        is is_same
    )


def tuning_of(dataset):
    loader = DataLoader(dataset, batch_size=4)
    return simloader.tune(simloader.calibrate(loader, step_time=0.005, budget=1, progress=False), max_workers=4)


def test_an_unsharded_stream_gets_no_workers_but_the_way_to_them():
    tuning = tuning_of(Stream(whole, NOISES["global"], 0.005))
    (remedy,) = (each for each in tuning.remedies if each.code == "unsharded-stream")
    assert tuning.settings["num_workers"] == 0 and "unsharded-stream" in [each.code for each in tuning.best.findings]
    assert remedy.speedup > 1 and remedy.num_workers > 1 and "get_worker_info" in remedy.how
    assert "more would help" not in tuning.current.verdict
    for_keras = simloader.tune(tuning.given.edit(origin={"framework": "keras"}))
    assert "PyDataset(workers=" in repr(for_keras)


def test_a_stream_that_splits_gets_workers():
    assert tuning_of(Stream(strided, NOISES["global"], 0.005)).settings["num_workers"] > 1


def test_a_recording_alone_proves_no_split(tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        for _ in itertools.islice(DataLoader(Stream(whole, NOISES["global"], 0.005), num_workers=1), 40):
            time.sleep(0.001)
    scenario = recording.run.fit().edit(origin={"observed_s": 0.0, "replayed_s": 0.0})
    scenario = simloader.Scenario(origin=scenario.origin).replace(
        kind="iterable", num_workers=1, sample_time=0.05, step_time=0.01
    )
    assert simloader.tune(scenario).settings["num_workers"] == 1
    assert simloader.tune(scenario, sharding="shards", max_workers=4).settings["num_workers"] > 1


class Rows:
    size = 1

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return torch.zeros(self.size)


def kept(dataset):
    loader = DataLoader(dataset, num_workers=1)
    for _ in range(3):
        list(loader)


def resized(dataset):
    loader = DataLoader(dataset, num_workers=1)
    for epoch in range(3):
        vars(dataset).update(size=epoch + 1)
        list(loader)


def resized_late(dataset):
    loader = DataLoader(dataset, num_workers=1)
    for epoch in range(3):
        if epoch == 50:
            loader.dataset.size = 2
        list(loader)


class Mixing:
    is_on = True

    def __call__(self, samples):
        return samples


def mixing_ends_late(dataset):
    loader = DataLoader(dataset, num_workers=1, collate_fn=(mixing := Mixing()))
    for epoch in range(3):
        mixing.is_on = epoch < 50
        list(loader)


def rebuilt(dataset):
    for _ in range(3):
        list(DataLoader(dataset, num_workers=1))


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        (kept, ""),
        (resized, "dataset changes"),
        (resized_late, "dataset changes"),
        (mixing_ends_late, "dataset changes"),
        (rebuilt, "anew"),
    ],
)
def test_workers_persist_only_where_the_loop_lets_them(tmp_path, loop, words):
    with simloader.record(tmp_path / "rec") as recording:
        loop(Rows())
    costs = {
        "samples": 16,
        "epochs": 3,
        "sample_time": 0.002,
        "step_time": 0.001,
        "startup": {"fork": {"boot_time": 0.01}},
    }
    origin = recording.run.fit().origin.but(observed_s=0.0, replayed_s=0.0)
    tuning = simloader.tune(simloader.Scenario(origin=origin).replace(**costs))
    assert tuning.settings["num_workers"] and tuning.settings["persistent_workers"] == (not words)
    assert words in " ".join(tuning.notes)


def test_a_dataset_that_the_loop_changes_at_each_step_gets_no_workers(tmp_path):
    dataset = Rows()
    with simloader.record(tmp_path / "rec") as recording:
        for step, _ in enumerate(DataLoader(dataset)):
            dataset.size = step + 1
    scenario = recording.run.fit().edit(origin={"observed_s": 0.0, "replayed_s": 0.0})
    assert simloader.tune(scenario, samples=4000, sample_time=0.05, step_time=0.01).settings["num_workers"] == 0


def test_each_loader_that_feeds_a_step_is_named(cli, program):
    zipped = """
        import time, torch
        class Rows:
            def __len__(self): return 4000
            def __getitem__(self, index): return time.sleep(0.005) or index
        first = torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers=1)
        second = torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers=1)
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        for _ in zip(first, second):
            time.sleep(0.003); optimizer.step()
    """
    tuning = cli("tune", "--budget", 1, "--max-workers", 3, "--json", "--", *program(zipped)).json
    assert sorted(edit["line"] for edit in tuning["edits"] if edit["setting"] == "num_workers") == [6, 7]
    assert "also feeds each step" in " ".join(tuning["notes"])


def run_retrieval(optimizer):
    for _ in DataLoader(Rows()):
        optimizer.step()


def train_accuracy():
    list(DataLoader(Rows()))


def test_settings_go_to_the_loader_that_trains_whatever_its_function_is_called(tmp_path):
    with simloader.record(tmp_path / "rec", num_workers=2) as recording:
        run_retrieval(torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1))
        train_accuracy()
    assert [set(recording.loader(number).batches.worker) for number in (0, 1)] == [{0, 1}, {-1}]


def test_a_check_needs_standard_input_only_once(program, tmp_path):
    command = program(setup="assert sys.stdin.read()", workers=1)
    tune = [sys.executable, "-m", "simloader", "tune", "--check", "--json", "--budget", "0.5", "--", *command]
    done = subprocess.run(tune, input="names", capture_output=True, text=True, cwd=tmp_path)
    assert json.loads(done.stdout)["check"]["measured_speedup"]


def test_a_check_that_fails_still_prints_the_advice(program, tmp_path):
    command = program(
        "assert not is_resumed()", "is_resumed = lambda: 'simloader.capture.trial.resumed' in sys.modules"
    )
    tune = [sys.executable, "-m", "simloader", "tune", "--check", "--budget", "0.5", "--", *command]
    done = subprocess.run(tune, capture_output=True, text=True, cwd=tmp_path)
    said = " ".join(done.stdout.split())
    assert done.returncode == 0 and "num_workers=" in said
    assert "The check failed" in said and "ended with status 1" in said
    assert not list(Path(os.environ["XDG_STATE_HOME"]).glob("simloader/trials/*/ledger.jsonl"))
