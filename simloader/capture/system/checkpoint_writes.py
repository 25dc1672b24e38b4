"""Tells whether a process is in the middle of writing a file, so that `--stop-after` does not cut a checkpoint."""

from __future__ import annotations

import json
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import starmap
from pathlib import Path

from simloader.capture.system.vitals import read_text

ENOUGH_FILE = "enough"  # in the live folder; it lists the files that the program keeps open, which are its logs
_QUIET_S = 10.0  # a file that has not grown for so long is only being kept open
_GLANCE_S = 0.1
# A log shows two of three signs: it is small, it was open at the first batch, and it goes on growing for long.
_LOG_BYTES = 2**24
_LONGEST_SMALL_SAVE_S = 60.0
_logs: set[str] = set()


def open_for_writing(pids: Iterable[int]) -> dict[str, os.stat_result]:
    """Without the standard streams and what is appended to."""
    found = {}
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with suppress(OSError, TypeError):
            flags = int(re.search(r"flags:\s+(\d+)", read_text(str(link).replace("/fd/", "/fdinfo/")))[1], 8)  # type: ignore[index]
            status, name = link.stat(), str(link.readlink())
            is_written = flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND and int(link.name) > 2
            if is_written and stat.S_ISREG(status.st_mode) and status.st_nlink:
                found[name] = status
    return found


def _family(pid: int) -> list[int]:
    with suppress(OSError):
        children = [
            word for task in Path(f"/proc/{pid}/task").iterdir() for word in read_text(f"{task}/children").split()
        ]
        return [pid, *(each for child in children for each in _family(int(child)))]
    return []


def note_logs() -> None:
    """At a loader's first batch."""
    _logs.update(open_for_writing(_family(os.getpid())))


def await_writers(live_folder: str) -> None:
    """The calling loop stands still, so a file that still grows is being saved by a thread or a child process."""
    began_s, quiet_glances = time.monotonic(), 0

    def is_being_saved(name: str, status: os.stat_result) -> bool:
        is_own = name.startswith(live_folder or "\0")
        is_log = (
            sum((status.st_size < _LOG_BYTES, name in _logs, time.monotonic() - began_s > _LONGEST_SMALL_SAVE_S)) > 1
        )
        return not is_own and not is_log and time.time() - status.st_mtime < _QUIET_S

    while quiet_glances < 2:  # A checkpoint of several files has gaps between them.
        files = open_for_writing(_family(os.getpid()))
        quiet_glances = 0 if any(starmap(is_being_saved, files.items())) else quiet_glances + 1
        time.sleep(_GLANCE_S)
    if live_folder:
        with suppress(OSError), Path(live_folder, ENOUGH_FILE).open("a") as file:
            file.write(json.dumps(list(files)) + "\n")
