"""A forked process for one experiment. What it does to the dataset, its caches and its generators ends with it."""

from __future__ import annotations

import gc
import multiprocessing
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from simloader.capture.passes.played_worker import tell_new_files
from simloader.capture.system.vitals import read_text

CAN_FORK = sys.platform == "linux"
_GLANCE_S = 0.05
_LEAVING_S = 0.2
_MOST_QUEUED_S = 10.0


def _own_offsets() -> None:
    """Reading a file that was open at the fork would move the program's offset in it."""
    import fcntl

    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            number = int(link.name)
            flags = fcntl.fcntl(number, fcntl.F_GETFL)
            if stat.S_ISREG(os.fstat(number).st_mode) and flags & os.O_ACCMODE == os.O_RDONLY:
                own = os.open(link, flags)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, number)
                os.close(own)


def forbid_writes() -> None:
    """From here on samples are made wrong on purpose, and no file may keep one."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not is_shared_memory(arguments[0]):
            raise PermissionError("No file is written in this experiment.")

    def is_shared_memory(path: Any) -> bool:
        return isinstance(path, str) and path.startswith("/dev/")

    tempfile.gettempdir()  # Its first call writes a file, and a library may call it as it is imported.
    sys.addaudithook(audit)


def _run(line: Any, experiment: Callable[[], Iterable[Any]]) -> None:
    try:
        gc.disable()  # A collection would pass for the cost of some sample.
        torch.set_num_threads(1)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        _own_offsets()
        tell_new_files(line.send)
        for result in experiment():
            line.send(("result", result))
    finally:
        os._exit(0)  # An experiment that fails has shown nothing.


class Child:
    def __init__(self, experiment: Callable[[], Iterable[Any]]) -> None:
        context: Any = multiprocessing.get_context("fork")
        self._line, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(theirs, experiment), daemon=True)
        self._process.start()
        theirs.close()
        self._heard: list[tuple[str, Any]] = []

    def _queued_s(self) -> float:
        fields = read_text(f"/proc/{self._process.pid}/schedstat").split()
        return min(int(fields[1]) / 1e9, _MOST_QUEUED_S) if fields else 0.0

    def _listen(self, goes_on: Callable[[], bool]) -> None:
        with suppress(EOFError, OSError):
            while self._line.poll() or goes_on():
                if self._line.poll(_GLANCE_S):
                    self._heard.append(self._line.recv())

    def results(self, until_s: float, beat: Callable[[], None]) -> list[Any]:
        """What it has found by then, or as much later as it had to wait for a core."""

        def goes_on() -> bool:
            beat()
            return time.monotonic() < until_s + self._queued_s()

        try:
            self._listen(goes_on)
        finally:
            self.end()
        return [value for kind, value in self._heard if kind == "result"]

    def end(self) -> None:
        if self._line.closed:
            return
        self._process.kill()
        self._process.join(_LEAVING_S)
        self._listen(lambda: False)
        self._line.close()
        for path in (value for kind, value in self._heard if kind == "made"):
            with suppress(OSError):
                Path(path).unlink()
