"""With what macOS or Windows lacks hidden from simloader. These run on Linux, and prove nothing about those systems."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all that is hidden here")

PROGRAM = """
import time
from torch.utils.data import DataLoader

class Slow:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(600 if index == 11 else 0)
        return index

if __name__ == "__main__":
    try:
        for batch in DataLoader(Slow(), num_workers=1, multiprocessing_context="fork"):
            pass
    except KeyboardInterrupt:
        raise SystemExit(7)
"""


@pytest.fixture(params=["darwin", pytest.param("win32", marks=pytest.mark.slow)])
def start(request, tmp_path):
    (site := tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("elsewhere.py"), site / "sitecustomize.py")
    started = []

    def start(*arguments):
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", "simloader", *arguments],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(site), "PRETENDED_SYSTEM": request.param},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def messages(out):
    return " ".join(finding["message"] for finding in json.loads(out)["findings"])


def test_calibrate_answers_and_says_what_it_cannot_see(start, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(16):
        (tmp_path / "data" / f"{number}.bin").write_bytes(bytes(1000))
    command = start("calibrate", "--data", "data", "--batch-size", "2", "--budget", "1", "--json")
    out, err = command.communicate(timeout=240)
    assert command.returncode == 0, err
    assert json.loads(out)["batches"] == 8
    assert "lacks some of Linux's /proc" in messages(out)


def test_record_reports_a_hang_outlasts_ctrl_c_and_says_what_it_cannot_see(start, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = start("record", "--json", "--hang-after", "2", "--", sys.executable, "train.py")
    assert any("The program goes on" in line for line in command.stderr)
    os.killpg(command.pid, signal.SIGINT)
    out, err = command.communicate(timeout=240)
    assert command.returncode == 7, err
    assert (json.loads(out)["batches"], json.loads(out)["peak_memory_bytes"]) == (11, None)
    assert "lacks some of Linux's /proc" in messages(out)
    assert "incomplete" not in messages(out)
