"""Each cause of a hang or a death, reproduced for real."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from itertools import takewhile
from pathlib import Path

import psutil
import pytest
from torch.utils.data import DataLoader

import simloader
from simloader.api.recording import record
from simloader.hangs.failure_causes import explain_failure
from simloader.trace.rows import FailureRow

FAULTY = Path(__file__).with_name("faulty.py")
KIT = Path(__file__).parents[2] / "calibrate"
faulty = runpy.run_path(str(FAULTY))


def first_finding(cli, *arguments):
    children = set(psutil.Process().children(recursive=True))
    outcome = cli(*arguments, "--json")
    finding = json.loads(outcome.out)["findings"][0]
    assert set(psutil.Process().children(recursive=True)) <= children and not list(Path().glob("*.json"))
    return outcome.status, finding["code"], finding["message"]


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        (f"{KIT}/raw_bytes_hang.py:loader", "hang-after-fork", ("ThreadPoolExecutor", "asyncio.run(", "event loop")),
        pytest.param(
            f"{FAULTY}:locked",
            "hang-after-fork",
            ("the lock `lock`", "with self.lock:", "spawn"),
            marks=pytest.mark.slow,
        ),
        (f"{KIT}/zarr_skip.py:loader", "slow-start", ("worker 0 took", ": computing", "islice(", "Seek")),
        (f"{FAULTY}:stuck_shard", "slow-read", ("slow read of", "63.npz", "file.read()")),
        pytest.param(
            f"{FAULTY}:never", "hang", ("blocked on a lock", "threading.Event().wait()"), marks=pytest.mark.slow
        ),
    ],
)
def test_calibrate_names_the_cause(cli, name, code, words):
    flags = ["--hang-after", 3, "--budget", 3]
    if name.startswith(str(KIT)):
        flags += ["--start-method", "fork"]
    status, found, message = first_finding(cli, "calibrate", "--dataset", name, *flags)
    assert (status, found) == (3, code), message
    assert all(text in message for text in words) and "site-packages" not in message, message


def test_validate_sees_that_one_read_holds_up_finished_batches(cli):
    simloader.Scenario().replace(samples=512, batch_size=4, num_workers=3, sample_time=1e-4).save("s.toml")
    arguments = ("validate", "s.toml", "--dataset", f"{FAULTY}:stuck_shard", "--hang-after", 3)
    status, code, message = first_finding(cli, *arguments)
    assert (status, code) == (3, "slow-read")
    assert "holds up the finished batches of workers 0, 2" in message and "in_order=False" in message


def test_a_pool_that_the_caller_used_is_blamed_in_python_too():
    loader = runpy.run_path(str(KIT / "raw_bytes_hang.py"))["loader"]()
    try:
        with pytest.raises(simloader.HangError, match="ThreadPoolExecutor") as caught:
            simloader.calibrate(loader, hang_after=2, progress=False)
    finally:
        loader.dataset.pool.shutdown()
    assert caught.value.code == "hang-after-fork"


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("killed", "worker-died", ("Worker 0 died", "SIGKILL")),
        pytest.param(
            "bus_error", "worker-died", ("SIGBUS", "/dev/shm has", "memory-mapped file"), marks=pytest.mark.slow
        ),
        pytest.param(
            "out_of_files", "worker-died", ("file descriptors: the limit is 200", "ulimit -n"), marks=pytest.mark.slow
        ),
        ("mislabelled", "dataset-error", ("on sample 21 in worker 0: KeyError", "in bad_label")),
        ("unsendable", "dataset-error", ("could not send a batch", "_thread.lock")),
    ],
)
def test_calibrate_explains_a_failure(name, code, words):
    with pytest.raises(simloader.PipelineError) as caught:
        simloader.calibrate(faulty[name], progress=False)
    assert (caught.value.exit_status, caught.value.code) == (1, code), caught.value
    assert all(text in str(caught.value) for text in words), caught.value


@pytest.mark.parametrize(("free_bytes", "is_blamed"), [(2**20, True), (2**34, False)])
def test_shared_memory_is_blamed_only_when_it_is_short(free_bytes, is_blamed):
    message = explain_failure(FailureRow("died", 0, "-7", "", "", free_bytes, 2**35, 1024, 0)).sentence
    assert ("--shm-size" in message) == is_blamed


@pytest.mark.parametrize("name", ["large", pytest.param("large_by_feeder", marks=pytest.mark.slow)])
def test_shared_memory_really_runs_out(tmp_path, name):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    shrink = "mount -t tmpfs -o size=8m tmpfs /dev/shm"
    if not shutil.which("unshare") or subprocess.run([*private, shrink], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small /dev/shm of its own")
    command = shlex.join([sys.executable, "-m", "simloader", "calibrate", "--dataset", f"{FAULTY}:{name}", "--json"])
    done = subprocess.run([*private, f"{shrink} && {command}"], cwd=tmp_path, stdout=subprocess.PIPE, timeout=120)
    finding = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, finding["code"]) == (1, "worker-died")
    # An older torch does not reserve a segment's pages, and dies of a bus error when it writes to them.
    assert any(words in finding["message"] for words in ("ran out of shared memory", "Shared memory is the likely"))
    assert "of 8.39 MB" in finding["message"]


@pytest.mark.parametrize("workers", [0, 2])
def test_record_reports_a_hang_and_the_program_goes_on(tmp_path, capsys, workers):
    os.mkfifo(pipe := tmp_path / "slow.npz")

    def write_once_reported():
        deadline_s = time.monotonic() + 60
        while "slow-read" not in "".join(map(Path.read_text, tmp_path.glob("rec/*/launch.jsonl"))):
            if time.monotonic() > deadline_s:
                break
            time.sleep(0.05)
        pipe.write_bytes(b"x")

    dataset = faulty["Calling"](lambda index: len(pipe.read_bytes()) if index == 6 else 1, 40)
    (writer := threading.Thread(target=write_once_reported)).start()
    with record(tmp_path / "rec", hang_after=1.5) as recording:
        assert len(list(DataLoader(dataset, batch_size=2, num_workers=workers))) == 20
    writer.join()
    summary = recording.run.summary
    assert "The program goes on" in capsys.readouterr().err and "hung" not in summary.verdict
    first = next(finding for finding in summary.findings if finding.code != "poor-fit")
    assert first.code == "slow-read" and "pipe.read_bytes()" in first.message
    assert ("on samples 6,7" in first.message) == (workers > 0)


def test_a_long_step_is_no_hang(tmp_path, capsys):
    with record(tmp_path / "rec", hang_after=0.5) as recording:
        for _ in DataLoader(range(2)):
            time.sleep(0.9)
    assert "The program goes on" not in capsys.readouterr().err
    assert "hang" not in [finding.code for finding in recording.run.summary.findings]


def summary_of_hung_program(tmp_path, program, *flags):
    """Ends the job once its hang is reported, as a scheduler would when its time is up."""
    recorder = [sys.executable, "-m", "simloader", "record", "--hang-after", "2", "--json", *flags]
    command = [*recorder, "--", sys.executable, "-c", program]
    with tempfile.TemporaryDirectory() as scratch:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": scratch}}
        with subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **options) as process:
            (timer := threading.Timer(120, os.killpg, (process.pid, 9))).start()
            assert any("The program goes on" in line for line in process.stderr) and process.poll() is None
            os.killpg(process.pid, 15)
            summary = json.loads(process.communicate()[0])
            timer.cancel()
        assert not [path for path in Path(scratch).glob("simloader-*") if path.name != "simloader-kit"]
    assert process.returncode == -15
    return summary


def test_a_recorded_program_that_hangs_until_its_time_is_up(tmp_path):
    program = (
        "import multiprocessing, runpy; multiprocessing.set_start_method('fork'); "
        f"list(runpy.run_path({str(KIT / 'raw_bytes_hang.py')!r})['loader']())"
    )
    summary = summary_of_hung_program(tmp_path, program)
    assert (summary["findings"][0]["code"], summary["batches"]) == ("hang-after-fork", 0)
    assert summary["verdict"].startswith("The loader hung") and "workers 0, 1" in summary["findings"][0]["message"]


WITH_A_CONNECTION = f"""
import runpy, socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
list(runpy.run_path({str(KIT / "raw_bytes_hang.py")!r})["loader"]())
"""
BEFORE_A_RETRY = """
import asyncio, concurrent.futures, torch
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(int).result()
wait = lambda batch: asyncio.run(asyncio.sleep(600))
list(torch.utils.data.DataLoader(range(4), num_workers=1, collate_fn=wait, multiprocessing_context="fork"))
"""


def test_the_stage_sampler_and_the_parents_connections_are_no_slow_read(tmp_path):
    finding = summary_of_hung_program(tmp_path, WITH_A_CONNECTION, "--stages")["findings"][0]
    assert finding["code"] == "hang-after-fork", finding["message"]


def test_an_event_loop_that_waits_for_its_timer_lost_nothing_in_the_fork(tmp_path):
    finding = summary_of_hung_program(tmp_path, BEFORE_A_RETRY)["findings"][0]
    assert finding["code"] == "hang" and "blocked in an event loop" in finding["message"], finding["message"]


def test_reads_of_the_watchdog_and_of_a_logger_in_the_loops_process_are_no_slow_read(tmp_path):
    program = (
        "import simloader, socket, threading, torch\n"
        "logger, service = socket.socketpair()\n"
        "threading.Thread(target=logger.recv, args=(1,), daemon=True).start()\n"
        "with simloader.record('rec', hang_after=1):\n"
        "    list(torch.utils.data.DataLoader([0], collate_fn=lambda batch: threading.Event().wait()))"
    )
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **options) as process:
        (timer := threading.Timer(120, process.kill)).start()
        report = "".join(takewhile(lambda line: "The program goes on" not in line, process.stderr))
        process.kill()
        timer.cancel()
    assert "the loop: blocked on a lock\n" in report and "slow read" not in report, report


def test_record_sees_a_worker_die(run):
    done = run(FAULTY, "killed", flags=["--json"])
    finding = done.summary["findings"][0]
    assert (done.returncode, finding["code"]) == (1, "worker-died") and "SIGKILL" in finding["message"]
