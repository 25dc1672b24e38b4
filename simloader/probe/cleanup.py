"""Ends the probe's processes and removes the shared memory that they may have left."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from simloader.capture.system.vitals import read_text

_GRACE_S = 1.5
_MOST_SWEEPS = 5  # a process may fork between being listed and being stopped


@contextmanager
def catching(numbers: Sequence[int], caught: Callable[[int], None]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda number, _: caught(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def family_of(leader: int) -> list[psutil.Process]:
    """All of a session, with those that its leader has orphaned, and their descendants."""
    family: set[psutil.Process] = set()
    for pid in psutil.pids() if os.name == "posix" else [leader]:
        with suppress(OSError, psutil.Error):
            if os.name != "posix" or os.getsid(pid) == leader:
                family.add(psutil.Process(pid))
    pids = {process.pid for process in family}
    for process in list(family):
        with suppress(psutil.Error):
            family.update(process.children(recursive=True) if process.ppid() not in pids else ())
    return list(family)


def freeze(find: Callable[[], Iterable[psutil.Process]]) -> list[psutil.Process]:
    """All stand still before any dies: a launcher or a shell that saw its child die would restart it, or go on."""
    frozen: set[psutil.Process] = set()
    for _ in range(_MOST_SWEEPS):
        if not (fresh := set(find()) - frozen):
            break
        frozen |= fresh
        for process in sorted(fresh, key=lambda process: process.pid):
            with suppress(psutil.Error):
                process.suspend()
    return list(frozen)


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
