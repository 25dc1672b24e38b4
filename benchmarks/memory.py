"""Predicted peak memory and shared memory against those of plain DataLoaders, sampled from outside."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import kit
import psutil

import simloader

CASES = {
    "npy_volumes": [
        {"num_workers": 2, "prefetch_factor": 4, "batch_size": 16, "step_time": 0.15, "samples": 320},
        {"num_workers": 6, "batch_size": 8, "step_time": 0.08, "samples": 320},
        {"num_workers": 0, "batch_size": 8, "step_time": 0.08, "samples": 320},
        {"num_workers": 0, "batch_size": 32, "step_time": 0.05, "samples": 320},
    ],
    "jpeg_images": [
        {"num_workers": 4, "batch_size": 32, "step_time": 0.15, "samples": 640},
        {"num_workers": 3, "batch_size": 16, "step_time": 0.1, "samples": 400, "start_method": "spawn"},
    ],
    "compressed_shards": [{"num_workers": 6, "batch_size": 64, "step_time": 0.05}],
    "pipe_collate": [{"num_workers": 4, "prefetch_factor": 4, "batch_size": 64, "step_time": 0.1, "samples": 2000}],
}


def own_bytes(process):
    """Proportional set size, less shared memory, which is counted once for the whole node."""
    try:
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
    except OSError:
        return 0
    sizes = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}
    return sizes.get("Pss", 0) - sizes.get("Pss_Shmem", 0)


def measure(name, setting):
    before_bytes, memory_bytes, shm_bytes = shutil.disk_usage("/dev/shm").used, 0, 0
    command = [sys.executable, str(kit.HERE / "truth.py"), name, json.dumps([setting])]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as truth:
        while truth.poll() is None:
            now_bytes = shutil.disk_usage("/dev/shm").used - before_bytes
            shm_bytes = max(shm_bytes, now_bytes)
            memory_bytes = max(memory_bytes, now_bytes + sum(map(own_bytes, [truth, *truth.children(recursive=True)])))
            time.sleep(0.02)
    return memory_bytes, shm_bytes


def cell(predicted_bytes, measured_bytes):
    error = f" ({predicted_bytes / measured_bytes - 1:+.0%})" if measured_bytes > 1e6 else ""
    return f"{predicted_bytes / 1e6:.0f} / {measured_bytes / 1e6:.0f}{error}"


if __name__ == "__main__":
    rows = []
    for workload in sys.argv[1:] or CASES:
        scenario = kit.calibrate(workload)
        for case in CASES[workload]:
            summary = simloader.simulate(scenario, **case).summary
            real_memory_bytes, real_shm_bytes = measure(workload, case)
            label = f"{case['num_workers']} workers, batch {case['batch_size']}, {case.get('start_method', 'fork')}"
            rows.append(
                [
                    workload,
                    label,
                    cell(summary.peak_memory_bytes, real_memory_bytes),
                    cell(summary.peak_shm_bytes, real_shm_bytes),
                ]
            )
    kit.print_table(["Workload", "Setting", "Memory, MB: predicted / measured", "Shared memory, MB"], rows)
