"""Calibrates each training script of calibrate/scripts at one worker, and predicts two and six.

python programs.py [NAME...]

Costs sleep, so that a noisy machine hardly moves them. The truth is the steady speed that a script prints itself, in a
run without simloader. SIMLOADER_VISION_PYTHON names the Python for torchvision, timm and litdata.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from kit import HERE, print_table

import simloader
from simloader.trace.steady_state import steady_samples_per_s

BATCH_LOAD_S = 0.24
STEP_S = 0.02
WORKERS = (2, 6)
BATCHES = 60  # the shortest epoch of any script, of which each leaves out the first twelve steps
# The script, its flags, its batch size, its batches for each optimizer step, and whether it needs the other Python
SCRIPTS = {
    "torchvision": ("torchvision", "", 16, 1, True),
    "timm": ("timm", "", 16, 1, True),
    "litdata": ("litdata", "", 16, 1, True),
    "trainer": ("huggingface", "--eval-steps 1000", 8, 2, False),
    "trainer_streaming": ("huggingface", "--eval-steps 1000 --streaming", 8, 2, False),
    "lightning_webdataset": ("lightning_webdataset", "", 32, 1, False),
    "monai": ("monai", "", 4, 1, False),
    "endless_sampler": ("endless_sampler", "", 16, 1, False),
}


def calibrated(command):
    """The scenario, and the time from the program's first iter(loader) until it was there."""
    moments_s = {}
    scenario = simloader.calibrate(
        command=command, progress=lambda text, _: moments_s.setdefault(text, time.monotonic())
    )
    return scenario, time.monotonic() - moments_s["Timing the program's own steps"]


def real_samples_per_s(command):
    lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stderr.splitlines()
    return next(json.loads(line) for line in lines if line.startswith('{"steps"'))["samples_per_s"]


def command_of(name, checkpoint):
    script, flags, batch_size, _, is_vision = SCRIPTS[name]
    python = os.environ.get("SIMLOADER_VISION_PYTHON") if is_vision else sys.executable
    command = [python, str(HERE.parent / "calibrate" / "scripts" / f"train_{script}.py"), *flags.split()]
    return [
        *command,
        "--sample-sleep",
        str(BATCH_LOAD_S / batch_size),
        "--step-sleep",
        str(STEP_S),
        "--out",
        checkpoint,
    ]


def row(name, checkpoint):
    command, (batch_size, accumulate) = command_of(name, checkpoint), SCRIPTS[name][2:4]
    if not command[0]:
        return name, "skipped", "", ""
    scenario, took_s = calibrated(command)
    errors = []
    for workers in WORKERS:
        run = simloader.simulate(scenario, num_workers=workers, samples=240 * batch_size, epochs=1)
        predicted = steady_samples_per_s(run.shown_trace, run.scenario.loader, accumulate)
        real = real_samples_per_s([*command, "--workers", str(workers), "--steps", str(BATCHES)])
        errors.append(f"{predicted / real - 1:+.1%}")
    return name, f"{took_s:.0f} s", *errors


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(name, f"{folder}/{name}") for name in sys.argv[1:] or SCRIPTS]
    print_table(("Script", "Calibration", *(f"Error at {workers} workers" for workers in WORKERS)), rows)
