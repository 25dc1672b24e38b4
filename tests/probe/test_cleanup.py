"""Nothing outlives a calibration, however it ends."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from simloader.probe.cleanup import end_processes
from simloader.probe.trial.processes import processes_of

PIPELINES = Path(__file__).with_name("pipelines.py")


def wait_until(condition):
    deadline_s = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def processes_in(folder):
    return [process.pid for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]


@pytest.mark.parametrize(
    ("name", "ending", "status"),
    [
        ("announcing", signal.SIGINT, 130),
        ("announcing", signal.SIGTERM, 143),
        ("announcing", signal.SIGKILL, -9),
        ("dying", None, 1),
    ],
)
def test_nothing_is_left_behind(name, ending, status, tmp_path):
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "simloader",
            "calibrate",
            "--dataset",
            f"{PIPELINES}:{name}",
            "--budget",
            "600",
        ]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": scratch},
            stderr=subprocess.PIPE,
        )
        pids = []
        if ending:
            wait_until((tmp_path / "started").exists)
            pids = processes_in(tmp_path)
            assert len(pids) >= 3 and list(Path(scratch).iterdir())
            process.send_signal(ending)
        errors = process.communicate(timeout=90)[1]
        assert process.returncode == status and b"Traceback" not in errors
        if ending == signal.SIGKILL:
            wait_until(lambda: not processes_in(tmp_path))
        assert (processes_in(tmp_path), list(Path(scratch).iterdir())) == ([], [])
        assert not [segment for pid in pids for segment in Path("/dev/shm").glob(f"torch_{pid}_*")]


@pytest.mark.parametrize("live_folder", ["", "/scratch/simloader-unused", "/scratch/simloader-unused/"])
def test_only_the_programs_own_processes_are_listed_for_ending(live_folder):
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, start_new_session=True) as program:
        assert [process.pid for process in processes_of(program.pid, live_folder)] == [program.pid]


def test_shared_memory_is_removed_only_if_the_ended_process_held_it():
    holding = "import os, sys; f = open(f'/dev/shm/torch_{os.getpid()}_1_0', 'x'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        own, other_containers = (Path(f"/dev/shm/torch_{process.pid}_{number}_0") for number in (1, 2))
        other_containers.touch(exist_ok=False)
        try:
            end_processes([psutil.Process(process.pid)])
            assert (own.exists(), other_containers.exists()) == (False, True)
        finally:
            other_containers.unlink(missing_ok=True)
