"""Files that are open at a fork. All processes then share one offset, which a map or a positioned read never moves."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

from simloader.capture.system.opened_files import NOT_DATA
from simloader.capture.system.vitals import read_text

_MOST_DESCRIPTORS = 2048
_STANDARD_STREAMS = 3
_STATE = re.compile(r"pos:\s+(\d+)\s+flags:\s+([0-7]+)")


def _offset(pid: int, descriptor: str) -> int | None:
    """Of a descriptor that is there to be read from."""
    state = _STATE.match(read_text(f"/proc/{pid}/fdinfo/{descriptor}"))
    return int(state[1]) if state and not int(state[2], 8) & (os.O_WRONLY | os.O_APPEND) else None


class OpenFiles:
    """Those of the loop's process, as it is about to fork its workers. They inherit this object too."""

    def __init__(self) -> None:
        self._pid, folder, names = os.getpid(), Path("/proc/self/fd"), {}
        for link in islice(folder.iterdir(), _MOST_DESCRIPTORS) if folder.is_dir() else ():
            with suppress(OSError):  # closed since it was listed
                if (name := str(link.readlink())).startswith("/") and stat.S_ISREG(link.stat().st_mode):
                    names[link.name] = name
        # Any process may print, and so move the offset of a file that the output goes to.
        printed = {names.get(str(descriptor)) for descriptor in range(_STANDARD_STREAMS)}
        self._offsets = {
            (descriptor, name): offset
            for descriptor, name in names.items()
            if name not in printed and not name.startswith(NOT_DATA)
            if (offset := _offset(self._pid, descriptor)) is not None
        }

    def moved(self) -> tuple[str, ...]:
        """As the loop's process has them: a worker that opens a file anew leaves that one's offset alone."""
        names = []
        for (descriptor, name), offset in self._offsets.items():
            with suppress(OSError):
                is_same = str(Path(f"/proc/{self._pid}/fd/{descriptor}").readlink()) == name
                if is_same and _offset(self._pid, descriptor) not in (offset, None):
                    names.append(name.removesuffix(" (deleted)"))
        return tuple(dict.fromkeys(names))


# At the latest fork of two or more workers, for one of them to consult when it fails
at_fork: OpenFiles | None = None
