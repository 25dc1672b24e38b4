"""What a process leaves in a local folder, so that a watchdog outside it can tell why it hangs."""

from __future__ import annotations

import faulthandler
import json
import mmap
import os
import signal
import struct
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simloader.capture.system.failure_facts import LIBRARIES, is_users_file
from simloader.capture.system.sample_at_hand import write_sample_at_hand
from simloader.capture.system.thread_stacks import other_tops, stack_of
from simloader.trace.rows import FailureRow

# Processes ignore it by default and schedulers do not send it, so it takes nothing from the program.
STACK_SIGNAL = getattr(signal, "SIGURG", None)
MOST_LOADERS = 32
PROBE_SLOT = MOST_LOADERS  # the probe's passes run one at a time, and share it
LOOP_SLOT = struct.Struct("ddqqq")  # the fields of a LoopState, for each loader
# Fetches done in this epoch, the first one's seconds, and the indices under way
WORKER_SLOT = struct.Struct("qd64s")
_BOARD_BYTES = (PROBE_SLOT + 1) * LOOP_SLOT.size
_SERVING_FILES = ("concurrent/futures/thread.py", "asyncio/base_events.py", "multiprocessing/pool.py")


class LoopState(NamedTuple):
    since_s: float  # that the loop has waited, or 0
    launch_s: float  # of its workers
    workers: int
    batches: int  # over all epochs
    ran_dry_at: int  # what `batches` was when an epoch last came to its end, or -1


class Card(NamedTuple):
    """Who a process is. Its files are named LOOP_PID for a loop, and LOOP_PID-LOADER-WORKER for a worker."""

    pid: int
    worker: int
    rank: int
    is_iterable: bool
    started_s: float
    # What the fork that made this process left behind
    lost_threads: list[str]
    held_locks: list[str]
    libraries: list[str]
    lost_native_threads: int = 0  # that Python had not started


_threads_at_fork: list[str] = []
_lost_threads: list[str] = []
_native_threads = {"at fork": 0, "lost": 0}


def _note_threads() -> None:
    """Only threads that work for others count: pools, event loops, and those that run the user's code."""
    _threads_at_fork.clear()
    with suppress(Exception):
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        tops = other_tops()
        for ident, top in tops.items():
            files = [frame.f_code.co_filename for frame in stack_of(top)]
            serves = any(file.endswith(_SERVING_FILES) or is_users_file(file) for file in files)
            if serves and not any("ipykernel" in file for file in files):
                _threads_at_fork.append(names.get(ident, "unnamed"))
        _native_threads["at fork"] = len(os.listdir("/proc/self/task")) - len(tops) - 1  # noqa: PTH208


def _inherit() -> None:
    _lost_threads.extend(_threads_at_fork)
    _native_threads["lost"] = _native_threads["at fork"]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_threads, after_in_child=_inherit)


def _held_locks(dataset: Any) -> list[str]:
    """Locks of the dataset and of its module that are held as a worker begins."""
    owners = [dataset, type(dataset), sys.modules.get(type(dataset).__module__)]
    named = [pair for owner in owners for pair in list(getattr(owner, "__dict__", {}).items())[:500]]
    kinds = (type(threading.Lock()), type(threading.RLock()))
    return [name for name, value in named if type(value) in kinds and repr(value).startswith("<locked")]


def _create(path: Path) -> int:
    """A new file each time: an earlier process may still have the old one mapped."""
    path.unlink(missing_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)


def present(stem: Path, worker: int = -1, rank: int = 0, dataset: Any = None, is_iterable: bool = False) -> int:
    """Leave a card, and write all stacks on a signal, even while a thread holds the GIL. Returns their file."""
    descriptor = _create(stem.with_suffix(".stack"))
    if STACK_SIGNAL is not None:
        if worker >= 0:  # The program's own process keeps its handlers.
            faulthandler.unregister(STACK_SIGNAL)  # Else it takes itself for registered, from before the fork.
            signal.signal(STACK_SIGNAL, partial(write_sample_at_hand, descriptor))
        faulthandler.register(STACK_SIGNAL, descriptor, all_threads=True, chain=True)
    locks = [] if dataset is None else _held_locks(dataset)
    card = Card(os.getpid(), worker, rank, is_iterable, time.monotonic(), _lost_threads, locks, list(LIBRARIES))
    card = card._replace(lost_native_threads=_native_threads["lost"])
    stem.with_suffix(".card").write_text(json.dumps(card))
    return descriptor


def withdraw(descriptor: int) -> None:
    if STACK_SIGNAL is not None:
        faulthandler.unregister(STACK_SIGNAL)
    os.close(descriptor)


def open_board(stem: Path | None) -> Any:
    """Memory that the watchdog can read as a file. Writing to it costs no system call."""
    if stem is None:
        return bytearray(_BOARD_BYTES)
    descriptor = _create(stem.with_suffix(".board"))
    try:
        # Written out first: on a full disk, a mapped hole would be a bus error.
        os.write(descriptor, bytes(_BOARD_BYTES))
        return mmap.mmap(descriptor, _BOARD_BYTES)
    finally:
        os.close(descriptor)


class FailureNote:
    """Its file is opened beforehand, because running out of descriptors is one of the failures."""

    def __init__(self, stem: Path) -> None:
        self._descriptor = _create(stem.with_suffix(".failure"))
        self._is_written = False

    def __call__(self, failure: FailureRow) -> None:
        if not self._is_written:
            self._is_written = True
            os.write(self._descriptor, json.dumps(failure).encode())
