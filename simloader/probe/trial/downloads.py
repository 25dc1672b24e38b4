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

from simloader.capture.trial.ledger import FETCH, MODEL_BUILT, SETUP, TRAINING, Entry, Ledger, status_of

_LARGE_BYTES = 2**24  # what setting up has written of this size is data, whoever reads it
_SMALL_BYTES = 2**20
# These libraries check each entry themselves, and may fill their caches in the middle of training.
_LIBRARY_CACHES = re.compile(
    r"/(?:torchinductor_[^/]*|\.triton|torch_extensions|\.cache/(?:huggingface|torch)|(?:models|datasets)--[^/]+--[^/]+)/"
)
_CACHE_VARIABLES = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_SETTINGS, _MAYBE_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini"), (".json", ".sh", ".py")


def _is_in_library_cache(path: str, working_folder: str) -> bool:
    """A user may keep a project in there too."""
    found = _LIBRARY_CACHES.search(path)
    named = (os.path.realpath(folder) for name in _CACHE_VARIABLES if (folder := os.environ.get(name)))
    roots = [*named, *([path[: found.end()]] if found else [])]
    return any(
        PurePath(path).is_relative_to(root) and not PurePath(working_folder).is_relative_to(root) for root in roots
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
    kept = {entry for entry in files.whole if _is_in_library_cache(entry.path, working_folder)}
    candidates = {entry for entry in files.whole - kept if entry.phase != TRAINING and "__pycache__" not in entry.path}
    wanted = {entry for entry in candidates if entry.is_wanted or entry.was_read}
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
    moved = [
        entry for entry in ledger.entries.values() if entry.aside and entry.phase < FETCH and not status_of(entry.path)
    ]
    for (folder, _), group in groups.items():
        size_bytes = sum(files.sizes_bytes[entry] for entry in group)
        is_large = size_bytes >= _LARGE_BYTES and all(entry.phase == SETUP for entry in group)
        is_sought = any(entry in wanted or entry in named for entry in group)
        is_runs = folder in of_run or _describes_run(group) or _marks_undone_work(group, folder, moved)
        if is_large or (is_sought and (size_bytes >= _SMALL_BYTES or not is_runs)):
            kept.update(group)
    return {entry.path for entry in kept}


def _describes_run(group: list[Entry]) -> bool:
    """Of small files: a run's settings, which a logger may well look for first, or what came with the model."""
    is_only_read = all(entry.path.endswith(_MAYBE_SETTINGS) and not entry.is_wanted for entry in group)
    return is_only_read or any(entry.path.endswith(_SETTINGS) or entry.phase == MODEL_BUILT for entry in group)


def _marks_undone_work(group: list[Entry], folder: str, moved: list[Entry]) -> bool:
    """Its maker also moved or removed files nearby. Those come back, so a mark of being done must not stay."""
    owners, top = {entry.owner for entry in group}, os.path.dirname(folder) + os.sep  # noqa: PTH120
    return any(entry.owner in owners and entry.path.startswith(top) for entry in moved)


def _may_be_data(unfinished: Entry, files: _Files) -> bool:
    """A log stays open, and is small."""
    is_log = unfinished.is_log or (unfinished.was_seen_open and files.sizes_bytes[unfinished] < _SMALL_BYTES)
    return not is_log and unfinished.phase < FETCH and "__pycache__" not in unfinished.path
