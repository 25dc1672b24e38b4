"""The engine's and the commands' speed, in units of a million bare SimPy timeouts timed in the same run."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import kit
import simpy
import speed_app

import simloader
from simloader.engine.simulation import simulate_events

REPEATS = 3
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
    began_s = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "simloader", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - began_s, usage.ru_maxrss * 1024


def in_units(work):
    """The machine's speed wanders, so the unit is timed on both sides of the work."""
    before_s, (work_s, peak_bytes), after_s = unit_s(), work(), unit_s()
    return 2 * work_s / (before_s + after_s), (before_s + after_s) / 2, peak_bytes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        IMAGENET.save(file := f"{folder}/imagenet.json")
        works = {
            "Event by event, 8 workers (timeouts a batch)": lambda: events(8),
            "Event by event, 256 workers (timeouts a batch)": lambda: events(256),
            "`simulate every-nth`": lambda: command("simulate", "every-nth"),
            "90 epochs of 1.28 million samples, 8 ranks of 8 workers": lambda: command("simulate", file),
            "The same with ten times the samples": lambda: command("simulate", file, "--samples", 12_811_670),
            "`tune` on the 90 epochs": lambda: command("tune", file),
            "64 nodes of 8 ranks, one epoch": lambda: command(
                "simulate", file, "--epochs", 1, "--nodes", 64, "--ranks", 512
            ),
            "Moving a control in the app until the new picture": lambda: (speed_app.slider_s(), None),
        }
        rounds = [[in_units(work) for work in works.values()] for _ in range(REPEATS)]
    rows = []
    for label, results in zip(works, zip(*rounds, strict=True), strict=True):
        units, peak_bytes = [units for units, _, _ in results], results[0][2]
        figure = f"{median(units):.2f} ({min(units):.2f} to {max(units):.2f})"
        rows.append([label, figure, f"{peak_bytes / 1e6:.0f} MB" if peak_bytes else ""])
    usual_unit_s = median(seconds for results in rounds for _, seconds, _ in results)
    kit.print_table([f"Work (unit: {usual_unit_s:.2f} s)", "Units", "Peak memory"], rows)
