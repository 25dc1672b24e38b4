"""The list of every path that a trial touches, which all its processes share.

A line is written before the change that it tells of, so the list is enough to undo a trial however that ends.
"""

from __future__ import annotations

import json
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

if sys.platform != "win32":  # There are no trials there, but the commands import this.
    import fcntl

# In the trial's folder
LEDGER_FILE = "ledger.jsonl"
ALIVE_FILE = "alive"  # touched every second until the trial has been undone
# In the live folder
LOCK_FILE = "lock"  # the trial is over once this is gone
REFUSAL_FILE = "refusal"
GUARDED_FOLDER = "guarded"  # a file for each process that has the guard in it, which says whether it loaded torch
ERRORS_LINK = "errors"  # to the file, if any, that takes the latest Python's standard error
TRACER_SOCKET = "tracer"

# When a file was written
SETUP, MODEL_BUILT, FETCH, TRAINING = range(4)
FILE, FOLDER = "file", "folder"
Stamp = list[int]


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def stamp_of(status: os.stat_result | None) -> Stamp:
    """Differs after any write. A folder's stays the same, since what it holds has entries of its own."""
    if status is None:
        return []
    return [0] if stat.S_ISDIR(status.st_mode) else [status.st_ino, status.st_size, status.st_mtime_ns]


class Entry:
    """What was at a path before the trial, and what the trial has done there."""

    was = ""  # FILE or FOLDER, or nothing
    mode = mtime_ns = claimed_ns = 0
    first_stamp: Stamp | None = None
    aside = ""  # where the old file lies; empty if only its mode or its times were to change
    is_copy = False  # the old file stayed in place, and `aside` is a copy of it
    is_database = is_unprotected = False
    earlier: tuple[str, ...] = ()  # old files that another process's version has since replaced
    phase = SETUP
    owner = 0  # the process that wrote it, or the first Python among that one's ancestors
    is_log = False  # it was made by appending
    is_wanted = False  # the program looked for it before making it
    was_read = was_renamed = was_seen_open = False
    stamp: Stamp | None = None  # as its last writer left it

    def __init__(self, path: str) -> None:
        self.path = path
        self.writers: set[int] = set()  # threads that have not been seen to finish

    def is_trials(self, status: os.stat_result | None) -> bool:
        """False if something has written here since the trial last did."""
        return bool(self.writers) or self.stamp is None or self.stamp == stamp_of(status)


class BusyError(Exception):
    """Another process holds the ledger's lock."""


class Ledger:
    def __init__(self, folder: str, live_folder: str, may_wait: bool = True) -> None:
        """The tracer may not wait for the lock, since its holder may be waiting for the tracer."""
        self._may_wait = may_wait
        self.folder, self.live_folder = folder, live_folder
        self.entries: dict[str, Entry] = {}
        self.names: set[str] = set()  # the last parts of their paths
        self.by_inode: dict[int, set[str]] = {}
        self.folder_times_ns: dict[str, int] = {}
        self.stashes: list[str] = []  # on other file systems than `folder`
        self.hosts: set[str] = set()  # that were sent something
        self.is_training = False
        self._path = os.path.join(folder, LEDGER_FILE)
        self._read_bytes = 0
        self.forget_lock()

    def forget_lock(self) -> None:
        """A fork copies a lock that another thread holds."""
        self._lock = threading.RLock()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock lies in the live folder: the ledger's own file system may have no locks."""
        with self._lock:
            descriptor = os.open(os.path.join(self.live_folder, LOCK_FILE), os.O_RDWR)
            try:
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if self._may_wait else fcntl.LOCK_NB))
                except (BlockingIOError, PermissionError):
                    raise BusyError from None
                self.catch_up()
                yield
            finally:
                os.close(descriptor)

    def catch_up(self) -> None:
        with self._lock:
            if os.stat(self._path).st_size == self._read_bytes:
                return
            with open(self._path, "rb") as file:
                file.seek(self._read_bytes)
                lines = file.read().split(b"\n")[:-1]
            for line in lines:
                self._read_bytes += len(line) + 1
                with suppress(ValueError):  # Its writer was killed before it could make the change.
                    self._apply(json.loads(line))

    def add(self, **fields: Any) -> None:
        """Only while `locked`."""
        line = b"\n" + json.dumps(fields).encode() + b"\n"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(descriptor, line) < len(line):
                raise OSError(0, "the disk is full")
        finally:
            os.close(descriptor)
        self._read_bytes += len(line)
        self._apply(fields)

    def _apply(self, fields: dict[str, Any]) -> None:
        if "path" not in fields:
            self.is_training |= fields.get("is_training", False)
            self.stashes += fields.get("stashes", ())
            self.hosts.update(fields.get("hosts", ()))
            self.folder_times_ns.update(fields.get("folder_times_ns", ()))
            return
        path = fields["path"]
        if "was" in fields:
            self.entries[path] = Entry(path)
            self.names.add(os.path.basename(path))
        entry = self.entries[path]
        entry.writers.update(fields.pop("begun_by", ()))
        entry.writers.difference_update(fields.pop("ended_by", ()))
        vars(entry).update(fields)
        if stamp := fields.get("stamp") or fields.get("first_stamp"):
            self.by_inode.setdefault(stamp[0], set()).add(path)
