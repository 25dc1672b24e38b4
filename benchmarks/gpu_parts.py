"""The parts of gpu_check.py. Each runs simloader's commands as a user would, and yields checks and plain figures."""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple
from xml.etree import ElementTree

HERE = Path(__file__).parent
IDLE_POINTS, PREDICTION_ERROR, TOP_POINTS, LEAST_LIVE_GAIN = 0.03, 0.05, 0.1, 1.5


def holds(name, is_true, **figures):
    return {"check": name, "passed": bool(is_true), **figures}


def near(name, ours, truth, limit, is_relative=False):
    """A figure that is missing fails."""
    error = None if ours is None else ours / truth - 1 if is_relative else ours - truth
    return holds(name, error is not None and abs(error) <= limit, ours=ours, truth=truth, error=error, limit=limit)


class Bench(NamedTuple):
    work: Path
    is_rehearsal: bool

    @property
    def steady_s(self):
        return 3 if self.is_rehearsal else 8

    def program(self, *flags):
        words = (HERE / "gpu_program.py", self.work / "images", *flags, *["--stand-in"] * self.is_rehearsal)
        return [sys.executable, *map(str, words)]

    def simloader(self, *words):
        command = [sys.executable, "-m", "simloader", *map(str, words)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=self.work / "cwd").stdout
        print(output, flush=True)
        return json.loads(output) if "--json" in words else output

    def kept(self, name):
        return self.work / "kept" / name

    def truth(self, name):
        return json.loads(self.kept(name).read_text())


def hardware(bench):
    import torch
    from gpu_program import write_images

    has_gpu = torch.cuda.is_available()
    yield {
        "gpu": torch.cuda.get_device_name() if has_gpu else None,
        "cores": len(os.sched_getaffinity(0)),
        "torch": torch.__version__,
        "python": platform.python_version(),
    }
    if not bench.is_rehearsal:
        yield holds("torch finds a GPU", has_gpu)
    write_images(bench.work / "images")


def record(bench):
    """One run under both. Events count the gaps within a step as busy, so those are given, and not judged."""
    cases = {"no-workers": (0, 12), "few-workers": (2, 40), "many-workers": (12, 100), "graph": (2, 40, "--graph")}
    for name, (workers, steps, *flags) in cases.items():
        trace, recording = bench.work / "trace.json", bench.kept(f"record-{name}")
        truth = bench.kept(f"record-{name}-truth.json")
        program = bench.program("--workers", workers, "--steps", steps, "--profile", trace, "--truth", truth, *flags)
        bench.simloader("record", "-o", recording, "--", *program)
        ours, theirs = (bench.simloader("explain", each, "--json") for each in (recording, trace))
        trace.rename(bench.kept(f"profile-{name}.json"))
        in_steps = theirs["wait_causes_s"]["host"] / theirs["total_s"]
        # The device also idles while the loop leaves its loader and the workers stop, which a trace has no event for.
        stop_s, idle_s = bench.truth(truth)[0]["stop_s"], theirs["accelerator_idle_s"] - theirs["wait_causes_s"]["host"]
        for_data = (idle_s + stop_s) / (theirs["total_s"] + stop_s)
        yield near(f"idle share, {name}", ours["accelerator_idle_fraction"], for_data, IDLE_POINTS)
        yield {"case": name, "idle_within_steps": in_steps, "host_wait_fraction": ours["wait_fraction"]}


def _tune(bench, name, *flags):
    tuning = bench.simloader("tune", "--check", "--json", "--", *bench.program("--workers", 1, *flags))
    bench.kept(f"{name}.json").write_text(json.dumps(tuning))
    check, tuned = tuning["check"], tuning["settings"]
    yield holds("the check ran", check["error"] is None, error=check["error"])
    yield holds("more workers are advised", tuned["num_workers"] > 1, settings=tuned)
    yield holds("the samples are the same", check["same_samples"])
    yield holds("the device's clock was read", not tuning["current"]["step_timed_by_host"])
    yield holds("the trial left no file", not any((bench.work / "cwd").iterdir()))
    speed = {key: value for key, value in tuned.items() if key not in ("shuffle", "drop_last")}
    plain = ("--settings", json.dumps([speed, {"num_workers": 1}, speed]), "--truth", bench.kept(f"{name}-truth.json"))
    subprocess.run(bench.program(*plain, "--seconds", bench.steady_s, *flags), check=True)
    first, present, again = (each["samples_per_s"] for each in bench.truth(f"{name}-truth.json"))
    yield {"plain_runs_samples_per_s": [first, again]}
    for side, (which, truth) in enumerate({"present": present, "tuned": harmonic_mean([first, again])}.items()):
        for kind in ("predicted", "measured"):
            ours = check[f"{kind}_samples_per_s"][side]
            yield near(f"{kind} speed, {which} settings", ours, truth, PREDICTION_ERROR, True)


def tune_distributed(bench):
    return _tune(bench, "tune-distributed", "--distributed")


def tune_compiled(bench):
    return _tune(bench, "tune-compiled", "--compile")


def run(bench):
    """Workers are forked in mid-epoch, long after CUDA has started."""
    program = bench.program("--workers", 0, "--seconds", 25, "--truth", bench.kept("run-truth.json"))
    bench.simloader("run", "-o", bench.kept("run"), "--", *program)
    plain = bench.program("--workers", 0, "--seconds", 2, "--truth", bench.kept("run-plain.json"))
    subprocess.run(plain, check=True)
    (truth,), (before,) = bench.truth("run-truth.json"), bench.truth("run-plain.json")
    gain = truth["last_quarter"]["samples_per_s"] / before["samples_per_s"]
    yield holds("every sample came in its order", truth["is_in_order"])
    yield holds("the run ends faster", gain >= LEAST_LIVE_GAIN, gain=gain, least=LEAST_LIVE_GAIN)


def top(bench):
    ready, truth = bench.work / "ready", bench.kept("top-truth.json")
    with subprocess.Popen(bench.program("--workers", 1, "--seconds", 9, "--ready", ready, "--truth", truth)) as job:
        while not ready.exists() and job.poll() is None:
            time.sleep(0.1)
        seen = bench.simloader("top", job.pid, "--seconds", 5, "--json")
    bench.kept("top.json").write_text(json.dumps(seen))
    yield holds("the job ended well", job.returncode == 0)
    yield near("share of waiting", seen["wait_fraction"], bench.truth(truth)[0]["wait_fraction"], TOP_POINTS)


def cuda_tests(bench):
    report, tests = bench.kept("cuda-tests.xml"), sorted(HERE.parent.glob("tests/*/test_*cuda.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, f"--junitxml={report}"]
    subprocess.run(command, check=False)
    cases = list(ElementTree.parse(report).iter("testcase"))
    skipped = [case for case in cases if case.find("skipped") is not None]
    yield holds("the tests were found", cases and (bench.is_rehearsal or skipped != cases), skipped=len(skipped))
    for case in (case for case in cases if case not in skipped):
        faults = [part.text for part in case if part.tag in ("failure", "error")]
        yield holds(case.get("name"), not faults, faults=faults)


if __name__ == "__main__":
    part, work, rehearses = sys.argv[1:]
    for row in globals()[part](Bench(Path(work), rehearses == "True")):
        with Path(work, f"{part}.rows").open("a") as rows:
            print(json.dumps(row), file=rows)
