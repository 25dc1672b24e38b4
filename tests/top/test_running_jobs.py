"""Real jobs. A starved one waits 80% of the time and a fed one hardly at all, so the bounds are wide."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import psutil
import pytest

import simloader
from simloader.api.top import LiveTop
from simloader.probe.watching.proc import Proc

JOBS = Path(__file__).with_name("jobs.py")
FED = {"load_s": 0.1, "step_s": 0.15}
slow = pytest.mark.slow


def top(pid, seconds=1.2):
    return simloader.top(pid, seconds=seconds)


def codes(job):
    return {finding.code for finding in job.findings}


@pytest.mark.parametrize(
    "settings",
    [
        {"pin_memory": True},
        {"multiprocessing_context": "spawn", "num_workers": 1},
        pytest.param({"multiprocessing_context": "forkserver"}, marks=slow),
        pytest.param({"kind": "unnamed"}, marks=slow),
        pytest.param({"kind": "unnamed", "pin_memory": True}, marks=slow),
    ],
    ids=str,
)
def test_a_starved_loop_is_told_to_add_workers(settings, start):
    pid = start(**settings)
    job = top(pid, seconds=1.5)
    assert job.wait_fraction > 0.5 and job.bottleneck == "workers"
    assert job.suggested_num_workers > job.num_workers == settings.get("num_workers", 2)
    assert [rank.pid for rank in job.ranks] == [pid]
    assert job.fit().loader.start_method == settings.get("multiprocessing_context", "fork")


@pytest.mark.parametrize("settings", [pytest.param({}, marks=slow), {"pin_memory": True, "kind": "locking"}], ids=str)
def test_a_step_that_sleeps_is_no_wait_for_data(settings, start):
    job = top(start(**FED, **settings))
    assert job.wait_fraction < 0.25
    assert all(worker.shares["idle"] > 0.2 for worker in job.ranks[0].workers)


@slow
@pytest.mark.parametrize("kind", ["selecting", "polling"])
def test_workers_whose_loading_looks_like_idling_get_no_all_clear(kind, start):
    job = top(start(kind=kind))
    assert job.bottleneck != "trainer" and (job.wait_fraction is None or job.wait_fraction > 0.5)


def test_workers_that_poll_a_socket_are_reading_and_not_idle(start):
    job = top(start(kind="remote", load_s=0.05, batch_size=4, num_workers=3), seconds=1.5)
    assert job.wait_fraction > 0.4
    assert all(worker.shares["reading"] > 0.5 for worker in job.ranks[0].workers)


def test_the_rank_that_waits_most_gives_the_answer(start):
    job = top(start(FED, {}))
    fed, starved = job.ranks
    assert (fed.rank, starved.rank) == (0, 1) and len(fed.workers) == len(starved.workers) == 2
    assert job.wait_fraction == pytest.approx(starved.wait_fraction, abs=0.05) and job.wait_fraction > 0.5
    assert "slow-rank" in codes(job)


@slow
def test_any_process_of_a_torchrun_job_stands_for_all_its_ranks(launch):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher = launch(
        *torchrun, "--standalone", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", JOBS, "{}", ranks=2
    )
    whole = top(launcher)
    assert [rank.rank for rank in whole.ranks] == [0, 1] and whole.bottleneck == "workers"
    assert "on each rank" in whole.verdict
    by_worker = top(whole.ranks[1].workers[0].pid)
    assert [rank.pid for rank in by_worker.ranks] == [rank.pid for rank in whole.ranks]


def test_workers_that_restart_each_epoch_go_on_in_their_lanes(start):
    job = top(start(batches=4, load_s=0.4, step_s=0.2), seconds=4)
    assert job.num_workers == 2 and job.wait_fraction > 0.15 and job.batches is None
    assert job.bottleneck != "trainer"


@slow
def test_a_validation_loaders_resting_workers_are_left_out(start):
    job = top(start(kind="validating"))
    assert job.num_workers == 2 and job.bottleneck == "workers"
    assert any("Left out: 3 workers" in finding.message for finding in job.findings)


@slow
def test_a_stream_with_one_shard_gets_no_more_workers(start):
    job = top(start(kind="one shard", num_workers=3))
    assert "idle-workers" in codes(job) and job.suggested_num_workers is None


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"num_workers": 0, "load_s": 0.02}, "no DataLoader workers"),
        pytest.param({"kind": "threaded"}, "main thread", marks=slow),
        pytest.param({"kind": "threaded", "pin_memory": True}, "main thread", marks=slow),
        pytest.param({"kind": "busy"}, "no DataLoader workers", marks=slow),
    ],
    ids=str,
)
def test_what_cannot_be_told_is_said(settings, reason, start):
    job = top(start(**settings))
    assert (job.wait_fraction, job.bottleneck, job.suggested_num_workers) == (None, "unknown", None)
    assert reason in job.verdict and "hang" not in codes(job)
    with pytest.raises(simloader.InputError, match=reason):
        job.fit()


@pytest.mark.parametrize(
    ("files", "reason"),
    [({"wchan": b"0"}, "wchan"), pytest.param({"io": b"", "schedstat": b""}, "counters", marks=slow)],
)
def test_a_sandbox_that_hides_files_gets_no_verdict(files, reason, start, monkeypatch):
    pid, read = start(), Proc._read_bytes
    monkeypatch.setattr(Proc, "_read_bytes", lambda proc, folder, file: files.get(file, read(proc, folder, file)))
    job = top(pid)
    assert (job.wait_fraction, job.bottleneck, job.num_workers) == (None, "unknown", 2)
    assert reason in job.verdict and "hang" not in codes(job) and "worker 1" in repr(job)


@pytest.mark.parametrize("settings", [{}, pytest.param({"pin_memory": True}, marks=slow)], ids=str)
def test_a_hang_is_named_with_its_workers(settings, start):
    job = top(start(load_s=0, step_s=0, stuck_from=2, **settings))
    assert "hang" in codes(job) and job.bottleneck == "unknown" and job.wait_fraction > 0.9
    assert "workers 0, 1 waited on a lock" in job.verdict


@slow
def test_a_stopped_job_is_said_to_be_stopped(start):
    os.killpg(pid := start(), signal.SIGSTOP)
    assert "has stopped the loop" in top(pid).verdict


@slow
def test_a_job_that_ends_ends_the_watch(start):
    pid = start()
    threading.Timer(1.5, os.killpg, [pid, signal.SIGKILL]).start()
    job = top(pid, seconds=600)
    assert any("The job ended" in finding.message for finding in job.findings) and job.num_workers == 2


@slow
def test_the_live_screen_comes_to_a_verdict(start):
    screens = LiveTop(start()).screens()
    verdict = next(jobs[0].summary for jobs in screens if jobs[0].summary)
    screens.close()
    assert verdict.bottleneck == "workers"


def test_the_command_prints_a_summary_and_writes_a_scenario(start, cli):
    pid = start()
    worker = psutil.Process(pid).children()[0].pid
    summary = cli("top", worker, "--seconds", 1.5, "--json", "-o", "job.json").json
    assert summary.keys() >= simloader.simulate("every-nth").summary.keys()
    assert (summary["pid"], summary["bottleneck"], summary["samples_per_s"]) == (pid, "workers", None)
    replayed = simloader.simulate("job.json").summary
    assert replayed.bottleneck == "workers" and any("Assumed" in each.message for each in replayed.findings)
    assert "exists" in cli("top", pid, "-o", "job.json").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([2**22], "There is no process"),
        (["train.py"], "PID: 'train.py' is not a whole number"),
        ([1, "--seconds", 0], "seconds: 0 is out of range"),
        ([1, "--seconds", "soon"], "is not a time"),
    ],
)
def test_bad_input(words, message, cli):
    outcome = cli("top", *words)
    assert outcome.status == 2 and message in outcome.err


def test_a_process_without_torch_is_no_job(launch):
    with pytest.raises(simloader.InputError, match="has loaded PyTorch"):
        top(launch("sh", "-c", "printf .; sleep 600"))


@pytest.fixture
def as_new_user():
    """A Python and the options with which it runs as a user who has no other process."""
    if os.getuid():
        pytest.skip("Only root can make a user, and the other tests have run as an ordinary one.")
    paths = [str(Path(simloader.__file__).parents[1]), *(path for path in sys.path if "-packages" in path)]
    uid = 100_000 + os.getpid()
    options = {"user": uid, "group": uid, "extra_groups": [], "cwd": "/", "env": {"PYTHONPATH": os.pathsep.join(paths)}}
    for python in (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"):
        try:
            subprocess.run([python, "-c", f"import psutil, simloader; open({str(JOBS)!r})"], check=True, **options)
            return python, options
        except (OSError, subprocess.CalledProcessError):
            continue
    pytest.skip("No other user may run this Python, or read this folder.")


def test_an_ordinary_user_finds_their_own_job_without_torch_and_without_showing_secrets(as_new_user, launch, start):
    python, options = as_new_user
    secret = "hf_" + "a1" * 17
    pid = launch(python, JOBS, '{"pin_memory": true}', "--token", secret, "\x1b[2J[bold]", **options)
    script = (
        "import sys, simloader; job = simloader.top(seconds=1.5); import json; print(json.dumps([job, repr(job)]));"
        f"assert 'torch' not in sys.modules; simloader.top({start()})"
    )
    watcher = subprocess.run([python, "-c", script], capture_output=True, text=True, **options)
    summary, screen = json.loads(watcher.stdout)
    assert (summary["pid"], summary["other_jobs"], summary["bottleneck"]) == (pid, [], "workers")
    assert secret not in watcher.stdout and "\x1b" not in screen and "[bold]" in screen
    assert "may not be read by this user" in watcher.stderr
