"""Stages on real libraries: shares against a stopwatch and py-spy, and gains against really removing the stage.

python stages.py [NAME...]
python stages.py cures
python stages.py recorded [NAME...]    the shares that `record --stages` gives, against a stopwatch in the same run

SIMLOADER_VISION_PYTHON names the Python for torchvision, timm and albumentations. py-spy is looked for beside it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

from kit import HERE, print_table

import simloader
from simloader.advice.cures import cure_for
from simloader.advice.tuning.stage_gains import stage_table

VISION_PYTHON = os.environ.get("SIMLOADER_VISION_PYTHON", sys.executable)
# The pipeline and its step's time. In the second case the step limits the gain, and in the third there is none.
CASES = {
    "torchvision": ("torchvision", 0.01),
    "torchvision, longer step": ("torchvision", 0.08),
    "torchvision, long step": ("torchvision", 0.2),
    "timm": ("timm", 0.01),
    "albumentations": ("albumentations", 0.01),
    "monai": ("monai", 0.01),
    "tokenizer": ("tokenizer", 0.02),
}
CURES = {
    "draft-jpeg": "timm",
    "send-uint8": "timm",
    "tokenize-ahead": "tokenizer",
    "cache-prefix": "monai",
    "open-once": "hdf5",
    "freeze-objects": "garbage",
}
CURE_STEP_S = 0.01
LARGE_SHARE = 0.1


def command(pipeline, step_s, *task):
    python = VISION_PYTHON if pipeline in ("torchvision", "timm", "albumentations") else sys.executable
    return [python, str(HERE / "stage_workloads.py"), pipeline, str(step_s), *task]


def answer(arguments):
    return json.loads(subprocess.run(arguments, capture_output=True, check=True, timeout=200).stdout.splitlines()[-1])


def py_spy_shares(arguments):
    py_spy = Path(VISION_PYTHON).with_name("py-spy")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--format", "raw", "--rate", "200", "--subprocesses", "--nonblocking", "--output", f"{folder}/stacks"]
        subprocess.run([py_spy, "record", *flags, "--", *arguments], capture_output=True, check=False, timeout=200)
        counts = Counter()
        for line in Path(folder, "stacks").read_text(errors="replace").splitlines():
            counts.update(dict.fromkeys(re.findall(r"timed:(\w+)", line), int(line.rpartition(" ")[2])))
    return {stage: samples / counts["all"] for stage, samples in counts.items()}


def calibrated(pipeline, step_s):
    """The scenario, its stages with their gains, and the time that sampling and simulating them took."""
    reports = []
    scenario = simloader.calibrate(
        command=command(pipeline, step_s, "train"), progress=lambda text, _: reports.append((text, time.monotonic()))
    )
    began_s = time.monotonic()
    gains = stage_table(scenario).gains
    reports.append(("", began_s))
    sampling_s = sum(end_s - start_s for (text, start_s), (_, end_s) in pairwise(reports) if "stages" in text)
    added_s = sampling_s + time.monotonic() - began_s
    return gains, added_s


def rows_of(case):
    pipeline, step_s = CASES[case]
    gains, added_s = calibrated(pipeline, step_s)
    in_fetch = [gain for gain in gains if gain.cost.stage.kind != "handover"]
    timed = answer(command(pipeline, step_s, "shares"))
    named = {stage: [gain for gain in in_fetch if re.search(rf"\b{stage}\b", gain.cost.stage.name)] for stage in timed}
    share_rows = []
    if case == pipeline:
        spied, fetch_share = py_spy_shares(command(pipeline, step_s, "shares")), sum(gain.share for gain in in_fetch)
        for stage in (stage for stage in timed if timed[stage] > LARGE_SHARE):
            ours = sum(gain.share for gain in named[stage]) / fetch_share
            share_rows.append((case, stage, *(f"{each:.1%}" for each in (timed[stage], ours, spied.get(stage, 0)))))
    largest = max(timed, key=timed.get)
    predicted, measured = named[largest][0].speedup, answer(command(pipeline, step_s, "without", largest))
    figures = f"{predicted:.2f}x", f"{measured:.2f}x", f"{predicted / measured - 1:+.1%}", f"{added_s:.1f} s"
    print(*share_rows, (case, largest, *figures), sep="\n", file=sys.stderr)
    return share_rows, (case, largest, *figures)


def recorded_rows(pipeline):
    with tempfile.TemporaryDirectory() as folder:
        recorder = [sys.executable, "-m", "simloader", "record", "--stages", "-o", folder, "--"]
        timed = answer([*recorder, *command(pipeline, CASES[pipeline][1], "shares")])
        gains = stage_table(simloader.explain(folder).fit()).gains
    shares = {gain.cost.stage.name: gain.share for gain in gains if gain.cost.stage.kind != "handover"}
    for stage in (stage for stage in timed if timed[stage] > LARGE_SHARE):
        ours = sum(share for name, share in shares.items() if re.search(rf"\b{stage}\b", name)) / sum(shares.values())
        yield pipeline, stage, f"{timed[stage]:.1%}", f"{ours:.1%}"


def cure_row(cure):
    pipeline = CURES[cure]
    gains, _ = calibrated(pipeline, CURE_STEP_S)
    stages = [gain.cost.stage.name for gain in gains if cure_for(gain.cost.stage).code == cure]
    return cure, pipeline, ", ".join(stages), f"{answer(command(pipeline, CURE_STEP_S, 'cure', cure)):.2f}x"


if __name__ == "__main__":
    os.environ |= {"HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "TOKENIZERS_PARALLELISM": "false"}
    if sys.argv[1:] == ["cures"]:
        print_table(("Cure", "Pipeline", "Advised for", "Measured gain"), list(map(cure_row, CURES)))
    elif sys.argv[1:2] == ["recorded"]:
        pipelines = sys.argv[2:] or dict.fromkeys(pipeline for pipeline, _ in CASES.values())
        print_table(("Pipeline", "Stage", "Stopwatch", "simloader"), [r for p in pipelines for r in recorded_rows(p)])
    else:
        share_rows, gain_rows = zip(*map(rows_of, sys.argv[1:] or CASES), strict=True)
        print_table(("Pipeline", "Stage", "Stopwatch", "simloader", "py-spy"), [r for rows in share_rows for r in rows])
        print_table(("Case", "Removed", "Predicted", "Measured", "Error", "Time for stages"), gain_rows)
