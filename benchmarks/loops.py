"""Loops without a DataLoader, and the parts of a run's time, against the program's own stopwatch.

python benchmarks/loops.py [feeds] [shares] [overhead]
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import simloader
from simloader.api.run import Run

WORKLOADS = Path(__file__).with_name("loop_workloads.py")
MORE_PRODUCERS = 3


def run(*words: object, into: Path | None = None) -> dict[str, float]:
    recorder = [sys.executable, "-m", "simloader", "record", "-o", into, "--"] if into else []
    command = [str(word) for word in (*recorder, sys.executable, WORKLOADS, *words)]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return dict(json.loads(next(line for line in errors.splitlines() if line.startswith("{"))))


def opened(folder: Path) -> Run:
    return simloader.explain(folder).run


def feeds(scratch: Path) -> None:
    print(f"feed       waiting: stopwatch  simloader   gain with {MORE_PRODUCERS} producers: real  predicted")
    for feed, producers in (("function", 0), ("threads", 1), ("processes", 1), ("pool", 1)):
        truth = run(feed, "--producers", producers, into=scratch / feed)
        more = run(feed, "--producers", MORE_PRODUCERS, "--seconds", 2)
        recorded = opened(scratch / feed)
        scenario = recorded.fit().replace(samples=20_000)
        now_s, more_s = (
            simloader.simulate(scenario, num_workers=each).summary["total_s"] for each in (producers, MORE_PRODUCERS)
        )
        waits = f"{truth['wait']:18.1%} {recorded.summary['wait_fraction']:10.1%}"
        print(f"{feed:10} {waits} {more['batches_per_s'] / truth['batches_per_s']:28.2f}x {now_s / more_s:9.2f}x")


def shares(scratch: Path) -> None:
    truth, found = run("mixed", into=scratch / "mixed"), Counter[str]()
    for part in simloader.explain(scratch / "mixed")["loop"]:
        found[part["name"]] += part["share"] * (part["name"] not in ("start-up", "ending"))
    print("part of the loop     stopwatch  simloader")
    for name, time_s in truth.items():
        print(f"{name:20} {time_s / sum(truth.values()):9.1%} {found[name] / sum(found.values()):10.1%}")


def overhead(scratch: Path) -> None:
    for feed in ("quick-loader", "quick-function"):
        plain_s, recorded_s = run(feed)["total_s"], run(feed, into=scratch / feed)["total_s"]
        print(f"{feed}: {plain_s:.2f} s plain, {recorded_s:.2f} s recorded, {recorded_s / plain_s - 1:+.1%}")


def main() -> None:
    parts = {"feeds": feeds, "shares": shares, "overhead": overhead}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
