"""Starts the probe's child in a process group of its own, so that a hang or a crash can be cleaned up."""

import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO

from simloader.errors import InputError
from simloader.probe.cleanup import end_processes, family_of
from simloader.probe.jobs import Job, Source, StepSource, holds_objects

_PACKAGE_ROOT = str(Path(__file__).resolve().parents[2])
_REAPING_S = 2.0
_GLANCE_S = 0.005


def package_environment() -> dict[str, str]:
    """In which a new interpreter imports what this one does."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), _PACKAGE_ROOT])}


class ChildProcess:
    """Objects of the caller's may not pickle, so a job that holds some is forked. Any other starts afresh."""

    def __init__(self, source: Source, step: StepSource, job: Job) -> None:
        self._started: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        if holds_objects(source, step) and sys.platform == "linux":
            self._lifeline = self._fork(job._replace(pipeline=(source, step)))
        else:
            self._lifeline = self._start(job._replace(pipeline=_pickled(source, step)))

    def _start(self, job: Job) -> IO[bytes]:
        self._started = subprocess.Popen(
            [sys.executable, "-P", "-m", "simloader.probe.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=package_environment(),
            start_new_session=True,
        )
        self.pid, lifeline = self._started.pid, self._started.stdin
        assert lifeline is not None
        with suppress(BrokenPipeError):
            pickle.dump(job, lifeline)
            lifeline.flush()
        return lifeline

    def _fork(self, job: Job) -> IO[bytes]:
        # From now on, a fork notes the threads that it loses.
        from simloader.capture.system import heartbeat  # noqa: F401
        from simloader.probe.child import serve_forked

        lifeline_out, lifeline_in = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings():
            # A DataLoader forks the same threads.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                os.close(lifeline_in)
                serve_forked(job, lifeline_out)
            finally:
                os._exit(1)
        os.close(lifeline_out)
        return os.fdopen(lifeline_in, "wb")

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
        try:
            end_processes(family_of(self.pid))
        finally:
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
            with suppress(OSError):
                self._lifeline.close()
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
