"""One command on a real training script of each library."""

import json
import os
import subprocess
import sys

import pytest

import simloader
from simloader.api.recorded_run import open_recording

vision, slow = pytest.mark.vision, pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "flags", "batch_size", "samples", "accumulate", "framework"),
    [
        ("endless_sampler", "", 16, 1920, 1, ""),
        ("huggingface", "--eval-steps 5", 8, 1920, 2, "transformers"),
        pytest.param(
            "huggingface", "--streaming --accumulate 4 --eval-steps 2", 8, None, 4, "transformers", marks=slow
        ),
        ("lightning_webdataset", "", 32, None, 1, ""),
        pytest.param("monai", "--thread-loader", 4, 240, 1, "", marks=slow),
        pytest.param("torchvision", "", 16, 1920, 1, "", marks=vision),
        pytest.param("timm", "", 16, 1920, 1, "", marks=vision),
        pytest.param("timm", "--multi-epochs", 16, 1920, 1, "", marks=vision),
        pytest.param("litdata", "", 16, 1920, 1, "", marks=vision),
    ],
)
def test_a_script_is_calibrated_and_saves_nothing(
    cli, script_command, checkpoint, name, flags, batch_size, samples, accumulate, framework
):
    outcome = cli("calibrate", "--budget", 1, "-o", "s.json", "--", *script_command(name, *flags.split()))
    assert outcome.status == 0 and not checkpoint.exists() and os.listdir() == ["s.json"], outcome.err  # noqa: PTH208
    scenario = simloader.load("s.json")
    assert (scenario.loader.batch_size, scenario.loader.num_workers) == (batch_size, 1)
    assert (scenario.trainer.accumulate, scenario.origin.framework) == (accumulate, framework)
    assert scenario.data.samples == samples if samples else scenario.data.samples <= 1920
    assert not any("simloader/capture" in stage.file for stage in scenario.data.stages)
    assert scenario.trainer.step_s > 0 and max(scenario.origin.workers) > 1
    advised = simloader.tune(scenario, sample_time="50ms").edits[0]  # A busy machine may add one for the prefetch.
    assert advised["flag"] == "--workers" and advised["value"] > 1


@pytest.mark.parametrize(
    ("name", "stage", "file"),
    [
        ("monai", "LoadImaged", "train_monai.py"),
        ("lightning_webdataset", "WebDataset: decode", "train_lightning_webdataset.py"),
        pytest.param("torchvision", "RandomResizedCrop", "train_torchvision.py", marks=vision),
    ],
)
@pytest.mark.slow
def test_a_librarys_steps_are_stages(tmp_path, script_command, name, stage, file):
    _, run = recorded(tmp_path, script_command(name, "--epochs", 1), "--stages")
    assert {each.name: each.file for each in run.stages}[stage].endswith(file)


def recorded(tmp_path, command, *flags):
    recorder = [sys.executable, "-m", "simloader", "record", "-o", tmp_path / "rec", "--json", *flags, "--"]
    done = subprocess.run([*recorder, *command], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), open_recording(tmp_path / "rec")


@pytest.mark.slow
def test_the_trainers_evaluation_is_not_taken_for_training(tmp_path, script_command):
    summary, run = recorded(
        tmp_path, script_command("huggingface", "--steps", 6, "--eval-steps", 2), "--num-workers", "2"
    )
    roles = sorted(text.split(": ")[1].split(",")[0] for _, text in run.sections["Loaders"])
    assert roles == ["training", "validation (no optimizer steps)"]
    assert summary["batches"] in (12, 13)  # Accelerate reads one batch ahead.
    assert set(run.batches.worker) == {0, 1}


@pytest.mark.slow
def test_items_that_are_batches_count_their_samples(tmp_path, script_command):
    _, run = recorded(tmp_path, script_command("lightning_webdataset", "--epochs", 1))
    assert run.batches.samples.sum() == 1920


@pytest.mark.slow
def test_a_loader_of_nodes_is_seen(tmp_path, script_command):
    summary, _ = recorded(tmp_path, script_command("torchdata_nodes", "--epochs", 2))
    assert (summary["batches"], len(summary["epoch_s"])) == (240, 2)
    assert simloader.explain(tmp_path / "rec").fit().origin.feed.library == "torchdata.nodes"


@pytest.mark.parametrize(
    ("name", "flags"), [("endless_sampler", ()), pytest.param("timm", ("--multi-epochs",), marks=vision)]
)
@pytest.mark.slow
def test_a_kept_iterator_has_the_programs_epochs(tmp_path, script_command, name, flags):
    summary, _ = recorded(tmp_path, script_command(name, "--epochs", 3, *flags))
    assert (summary["batches"], len(summary["epoch_s"])) == (360, 3)
