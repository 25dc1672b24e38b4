"""The engine's and the commands' speed, in units of a million bare SimPy timeouts timed in the same run."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median

import kit
import logs
import simpy
import speed_app
from speed_recording import write_recording
from speed_scenarios import LARGE, MEASURED

import simloader
from simloader.engine.simulation import simulate_events

ROUNDS = 3
SHARED = simloader.Scenario().replace(
    batch_size=32,
    sample_cpu={"mean": "3ms", "spread": 0.5},
    sample_bytes="110kB",
    storage={"latency": "1ms", "stream_rate": "100MB/s", "total_rate": "200MB/s"},
    step_time="5ms",
    cores=4,
    shuffle=True,
)
IMAGENET = SHARED.replace(
    samples=1_281_167, epochs=90, ranks=8, num_workers=8, cores=48, step_time="60ms", memory="256GB"
)


def unit_s():
    def tick(env):
        for _ in range(1_000_000):
            yield env.timeout(1)

    env = simpy.Environment()
    env.process(tick(env))
    began_s = time.perf_counter()
    env.run()
    return time.perf_counter() - began_s


def events(workers, batches=20_000):
    began_s = time.perf_counter()
    simulate_events(SHARED.replace(num_workers=workers, samples=32 * batches))
    return (time.perf_counter() - began_s) / batches * 1e6, None


def command(*words):
    """Its seconds, and the peak memory of the largest of its processes."""
    began_s = time.perf_counter()
    words = [sys.executable, "-m", "simloader", *map(str, words)]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(words, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        took_s = time.perf_counter() - began_s
        assert status == 0, words
        if "--json" in words:
            output.seek(0)
            assert json.load(output)["bottleneck"] != "unknown", words
    return took_s, usage.ru_maxrss * 1024


@cache
def long_recording(folder, seed=0):
    """Another process writes it: a child's peak memory begins at its parent's."""
    with ProcessPoolExecutor(1) as writer:
        writer.submit(write_recording, path := Path(folder, f"recording-{seed}"), 200_000, seed).result()
    return path


@cache
def long_log(folder):
    text = "".join(map(logs.meter_line, range(logs.EPOCH_BATCHES)))
    with (path := Path(folder, "train.log")).open("w") as file:
        file.writelines(text.replace("@", str(epoch)) for epoch in range(400_000 // logs.EPOCH_BATCHES))
    return path


def on_long_inputs(folder):
    """An input is written when it is first needed, and that is not timed."""
    page = Path(folder, "report.html")
    return {
        "`report` on a recording of 200,000 batches": (
            lambda: command("report", long_recording(folder), "-o", page, "--force"),
            15,
            400e6,
        ),
        "`explain` on that recording": (lambda: command("explain", long_recording(folder)), 12, 400e6),
        "`compare` on that recording and a second": (
            lambda: command("compare", long_recording(folder), long_recording(folder, 1)),
            24,
            800e6,
        ),
        "`explain` on 400,000 lines of log": (lambda: command("explain", long_log(folder)), 5, None),
    }


def works_in(folder):
    """By label: the work, its aim in units, and in bytes if it has one."""
    IMAGENET.save(typed := f"{folder}/imagenet.json")
    LARGE.save(large := f"{folder}/large.json")
    works = {
        "Event by event, 8 workers (timeouts a batch)": (partial(events, 8), 20, None),
        "Event by event, 256 workers (timeouts a batch)": (partial(events, 256), 20, None),
        "`simulate every-nth`": (partial(command, "simulate", "every-nth"), 1, None),
        "`simulate` typed": (partial(command, "simulate", typed), 3, 300e6),
        "The same with ten times the samples": (partial(command, "simulate", typed, "--samples", 12_811_670), 30, None),
        "`tune` typed": (partial(command, "tune", typed), 6, None),
        "Typed, 64 nodes of 8 ranks, one epoch": (
            partial(command, "simulate", typed, "--epochs", 1, "--nodes", 64, "--ranks", 512),
            10,
            None,
        ),
        "Moving a control in the app until the new picture": (lambda: (speed_app.slider_s(), None), 0.5, None),
    }
    for verb, aim in (("simulate", 3), ("tune", 6), ("plan", 6)):
        for number, (name, scenario) in enumerate(MEASURED.items()):
            scenario.save(file := f"{folder}/{verb}-{number}.json")
            works[f"`{verb}` {name}"] = (partial(command, verb, file), aim, None)
    works |= on_long_inputs(folder)
    return works | {"`simulate` large": (partial(command, "simulate", large, "--json"), 15, 500e6)}


def measure(works):
    """The machine's speed wanders, so the unit is timed on both sides of each piece of work."""
    before_s = unit_s()
    for label, (work, _, _) in works.items():
        (work_s, peak_bytes), after_s = work(), unit_s()
        units = 2 * work_s / (before_s + after_s)
        print(f"{label}: {units:.2f} units of {after_s:.2f} s, {(peak_bytes or 0) / 1e6:.0f} MB", file=sys.stderr)
        yield units, after_s, peak_bytes
        before_s = after_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="Only the rows whose label matches this.")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        works = {label: work for label, work in works_in(folder).items() if re.search(arguments.pattern, label)}
        rounds = [list(measure(works)) for _ in range(arguments.rounds)]
    rows = []
    for (label, (_, aim, most_bytes)), results in zip(works.items(), zip(*rounds, strict=True), strict=True):
        units, peak_bytes = [units for units, _, _ in results], max(peak or 0 for _, _, peak in results)
        is_met = median(units) <= aim and peak_bytes <= (most_bytes or peak_bytes)
        rows.append(
            [
                label,
                f"{median(units):.2f} ({min(units):.2f} to {max(units):.2f})",
                f"{peak_bytes / 1e6:.0f} MB" if peak_bytes else "",
                f"{aim}" + (f" and {most_bytes / 1e6:.0f} MB" if most_bytes else "") + ("" if is_met else ", missed"),
            ]
        )
    usual_unit_s = median(seconds for results in rounds for _, seconds, _ in results)
    kit.print_table([f"Work (unit: {usual_unit_s:.2f} s)", "Units", "Peak memory", "Aim"], rows)
