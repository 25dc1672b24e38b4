"""This process's clocks and counters, read around a fetch."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

if os.name == "posix":
    import resource

# Calls through it keep the GIL. Letting that go would hurry the hand-over that is being measured.
_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None
_FILE_START = ctypes.c_long(0)
_BUFFER_BYTES = 512
SAMPLER_THREAD = "simloader stack"  # The kernel keeps 15 characters of a name.
sampler_tasks: set[int | None] = set()  # the ids of samplers that the threading module does not list
_THREADS_FIELD = 17  # of /proc/self/stat, counted from the end of the name, which may hold spaces


class Counters(NamedTuple):
    """Totals since the process began. The feeder and the sharer are the hand-over's threads."""

    moment_s: float
    process_cpu_s: float
    thread_cpu_s: float
    feeder_cpu_s: float
    sharer_cpu_s: float
    queued_s: float
    transport_queued_s: float
    read_bytes: int
    disk_bytes: int


class _ProcFile:
    """A small file of /proc that stays open, and reads as empty where there is none."""

    def __init__(self, path: str) -> None:
        self._buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
        self._libc: Any = _LIBC
        self._descriptor = _LIBC.open(path.encode(), os.O_RDONLY | os.O_CLOEXEC) if _LIBC else -1

    def read(self) -> bytes:
        if self._descriptor < 0:
            return b""
        size = self._libc.pread(self._descriptor, self._buffer, _BUFFER_BYTES, _FILE_START)
        return self._buffer.raw[: max(size, 0)]

    def __del__(self) -> None:
        if self._descriptor >= 0:
            self._libc.close(self._descriptor)


def _queued_s(schedstat: _ProcFile) -> float:
    words = schedstat.read().split()
    return int(words[1]) / 1e9 if words else 0.0


def task_queued_s(task: int | None) -> float:
    return _queued_s(_ProcFile(f"/proc/self/task/{task}/schedstat"))


# gVisor has no such file, and a kernel that keeps no statistics fills it with zeros.
HAS_PROC = _ProcFile("/proc/thread-self/schedstat").read().strip() not in (b"", b"0 0 0")


def children_cpu_s() -> float:
    """CPU of the child processes that have ended."""
    if os.name != "posix":
        return 0.0
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def times_blocked() -> int:
    """Of this thread. 0 where the system does not count them."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


class Clocks:
    """Of the thread that made it."""

    def __init__(self) -> None:
        self._schedstat = _ProcFile("/proc/thread-self/schedstat")
        self._io = _ProcFile("/proc/self/io")
        self._feeder_clock: int | None = None
        self._sharer_clock: int | None = None
        self._transport_tasks: set[int | None] = set()

    def queued_s(self) -> float:
        return _queued_s(self._schedstat)

    def find_transport(self) -> None:
        """A worker's hand-over threads appear with its first batch, and live as long as it does."""
        for thread in threading.enumerate() if hasattr(time, "pthread_getcpuclockid") else ():
            if thread.ident and thread.name == "QueueFeederThread" and self._feeder_clock is None:
                self._feeder_clock = time.pthread_getcpuclockid(thread.ident)
                self._transport_tasks.add(thread.native_id)
            elif thread.ident and thread.name.endswith("(_serve)"):
                self._sharer_clock = time.pthread_getcpuclockid(thread.ident)
                self._transport_tasks.add(thread.native_id)

    def read(self, all_threads: bool = False) -> Counters:
        """`all_threads` adds the time that the others queued for a core, which costs a file for each."""
        helpers_queued_s, transport_queued_s = self._others_queued_s() if all_threads else (0.0, 0.0)
        read_bytes, disk_bytes = self._bytes_read()
        feeder_s, sharer_s = self.transport_cpu_s()
        process_s, thread_s = time.process_time() + children_cpu_s(), time.thread_time()
        queued_s, moment_s = self.queued_s(), time.monotonic()
        # Losing the core between the two readings would turn queueing into waiting, or the reverse.
        while all_threads and queued_s != (latest_s := self.queued_s()):
            queued_s, moment_s = latest_s, time.monotonic()
        queued_s += helpers_queued_s
        return Counters(
            moment_s, process_s, thread_s, feeder_s, sharer_s, queued_s, transport_queued_s, read_bytes, disk_bytes
        )

    def transport_cpu_s(self) -> tuple[float, float]:
        try:
            feeder_s = time.clock_gettime(self._feeder_clock) if self._feeder_clock else 0.0
            return feeder_s, time.clock_gettime(self._sharer_clock) if self._sharer_clock else 0.0
        except OSError:
            self._feeder_clock = self._sharer_clock = None
            return 0.0, 0.0

    def _bytes_read(self) -> tuple[int, int]:
        """Bytes asked for, and bytes that had to come from a device."""
        if words := self._io.read().split():
            return int(words[1]), int(words[9])
        if psutil := sys.modules.get("psutil"):
            with suppress(AttributeError, OSError, ValueError):
                return psutil.Process().io_counters().read_bytes, 0
        return 0, 0

    def _others_queued_s(self) -> tuple[float, float]:
        """Of the threads that help to fetch, and of those that hand batches over."""
        helpers_s = transport_s = 0.0
        # The stage sampler wakes every millisecond. On crowded cores its queueing would cancel a fetch's real waiting.
        samplers = {thread.native_id for thread in threading.enumerate() if thread.name == SAMPLER_THREAD}
        for task in _tasks() - samplers - sampler_tasks - {threading.get_native_id()}:
            queued_s = task_queued_s(task)
            if task in self._transport_tasks:
                transport_s += queued_s
            else:
                helpers_s += queued_s
        return helpers_s, transport_s


def _tasks() -> set[int | None]:
    """The ids of all threads. Listing a folder lets the GIL go, so that is kept for threads of C libraries."""
    if not HAS_PROC:
        return set()
    known = {thread.native_id for thread in threading.enumerate()} | sampler_tasks
    if int(_ProcFile("/proc/self/stat").read().rpartition(b")")[2].split()[_THREADS_FIELD]) == len(known):
        return known
    return set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208


_local = threading.local()


def own_clocks() -> Clocks:
    try:
        clocks: Clocks = _local.clocks
    except AttributeError:
        clocks = _local.clocks = Clocks()
    return clocks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_local).clear())
    os.register_at_fork(after_in_child=sampler_tasks.clear)
