"""What recording costs, and how well one recording predicts.

python recording.py overhead [ROUNDS [NAME...]]  recorded against plain epochs at 10 ms steps, with standard errors
python recording.py predict [NAME...]    a recording at 2 workers against real runs at 5
python recording.py waiting [REPEATS]    the same for samples that only wait, where no new limit appears
python recording.py healthy [NAME...]    silent faults that the healthy workloads raise, which should be none
python recording.py long [BATCHES]       the loop's memory and the recording's size as a run goes on
"""

import contextlib
import gc
import io
import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, stdev

import psutil
from kit import HERE, WORKLOADS, print_table, real_runs, repeated_runs

import simloader
from simloader.api.recorded_run import open_recording
from simloader.api.recording import record

SILENT = {"duplicate-data", "memory-growth", "thread-oversubscription", "cpu-affinity", "idle-workers", "slow-start"}
SILENT |= {"shared-handle", "same-random-stream", "uneven-ranks", "iterator-restarts", "waits-rise"}
STEP_S = 0.010
RUN_S = 2.0


@contextlib.contextmanager
def quietly_recorded(**options):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        record(Path(folder, "recording"), **options) as recording,
    ):
        yield recording


def _periods_s(workload):
    """From batch to batch, once the workers are up. Start-up is left out: it varies by more than is sought."""
    import torch
    from compare_workloads import BATCH_SIZE, BATCHES, Samples
    from loop_workloads import spin
    from torch.utils.data import DataLoader, TensorDataset

    workload, _, batches = workload.partition(":")
    if workload == "loader-limited":
        samples = int(batches or BATCHES) * BATCH_SIZE
        loader = DataLoader(Samples("clocked", "none", samples, seed=0), BATCH_SIZE, num_workers=1)
    else:
        samples = int(batches or 200) * 32
        dataset = TensorDataset(torch.zeros(samples, 256), torch.zeros(samples))
        loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=0 if workload == "no-workers" else 2)
    # It computes by the thread's own clock, so that whatever holds the step up also lengthens it.
    step, moments_s = spin if workload == "computing" else time.sleep, []
    for _ in loader:
        moments_s.append(time.perf_counter())
        step(STEP_S)
    return [later_s - before_s for before_s, later_s in pairwise(moments_s[8:])]


def overhead(rounds=5, *workloads):
    """Each recording is new and lasts two or three seconds, so all that it does only at first weighs fully.

    NAME:BATCHES makes a longer one.
    """
    rows, ways = [], {"plain": contextlib.nullcontext, "record": quietly_recorded}
    ways["record --stages"] = partial(quietly_recorded, stages=True)
    for workload in workloads or ("no-workers", "sleeping", "computing", "loader-limited"):
        runs = {way: [] for way in ways}
        for _ in range(int(rounds)):
            for way in random.sample(list(ways), len(ways)):
                gc.collect()  # of the verdict on the recording before
                with ways[way]():
                    runs[way].append(_periods_s(workload))
        plain = runs.pop("plain")
        for way, recorded in runs.items():
            usual, whole = (
                [figure(own) / figure(base) - 1 for own, base in zip(recorded, plain, strict=True)]
                for figure in (median, sum)
            )
            means = (f"{fmean(each):+.2%} ± {stdev(each) / len(each) ** 0.5:.2%}" for each in (usual, whole))
            rows.append((workload, way, *means, f"{median(whole):+.2%}"))
    print_table(("Workload", "Command", "The median batch", "All batches", "All batches, median round"), rows)


def setting_of(name, workers, seconds):
    workload = WORKLOADS[name]
    batches = round(seconds / workload.batch_s * min(2, workload.parallel))
    return {"num_workers": workers, "samples": batches * workload.batch_size, "step_time": STEP_S / 2}


def record_workload(name, setting, folder):
    """The last loader of truth.py is the run; the one before is its warm-up."""
    command = [sys.executable, "-m", "simloader", "record", "-o", folder, "--"]
    command += [sys.executable, str(HERE / "truth.py"), name, json.dumps([setting])]
    subprocess.run(command, capture_output=True, check=True, timeout=900)
    return open_recording(folder, 1)


def predict(*names):
    rows = []
    for name in names or WORKLOADS:
        two, five = (setting_of(name, workers, RUN_S) for workers in (2, 5))
        with tempfile.TemporaryDirectory() as folder:
            recorded = record_workload(name, two, folder)
            scenario = recorded.fit()
        (runs,) = repeated_runs(name, [five], 3)
        totals_s = [run["total_s"] for run in runs]
        again, predicted = (simloader.simulate(scenario, num_workers=workers).summary for workers in (2, 5))
        errors = (again.total_s / recorded.summary.total_s - 1, predicted.total_s / median(totals_s) - 1)
        spread = (max(totals_s) - min(totals_s)) / median(totals_s)
        rows.append((name, recorded.summary.bottleneck, *(f"{error:+.1%}" for error in errors), f"{spread:.0%}"))
        print(*rows[-1], file=sys.stderr)
    print_table(("Workload", "Bottleneck at 2", "Error at 2", "Error at 5", "Spread of real runs"), rows)


def waiting(repeats=3):
    from torch.utils.data import DataLoader

    class Waiting:
        def __init__(self, waits_s):
            self.waits_s = waits_s

        def __len__(self):
            return len(self.waits_s)

        def __getitem__(self, index):
            time.sleep(self.waits_s[index])
            return index

    def total_s(waits_s, workers, step_s):
        began_s = time.perf_counter()
        for _ in DataLoader(Waiting(waits_s), batch_size=8, shuffle=True, num_workers=workers):
            time.sleep(step_s)
        return time.perf_counter() - began_s

    rows, luck = [], random.Random(0)
    uneven_s = [luck.lognormvariate(-5.7, 1.0) for _ in range(1200)]
    for name, waits_s, step_s in (
        ("even", [0.005] * 1200, 0.002),
        ("even", [0.005] * 1200, 0.012),
        ("log-normal", uneven_s, 0.002),
    ):
        with quietly_recorded() as recording:
            total_s(waits_s, 2, step_s)
        predicted_s = simloader.simulate(recording.run.fit(), num_workers=5).summary.total_s
        real_s = median(total_s(waits_s, 5, step_s) for _ in range(int(repeats)))
        rows.append((name, f"{step_s * 1000:.0f} ms", f"{predicted_s / real_s - 1:+.1%}"))
    print_table(("Samples' waits", "Step", "Error at 5"), rows)


def healthy(*names):
    rows = []
    for name in names or WORKLOADS:
        real_runs(name, [])
        with tempfile.TemporaryDirectory() as folder:
            findings = record_workload(name, setting_of(name, 2, 2 * RUN_S), folder).summary.findings
        origin = simloader.calibrate(f"{HERE.parent}/calibrate/{name}.py:loader", budget=3, progress=False).origin
        found = ([each.code for each in findings if each.code in SILENT], [code for code, _ in origin.findings])
        rows.append((name, *(", ".join(codes) or "none" for codes in found)))
    print_table(("Workload", "Raised by record", "Raised by calibrate"), rows)


def long(batches=500_000):
    from torch.utils.data import DataLoader

    rows, batches = [], int(batches)
    with quietly_recorded() as recording:
        for number, _ in enumerate(DataLoader(range(batches), collate_fn=list), 1):
            if number % (batches // 5) == 0:
                size_bytes = sum(file.stat().st_size for file in recording.path.rglob("*.jsonl"))
                rows.append(
                    (
                        f"{number:,}",
                        *(f"{size / 1e6:.1f} MB" for size in (psutil.Process().memory_info().rss, size_bytes)),
                    )
                )
    print_table(("Batches", "The loop's memory", "The recording"), rows)


if __name__ == "__main__":
    {task.__name__: task for task in (overhead, predict, waiting, healthy, long)}[sys.argv[1]](*sys.argv[2:])
