"""How close `tune` comes to the best setting of a real grid, beside `cores - 1` and loadtune.

python benchmarks/tuning.py [WORKLOAD ...]     measure all workloads, or some, and report
python benchmarks/tuning.py --report           report on the latest measurements again
"""

import json
import subprocess
import sys
import time
from statistics import median

import kit

RUN_S = 1.2  # at a good setting
STEP_SHARE = 0.15  # of one batch's load
C = kit.CORES
GRID = [
    (0, None),
    (1, 2),
    *((workers, prefetch) for workers in (C, C + 1, 2 * C, 3 * C, 4 * C, 8 * C) for prefetch in (2, 8)),
]


def timed_json(*command):
    began_s = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, timeout=300)
    return json.loads(done.stdout) if done.returncode == 0 else None, time.perf_counter() - began_s


def as_pick(settings):
    workers = settings["num_workers"]
    return workers, (settings["prefetch_factor"] or 2) if workers else None


def measure(name):
    workload = kit.WORKLOADS[name]
    step_s = 0.0 if workload.has_step else round(STEP_SHARE * workload.batch_s, 4)
    run = {} if workload.has_step else {"step_time": step_s}
    if not workload.is_iterable:
        run["samples"] = workload.batch_size * round(RUN_S / max(step_s, workload.batch_s / workload.parallel))

    kit.real_runs(name, [])
    setting = run | {"num_workers": 1, "epochs": 1000, "is_on_trial": True}
    program = [sys.executable, kit.HERE / "truth.py", name, json.dumps([setting])]
    tuning, tune_s = timed_json("-m", "simloader", "tune", "--json", "--epochs", 1, "--", *program)
    rival, rival_s = timed_json(kit.HERE / "rival.py", name, step_s)
    picks = {"simloader": as_pick(tuning["settings"]), "rule": (max(C - 1, 1), 2), "loadtune": rival and as_pick(rival)}

    def settings(pairs):
        return [run | {"num_workers": workers, "prefetch_factor": prefetch} for workers, prefetch in pairs]

    first = dict(zip(GRID, kit.real_runs(name, settings(GRID)), strict=True))
    grid_s = sum(one["total_s"] for one in first.values())
    # One pass names the leaders. Fresh, interleaved runs then decide, as the least of many noisy times is too low.
    leaders = sorted(GRID, key=lambda pair: first[pair]["total_s"])[:3]
    finalists = list(dict.fromkeys([*leaders, *filter(None, picks.values())]))
    repeats = kit.repeated_runs(name, settings(finalists), 3)
    totals_s = [[pair, [one["total_s"] for one in runs]] for pair, runs in zip(finalists, repeats, strict=True)]
    times_s = {"simloader": tune_s, "loadtune": rival_s, "grid": grid_s}
    kit.save("tuning", name, {"picks": picks, "totals_s": totals_s, "times_s": times_s})


def report_row(name, result):
    totals_s = {tuple(pair): runs_s for pair, runs_s in result["totals_s"]}
    best = min(totals_s, key=lambda pair: median(totals_s[pair]))
    best_s = median(totals_s[best])

    def cell(who):
        if (pick := result["picks"][who]) is None:
            return "failed"
        return f"{label(pick)}: {median(totals_s[tuple(pick)]) / best_s - 1:+.0%}"

    def label(pair):
        return f"{pair[0]}x{pair[1]}" if pair[0] else "0"

    spread = max(
        (max(totals_s[pair]) - min(totals_s[pair])) / best_s for pair in (best, tuple(result["picks"]["simloader"]))
    )
    times = [f"{result['times_s'][who]:.0f} s" for who in ("simloader", "loadtune", "grid")]
    return [name, label(best), cell("simloader"), f"{spread:.0%}", cell("rule"), cell("loadtune"), *times]


if __name__ == "__main__":
    for workload_name in () if "--report" in sys.argv else sys.argv[1:] or kit.WORKLOADS:
        print(f"Measuring {workload_name}", flush=True)
        measure(workload_name)
    heading = [
        "Workload",
        "Best",
        "simloader",
        "Spread",
        "cores - 1",
        "loadtune",
        "Our time",
        "loadtune's",
        "The grid's",
    ]
    kit.print_table(heading, [report_row(*item) for item in kit.load_all("tuning").items()])
