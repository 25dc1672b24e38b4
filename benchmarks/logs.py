"""How long `simloader explain` takes on very large and hostile logs, and how much memory it needs.

Each log is written to a temporary folder, read once in a fresh process, and deleted.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from kit import print_table

EPOCH_BATCHES = 5000
STEP_S = 0.3
RANDOM = np.random.default_rng(0)
WAITS_S = np.where(np.arange(EPOCH_BATCHES) % 4, 0.0, RANDOM.uniform(0.6, 1.0, EPOCH_BATCHES)).round(3)
MEANS_S = np.cumsum(WAITS_S) / np.arange(1, EPOCH_BATCHES + 1)
SHARE = WAITS_S.sum() / (WAITS_S + STEP_S).sum()


def meter_line(batch):
    wait_s, mean_s = WAITS_S[batch], MEANS_S[batch]
    return (
        f"Epoch: [@][{batch + 1:>4}/{EPOCH_BATCHES}]\tTime {wait_s + STEP_S:6.3f} ({mean_s + STEP_S:6.3f})\t"
        f"Data {wait_s:6.3f} ({mean_s:6.3f})\tLoss {RANDOM.random():.4e} ({RANDOM.random():.4e})\n"
    )


def noisy_lines(batch):
    bar = f"\r{batch // 50:>3}%|{'█' * (batch // 500):<10}| {batch}/{EPOCH_BATCHES} [00:05<00:40, 2.10it/s]"
    return f"{bar}\r\x1b[33mUserWarning: cannot read /data/{RANDOM.bytes(8).hex()}.jpg\x1b[0m\n{meter_line(batch)}"


def json_line(batch):
    losses = {f"loss_{name}": RANDOM.random() for name in ("cls", "box", "mask")}
    times = {"data_time": WAITS_S[batch], "time": WAITS_S[batch] + STEP_S}
    return json.dumps({"mode": "train", "epoch": -1, "iter": batch + 1, **losses, **times}).replace("-1,", "@,") + "\n"


KINDS = {
    "meters": meter_line,
    "noisy": noisy_lines,
    "json": json_line,
    "hashed": lambda batch: f"step {batch} datatime {WAITS_S[batch]:.3f} file {RANDOM.bytes(6).hex()}.jpg\n",
    "short": lambda batch: f"step {batch} datatime {WAITS_S[batch]:.3f}\n",
}


def write_log(path, line, size_bytes):
    epochs, epoch_text = 0, "".join(map(line, range(EPOCH_BATCHES))).encode()
    with path.open("wb") as file:
        while file.tell() < size_bytes:
            epochs += 1
            file.write(epoch_text.replace(b"@", str(epochs).encode()))
    return epochs * EPOCH_BATCHES


def write_one_line(path, size_bytes):
    with path.open("wb") as file:
        file.truncate(size_bytes)


def write_bomb(path, size_bytes):
    path.write_bytes(gzip.compress(b"step 1 datatime 0.5\n" * 500_000) * (size_bytes // 10**7))


def explain(path):
    """The exit status, the output, seconds and peak memory in MB."""
    command = [sys.executable, "-m", "simloader", "explain", str(path), "--json", "--step-time", str(STEP_S)]
    began_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), output, time.perf_counter() - began_s, usage.ru_maxrss / 976.5625


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*KINDS, "one-line", "bomb"])
    parser.add_argument("--bytes", type=float, default=1e9)
    arguments = parser.parse_args()
    rows, size_bytes = [], int(arguments.bytes)
    for kind in arguments.kinds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "train.log"
            if kind in KINDS:
                batches = write_log(path, KINDS[kind], size_bytes)
            else:
                {"one-line": write_one_line, "bomb": write_bomb}[kind](path, size_bytes)
            status, output, took_s, peak_mb = explain(path)
        if kind in KINDS:
            summary = json.loads(output)
            is_right = summary["batches"] == batches and abs(summary["wait_fraction"] - SHARE) < 1e-6
            outcome = f"{batches:,} batches" if is_right and summary["stall_period"] == 4 else "WRONG"
        else:
            outcome = "refused" if status == 2 else "NOT REFUSED"
        rows.append((kind, outcome, f"{took_s:.1f} s", f"{peak_mb:.0f} MB"))
    print_table(("Log", "Outcome", "Time", "Peak memory"), rows)


if __name__ == "__main__":
    main()
