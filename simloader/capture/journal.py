"""Writing rows within a limit, and keeping the recorder's own faults away from the program."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.masking import mask
from simloader.trace.row_lines import line_of
from simloader.trace.rows import CutRow


def _is_from_signal_handler(error: BaseException) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions: list[Any] = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    codes = [getattr(each, "__code__", None) or getattr(each.__call__, "__code__", None) for each in functions]
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code not in codes:
        entry = entry.tb_next
    return entry is not None


def absorb(error: Exception, live_folder: str) -> None:
    """Leave word of a fault of ours. What the program's signal handler raised meanwhile is the program's."""
    if _is_from_signal_handler(error):
        raise error
    if live_folder:
        with suppress(OSError, ValueError):
            Path(live_folder, "fault").write_text(mask(f"{type(error).__name__}: {error}")[:300], errors="replace")


def hide_frame(error: BaseException) -> None:
    """Take the calling wrapper out of the traceback. A bare `raise` does not put it back."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


class Journal:
    """Appends to a file. At half its limit the file becomes the `.old` one, and the one before that goes."""

    def __init__(self, path: Path, limit_bytes: float, live_folder: str) -> None:
        self._path = path
        self._half_bytes = limit_bytes / 2
        self._live_folder = live_folder
        self._owner = os.getpid()
        self._descriptor: int | None = None
        self._size_bytes = 0
        self._has_failed = False

    def add(self, row: tuple[Any, ...]) -> None:
        self.write(line_of(row))

    def write(self, lines: str) -> None:
        if self._has_failed or os.getpid() != self._owner:
            return
        content = lines.encode()
        try:
            descriptor = self._open() if self._descriptor is None else self._descriptor
            if self._size_bytes and self._size_bytes + len(content) > self._half_bytes:
                self.close()
                self._path.replace(self._path.with_suffix(".old.jsonl"))
                descriptor, content = self._open(), line_of(CutRow(time.monotonic())).encode() + content
            self._size_bytes += len(content)
            while content:
                content = content[os.write(descriptor, content) :]
        except OSError as error:
            absorb(error, self._live_folder)
            self._has_failed = True

    def _open(self) -> int:
        self._path.parent.mkdir(exist_ok=True)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._size_bytes = os.fstat(self._descriptor).st_size
        return self._descriptor

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)
