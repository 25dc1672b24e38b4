"""Which of a trial's new files are finished downloads and caches, and so stay.

A file counts as one by what the program did: it looked for the file before making it, or read it afterwards. In doubt
a file goes, since making it again only costs time, and a checkpoint that stays is resumed from.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath

from simloader.capture.trial.ledger import FETCH, SETUP, TRAINING, Entry, Ledger, status_of

_LARGE_BYTES = 2**24  # what setting up has written of this size is data, whoever reads it
_SMALL_BYTES = 2**20
# These libraries check each entry themselves, and may fill their caches in the middle of training.
_LIBRARY_CACHES = re.compile(
    r"/(?:torchinductor_[^/]*|\.triton|torch_extensions|huggingface|torch/hub|torch/kernels|(?:models|datasets)--[^/]+)/"
)


def _is_named_cache(path: str, working_folder: str) -> bool:
    parts = PurePath(os.path.relpath(path, os.path.commonpath([path, working_folder]))).parts
    return any("cache" in part.lower() for part in parts)


class _Files:
    def __init__(self, ledger: Ledger, held: set[tuple[int, int]]) -> None:
        self.sizes_bytes: dict[Entry, int] = {}
        self.whole: set[Entry] = set()
        self.folders: set[str] = set()  # that the trial made
        for entry in ledger.entries.values():
            if entry.was or (status := status_of(entry.path)) is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                self.folders.add(entry.path)
                continue
            self.sizes_bytes[entry] = status.st_size
            has_moved_on = entry.phase < FETCH and (entry.was_read or (ledger.is_training and not entry.was_seen_open))
            is_closed = not entry.writers or entry.was_renamed or has_moved_on
            is_log = entry.is_log and status.st_size < _LARGE_BYTES
            if is_closed and not is_log and (status.st_dev, status.st_ino) not in held:
                self.whole.add(entry)

    def made_folders_around(self, path: str) -> Iterator[str]:
        while (path := os.path.dirname(path)) in self.folders:  # noqa: PTH120
            yield path


def downloads_of(ledger: Ledger, held: set[tuple[int, int]], working_folder: str) -> set[str]:
    """`held` are the files that the program had open for writing as it was stopped."""
    files = _Files(ledger, held)
    kept = {entry for entry in files.whole if _LIBRARY_CACHES.search(entry.path)}
    candidates = {entry for entry in files.whole - kept if entry.phase != TRAINING and "__pycache__" not in entry.path}
    wanted = {entry for entry in candidates if entry.is_wanted}
    others = files.sizes_bytes.keys() - candidates - kept
    if not ledger.is_training and any(_may_be_data(entry, files) for entry in others):
        # Half of an unpacked archive would pass for the whole.
        return {entry.path for entry in kept | wanted}
    named = {entry for entry in candidates if _is_named_cache(entry.path, working_folder)}
    of_run = {folder for entry in others if entry.phase != FETCH for folder in files.made_folders_around(entry.path)}
    kept |= {entry for entry in wanted | named if entry.phase == FETCH}
    # Files that were made together stay or go together, since the program may take one as the sign of all.
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in (entry for entry in candidates if entry.phase < FETCH):
        own = [folder for folder in files.made_folders_around(entry.path) if folder not in of_run]
        folder = os.path.dirname(entry.path)  # noqa: PTH120
        groups[
            (own[-1], "") if own else (folder, "" if folder in of_run else PurePath(entry.path).suffix or entry.path)
        ].append(entry)
    for (folder, _), group in groups.items():
        is_sought = any(entry in wanted or entry in named for entry in group)
        size_bytes = sum(files.sizes_bytes[entry] for entry in group)
        is_large = size_bytes >= _LARGE_BYTES and all(entry.phase == SETUP for entry in group)
        if is_large or (is_sought and (folder not in of_run or size_bytes >= _SMALL_BYTES)):
            kept.update(group)
    return {entry.path for entry in kept}


def _may_be_data(unfinished: Entry, files: _Files) -> bool:
    """A log stays open, and is small."""
    is_log = unfinished.is_log or (unfinished.was_seen_open and files.sizes_bytes[unfinished] < _SMALL_BYTES)
    return not is_log and unfinished.phase < FETCH and "__pycache__" not in unfinished.path
