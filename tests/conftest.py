import json
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import simloader
from simloader.api import spare_cores
from simloader.cli.main import main
from simloader.views import progress

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# The tests' own datasets hold lambdas, which Python 3.14's default, the fork server, cannot send.
multiprocessing.set_start_method("fork", force=True)
# What a test sees must not depend on how long it takes, and the tests have the cores busy already.
progress.QUIET_S, spare_cores.WORTH_S = 3600.0, math.inf
# A shell's background job ignores Ctrl-C, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    """Trials keep their ledgers there, and undo any that they find abandoned. Commands keep their results beside."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    folder = tmp_path / "cwd"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # an earlier test's, which would draw a bar

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def all_work_is_slow(monkeypatch):
    """The time after which progress is shown has passed as soon as the work begins."""

    class Expired(threading.Timer):
        def start(self):
            super().start()
            self.join()

    monkeypatch.setattr(progress, "QUIET_S", 0.0)
    monkeypatch.setattr(progress, "threading", SimpleNamespace(Lock=threading.Lock, Timer=Expired))


@pytest.fixture(scope="session")
def staged(tmp_path_factory):
    """A scenario with one worker, whose sample takes 10 ms of CPU and 2 ms of waiting in known stages."""
    stages = [
        {
            "name": "ColorJitter",
            "file": "train.py",
            "line": 31,
            "cpu_share": 0.5,
            "stacks": [[0.8, ["adjust", "PIL.blend"]]],
        },
        {"name": "Resize", "cpu_share": 0.3},
        {"name": "fetch: <b>get</b>", "wait_share": 1},
    ]
    tables = {
        "data": {"samples": 4000, "sample_cpu": "10ms", "sample_time": "2ms", "stages": stages},
        "loader": {"batch_size": 10, "num_workers": 1},
        "trainer": {"step_time": "10ms"},
    }
    file = tmp_path_factory.mktemp("staged") / "staged.json"
    file.write_text(json.dumps({"version": 1, **tables}))
    return simloader.load(file)


@pytest.fixture
def kept(tmp_path):
    """Unpacks a calibration that kept/make_kept.py made, and returns its folder."""

    def unpack(name):
        shutil.unpack_archive(Path(__file__).with_name("kept") / f"{name}.tar.xz", tmp_path, filter="data")
        return tmp_path / name

    return unpack
