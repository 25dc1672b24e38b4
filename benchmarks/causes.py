"""Each kind of cause: whether it is found, its cure's predicted gain against the real one, and silence once cured.

python causes.py [KIND...]
python causes.py sound [WORKLOAD...]

A kind takes about half a minute, and a workload a few seconds once its data is written.
"""

import subprocess
import sys
import tempfile
import time
from itertools import pairwise

from kit import HERE, WORKLOADS, pipeline_names, print_table, real_runs

import simloader

WITHOUT_GAIN = ("repeated-epochs", "same-random-stream", "retry-loop")
FAULTS = ("repeated-work", "discarded-work", "dataframe-rows", "cache-lost", *WITHOUT_GAIN)
KINDS = (*FAULTS, "draft-jpeg")
BUDGET_S = 2


def tuned(**source):
    """The codes that it names, its tuning at two workers, and the time that the experiments took."""
    reports = []
    try:
        scenario = simloader.calibrate(
            **source, budget=BUDGET_S, progress=lambda text, _: reports.append((text, time.monotonic()))
        )
    except simloader.PipelineError as error:
        return {error.code}, None, 0.0
    tuning = simloader.tune(scenario, max_workers=2, progress=False)
    spans = pairwise([*reports, ("", time.monotonic())])
    added_s = sum(end_s - start_s for (text, start_s), (_, end_s) in spans if "experiments" in text)
    return {each.code for each in (*tuning.current.findings, *tuning.remedies)}, tuning, added_s


def shown(row):
    print(*row, sep=" | ", file=sys.stderr, flush=True)
    return row


def real_s(command):
    return float(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)


def row_of(kind, folder):
    command = [sys.executable, str(HERE / "causes_program.py"), kind, folder]
    cured_s = real_s([*command, "cured"]) if kind not in WITHOUT_GAIN else None
    codes, tuning, added_s = tuned(command=command)
    gains = ["", "", ""]
    if cured_s and (remedy := next((each for each in tuning.remedies if each.code == kind), None)):
        predicted, measured = tuning.speedup * remedy.speedup, real_s(command) / cured_s
        bound = "up to " if remedy.is_bound else ""
        gains = [f"{bound}{predicted:.2f}x", f"{measured:.2f}x", f"{predicted / measured - 1:+.0%}"]
    left = tuned(command=[*command, "cured"])[0] & {*FAULTS, kind}
    return kind, "yes" if kind in codes else "no", *gains, ", ".join(left) or "none", f"{added_s:.2f} s"


def sound_row(name):
    real_runs(name, [])
    codes, _, added_s = tuned(**pipeline_names(name) | ({} if WORKLOADS[name].has_step else {"step_time": "1ms"}))
    return name, ", ".join(codes & set(FAULTS)) or "none", f"{added_s:.2f} s"


if __name__ == "__main__":
    if sys.argv[1:2] == ["sound"]:
        print_table(
            ("Workload", "Causes named", "Experiments"), [shown(sound_row(name)) for name in sys.argv[2:] or WORKLOADS]
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            rows = [shown(row_of(kind, folder)) for kind in sys.argv[1:] or KINDS]
        print_table(("Kind", "Found", "Predicted", "Measured", "Error", "Named once cured", "Experiments"), rows)
