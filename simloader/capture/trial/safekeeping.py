"""Sets a file aside just before the trial changes it. The guard in Python and the tracer outside it both call this."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from simloader.capture.system.failure_facts import is_users_file
from simloader.capture.trial import stash
from simloader.capture.trial.ledger import FILE, FOLDER, TRAINING, Entry, Ledger, Stamp, stamp_of, status_of

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_FILES = ("/proc/", "/sys/")
_LARGEST_IDLE_COPY_BYTES = 10**9  # of a database, which is opened for writing even where it is only read
_OPENING_S = 2.0  # that a library may take between being called and opening its file
# What becomes of the file that is there
_LEAVES, _CUT, _APPENDED, _EDITED, _MAYBE_EDITED, _RETOUCHED = range(6)


class CannotProtectError(Exception):
    """The change must not be made. The message says why."""


class Writer(NamedTuple):
    thread: int
    owner: int
    phase: int


def located(path: str) -> str:
    """Of a name that is removed or renamed, which may itself be a link."""
    folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
    return (
        os.path.realpath(path) if name in ("", os.curdir, os.pardir) else os.path.join(os.path.realpath(folder), name)
    )


def files_being_written(pid: int) -> set[tuple[int, int]]:
    """Each as its device and inode."""
    folder, found = f"/proc/{pid}/fd" if sys.platform == "linux" else "/dev/fd", set()
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError):
                if os.lstat(f"{folder}/{name}").st_mode & stat.S_IWUSR:
                    status = os.stat(f"{folder}/{name}")
                    found.add((status.st_dev, status.st_ino))
    return found


class Safekeeper:
    """Each method is called before the change that it names, with absolute paths."""

    def __init__(self, ledger: Ledger, own_folders: list[str]) -> None:
        self.ledger = ledger
        self._ignored = (*_NO_FILES, *(os.path.join(os.path.realpath(each), "") for each in own_folders))
        # By thread and path: its stamp just before the change, and when that was
        self.unfinished: dict[int, dict[str, tuple[Stamp, float]]] = {}
        self.has_news = False  # since the latest settling
        self._read_folders: set[str] = set()

    @contextmanager
    def _protecting(self, path: str) -> Iterator[None]:
        try:
            with self.ledger.locked():
                yield
        except OSError as error:
            raise CannotProtectError(
                f"The program was stopped before it changed {path}, which could not be set aside: {error.strerror}. "
                "If it only reads that file, have it open the file for reading alone."
            ) from error

    def opening(self, path: str, flags: int, writer: Writer, may_only_read: bool = False) -> None:
        path = os.path.realpath(path)
        status = status_of(path)
        if status is None and not flags & os.O_CREAT:
            return
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if status is not None and (is_exclusive or not stat.S_ISREG(status.st_mode) or not os.access(path, os.W_OK)):
            return
        in_place = _APPENDED if flags & os.O_APPEND else _MAYBE_EDITED if may_only_read else _EDITED
        with self._protecting(path):
            self._claim(path, _CUT if flags & os.O_TRUNC else in_place, writer)

    def making(self, path: str, writer: Writer) -> None:
        """A folder or a link, neither of which can replace anything."""
        if status_of(path := located(path)) is None:
            with self._protecting(path):
                self._claim(path, _RETOUCHED, writer)

    def removing(self, path: str, writer: Writer) -> None:
        if status_of(path := located(path)) is not None:
            with self._protecting(path):
                self._claim(path, _LEAVES, writer)

    def retouching(self, path: str, writer: Writer) -> None:
        """Its mode or its times."""
        if status_of(path := os.path.realpath(path)) is not None:
            with self._protecting(path):
                self._claim(path, _RETOUCHED, writer)

    def renaming(self, source: str, target: str, writer: Writer) -> None:
        source, target = located(source), located(target)
        moved = [source] if status_of(source) is not None and source != target else []
        if moved and not os.path.islink(source):
            moved += [os.path.join(top, name) for top, folders, files in os.walk(source) for name in folders + files]
        with self._protecting(source):
            for old in moved:
                before = self.ledger.entries.get(old)
                is_made = before is not None and not before.was
                # A file of the user's that only changes its name is no download.
                mover = writer._replace(phase=max(writer.phase, before.phase) if before and is_made else TRAINING)
                self._claim(old, _LEAVES, writer)
                self._claim(target + old[len(source) :], _LEAVES, mover, was_renamed=True, is_log=False)

    def reading(self, path: str) -> None:
        """What the program reads after making it is its data. One such file tells that of its whole folder."""
        if os.path.basename(path) not in self.ledger.names:
            return
        entry = self.ledger.entries.get(os.path.realpath(path))
        if entry is None or entry.was or entry.was_read or entry.phase == TRAINING:
            return
        folder = os.path.dirname(entry.path)
        if status_of(entry.path) is not None and not (self.ledger.is_training and folder in self._read_folders):
            self._read_folders.add(folder)
            with self.ledger.locked():
                self.ledger.add(path=entry.path, was_read=True)

    def wanted(self, paths: list[str]) -> None:
        with self.ledger.locked():
            for path in paths:
                if path in self.ledger.entries:
                    self.ledger.add(path=path, is_wanted=True)

    def settle(self, thread: int, pid: int) -> None:
        """Note how the thread has left the files that it has closed. A later change is someone else's."""
        if not (paths := self.unfinished.get(thread)):
            return
        with self.ledger.locked():
            # In this order: a file that is opened after the listing still has its old stamp here.
            looks = [(path, *claim, status_of(path)) for path, claim in paths.items()]
            held = files_being_written(pid)
            for path, before, claimed_s, status in looks:
                if status is not None and (status.st_dev, status.st_ino) in held:
                    if not self.ledger.entries[path].was_seen_open:
                        self.ledger.add(path=path, was_seen_open=True)
                elif stamp_of(status) != before or time.monotonic() > claimed_s + _OPENING_S:
                    del paths[path]
                    self.ledger.add(path=path, ended_by=[thread], stamp=stamp_of(status), was_seen_open=False)

    def _claim(self, path: str, change: int, writer: Writer, **fields: Any) -> None:
        if path.startswith(self._ignored) or ("/__pycache__" in path and not is_users_file(path)):
            return
        if self._protect(path, change, writer, fields):
            self.unfinished.setdefault(writer.thread, {})[path] = stamp_of(status_of(path)), time.monotonic()
            self.has_news = True

    def _protect(self, path: str, change: int, writer: Writer, fields: dict[str, Any]) -> bool:
        """False for a path that gets no entry."""
        ledger, status = self.ledger, status_of(path)
        if stash.is_in_stash(path, ledger):  # The program is emptying the folder in which that lies.
            if status is not None and change == _LEAVES:
                stash.copy_file(path, os.path.join(ledger.folder, os.path.basename(path)))
            return False
        if path in ledger.stashes or (status is not None and not _is_file_or_folder(status)):
            return False
        self._note_folder_time(os.path.dirname(path))
        fields.update(
            path=path, begun_by=[writer.thread], owner=writer.owner, was_seen_open=False, claimed_ns=time.time_ns()
        )
        entry = ledger.entries.get(path)
        if entry is None or not entry.is_trials(status):
            earlier = [*entry.earlier, entry.aside] if entry and entry.aside else []
            facts = {
                "is_log": change == _APPENDED,
                "is_database": change == _MAYBE_EDITED,
                **_facts_of(status),
                **fields,
            }
            if status is not None and (twins := self._twins_of(status, path)) and twins[0].was:
                facts.update(mode=twins[0].mode, mtime_ns=twins[0].mtime_ns)  # They may have changed by that name.
            ledger.add(**facts, earlier=earlier, phase=writer.phase)
            entry = ledger.entries[path]
        else:
            if change in (_CUT, _APPENDED, _EDITED):
                fields.update(was_renamed=False, was_read=False)
            is_new_content = change != _RETOUCHED and (change != _MAYBE_EDITED or status is None)
            ledger.add(**fields, phase=max(entry.phase, writer.phase) if is_new_content else entry.phase)
        if status is None or stat.S_ISDIR(status.st_mode):
            return True
        if change == _RETOUCHED:
            for twin in self._twins_of(status, path):
                ledger.add(path=twin.path, begun_by=[writer.thread])
        elif entry.was == FILE and not (entry.aside and os.path.lexists(entry.aside)) and not entry.is_unprotected:
            self._set_aside(entry, status, change)
        elif change not in (_LEAVES, _MAYBE_EDITED) and status.st_nlink > 1:
            stash.give_own_file(path, path, keeps_content=change != _CUT)  # It is a user's file under a new name.
        return True

    def _twins_of(self, status: os.stat_result, path: str) -> list[Entry]:
        """The entries of the same file under its other names."""
        if status.st_nlink < 2 or stat.S_ISDIR(status.st_mode):
            return []
        entries = [self.ledger.entries[name] for name in self.ledger.by_inode.get(status.st_ino, ()) if name != path]
        return sorted(entries, key=lambda entry: not entry.was)

    def _set_aside(self, entry: Entry, status: os.stat_result, change: int) -> None:
        ledger, path = self.ledger, entry.path
        if _is_rescued(entry, ledger):
            return
        aside = stash.place_for(path, ledger)
        # A process that has the old file open goes on writing to that. An empty file may be a lock, and must stay.
        has_twins = status.st_nlink > 1 and change != _MAYBE_EDITED
        if change == _LEAVES or has_twins or (change in (_CUT, _APPENDED) and status.st_size):
            ledger.add(path=path, aside=aside, is_copy=False)
            if _move_or_link(path, aside, change):
                if change != _LEAVES:
                    stash.give_own_file(path, aside, keeps_content=change != _CUT)
                return
        ledger.add(path=path, aside=aside, is_copy=True)
        try:
            stash.copy_file(
                path, aside, _LARGEST_IDLE_COPY_BYTES if change == _MAYBE_EDITED else stash.LARGEST_COPY_BYTES
            )
        except OSError:
            ledger.add(path=path, aside="", is_unprotected=change == _MAYBE_EDITED)
            if change != _MAYBE_EDITED:
                raise

    def _note_folder_time(self, folder: str) -> None:
        """Programs find their latest run by the time of its folder."""
        if folder not in self.ledger.folder_times_ns and (status := status_of(folder)) is not None:
            self.ledger.add(folder_times_ns={folder: status.st_mtime_ns})


def _is_rescued(entry: Entry, ledger: Ledger) -> bool:
    return bool(entry.aside) and os.path.lexists(os.path.join(ledger.folder, os.path.basename(entry.aside)))


def _is_file_or_folder(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _facts_of(status: os.stat_result | None) -> dict[str, Any]:
    if status is None:
        return {"was": ""}
    was = FOLDER if stat.S_ISDIR(status.st_mode) else FILE
    return {"was": was, "mode": status.st_mode, "mtime_ns": status.st_mtime_ns, "first_stamp": stamp_of(status)}


def _move_or_link(path: str, aside: str, change: int) -> bool:
    """The program's own removal must still find the file, so then only a link will do."""
    if change != _LEAVES and not os.access(os.path.dirname(path), os.W_OK):
        return False
    with suppress(OSError):
        os.link(path, aside, follow_symlinks=False)
        return True
    if change != _LEAVES:
        with suppress(OSError):
            os.rename(path, aside)
            return True
    return False
