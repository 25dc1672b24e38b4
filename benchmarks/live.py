"""Whole runs under `simloader run`, beside the script's own settings, Lightning's rule, loadtune and a real grid.

python benchmarks/live.py [--seconds S] [WORKLOAD ...]

A run has as many steps as take the script S seconds at its own settings. The other contenders are fixed settings, whose
steady speed comes from a short run each.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kit
from live_workloads import WORKLOADS

from simloader.trace.changes import read_changes
from simloader.trace.recording_reader import launch_folders

C = kit.CORES
GRID = [(0, 2), (1, 2), (C, 2), (C + 1, 2), (2 * C, 4), (4 * C, 2), (8 * C, 4)]
LIGHTNING = (max(C - 1, 1), 2)
SHORT_RUN_S = 3
UNCHANGED = ("healthy", "cores")


def train(name, *flags, before=()):
    command = [*before, sys.executable, kit.HERE / "live_workloads.py", name, *flags]
    began_s = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True, timeout=900)
    return json.loads(done.stdout) | {"total_s": time.monotonic() - began_s}


def steady_s(name, workers, prefetch):
    return train(name, "--seconds", SHORT_RUN_S, "--workers", workers, "--prefetch", prefetch)["steady_s"]


def rival_pick(name):
    command = [sys.executable, kit.HERE / "rival.py", f"live:{name}", str(WORKLOADS[name].step_s)]
    done = subprocess.run(command, capture_output=True, timeout=300)
    pick = json.loads(done.stdout) if done.returncode == 0 else None
    return pick and (pick["num_workers"], pick["prefetch_factor"] or 2)


def tuned_run(name, steps):
    with tempfile.TemporaryDirectory() as folder:
        before = (sys.executable, "-m", "simloader", "run", "-o", f"{folder}/run", "--")
        result = train(name, "--steps", steps, before=before)
        rows = [row for each in read_changes(launch_folders(Path(folder, "run"))[0]) for row in each.rows]
    made = [row for row in rows if row.settings]
    kept = [row for row in made if row.outcome == "kept"]
    change = "nothing"
    if kept:
        change = "{num_workers}x{prefetch_factor} ".format(**kept[-1].settings) + " ".join(kept[-1].cures)
    return result | {"change": change, "settled_s": max((row.moment_s - result["first_s"] for row in made), default=0)}


def faster_row(name, seconds):
    own_pair, pick = (WORKLOADS[name].workers, 2), rival_pick(name)
    turns_s = {pair: steady_s(name, *pair) for pair in dict.fromkeys([*GRID, own_pair, *filter(None, [pick])])}
    steps, best = round(seconds / turns_s[own_pair]), min(turns_s, key=turns_s.get)
    own, tuned = train(name, "--steps", steps), tuned_run(name, steps)
    best_s = steady_s(name, *best)  # Anew, as the least of many noisy times is too low.

    def against(turn_s):
        return f"{turn_s / tuned['steady_s']:.2f}x"

    whole = f"{own['total_s'] / tuned['total_s']:.2f}x ({own['total_s']:.0f} s)"
    rivals = against(turns_s[LIGHTNING]), against(turns_s[pick]) if pick else "failed"
    grid = f"{against(best_s)} ({best[0]}x{best[1]})"
    return name, tuned["change"], f"{tuned['settled_s']:.1f} s", whole, against(own["steady_s"]), *rivals, grid


def unchanged_row(name, seconds):
    steps = round(seconds / steady_s(name, WORKLOADS[name].workers, 2))
    own, tuned, again = train(name, "--steps", steps), tuned_run(name, steps), train(name, "--steps", steps)
    plain_s = (own["total_s"] + again["total_s"]) / 2
    noise = abs(own["total_s"] - again["total_s"]) / plain_s
    return name, tuned["change"], f"{plain_s:.0f} s", f"{tuned['total_s'] / plain_s - 1:+.1%}", f"{noise:.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=120)
    given = parser.parse_args()
    heading = (
        "Workload",
        "Change",
        "Settled",
        "Whole run",
        "Steady: own",
        "Lightning's rule",
        "loadtune",
        "Best of the grid",
    )
    if names := [name for name in given.names if name not in UNCHANGED]:
        kit.print_table(heading, (faster_row(name, given.seconds) for name in names))
    if names := [name for name in given.names if name in UNCHANGED]:
        heading = ("Workload", "Change", "A plain run", "Under `run`", "Two plain runs differ by")
        kit.print_table(heading, (unchanged_row(name, given.seconds) for name in names))
