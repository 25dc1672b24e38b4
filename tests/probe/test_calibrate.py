"""Real loaders, measured briefly. How accurate the figures are is the benchmarks' business."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import simloader

PIPELINES = Path(__file__).with_name("pipelines.py")
QUICK = ("--budget", "1.5")


def test_data_alone_answers_and_its_next_commands_work(cli, tmp_path):
    folder = tmp_path / "my data [1]"
    folder.mkdir()
    for number in range(70):
        np.save(folder / f"{number}.npy", np.zeros(50_000, np.uint8))
    Path("scenario.json").write_text("taken")
    outcome = cli("calibrate", "-v", "--data", folder, *QUICK)
    text = " ".join(outcome.out.split())
    assert outcome.status == 0, outcome.err
    assert all(
        words in text for words in ("70 of 70 samples", "stands in for your own", "keeps up with steps longer than")
    )
    assert (Path("scenario.json").read_text(), len(list(folder.iterdir()))) == ("taken", 70)

    scenario = simloader.load("scenario-2.json")
    assert (scenario.loader.shuffle, scenario.data.tensor_bytes, scenario.data.batch_tensors) == (True, 50_000, 1)
    # NumPy reads again what Python has buffered, and from 3.14 on that is the whole of such a file.
    assert 40_000 < scenario.data.sample_bytes.mean < 52_000 + min(io.DEFAULT_BUFFER_SIZE, 52_000)
    simulate, validate = (shlex.split(line)[1:] for line in outcome.out.split("Next:\n")[1].splitlines()[-2:])
    assert cli(*simulate).status == 0
    result = cli(*validate, "--json", "--waits").json
    assert result["error"] == pytest.approx(result["predicted"]["total_s"] / result["measured"]["total_s"] - 1)
    assert (result["measured"]["kind"], len(result["measured"]["waits_s"]), len(result["measured_totals_s"])) == (
        "measured",
        3,
        3,
    )
    assert cli(*validate, "--tolerance", "0", "--repeats", 1).status == 1


def test_a_dataloader_brings_its_settings_and_its_prints_stay_out_of_the_json(cli):
    outcome = cli("calibrate", "--dataset", f"{PIPELINES}:loader", "--step", f"{PIPELINES}:step", *QUICK, "--json")
    scenario = simloader.load(outcome.json["scenario"])
    assert "a line of the user's own" in outcome.err
    assert scenario.loader == scenario.loader.but(batch_size=4, shuffle=True, num_workers=3, prefetch_factor=5)
    assert (scenario.data.sample_tensors, scenario.origin.device) == (1, "cpu")
    assert scenario.data.sample_wait.mean + scenario.data.batch_wait / 4 > 0.001
    assert any("timed on the CPU" in finding["message"] for finding in outcome.json["findings"])


@pytest.mark.parametrize(
    ("name", "flags", "batches"),
    [
        ("plain", ("--model", "mlp", "--samples", 20), 20),
        pytest.param("grouped", (), 3, marks=pytest.mark.slow),
        pytest.param("unbatched", ("--samples", 9), 9, marks=pytest.mark.slow),
        pytest.param("sharded", ("--batch-size", 10, "--num-workers", 2), 6, marks=pytest.mark.slow),
        ("unsharded", ("--batch-size", 10, "--num-workers", 2), 12),
        pytest.param(
            "plain", ("--start-method", "spawn", "--num-workers", 1, "--samples", 5), 5, marks=pytest.mark.slow
        ),
    ],
)
def test_prediction_and_reality_agree_on_the_batches(cli, name, flags, batches):
    dataset = ("--dataset", f"{PIPELINES}:{name}")
    summary = cli("calibrate", *dataset, *flags, *QUICK, "-o", "s.toml", "--json").json
    assert ("duplicate-data" in [finding["code"] for finding in summary["findings"]]) == (name == "unsharded")
    result = cli("validate", "s.toml", *dataset, "--repeats", 1, "--json").json
    assert result["predicted"]["batches"] == result["measured"]["batches"] == batches


@pytest.mark.slow
def test_python_takes_objects_that_do_not_pickle_and_times_the_step_here():
    torch.ones(500, 500).exp().sum()  # OpenMP's threads exist now, and do not survive a fork
    seen = []
    loader = DataLoader(
        TensorDataset(torch.zeros(64, 50_000)),
        batch_size=8,
        collate_fn=lambda rows: torch.stack([row for (row,) in rows]).exp(),
    )
    scenario = simloader.calibrate(loader, step=lambda batch: seen.append(batch.shape), budget=1.5, progress=False)
    assert set(seen) == {(8, 50_000)}
    comparison = simloader.validate(scenario, loader, num_workers=2, step_time="1ms", repeats=2, progress=False)
    assert list(comparison.measured.batches.samples) == list(comparison.predicted.batches.samples) == [8] * 8
    assert list(comparison.measured.batches.worker) == [0, 1] * 4
    assert "Measured" in repr(comparison) and len(comparison.repeats) == 2


@pytest.mark.slow
def test_a_dataset_that_only_a_fork_can_hand_on_is_told_so(cli):
    outcome = cli("calibrate", "--dataset", f"{PIPELINES}:unpicklable", "--start-method", "spawn")
    assert outcome.status == 1
    assert "lambda" in outcome.err and "--start-method fork" in outcome.err


@pytest.mark.slow
def test_a_fork_server_that_the_caller_started_is_no_obstacle():
    code = (
        "import multiprocessing, simloader\n"
        "(first := multiprocessing.get_context('forkserver').Process()).start(); first.join()\n"
        "scenario = simloader.example('every-nth').replace(samples=8, num_workers=1, start_method='forkserver')\n"
        "print(simloader.validate(scenario, range(8), repeats=1).measured.summary.batches)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)
    assert done.stdout == "4\n", done.stderr


def test_a_long_validation_is_cut_short_on_both_sides(cli):
    scenario = simloader.Scenario().replace(samples=400, sample_time=0.002, step_time=0.05)
    comparison = simloader.validate(scenario, f"{PIPELINES}:plain", budget=1, repeats=1, progress=False)
    assert comparison.predicted.summary.batches == comparison.measured.summary.batches == 9


@pytest.mark.parametrize(
    ("name", "status", "code", "words"),
    [
        ("raising", 1, "dataset-error", 'raise KeyError("no such label")'),
        ("dying", 1, "worker-died", "died"),
        ("crashing", 1, "worker-died", "SIGSEGV"),
        ("hanging", 3, "hang", "pipelines.py"),
    ],
)
def test_a_faulty_pipeline_is_reported(cli, name, status, code, words):
    outcome = cli("calibrate", "--dataset", f"{PIPELINES}:{name}", "--hang-after", 2 if status == 3 else 60, "--json")
    finding = json.loads(outcome.out)["findings"][0]
    assert (outcome.status, finding["code"]) == (status, code)
    assert words in finding["message"]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "either --data"),
        (("my photos",), "simloader calibrate --data 'my photos'"),
        (("train.py:loader",), "simloader calibrate --dataset train.py:loader"),
        (("--data", "my", "photos"), "Put quotes around"),
        (("--data", "nowhere"), "nowhere is not a folder or a file"),
        (("--data", "."), "nothing is ever written"),
        (("--dataset", "train.py"), "FILE.py:NAME"),
        (("--dataset", "train.py:x"), "train.py does not exist"),
        (("--dataset", "no.such.module:x"), "There is no module"),
        (("--dataset", f"{PIPELINES}:plan"), "Did you mean 'plain'"),
        (("--dataset", f"{PIPELINES}:number"), "gave 7, not a dataset"),
        (("--dataset", f"{PIPELINES}:plain", "--budget", "-1"), "budget: '-1' is out of range"),
        (("--dataset", f"{PIPELINES}:plain", "--model", "cnn", "--step-time", 1), "only one of"),
        (("--dataset", f"{PIPELINES}:plain", "--model", "cnn", "--device", "cuda:99"), "not available"),
        (("--dataset", f"{PIPELINES}:plain", "-o", PIPELINES), "--force"),
    ],
)
def test_bad_input(cli, arguments, message):
    outcome = cli("calibrate", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err and "Traceback" not in outcome.err


def test_an_option_that_torch_lacks_is_refused(monkeypatch):
    from simloader.capture.passes import pipeline

    monkeypatch.setattr(pipeline, "DataLoader", lambda dataset, batch_size: None)
    settings = simloader.Scenario().loader.model_dump()
    with pytest.raises(simloader.InputError, match=r"needs torch 2\.6"):
        pipeline.Pipeline([0], settings).check(settings | {"in_order": False})
