"""simloader top against a stopwatch in the job, and what watching costs the job.

python top.py [few] [many] [loops] [cost]

few, many   the kit's workloads with one worker, and with twice as many as there are cores
loops       a pin thread, start methods, ranks, epochs, and steps that look like a wait
cost        a job that keeps every core busy, with and without a live simloader top
"""

import multiprocessing
import os
import pty
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import top_jobs
from kit import CORES, WORKLOADS, print_table

import simloader

WATCH_S = 3.0  # less than the usual five, so that all parts fit in four minutes
MANY = 2 * CORES
# What limits each workload, from how it is built: (with one worker, with many). Any other has too few workers, and
# then too few cores.
LIMITS = {
    "heavy_tail": ("workers", "workers stragglers"),
    "http_store": ("workers", "storage"),
    "small_tensors": ("transfer", "transfer"),
    "pipe_collate": ("workers", "cpu transfer"),
    "cpu_training": ("cpu trainer", "cpu trainer"),
}
STARVED = {"num_workers": 2, "kind": "sleep", "batch_s": 0.1, "step_s": 0.02}
FED = {"num_workers": 2, "kind": "sleep", "batch_s": 0.07, "step_s": 0.05}
LOOPS = {
    "Starved, the step spins": (STARVED | {"step": "spin"}, "workers"),
    "Fed, the step spins for 8 ms": (FED | {"step": "spin", "step_s": 0.008, "batch_s": 0.004}, "trainer transfer"),
    "Fed, the step polls": (FED | {"step": "poll"}, "trainer"),
    "Pin thread, starved": (STARVED | {"pin_memory": True}, "workers"),
    "Pin thread, starved, the step waits on a lock": (STARVED | {"pin_memory": True, "step": "lock"}, "workers"),
    "Pin thread, fed, the step waits on a lock": (FED | {"pin_memory": True, "step": "lock"}, "trainer"),
    "Spawned workers": (STARVED | {"multiprocessing_context": "spawn"}, "workers"),
    "Two ranks": (STARVED | {"ranks": 2}, "workers"),
    "Two ranks, pin threads, fed": (FED | {"ranks": 2, "pin_memory": True}, "trainer"),
    "Epochs of 8 batches": (FED | {"batches": 8}, "startup"),
    "Epochs of 8 batches, pin thread": (FED | {"batches": 8, "pin_memory": True}, "startup"),
}


def batches_in(log):
    lines = log.read_text().splitlines()[:-1] if log.exists() else []
    return np.array([line.split() for line in lines], dtype=float).reshape(-1, 2)


@contextmanager
def running(settings):
    """Gives the job's process and its stopwatches' files, once every worker has delivered."""
    with tempfile.TemporaryDirectory() as folder:
        job = multiprocessing.get_context("fork").Process(target=top_jobs.run, args=[f"{folder}/log"], kwargs=settings)
        job.start()
        logs = [Path(f"{folder}/log.{rank}") for rank in range(settings.get("ranks", 1))]
        try:
            while job.is_alive() and len(batches_in(logs[-1])) < 3 * settings["num_workers"]:
                time.sleep(0.05)
            yield job, logs
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            job.join()


def watch(name, settings, expected):
    with running(settings) as (job, logs):
        began_s = time.monotonic()
        seen = simloader.top(job.pid, seconds=WATCH_S)
        time.sleep(0.15)  # for the last wait to end
        waits = [np.diff(batches_in(log).clip(began_s, began_s + seen.total_s)).sum() for log in logs]
    real = max(waits) / seen.total_s
    # Whatever its costs, a loop that hardly waits is limited by its step.
    expected = "trainer" if real < 0.03 else expected
    error = 100 * (seen.wait_fraction - real)
    row = name, f"{real:.0%}", f"{seen.wait_fraction:.0%}", f"{error:+.1f}", expected.replace(" ", " or ")
    return (*row, seen.bottleneck, seen.suggested_num_workers or ""), abs(error), seen.bottleneck in expected.split()


def report(cases):
    rows, errors, rights = zip(*(watch(*case) for case in cases), strict=True)
    print_table(["Job", "Stopwatch", "top", "Points", "Expected", "Verdict", "Workers"], rows)
    print(f"Within 5 points: {sum(error <= 5 for error in errors)} of {len(rows)}, the worst {max(errors):.1f}.")
    print(f"The expected verdict: {sum(rights)} of {len(rows)}.\n")


def kit(workers):
    """The step takes about a quarter of the time in which the workers can deliver a batch."""
    for name, workload in WORKLOADS.items():
        step_s = workload.batch_s / min(workers, workload.parallel) / 4
        expected = LIMITS.get(name, ("workers", "cpu"))[workers > 1]
        yield name, {"workload": name, "num_workers": workers, "step_s": step_s}, expected


def drain(terminal):
    with os.fdopen(terminal, "rb", buffering=0) as screen:
        try:
            while screen.read(2**16):
                pass
        except OSError:
            return


def cost(rounds=20, turn_s=0.7):
    """The watcher is stopped in every second turn. The workers want every core, so they feel all that it takes."""
    with running({"num_workers": MANY, "batch_s": 0.02, "step_s": 0.001}) as (job, _):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "simloader", "top", str(job.pid)]
        watcher = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, env=os.environ | {"TERM": "xterm"})
        os.close(theirs)
        threading.Thread(target=drain, args=[ours], daemon=True).start()
        workers = psutil.Process(job.pid).children()

        def used_s(processes):
            tasks = (task for each in processes for task in Path(f"/proc/{each.pid}/task").iterdir())
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

        time.sleep(8)
        start_s, began_s = used_s([watcher]), time.monotonic()
        time.sleep(11)
        share = (used_s([watcher]) - start_s) / (time.monotonic() - began_s) / CORES
        rates = []
        for turn in range(2 * rounds):
            watcher.suspend() if turn % 2 else watcher.resume()
            before_s, began_s = used_s(workers), time.monotonic()
            time.sleep(turn_s)
            rates.append((used_s(workers) - before_s) / (time.monotonic() - began_s))
        watcher.kill()
    losses = 1 - np.array(rates[::2]) / np.array(rates[1::2])
    print(f"Its first 8 s took {start_s:.2f} s of CPU. Then the live screen took {share:.2%} of the cores.")
    print(f"The workers got {losses.mean():.2%} less done (standard error {losses.std(ddof=1) / rounds**0.5:.2%}).")


PARTS = {
    "few": lambda: report(kit(1)),
    "many": lambda: report(kit(MANY)),
    "loops": lambda: report((name, *case) for name, case in LOOPS.items()),
    "cost": cost,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"## {part}\n", flush=True)
        PARTS[part]()
