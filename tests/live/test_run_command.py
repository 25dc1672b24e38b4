"""`simloader run` on whole programs."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import simloader

TRAIN = Path(__file__).with_name("train.py")
RUN = [sys.executable, "-m", "simloader", "run", "--max-workers", "4"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone", "--local-addr", "127.0.0.1"]
slow = pytest.mark.slow


def checksums(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240, check=False)
    assert done.returncode == 0, done.stderr
    return sorted(line for line in done.stdout.splitlines() if line.startswith('{"rank"')), done.stderr


@pytest.mark.parametrize(
    ("loop", "workers", "launcher"),
    [
        ("plain", 0, []),
        ("plain", 1, TORCHRUN),
        pytest.param("trainer", 0, [], marks=slow),
        pytest.param("trainer", 1, [], marks=slow),
        pytest.param("lightning", 0, [], marks=slow),
        pytest.param("lightning", 1, [], marks=slow),
    ],
)
def test_batches_and_weights_are_a_plain_runs(tmp_path, monkeypatch, loop, workers, launcher):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, *launcher, TRAIN, loop, "--workers", workers]
    tuned, said = checksums([*RUN, "-o", "run", "--", *command])
    steps = json.loads(tuned[0])["steps"]
    assert steps < 3000 and tuned == checksums([*command, "--steps", steps, "--sample-sleep", 0])[0]
    lines = [line for line in said.splitlines() if line.startswith("simloader:")]
    assert len(lines) <= 6 and f"workers in place of {workers}" in lines[0] and "draws" not in said
    changes = [each for each in simloader.explain("run").findings if each.code == "live-change"]
    assert changes[0].message.startswith("At batch")


def test_streams_and_status_are_the_programs(tmp_path):
    code = "import sys; print(sys.stdin.read().upper()); print('own', file=sys.stderr); sys.exit(7)"
    done = subprocess.run([*RUN, sys.executable, "-c", code], input="abc", capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (7, "ABC\n")
    assert done.stderr.startswith("own\nsimloader: Nothing was changed")


def test_the_function_returns_the_status(tmp_path):
    live = simloader.run(command=[sys.executable, "-c", "import os; os.kill(os.getpid(), 15)"], output=tmp_path / "r")
    assert live.status == -signal.SIGTERM and live.changes == []


@pytest.mark.skipif(sys.platform != "linux", reason="A loader is changed only on Linux.")
def test_training_goes_on_when_simloader_is_killed(tmp_path):
    os.mkfifo(pipe := tmp_path / "go")
    code = (
        "import sys, torch\n"
        "for batch in torch.utils.data.DataLoader(range(40), 4):\n"
        "    print(batch.sum().item(), flush=True)\n"
        "    if batch[0] == 8: open(sys.argv[1]).read()\n"
    )
    with subprocess.Popen([*RUN, sys.executable, "-c", code, pipe], stdout=subprocess.PIPE, text=True) as process:
        first = [process.stdout.readline() for _ in range(3)]
        tuner = next(each for each in psutil.Process(process.pid).children() if "tuner" in " ".join(each.cmdline()))
        process.kill()
        process.wait()
        while tuner.is_running() and tuner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
        pipe.write_text("")
        assert list(map(int, [*first, *process.stdout])) == [16 * number + 6 for number in range(10)]
