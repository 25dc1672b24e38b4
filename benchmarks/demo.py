"""The demo as a whole command, several times: its error against the real runs, and how long it takes."""

import json
import subprocess
import sys
import time

import kit

rows = []
for number in range(1, int((sys.argv[1:] or ["5"])[0]) + 1):
    began_s = time.perf_counter()
    command = [sys.executable, "-m", "simloader", "demo", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)
    rows.append(
        [number, f"{result['error']:+.1%}", f"{result['spread']:.1%}", f"{time.perf_counter() - began_s:.0f} s"]
    )
kit.print_table(["Run", "Error", "Spread of the real runs", "Whole command"], rows)
