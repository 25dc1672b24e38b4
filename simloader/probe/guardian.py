"""The process that ends whatever the probe has started, and tidies up after it.

It has a session of its own, so no Ctrl-C reaches it, and it does its work however simloader itself ends.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from simloader.probe import pagecache
from simloader.probe.cleanup import catching

Outcome = TypeVar("Outcome")
_PACKAGE_ROOT = str(Path(__file__).resolve().parents[2])


def package_environment() -> dict[str, str]:
    """In which a new interpreter imports what this one does."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), _PACKAGE_ROOT])}


class Duty(ABC, Generic[Outcome]):
    """What a guardian looks after. It is sent there by pickle."""

    live_folder: str

    def watch(self, line: Connection) -> None:
        """Until something can be read from the line. News for simloader may be sent along it."""
        line.poll(None)

    @abstractmethod
    def end(self) -> Outcome:
        """In the guardian or, if that was killed, in simloader."""

    def tidy(self, outcome: Outcome) -> None:
        """What simloader would have done next, had it not been killed."""
        pagecache.restore(self.live_folder)
        shutil.rmtree(self.live_folder, ignore_errors=True)


class _Ended(NamedTuple):
    outcome: Any


class Guardian(Generic[Outcome]):
    """simloader's end of the line. On Windows there is no such process, and `end` does the duty itself."""

    def __init__(self) -> None:
        self._duty: Duty[Outcome] | None = None
        self._ended: _Ended | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.line, theirs = Pipe()
        with theirs:
            if os.name == "posix":
                os.set_inheritable(theirs.fileno(), True)
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import main; main({theirs.fileno()})"],
                    stdout=2,
                    env=package_environment(),
                    close_fds=False,
                    start_new_session=True,
                )

    def give(self, duty: Duty[Outcome]) -> None:
        self._duty = duty
        self._send(duty)

    def _send(self, message: object) -> None:
        with suppress(OSError):
            self.line.send(message)

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def news(self, timeout_s: float | None = 0) -> Iterator[Any]:
        try:
            while self._ended is None and self.line.poll(timeout_s):
                if isinstance(message := self.line.recv(), _Ended):
                    self._ended = message
                else:
                    yield message
        except (EOFError, OSError):
            self._ended = _Ended(self._duty and self._duty.end())

    def end(self) -> Outcome | None:
        """None if it was given no duty. A second Ctrl-C does not cut this short."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        with catching([signal.SIGINT, signal.SIGTERM] if is_main_thread else [], lambda _: None):
            self._send(None)
            list(self.news(None))
            self._send("done")
            self.line.close()
            if self.process is not None:
                self.process.wait()
        return self._ended and self._ended.outcome


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line, duty = Connection(descriptor), None
    with suppress(EOFError):
        duty = line.recv()
    if duty is None:
        return
    try:
        duty.watch(line)
    finally:
        outcome = duty.end()
    with suppress(EOFError, OSError):
        line.send(_Ended(outcome))
        while line.recv() is None:
            pass
        return
    duty.tidy(outcome)
