"""What a program on trial prints. It writes to a file that ends with the trial, and only masked text leaves that."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from simloader.capture.system.vitals import read_text
from simloader.masking import mask

_KEPT_BYTES = 2**19
_MOST_FILE_BYTES = 2**24  # from which the file is emptied, once it has been read
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_READ_CALL = {"x86_64": "0", "aarch64": "63"}.get(platform.machine())
_PROMPT_LINES = 5


def _decoded(content: bytes) -> str:
    """Without colours, whose codes would hide a secret's name from masking."""
    return _TERMINAL_CODE.sub("", content.decode(errors="replace"))


def _plain(content: bytes) -> str:
    """As a terminal would have left it: with only the last state of a progress bar."""
    lines = _decoded(content).split("\n")
    return mask("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


class ProgramOutput:
    """The end of what all launches have printed. With `is_live` it also goes to standard error as it comes."""

    def __init__(self, is_live: bool) -> None:
        self.is_live = is_live
        self._kept = self._unshown = b""
        self._is_cut = False

    def add(self, content: bytes) -> None:
        """No content means that the program is silent, so that a line which it has begun is shown."""
        self._kept += content
        if len(self._kept) > _KEPT_BYTES:
            # From a line's beginning, or a secret might lose the name by which it is known.
            self._kept, self._is_cut = re.sub(rb"^[^\r\n]*", b"", self._kept[-_KEPT_BYTES:], count=1), True
        self._unshown = (self._unshown + content)[-_MOST_FILE_BYTES if self.is_live else -_KEPT_BYTES :]
        if self.is_live and self._unshown:
            whole = max(map(self._unshown.rfind, (b"\n", b"\r"))) + 1 if content else len(self._unshown)
            shown, self._unshown = self._unshown[:whole], self._unshown[whole:]
            with suppress(OSError):
                print(mask(_decoded(shown)), end="", file=sys.stderr, flush=True)

    def take_prompt(self) -> str:
        """The last lines, unless they have been shown."""
        lines, self._unshown = _plain(self._unshown).rstrip("\n").split("\n"), b""
        return "\n".join(lines[-_PROMPT_LINES:]).strip("\n")

    @property
    def has_open_line(self) -> bool:
        return bool(self._unshown) and not self._unshown.endswith(b"\n") and b"\r" not in self._unshown[-200:]

    @property
    def text(self) -> str:
        return ("[Earlier lines were dropped.]" if self._is_cut else "") + _plain(self._kept)


_collecting: ContextVar[ProgramOutput | None] = ContextVar("output", default=None)


@contextmanager
def collected_output(is_live: bool) -> Iterator[ProgramOutput]:
    """Of the trials within the block. Outside one, a program writes straight to standard error."""
    token = _collecting.set(output := ProgramOutput(is_live))
    try:
        yield output
    finally:
        _collecting.reset(token)


class OutputFile:
    """Of one launch. It is no pipe, which would block the program, and break a service that outlives the trial."""

    def __init__(self, folder: str, output: ProgramOutput) -> None:
        self.path, self.output, self._offset = Path(folder, "output"), output, 0
        self.path.touch(0o600)

    @classmethod
    def if_collected(cls, folder: str) -> "OutputFile | None":
        return cls(folder, output) if (output := _collecting.get()) else None

    def follow(self) -> None:
        with suppress(OSError), self.path.open("rb+") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            # A script's `> /dev/stderr` empties the file.
            file.seek(0 if size_bytes < self._offset else max(self._offset, size_bytes - _MOST_FILE_BYTES))
            content, self._offset = file.read(_MOST_FILE_BYTES), file.tell()
            if self._offset > _MOST_FILE_BYTES:
                self._offset = file.truncate(0)
            self.output.add(content)


@contextmanager
def inherited_output(path: Path | None) -> Iterator[None]:
    """Processes that are started within the block write to this file."""
    if path is None:
        yield
        return
    own = os.dup(2)
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(own, 1)
        os.dup2(own, 2)
        os.close(own)


def reads_input(pids: Iterable[int]) -> bool:
    """Whether one of these is held up in reading the standard input that it shares with this process."""
    for pid in pids:
        with suppress(OSError):
            is_reading = read_text(f"/proc/{pid}/syscall").split()[:2] == [_READ_CALL, "0x0"]
            if is_reading and os.path.samestat(Path(f"/proc/{pid}/fd/0").stat(), os.fstat(0)):
                return True
    return False
