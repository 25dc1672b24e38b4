"""Whole runs under `simloader run`, beside the script's own settings, Lightning's rule, loadtune and a real grid.

python benchmarks/live.py [--seconds S] [--again] [WORKLOAD[:S] ...]

A run has as many steps as take the script S seconds at its own settings. The other contenders are fixed settings, whose
steady speed comes from a short run each. With --again a workload that needs no change gets a second plain run, which
shows the noise.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kit
from live_workloads import WORKLOADS

import simloader
from simloader.trace.changes import read_changes
from simloader.trace.recording_reader import launch_folders

C = kit.CORES
GRID = [(0, 2), (1, 2), (C, 2), (C + 1, 2), (2 * C, 4), (4 * C, 2), (8 * C, 4)]
LIGHTNING = (max(C - 1, 1), 2)
SHORT_RUN_S = 3
PROGRAM = (sys.executable, kit.HERE / "live_workloads.py")
UNCHANGED = ("healthy", "cores")


def printed_by(name, *command):
    environment = os.environ | dict(WORKLOADS[name].environment)
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True, timeout=900, env=environment)
    return list(map(json.loads, done.stdout.splitlines()))


def train(name, steps, before=()):
    began_s = time.monotonic()
    [result] = printed_by(name, *before, *PROGRAM, name, "--steps", steps)
    return result | {"total_s": time.monotonic() - began_s}


def steady_s(name, *pairs):
    pairs = list(dict.fromkeys(pairs))
    grid = [f"{workers}x{prefetch}" for workers, prefetch in pairs]
    results = printed_by(name, *PROGRAM, name, "--seconds", SHORT_RUN_S, "--grid", *grid)
    return {pair: result["steady_s"] for pair, result in zip(pairs, results, strict=True)}


def rival_pick(name):
    try:
        [pick] = printed_by(name, sys.executable, kit.HERE / "rival.py", f"live:{name}", WORKLOADS[name].step_s)
    except subprocess.CalledProcessError:
        return None
    return pick["num_workers"], pick["prefetch_factor"] or 2


def tuned_run(name, steps):
    with tempfile.TemporaryDirectory() as folder:
        before = (sys.executable, "-m", "simloader", "run", "-o", f"{folder}/run", "--")
        result = train(name, steps, before)
        rows = [row for each in read_changes(launch_folders(Path(folder, "run"))[0]) for row in each.rows]
    made = [row for row in rows if row.settings]
    kept = [row for row in made if row.outcome == "kept"]
    change = "nothing"
    if kept:
        change = "{num_workers}x{prefetch_factor} ".format(**kept[-1].settings) + " ".join(kept[-1].cures)
    return result | {"change": change, "settled_s": max((row.moment_s - result["first_s"] for row in made), default=0)}


def faster_row(name, seconds):
    own_pair, pick = (WORKLOADS[name].workers, 2), rival_pick(name)
    turns_s = steady_s(name, *GRID, own_pair, LIGHTNING, *filter(None, [pick]))
    steps, best = round(seconds / turns_s[own_pair]), min(turns_s, key=turns_s.get)
    own, tuned = train(name, steps), tuned_run(name, steps)
    best_s = steady_s(name, best)[best]  # Anew, as the least of many noisy times is too low.

    def against(turn_s):
        return f"{turn_s / tuned['steady_s']:.2f}x"

    whole = f"{own['total_s'] / tuned['total_s']:.2f}x ({own['total_s']:.0f} s)"
    rivals = against(turns_s[LIGHTNING]), against(turns_s[pick]) if pick else "failed"
    grid = f"{against(best_s)} ({best[0]}x{best[1]})"
    return name, tuned["change"], f"{tuned['settled_s']:.1f} s", whole, against(own["steady_s"]), *rivals, grid


def unchanged_row(name, seconds, is_repeated):
    own_pair = (WORKLOADS[name].workers, 2)
    steps = round(seconds / steady_s(name, own_pair)[own_pair])
    own, tuned = train(name, steps), tuned_run(name, steps)
    again = train(name, steps) if is_repeated else own
    plain_s = (own["total_s"] + again["total_s"]) / 2
    own_ends_s, ends_s = (each["total_s"] - each["last_s"] + each["first_s"] for each in (own, tuned))
    noise = f"{abs(own['total_s'] - again['total_s']) / plain_s:.1%}" if is_repeated else "not run"
    slower = f"{tuned['total_s'] / plain_s - 1:+.1%}"
    return name, tuned["change"], f"{plain_s:.0f} s", slower, f"{ends_s - own_ends_s:+.2f} s", noise


def workload(text):
    name, _, seconds = text.partition(":")
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(WORKLOADS)}")
    return name, float(seconds or 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="*", type=workload, default=list(map(workload, WORKLOADS)))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--again", action="store_true")
    given = parser.parse_args()
    compileall.compile_dir(Path(simloader.__file__).parent, quiet=1)  # as an install does
    runs = [(name, seconds or given.seconds) for name, seconds in given.workloads]
    if unchanged := [run for run in runs if run[0] in UNCHANGED]:
        heading = ("Workload", "Change", "A plain run", "Under `run`", "Start and end", "Two plain runs differ by")
        kit.print_table(heading, (unchanged_row(*run, given.again) for run in unchanged))
    if faster := [run for run in runs if run[0] not in UNCHANGED]:
        rivals = ("Steady: own", "Lightning's rule", "loadtune", "Best of the grid")
        kit.print_table(("Workload", "Change", "Settled", "Whole run", *rivals), (faster_row(*run) for run in faster))
