"""Ends the probe's processes and removes the shared memory that they may have left."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.capture.system.vitals import read_text

_GRACE_S = 1.5


def family_of(leader: int) -> list[psutil.Process]:
    """A session's leader, its descendants, and those that it has already orphaned."""
    family: dict[int, psutil.Process] = {}
    with suppress(psutil.Error):
        head = psutil.Process(leader)
        if os.name != "posix" or head.ppid() == os.getpid() or leader == os.getpid():
            family = {process.pid: process for process in (head, *head.children(recursive=True))}
    for pid in psutil.pids() if os.name == "posix" else ():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                family.setdefault(pid, psutil.Process(pid))
    return list(family.values())


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_janitor(process: psutil.Process) -> bool:
    """These remove named semaphores and segments once their clients are gone, so they must go last."""
    command = " ".join(process.cmdline())
    return "multiprocessing.resource_tracker" in command or "torch_shm_manager" in command


def _own_segments(pid: int) -> set[Path]:
    """Those that it made and holds. Under --ipc=host, another container's process may have the same number."""
    names = set(re.findall(r"/dev/shm/\S+$", read_text(f"/proc/{pid}/maps"), re.MULTILINE))
    with suppress(OSError):
        names.update(os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())
    return {Path(name) for name in names if re.fullmatch(rf"/dev/shm/torch_{pid}_\w+", name)}


def end_processes(family: list[psutil.Process]) -> None:
    segments = {segment for process in family for segment in _own_segments(process.pid)}
    others = [process for process in family if process.pid != os.getpid()]
    for spares_janitors in (True, False):
        for process in others:
            with suppress(psutil.Error):
                if spares_janitors and _is_janitor(process):
                    process.resume()
                else:
                    process.kill()
        deadline_s = time.monotonic() + _GRACE_S
        while any(map(_is_running, others)) and time.monotonic() < deadline_s:
            time.sleep(0.005)
    for segment in segments:
        segment.unlink(missing_ok=True)
