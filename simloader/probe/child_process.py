"""Starts the probe's child in a process group of its own, so that a hang or a crash can be cleaned up."""

import gc
import os
import pickle
import subprocess
import sys
import time
import warnings
from pathlib import Path

from simloader.errors import InputError
from simloader.probe.cleanup import end_processes, family_of, freeze
from simloader.probe.guardian import Duty, Guardian, package_environment
from simloader.probe.jobs import Job, Source, StepSource, holds_objects

_REAPING_S = 2.0
_GLANCE_S = 0.005


class _ChildDuty(Duty[None]):
    def __init__(self, pid: int, live_folder: str) -> None:
        self._pid, self.live_folder = pid, live_folder

    def end(self) -> None:
        end_processes(freeze(lambda: family_of(self._pid)))


class ChildProcess:
    """Objects of the caller's may not pickle, so a job that holds some is forked. Any other starts afresh."""

    def __init__(self, source: Source, step: StepSource, job: Job) -> None:
        self._started: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        is_forked = holds_objects(source, step) and sys.platform == "linux"
        job = job._replace(pipeline=(source, step) if is_forked else _pickled(source, step))
        self._guardian = Guardian[None]()
        self.pid = self._fork(job) if is_forked else self._start(job)
        self._guardian.give(_ChildDuty(self.pid, job.config.live_folder))

    def _start(self, job: Job) -> int:
        (file := Path(job.config.live_folder, "job")).write_bytes(pickle.dumps(job))
        with file.open("rb") as stream:
            self._started = subprocess.Popen(
                [sys.executable, "-P", "-m", "simloader.probe.child"],
                stdin=stream,
                stdout=subprocess.DEVNULL,
                env=package_environment(),
                start_new_session=True,
            )
        return self._started.pid

    def _fork(self, job: Job) -> int:
        # From now on, a fork notes the threads that it loses.
        from simloader.capture.system import heartbeat  # noqa: F401
        from simloader.probe.child import serve_forked

        if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
            gc.collect()  # A child that freed a CUDA tensor would abort.
        sys.stdout.flush()
        sys.stderr.flush()
        has_session, tell = os.pipe()
        with warnings.catch_warnings():
            # A DataLoader forks the same threads.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                os.write(tell, b"1")
                self._guardian.line.close()  # The guardian must see it close when simloader ends.
                serve_forked(job)
            finally:
                os._exit(1)
        os.close(tell)
        os.read(has_session, 1)
        os.close(has_session)
        return pid

    def status(self) -> int | None:
        """None while it runs; negative if a signal ended it."""
        if self._started is not None:
            return self._started.poll()
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self._status = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:
                self._status = 0
        return self._status

    def end(self) -> None:
        self._guardian.end()
        deadline_s = time.monotonic() + _REAPING_S
        while self.status() is None and time.monotonic() < deadline_s:
            time.sleep(_GLANCE_S)


def _pickled(source: Source, step: StepSource) -> bytes:
    try:
        return pickle.dumps((source, step))
    except Exception as error:
        raise InputError(
            f"On this system the dataset and step must pickle, and they do not: {error}. "
            "Put them in a file and pass 'FILE.py:NAME'."
        ) from None
