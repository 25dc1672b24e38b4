"""How long `tune` takes on whole programs, counted from their first batch.

python benchmarks/first_answer.py [NAME...]

SIMLOADER_VISION_PYTHON names the Python for torchvision, timm and litdata.
"""

import os
import subprocess
import sys
import tempfile
import time

from kit import HERE, print_table
from programs import SCRIPTS, command_of

FIRST_BATCH = "Timing the program's own steps"
# In a process of its own, so that each pays for its imports as the command does.
TUNE = f"""
import sys, time, simloader
def note(text, _):
    if text == {FIRST_BATCH!r}:
        print(time.monotonic())
tuning = simloader.tune(command=sys.argv[2:], check=sys.argv[1] == "check", progress=note)
check = tuning.get("check") or {{}}
print(tuning.settings["num_workers"], check.get("predicted_speedup") or 0, check.get("measured_speedup") or 0)
"""


def timed(mode, command):
    done = subprocess.run([sys.executable, "-c", TUNE, mode, *command], capture_output=True, check=True, timeout=300)
    first_s, *figures = map(float, done.stdout.split())
    return f"{time.monotonic() - first_s:.1f} s", *figures


def row(name, command):
    if not command[0]:
        return name, "skipped", "", "", "", ""
    (took, workers, *_), (checking, _, predicted, measured) = timed("tune", command), timed("check", command)
    return name, took, f"{workers:.0f}", checking, f"{predicted:.2f}x", f"{measured:.2f}x"


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        commands = {"example": [os.environ.get("SIMLOADER_VISION_PYTHON"), str(HERE.parent / "examples" / "train.py")]}
        commands |= {name: command_of(name, f"{folder}/{name}") for name in SCRIPTS}
        rows = (row(name, commands[name]) for name in sys.argv[1:] or commands)
        print_table(("Script", "`tune`", "Workers", "`tune --check`", "Predicted", "Measured"), rows)
