"""Puts back what a trial changed, from its ledger. Doing so twice does no more than doing it once."""

import errno
import math
import os
import shutil
import stat
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from simloader.capture.trial import stash
from simloader.capture.trial.ledger import FILE, FOLDER, Entry, Ledger, stamp_of, status_of
from simloader.probe.trial.downloads import downloads_of

KEPT_FOLDER = "kept"
_LONGEST_SEARCH_S = 0.5
_LARGEST_DOUBTED_BYTES = 10**9
_WRITING_NS = 2 * 10**9  # within which a change surely belongs to the write that was announced
_MOST_NAMED = 100
Inodes = set[tuple[int, int]]


@dataclass
class Undone:
    """What became of a trial's files and processes."""

    restored: int = 0
    removed: int = 0
    downloads: int = 0
    both_kept: list[tuple[str, str]] = field(default_factory=list)  # a path, and where its other version lies
    unprotected: list[str] = field(default_factory=list)
    changed_unseen: list[str] = field(default_factory=list)  # by another process, or by native code of the program's
    hosts: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    is_traced: bool = True


@dataclass
class Circumstances:
    working_folder: str
    began_ns: int
    held: Inodes = field(default_factory=set)  # open for writing in the program, as it was stopped
    held_by_others: Inodes = field(default_factory=set)
    appended_by_others: Inodes = field(default_factory=set)  # beyond the program's own last write
    service_families: set[int] = field(default_factory=set)
    ended_ns: float = math.inf  # for a trial that is undone long after


def _present(path: str) -> os.stat_result | None:
    """None also behind a folder that has become a link: what lies there is another file."""
    folder = os.path.dirname(path)
    return status_of(path) if os.path.realpath(folder) == folder else None


class _Undoing:
    def __init__(self, ledger: Ledger, circumstances: Circumstances) -> None:
        self._ledger, self._seen = ledger, circumstances
        self.undone = Undone(hosts=sorted(ledger.hosts))
        self._left: set[str] = set()  # paths whose content stays

    def run(self) -> None:
        entries = sorted(self._ledger.entries.values(), key=lambda entry: entry.path)
        downloads = downloads_of(self._ledger, self._seen.held, self._seen.working_folder)
        self.undone.downloads, self._left = len(downloads), set(downloads)
        own = [entry for entry in entries if entry.path not in downloads and self._is_trials(entry)]
        for step, order in ((self._clear, own[::-1]), (self._bring_back, own)):
            for entry in order:
                try:
                    step(entry)
                except OSError:
                    self._left.add(entry.path)
                    self.undone.unprotected.append(entry.path)
        for entry in entries:
            for aside in (*entry.earlier, *([entry.aside] if entry.path in self._left else [])):
                self._keep(entry.path, self._found(aside))
        for entry in own[::-1]:
            if entry.was == FOLDER and entry.path not in self._left:
                with suppress(OSError):
                    os.chmod(entry.path, stat.S_IMODE(entry.mode))
        self._remove_stashes()
        self._restore_folder_times()

    def _is_trials(self, entry: Entry) -> bool:
        status, seen = _present(entry.path), self._seen
        if status is None or stat.S_ISDIR(status.st_mode):
            return bool(entry.was) or entry.owner not in seen.service_families
        inode = status.st_dev, status.st_ino
        is_theirs = inode in seen.held_by_others or (not entry.was and entry.owner in seen.service_families)
        is_later = status.st_mtime_ns > seen.ended_ns or not (inode in seen.held or entry.is_trials(status))
        if stamp_of(status) == entry.first_stamp and (is_theirs or is_later):
            return False  # It is as it was.
        if is_theirs or is_later:
            self._left.add(entry.path)
            if not is_theirs and not entry.aside:
                self.undone.changed_unseen.append(entry.path)
        return not (is_theirs or is_later)

    def _found(self, aside: str) -> str:
        rescued = os.path.join(self._ledger.folder, os.path.basename(aside))
        return next((each for each in (aside, rescued) if aside and os.path.lexists(each)), "")

    def _clear(self, entry: Entry) -> None:
        if (status := _present(entry.path)) is None:
            return
        if not stat.S_ISDIR(status.st_mode):
            if entry.was != FILE:
                os.unlink(entry.path)
                self.undone.removed += 1
        elif entry.was != FOLDER:
            for each in os.scandir(entry.path) if not os.path.ismount(entry.path) else ():
                if stat.S_ISSOCK(each.stat(follow_symlinks=False).st_mode):
                    os.unlink(each.path)
                elif each.path not in self._ledger.entries:
                    self.undone.changed_unseen.append(each.path)
            with suppress(OSError):  # It holds what stays.
                os.rmdir(entry.path)

    def _bring_back(self, entry: Entry) -> None:
        path, status = entry.path, _present(entry.path)
        if entry.was == FOLDER and status is None:
            os.mkdir(path)
        if entry.was != FILE:
            return
        if aside := self._found(entry.aside):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._put_back(entry, aside, status)
        elif entry.is_unprotected:
            if stamp_of(status) != entry.first_stamp:
                self.undone.unprotected.append(path)
            return
        status = os.lstat(path)
        if not stat.S_ISLNK(status.st_mode) and (status.st_mode, status.st_mtime_ns) != (entry.mode, entry.mtime_ns):
            with suppress(OSError):  # It is someone else's, or its mount keeps neither.
                os.chmod(path, stat.S_IMODE(entry.mode))
                os.utime(path, ns=(status.st_atime_ns, entry.mtime_ns))

    def _put_back(self, entry: Entry, aside: str, status: os.stat_result | None) -> None:
        path = entry.path
        is_in_place = status is not None and [status.st_ino] == (entry.first_stamp or [])[:1]
        if is_in_place and (not entry.is_copy or os.path.islink(path) or stash.has_same_content(aside, path)):
            os.unlink(aside)
            return
        if status is not None and self._is_in_doubt(entry, status):
            stash.copy_file(path, other := f"{aside}.trial")
            self._keep(path, other)
        self.undone.restored += 1
        if is_in_place:  # Its other names and its readers have this very inode.
            with open(aside, "rb") as old, open(path, "wb") as new:
                stash.copy_content(old.fileno(), new.fileno())
            os.unlink(aside)
            return
        try:
            os.replace(aside, path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            stash.copy_file(aside, path, math.inf)
            os.unlink(aside)

    def _is_in_doubt(self, entry: Entry, status: os.stat_result) -> bool:
        """Another process may have written to a file while the program kept it open, or before its end was noted."""
        inode = status.st_dev, status.st_ino
        is_shared = inode in self._seen.appended_by_others or (entry.is_database and inode in self._seen.held)
        is_late = (
            entry.writers
            and not entry.was_seen_open
            and inode not in self._seen.held
            and status.st_mtime_ns > entry.claimed_ns + _WRITING_NS
        )
        return bool(is_shared or (is_late and not entry.is_database)) and status.st_size < _LARGEST_DOUBTED_BYTES

    def _keep(self, path: str, aside: str) -> None:
        if aside:
            kept = os.path.join(os.path.dirname(aside), KEPT_FOLDER, os.path.basename(aside).removesuffix(".trial"))
            os.makedirs(os.path.dirname(kept), exist_ok=True)
            os.replace(aside, kept)
            self.undone.both_kept.append((path, kept))

    def _remove_stashes(self) -> None:
        asides = {os.path.basename(entry.aside) for entry in self._ledger.entries.values() if entry.aside}
        for folder in (*self._ledger.stashes, self._ledger.folder):
            with suppress(OSError):
                for name in os.listdir(folder):
                    if name.removesuffix(".part") in asides:
                        os.unlink(os.path.join(folder, name))
                if folder != self._ledger.folder:
                    os.rmdir(folder)

    def _restore_folder_times(self) -> None:
        """Where all that is in a folder is older than the trial."""
        for folder, mtime_ns in sorted(self._ledger.folder_times_ns.items(), reverse=True):
            with suppress(OSError), os.scandir(folder) as listing:
                if all(each.stat(follow_symlinks=False).st_mtime_ns < self._seen.began_ns for each in listing):
                    os.utime(folder, ns=(os.stat(folder).st_atime_ns, mtime_ns))

    def find_unseen_changes(self) -> None:
        """In the working folder, the nearest first and for a moment only: it may hold a whole data set."""
        folders, deadline_s = deque([self._seen.working_folder]), time.monotonic() + _LONGEST_SEARCH_S
        while folders and time.monotonic() < deadline_s:
            with suppress(OSError), os.scandir(folders.popleft()) as listing:
                for each in (each for each in listing if time.monotonic() < deadline_s):
                    if each.is_dir(follow_symlinks=False):
                        folders += [each.path] if not each.name.startswith((".", "simloader")) else []
                    elif each.path not in self._ledger.entries and self._is_new(each.stat(follow_symlinks=False)):
                        self.undone.changed_unseen.append(each.path)

    def _is_new(self, status: os.stat_result) -> bool:
        is_theirs = (status.st_dev, status.st_ino) in self._seen.held_by_others
        is_within = self._seen.began_ns < status.st_mtime_ns < min(self._seen.ended_ns, time.time_ns())
        return stat.S_ISREG(status.st_mode) and is_within and not is_theirs


def undo(ledger: Ledger, circumstances: Circumstances, own_folders: list[str]) -> Undone:
    """Nothing in `own_folders` is the program's."""
    ledger.catch_up()
    undoing = _Undoing(ledger, circumstances)
    undoing.run()
    undoing.find_unseen_changes()
    undone, own = undoing.undone, tuple(os.path.join(os.path.realpath(each), "") for each in own_folders)
    undone.changed_unseen = [path for path in dict.fromkeys(undone.changed_unseen) if not path.startswith(own)]
    del undone.changed_unseen[_MOST_NAMED:]
    return undone


def remove_folder(folder: str) -> None:
    """A trial's own, unless it keeps a version of some file."""
    for each in os.scandir(folder):
        if each.name != KEPT_FOLDER:
            shutil.rmtree(each.path) if each.is_dir(follow_symlinks=False) else os.unlink(each.path)
    with suppress(OSError):
        os.rmdir(folder)
