import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

JOBS = Path(__file__).with_name("jobs.py")


@pytest.fixture(scope="session")
def forker():
    """It imports torch once for all jobs."""
    with subprocess.Popen([sys.executable, JOBS], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.fixture
def leaders():
    """Of the process groups that the test started."""
    pids = []
    yield pids
    for pid in pids:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


@pytest.fixture
def start(forker, leaders):
    """Takes one rank's settings, or a list of several ranks'. Gives the job's process id once it trains."""

    def start(*ranks, **settings):
        print(json.dumps(ranks or [settings]), file=forker.stdin, flush=True)
        leaders.append(int(forker.stdout.readline()))
        return leaders[-1]

    return start


@pytest.fixture
def launch(leaders):
    """For a job that needs a command, an environment or a user of its own."""
    processes = []

    def launch(*command, ranks=1, **options):
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, start_new_session=True, **options)
        processes.append(process)
        leaders.append(process.pid)
        assert process.stdout.read(ranks) == b"." * ranks
        return process.pid

    yield launch
    for process in processes:
        process.terminate()  # torchrun ends its ranks, which have sessions of their own
        process.wait()
        process.stdout.close()
