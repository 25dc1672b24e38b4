import os
import sys
from pathlib import Path

import psutil
import pytest

TRAIN = Path(__file__).with_name("train.py")


@pytest.fixture
def train(monkeypatch):
    """The words that name train.py with some flags, after two dashes."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def command(flags="", ranks=1):
        launcher = (
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            ranks,
            "--standalone",
            "--local-addr",
            "127.0.0.1",
        )
        return ("--", sys.executable, *(launcher if ranks > 1 else ()), TRAIN, *flags.split())

    return command


@pytest.fixture
def told(tmp_path, monkeypatch):
    """All that train.py has said so far: the pids of its processes, and whether it got to its checkpoint."""
    os.mkfifo(pipe := tmp_path / "tells")
    monkeypatch.setenv("TRAIN_TELLS", str(pipe))
    words = []
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as file:

        def read():
            words.extend((file.read(2**16) or b"").decode().split())
            return words

        yield read


@pytest.fixture
def was_stopped_for_good(told):
    """The program began, never got to its checkpoint, and left no process."""

    def check():
        pids = [int(word) for word in told() if word.isdecimal()]
        living = [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
        return bool(pids) and not living and "checkpoint" not in told()

    return check
