"""The workloads of calibrate/, and what the benchmarks share."""

import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil

import simloader

HERE = Path(__file__).parent
OUT = HERE / "out"
CORES = len(os.sched_getaffinity(0))
_TIMES_AT_START = psutil.cpu_times()


class Workload(NamedTuple):
    """`batch_s` and `parallel` are rough figures that only set how long the runs last."""

    batch_size: int
    batch_s: float
    parallel: float = CORES
    is_iterable: bool = False
    has_step: bool = False
    # Kept out of sight while the model was built
    is_held_out: bool = False


WORKLOADS = {
    "jpeg_images": Workload(16, 0.048),
    "npy_volumes": Workload(8, 0.035),
    "compressed_shards": Workload(32, 0.016, is_iterable=True),
    "heavy_tail": Workload(8, 0.035, parallel=99),
    "http_store": Workload(4, 0.056, parallel=4),
    "small_tensors": Workload(32, 0.016, parallel=1),
    "pipe_collate": Workload(16, 0.02),
    "cpu_training": Workload(16, 0.045, parallel=1, has_step=True),
    "zarr_rows": Workload(16, 0.03),
    "raw_files": Workload(256, 0.01),
    "tokenizing": Workload(16, 0.025),
    "hdf5_patches": Workload(16, 0.03, is_held_out=True),
    "sqlite_pngs": Workload(16, 0.035, is_held_out=True),
    "json_lines": Workload(32, 0.03, is_iterable=True, is_held_out=True),
}


def pipeline_names(name):
    file = HERE.parent / "calibrate" / f"{name}.py"
    return {"dataset": f"{file}:loader"} | ({"step": f"{file}:step"} if WORKLOADS[name].has_step else {})


def real_runs(name, settings):
    """With no settings, this only writes the data and warms the cache."""
    command = [sys.executable, str(HERE / "truth.py"), name, json.dumps(settings)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)


def repeated_runs(name, settings, repeats):
    """For each setting its runs, interleaved with the other settings' so that drift falls on all alike."""
    return list(zip(*(real_runs(name, settings) for _ in range(repeats)), strict=True))


def calibrate(name, **options):
    real_runs(name, [])
    return simloader.calibrate(**pipeline_names(name), progress=False, first_step_time=0, **options)


def save(kind, name, result):
    (OUT / kind).mkdir(parents=True, exist_ok=True)
    (OUT / kind / f"{name}.json").write_text(json.dumps(result))


def load_all(kind):
    paths = {name: OUT / kind / f"{name}.json" for name in WORKLOADS}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def print_table(heading, rows):
    for row in chain((heading, ["---"] * len(heading)), rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(f"\nThe hypervisor took {stolen_share():.0%} of the cores since the benchmark began.\n")


def stolen_share():
    now = psutil.cpu_times()
    return (now.steal - _TIMES_AT_START.steal) / max(sum(now) - sum(_TIMES_AT_START), 1.0)
