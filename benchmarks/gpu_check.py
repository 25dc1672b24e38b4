"""Checks simloader's commands on a real GPU, within eight minutes and without a network.

It writes FOLDER/gpu-check.json and FOLDER/recordings.tar.gz, and ends with status 1 unless every check has passed.
Each part has its own process and time limit. One that fails or runs out of time leaves what it had until then.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
# Seconds for each of gpu_parts.py, which also gets what earlier ones have left. The last 30 are for the archive.
LIMITS_S = {
    "hardware": 45,  # torch's first import from a cold disk
    "top": 25,
    "run": 50,
    "cuda_tests": 40,
    "record": 80,
    "tune_distributed": 90,
    "tune_compiled": 120,
}
_SHOWN_CHARACTERS = 4000


def prepare(work, wheels):
    """Nothing is installed: the wheels are unpacked into a folder whose name tells them from the program's own code."""
    for name in ("kept", "cwd", "site-packages"):
        (work / name).mkdir()
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work / "site-packages")
    sys.path[1:1] = paths = [str(ROOT), str(work / "site-packages")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")])),
        "XDG_STATE_HOME": str(work / "state"),
        "TORCHINDUCTOR_CACHE_DIR": str(work / "inductor"),
        **dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "lo"),
    }


def supervise(command, name, limit_s, work, environment):
    from simloader.probe.cleanup import end_processes, family_of

    rows, log, began_s = work / f"{name}.rows", work / "kept" / f"{name}.log", time.monotonic()
    rows.touch()
    environment = environment | {"XDG_DATA_HOME": str(work / "kept" / f"{name}-data")}  # for its scenario and output
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
    try:
        outcome = "crashed" if process.wait(limit_s) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
    finally:
        end_processes(family_of(process.pid))
        process.wait()
    found = [json.loads(line) for line in rows.read_text().split("\n")[:-1]]
    if outcome == "passed" and not all(row.get("passed", True) for row in found):
        outcome = "failed"
    result = {"outcome": outcome, "took_s": round(time.monotonic() - began_s, 1), "limit_s": limit_s, "rows": found}
    return result if outcome == "passed" else result | {"output": log.read_text(errors="replace")[-_SHOWN_CHARACTERS:]}


def check(folder, commands, wheels, is_rehearsal):
    """`commands` gives the command and the time limit of each part, from the folder that they work in."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as name:
        environment, planned = prepare(work := Path(name), wheels), commands(work)
        parts = {part: {"outcome": "not run"} for part in planned}
        device = "a stand-in, which is no GPU" if is_rehearsal else "cuda"
        deadline_s = time.monotonic()
        try:
            for part, (command, limit_s) in planned.items():
                deadline_s += limit_s
                parts[part] = result = supervise(
                    command, part, round(deadline_s - time.monotonic(), 1), work, environment
                )
                print(f"{part}: {result['outcome']} after {result['took_s']:.0f} s", flush=True)
                for row in (row for row in result["rows"] if not row.get("passed", True)):
                    print(f"  {row}", flush=True)
                if part == "hardware" and result["outcome"] != "passed":
                    break
        finally:
            passed = all(result["outcome"] == "passed" for result in parts.values())
            results = {"passed": passed, "device": device, "parts": parts}
            (folder / "gpu-check.json").write_text(json.dumps(results, indent=1) + "\n")
            with tarfile.open(folder / "recordings.tar.gz", "w:gz", compresslevel=1) as archive:
                archive.add(work / "kept", "recordings")
    print(f"{'Passed' if passed else 'Failed'} on {device}. See {folder / 'gpu-check.json'}.")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wheels", type=Path, default=ROOT / ".gpu-wheels", help="from `make gpu-wheels`")
    parser.add_argument("--rehearse", action="store_true", help="on a stand-in, which shows nothing about a GPU")
    parser.add_argument("--only", nargs="+", choices=LIMITS_S, default=LIMITS_S, metavar="PART")
    args = parser.parse_args()

    def commands(work):
        script, names = ROOT / "benchmarks" / "gpu_parts.py", dict.fromkeys(("hardware", *args.only))
        return {name: ([sys.executable, script, name, work, str(args.rehearse)], LIMITS_S[name]) for name in names}

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # The results are still written.
    return int(not check(args.folder, commands, args.wheels, args.rehearse))


if __name__ == "__main__":
    sys.exit(main())
