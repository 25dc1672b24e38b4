"""Tells whether a process is in the middle of writing a file, so that `--stop-after` does not cut a checkpoint."""

from __future__ import annotations

import json
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from simloader.capture.system.vitals import read_text

ENOUGH_FILE = "enough"  # in the live folder; it lists the files that the program keeps open, which are its logs
_QUIET_S = 10.0  # a file that has not grown for so long is only being kept open
_GLANCE_S = 0.1


def open_for_writing(pids: Iterable[int]) -> dict[str, float]:
    """Each file's latest change, without the standard streams and what is appended to."""
    found = {}
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with suppress(OSError, TypeError):
            flags = int(re.search(r"flags:\s+(\d+)", read_text(str(link).replace("/fd/", "/fdinfo/")))[1], 8)  # type: ignore[index]
            status, name = link.stat(), str(link.readlink())
            is_written = flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND and int(link.name) > 2
            if is_written and stat.S_ISREG(status.st_mode) and status.st_nlink:
                found[name] = status.st_mtime
    return found


def _family(pid: int) -> list[int]:
    with suppress(OSError):
        children = [
            word for task in Path(f"/proc/{pid}/task").iterdir() for word in read_text(f"{task}/children").split()
        ]
        return [pid, *(each for child in children for each in _family(int(child)))]
    return []


def await_writers(live_folder: str) -> None:
    """The calling loop stands still, so a file that still grows is being saved by a thread or a child process."""

    def others() -> dict[str, float]:
        files = open_for_writing(_family(os.getpid()))
        return {name: changed_s for name, changed_s in files.items() if not name.startswith(live_folder or "\0")}

    quiet_glances = 0
    while quiet_glances < 2:  # A checkpoint of several files has gaps between them.
        files = others()
        quiet_glances = (
            0 if any(time.time() - changed_s < _QUIET_S for changed_s in files.values()) else quiet_glances + 1
        )
        time.sleep(_GLANCE_S)
    if live_folder:
        with suppress(OSError), Path(live_folder, ENOUGH_FILE).open("a") as file:
            file.write(json.dumps(list(files)) + "\n")
