"""Ends a program that the probe started, with all that it started, so that none of it can run another line.

As a script, it waits for the probe itself to end, however that happens, and does the same.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.capture.config import CONFIG_VARIABLE
from simloader.probe.cleanup import end_processes, family_of

_MOST_SWEEPS = 5  # a process may fork between being listed and being stopped


def processes_of(leader: int, live_folder: str) -> list[psutil.Process]:
    """A launcher gives its ranks sessions of their own, and a daemon leaves its parent. All keep the environment."""
    found = {process.pid: process for process in family_of(leader)}
    mark = Path(live_folder).name
    for process in psutil.process_iter() if mark else ():  # An empty mark is part of every environment.
        with suppress(psutil.Error, OSError):
            if mark in process.environ().get(CONFIG_VARIABLE, ""):
                found.update({each.pid: each for each in (process, *process.children(recursive=True))})
    return list(found.values())


def end_program(leader: int, live_folder: str) -> None:
    """All are frozen first: a launcher or a shell that saw its child die would restart it, or go on to upload."""
    frozen: dict[int, psutil.Process] = {}
    for _ in range(_MOST_SWEEPS):
        fresh = [process for process in processes_of(leader, live_folder) if process.pid not in frozen]
        if not fresh:
            break
        for process in sorted(fresh, key=lambda process: process.pid):
            frozen[process.pid] = process
            with suppress(psutil.Error):
                process.suspend()
    end_processes(list(frozen.values()))


if __name__ == "__main__":
    if sys.stdin.buffer.read(1) == b"":
        end_program(int(sys.argv[1]), sys.argv[2])
        shutil.rmtree(sys.argv[2], ignore_errors=True)
