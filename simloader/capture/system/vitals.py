"""An occasional look at this process: its memory, its busy threads and its cores."""

from __future__ import annotations

import mmap
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.trace.rows import VitalsRow

_SIZE = re.compile(r"^(RssAnon|VmSize|Anonymous|Private_Dirty|Pss_Shmem|MemAvailable):\s+(\d+) kB", re.MULTILINE)
_BATCH_MAPPING = re.compile(r"([0-9a-f]+)-([0-9a-f]+) ")
_LEAST_BUSY_S = 0.004
_SHARE_OF_TIME = 0.001
_LONGEST_GAP_S = 30.0
_EARLY_LOOKS = 6
_LEAST_GAP_S = 0.2
_EARLY_GAP_S = 0.4
_THOROUGH_GAP_S = 0.04
_LATER_EPOCHS_DELAY_S = 2.0  # a short-lived worker of a later epoch shows nothing new
_LEAST_SHARE_OF_BUSIEST = 0.15  # a thread that ran less is not at work on the sample
_MINOR_FAULTS_FIELD = 7  # of /proc/self/stat, counted from the end of the name
_NEW_COPIES_BYTES = 3e6
_NEW_MAPPINGS_BYTES = 4e6  # listing the mappings is dear, and waits until their total has moved


def read_text(path: str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def _sizes_bytes(path: str) -> dict[str, int]:
    return {name: int(size) * 1024 for name, size in _SIZE.findall(read_text(path))}


def memory_of_worker(pid: int) -> tuple[int, int]:
    """Its anonymous memory, and the part of that which it no longer shares with its parent."""
    sizes = _sizes_bytes(f"/proc/{pid}/smaps_rollup")
    anonymous = sizes.get("Anonymous", 0)
    return anonymous, max(0, min(anonymous, sizes.get("Private_Dirty", 0) - sizes.get("Pss_Shmem", 0)))


def look_from_outside(worker: int, pid: int) -> VitalsRow:
    """A worker's memory alone, at no cost to the worker."""
    anonymous, private = memory_of_worker(pid)
    unseen: dict[str, Any] = {"batch_bytes": 0, "free_bytes": 0, "shm_free_bytes": 0, "busy_threads": 0, "cores": []}
    return VitalsRow(worker, pid, time.monotonic(), anonymous_bytes=anonymous, private_bytes=private, **unseen)


def own_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def shm_bytes() -> tuple[int | None, int | None]:
    """Free, and in all."""
    try:
        usage = os.statvfs("/dev/shm")
    except (OSError, AttributeError):
        return None, None
    return usage.f_bavail * usage.f_frsize, usage.f_blocks * usage.f_frsize


def _held_batch_bytes() -> int:
    """Counted by their mappings: a batch that is kept but never read is in no resident size."""
    lines = [line for line in read_text("/proc/self/maps").splitlines() if "/dev/shm/torch_" in line]
    return sum(int(found[2], 16) - int(found[1], 16) for found in map(_BATCH_MAPPING.match, lines) if found)


class Vitals:
    """Looks take a fixed small share of the time, and grow rarer as the process grows older."""

    def __init__(self, worker: int, is_thorough: bool, is_first_epoch: bool = True) -> None:
        self._worker = worker
        self._is_thorough = is_thorough
        self._mapped_bytes = self._batch_bytes = 0
        # At a worker's latest full look: the fresh memory that only copying explains, and what it still shared
        self._copied_bytes: int | None = None
        self._shared_bytes = 0
        self._born_s = time.monotonic()
        self._thread_cpu_s: dict[int, float] = {}
        # Paid once in a run, so that a short one has enough looks too
        self._early_looks = _EARLY_LOOKS if is_first_epoch else 0
        self.due_s = 0.0 if is_first_epoch else self._born_s + _LATER_EPOCHS_DELAY_S

    def look(self, sent_bytes: int = 0) -> VitalsRow:
        """`sent_bytes` is the size of all the batches that a worker has made."""
        moment_s, began_cpu_s = time.monotonic(), time.thread_time()
        if self._worker < 0:
            sizes = _sizes_bytes("/proc/self/status")
            anonymous = private = sizes.get("RssAnon", 0)
            if abs(sizes.get("VmSize", 0) - self._mapped_bytes) > _NEW_MAPPINGS_BYTES:
                self._mapped_bytes, self._batch_bytes = sizes["VmSize"], _held_batch_bytes()
            batches, threads = self._batch_bytes, 0
        else:
            anonymous, private = self._worker_memory(sent_bytes)
            batches, threads = 0, self._busy_threads()
        free = _sizes_bytes("/proc/meminfo").get("MemAvailable", 0)
        cost_s = time.thread_time() - began_cpu_s
        gap_s = max(_LEAST_GAP_S, cost_s / _SHARE_OF_TIME, min((moment_s - self._born_s) / 20, _LONGEST_GAP_S))
        if self._early_looks:
            self._early_looks -= 1
            gap_s = min(gap_s, max(_EARLY_GAP_S, 10 * cost_s))
        self.due_s = moment_s + (max(_THOROUGH_GAP_S, 5 * cost_s) if self._is_thorough else gap_s)
        return VitalsRow(
            worker=self._worker,
            pid=os.getpid(),
            moment_s=moment_s,
            anonymous_bytes=anonymous,
            private_bytes=private,
            batch_bytes=batches,
            free_bytes=free,
            shm_free_bytes=shm_bytes()[0] or 0,
            busy_threads=threads,
            cores=own_cores(),
        )

    def _worker_memory(self, sent_bytes: int) -> tuple[int, int]:
        """Walking the page tables takes some 10 ms, so it waits until page faults suggest that pages were copied."""
        anonymous = _sizes_bytes("/proc/self/status").get("RssAnon", 0)
        faults = read_text("/proc/self/stat").rpartition(")")[2].split()[_MINOR_FAULTS_FIELD:][:1]
        copied_bytes = sum(map(int, faults)) * mmap.PAGESIZE - anonymous - sent_bytes
        if (
            self._copied_bytes is None
            or self._is_thorough
            or abs(copied_bytes - self._copied_bytes) > _NEW_COPIES_BYTES
        ):
            anonymous, private = memory_of_worker(os.getpid())
            self._copied_bytes, self._shared_bytes = copied_bytes, anonymous - private
        return anonymous, max(0, anonymous - self._shared_bytes)

    def _busy_threads(self) -> int:
        """Python's other threads are left out: they carry batches or wait for reads, under one GIL."""
        others = {thread.native_id for thread in threading.enumerate()} - {threading.get_native_id()}
        before, now = self._thread_cpu_s, {}
        with suppress(OSError):
            for task in set(map(int, os.listdir("/proc/self/task"))) - others:  # noqa: PTH208
                if words := read_text(f"/proc/self/task/{task}/schedstat").split():
                    now[task] = int(words[0]) / 1e9
        self._thread_cpu_s = now
        used_s = [cpu_s - before.get(task, 0.0) for task, cpu_s in now.items()] if before else []
        if max(used_s, default=0.0) < _LEAST_BUSY_S:
            return 0
        return sum(cpu_s > _LEAST_SHARE_OF_BUSIEST * max(used_s) for cpu_s in used_s)
