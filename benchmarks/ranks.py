"""Data-parallel predictions, from a calibration on one rank, against real torchrun with gloo."""

import json
import os
import subprocess
import sys
from statistics import median

import kit

import simloader

REPEATS = 3
CASES = {
    ("heavy_tail", 2): [
        {"num_workers": 0, "step_time": 0.01, "samples": 640},
        {"num_workers": 0, "step_time": 0.01, "samples": 640, "accumulate": 8},
        {"num_workers": 3, "prefetch_factor": 1, "step_time": 0.01, "samples": 1920},
    ],
    ("heavy_tail", 4): [{"num_workers": 1, "step_time": 0.02, "samples": 1600}],
    ("jpeg_images", 2): [
        {"num_workers": 1, "step_time": 0.07, "samples": 800},
        {"num_workers": 2, "step_time": 0.02, "samples": 1184},
    ],
}


def real_runs(name, ranks, settings):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command += [str(kit.HERE / "truth_ranks.py"), name, json.dumps(settings * REPEATS)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300, env=environment).stdout)


if __name__ == "__main__":
    rows, scenarios = [], {name: kit.calibrate(name) for name in dict.fromkeys(name for name, _ in CASES)}
    for (workload, rank_count), cases in CASES.items():
        real = real_runs(workload, rank_count, cases)
        for number, case in enumerate(cases):
            totals_s = real["totals_s"][number :: len(cases)]
            run = simloader.simulate(scenarios[workload], ranks=rank_count, reduce_time=real["reduce_s"], **case)
            label = ", ".join(f"{key}={value}" for key, value in case.items() if key != "samples")
            error, spread = (
                run.summary.total_s / median(totals_s) - 1,
                (max(totals_s) - min(totals_s)) / median(totals_s),
            )
            rows.append([workload, rank_count, label, f"{error:+.1%}", f"{spread:.1%}"])
    kit.print_table(["Workload", "Ranks", "Setting", "Error", "Spread"], rows)
