"""What commands keep for each working folder. It lies in the user's own data folder, and never in the program's."""

import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from simloader.files import atomic_write
from simloader.scenario.schema import Scenario
from simloader.trace.rows import MANIFEST

_SCENARIO = "scenario.json"
_RECORDING = "recording"
_MOST_BYTES = 10**9
_MOST_ENTRIES = 200  # files and recordings, of all working folders
_IN_USE_S = 3600.0  # what was written since may belong to a run that goes on
_LONGEST_NAME = 24
_PRIVATE = 0o600


def _root() -> Path:
    return user_data_path("simloader", appauthor=False) / "kept"


def app_list_folder() -> Path:
    """Beside what commands keep, and so never pruned."""
    return _root().with_name("app")


def _folder() -> Path:
    working = Path.cwd()
    name = re.sub(r"[^\w-]", "_", working.name, flags=re.ASCII)[:_LONGEST_NAME]
    return _root() / f"{name}-{hashlib.sha256(os.fsencode(working)).hexdigest()[:8]}"


def _age_and_size(entry: Path) -> tuple[float, int]:
    statuses = [path.lstat() for path in (entry, *(() if entry.is_symlink() else entry.rglob("*")))]
    return time.time() - max(each.st_mtime for each in statuses), sum(each.st_size for each in statuses)


def _make_room() -> None:
    """The oldest go first."""
    entries = {}
    for entry in _root().glob("*/*"):
        with suppress(OSError):  # Another command may be making room too.
            if not entry.parent.is_symlink():
                entries[entry] = _age_and_size(entry)
    total_bytes = 0
    for count, entry in enumerate(sorted(entries, key=entries.__getitem__), 1):
        age_s, size_bytes = entries[entry]
        total_bytes += size_bytes
        if (total_bytes > _MOST_BYTES or count > _MOST_ENTRIES) and age_s > _IN_USE_S:
            with suppress(OSError):
                (shutil.rmtree if entry.is_dir() and not entry.is_symlink() else Path.unlink)(entry)
                entry.parent.rmdir()


def _place(name: str) -> Path:
    _make_room()
    for folder in (_root(), _folder()):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _folder() / name


def keep_text(name: str, text: str) -> Path:
    """In place of the last of that name. Raises OSError or InputError where nothing can be written."""
    with atomic_write(path := _place(name), force=True) as draft:
        draft.touch(_PRIVATE)
        draft.write_text(text, encoding="utf-8", errors="replace")
    return path


def keep_scenario(scenario: Scenario) -> Path:
    scenario.save(path := _place(_SCENARIO), force=True)
    path.chmod(_PRIVATE)
    return path


def new_recording_path() -> Path:
    """Nothing is there yet. Runs that share a working folder each get their own."""
    return _place(f"{_RECORDING}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def name_of_measurement(path: Path) -> str:
    """Kept files are all named alike, so the app's list goes by their working folder and their time."""
    return f"{Path.cwd().name}, {time.strftime('%b %d %H:%M', time.localtime(path.stat().st_mtime))}"


def last_measured() -> Path | None:
    """The newest scenario or recording of this working folder."""
    with suppress(OSError):
        marks = [*_folder().glob(_SCENARIO), *_folder().glob(f"{_RECORDING}-*/{MANIFEST}")]
        if newest := max(marks, key=lambda path: path.stat().st_mtime, default=None):
            return newest.parent if newest.name == MANIFEST else newest
    return None
