"""Torch tells of a worker's death from a signal handler, so the news can interrupt any line of the loop."""

import gc
import multiprocessing
import os
import signal
import time

import pytest
from torch.utils.data import DataLoader, Dataset, get_worker_info

from simloader.api.recording import record
from simloader.capture.meter import loop_meter


class Calling(Dataset):
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return self.load(index)


class Victim:
    """The first worker 1 waits for its death where it holds none of the loader's locks."""

    def __init__(self):
        self.pid = multiprocessing.Value("i", 0, lock=False)

    def loader(self, **options):
        return DataLoader(range(100), num_workers=2, worker_init_fn=self.enlist, **options)

    def enlist(self, worker):
        if worker == 1 and not self.pid.value:
            self.pid.value = os.getpid()
            time.sleep(120)

    def kill(self, *_):
        """Does not return: torch's handler raises in here."""
        while not self.pid.value:
            time.sleep(0.01)
        os.kill(self.pid.value, signal.SIGKILL)
        for _ in range(6000):  # One long sleep would not notice a signal that another thread took.
            time.sleep(0.01)


def in_iter(victim, monkeypatch, tasks=1):
    iter(victim.loader(sampler=(victim.kill() if task == tasks else task for task in range(100))))


def before_the_first_task(victim, monkeypatch):
    in_iter(victim, monkeypatch, tasks=0)


def in_next(victim, monkeypatch):
    for _ in victim.loader(sampler=(victim.kill() if task == 4 else task for task in range(100))):
        pass


def in_a_step(victim, monkeypatch):
    for _ in victim.loader():
        victim.kill()


def in_the_recorder(victim, monkeypatch):
    monkeypatch.setattr(loop_meter.Epoch, "started", victim.kill)
    iter(victim.loader())


def in_another_loader(victim, monkeypatch):
    for _ in victim.loader():
        next(iter(DataLoader(Calling(victim.kill))))


def failures_of(folder, program):
    with record(folder) as recording:
        with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid"):
            program()
        gc.collect()
    verdict, findings = recording.run.summary.verdict, recording.run.summary.findings
    assert verdict.startswith("The loader failed")
    return [(each.code, each.message) for each in findings if each.code in ("worker-died", "dataset-error")]


@pytest.mark.parametrize(
    "moment", [before_the_first_task, in_iter, in_next, in_a_step, in_the_recorder, in_another_loader]
)
def test_a_death_is_a_death_whenever_the_news_comes(tmp_path, monkeypatch, moment):
    failures = failures_of(tmp_path / "rec", lambda: moment(Victim(), monkeypatch))
    assert {code for code, _ in failures} == {"worker-died"}, failures
    assert any("Worker 1 died: it was killed by SIGKILL" in message for _, message in failures), failures


def test_a_worker_that_leaves_with_status_0_died_too(tmp_path):
    leaving = Calling(lambda index: os._exit(0) if get_worker_info().id else index)
    ((code, message),) = failures_of(tmp_path / "rec", lambda: list(DataLoader(leaving, num_workers=2, timeout=1)))
    assert code == "worker-died" and "Look for an exit() in the dataset" in message


def test_a_program_that_tries_again_has_not_failed_but_is_not_left_alone(tmp_path):
    victim = Victim()
    loader = victim.loader(batch_size=10)
    with record(tmp_path / "rec") as recording:
        with pytest.raises(RuntimeError, match="killed by signal"):
            list(map(victim.kill, loader))
        for _ in loader:
            time.sleep(0.1)
    summary = recording.run.summary
    assert summary.batches == 11 and "worker-died" in [finding.code for finding in summary.findings]
    assert "failed" not in summary.verdict and "The loader keeps up." not in summary.verdict


LEAVING = """
import atexit, os, sys, time, torch


class SlowToSend:
    def __reduce__(self):
        deadline_s = time.monotonic() + 1.5
        while time.monotonic() < deadline_s:
            torch.ones(1000).exp()
        return int, ()


def collate(indices):
    if indices != [1]:
        return 0
    if "break" in sys.argv:
        atexit.register(os.abort)  # by itself, that depends on timing and on Python's version
    open("sending", "w").close()
    return SlowToSend()


if __name__ == "__main__":
    for _ in torch.utils.data.DataLoader(range(9), collate_fn=collate, num_workers=1, multiprocessing_context="spawn"):
        while not os.path.exists("sending"):
            time.sleep(0.01)
        if "break" in sys.argv:
            break
"""


@pytest.mark.slow
def test_a_spawned_worker_that_aborts_after_a_break_is_no_failure(run, tmp_path):
    (tmp_path / "train.py").write_text(LEAVING)
    done = run("train.py", "break", flags=["--json"])
    assert done.returncode == 0 and "failed" not in done.summary["verdict"]
    assert "no batch was lost" in done.summary["findings"][0]["message"], done.stderr


@pytest.mark.slow
def test_a_quick_look_makes_no_spawned_worker_abort(run, tmp_path):
    (tmp_path / "train.py").write_text(LEAVING)
    done = run("train.py", flags=["--stop-after", 1])
    assert done.returncode == 0 and "terminate" not in done.stderr and "Traceback" not in done.stderr, done.stderr
