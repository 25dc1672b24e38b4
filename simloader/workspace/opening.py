"""From a path or an upload to items. This never runs code, and a file that is refused adds nothing."""

import io
import os
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from simloader.api.logged_run import event_files, looks_like_scenario
from simloader.api.opening import open_run
from simloader.api.recorded_run import is_recording
from simloader.errors import InputError
from simloader.scenario.documents import EXAMPLES, parse_scenario
from simloader.scenario.limits import MAX_FILE_BYTES
from simloader.trace.rows import MANIFEST
from simloader.workspace.item import Item
from simloader.workspace.item_list import ItemList
from simloader.workspace.sources import RecordingLoader, ScenarioFile, TrainingLog
from simloader.workspace.unpacking import Member, archive_members, unpack_recordings

_HEAD_BYTES = 65_536
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")


class UnreadLogError(InputError):
    """The boxes of the page for logs may yet make `log` readable."""

    def __init__(self, error: InputError, log: TrainingLog) -> None:
        super().__init__(error.problem, error.key, error.mended_by)
        self.log = log


def add_log(items: ItemList, log: TrainingLog) -> Item:
    try:
        log.real_run()
    except InputError as error:
        raise UnreadLogError(error, log) from None
    return items.add(log.name, log)


def file_stamp(path: str | Path) -> str:
    """Another once the file or the recording has been written anew."""
    whole = Path(path).expanduser().resolve()
    files = [whole, *whole.rglob("*.jsonl"), *event_files(whole)] if whole.is_dir() else [whole]
    return f"{max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)} {whole!a}"


def open_once(items: ItemList, path: str, name: str | None = None) -> Item:
    """A file that is in the list already, unchanged, keeps its item."""
    known = items.opened_from(stamp := file_stamp(path))
    item = known or open_path(items, path)
    if not (known or item.example):
        item.opened_from, item.name = stamp, items.free_name(name) if name else item.name
    items.restore(item)
    item.changed_s = time.time()
    return item


def typed_path(text: str) -> str:
    """Without the quotes that a file manager's "Copy as path" adds."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in _QUOTES and not os.path.lexists(text) else text


def open_path(items: ItemList, text: str) -> Item:
    if not (named := typed_path(text)):
        raise InputError("Type the path of a file or a recording first.")
    path = Path(os.path.expanduser(named))  # noqa: PTH111
    is_file, is_folder = os.path.isfile(path), os.path.isdir(path)  # noqa: PTH112, PTH113
    if is_file and path.name == MANIFEST and is_recording(path.parent):
        return _add_recordings(items, [RecordingLoader.opened(path.parent.resolve().name, path.parent)])
    if is_folder and is_recording(path):
        return _add_recordings(items, [RecordingLoader.opened(path.resolve().name, path)])
    if named in EXAMPLES and not is_file:
        return items.examples[named]
    if is_folder and event_files(path):
        return add_log(items, TrainingLog(path.resolve().name, path))
    if is_folder and any(path.glob("*/*tfevents*")):
        open_run(path)  # says which of its folders to name
    if is_folder:
        raise InputError(f"{named} is a folder, but no recording. If it holds data, use “Measure a folder”.")
    if not is_file:
        raise InputError(f"There is no file or recording at {named}. Check the path.")
    try:
        with path.open("rb") as stream:
            return _open_stream(items, path.name, stream, named) or add_log(items, TrainingLog(path.name, path))
    except OSError as error:
        raise InputError(f"Cannot read {named}: {error.strerror}. Check the path.") from None


def open_upload(items: ItemList, name: str, content: bytes) -> Item:
    if name == MANIFEST:
        raise InputError(
            f"{MANIFEST} only marks a recording, whose figures are in the folders beside it. "
            "Upload the whole folder or a zip of it, or type this file's path."
        )
    return _open_stream(items, name, io.BytesIO(content)) or add_log(items, TrainingLog(name, content))


def open_uploaded_folder(items: ItemList, files: Iterable[Member]) -> Item:
    if not (found := _add_unpacked(items, "the uploaded folder", files)):
        raise InputError("The uploaded folder holds no recording. Choose the one that simloader record wrote.")
    return found


def _open_stream(items: ItemList, name: str, stream: IO[bytes], path: str | None = None) -> Item | None:
    """None for what can only be a log."""
    if found := _add_unpacked(items, name, archive_members(stream)):
        return found
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    if not looks_like_scenario(head, name):
        return None
    scenario = parse_scenario(head + stream.read(MAX_FILE_BYTES - len(head)), path or name)
    return items.add(name, ScenarioFile(scenario), path)


def _add_unpacked(items: ItemList, label: str, files: Iterable[Member]) -> Item | None:
    """The list makes its own copies, so nothing temporary outlasts this."""
    with TemporaryDirectory(prefix="simloader-") as unpacked:
        root = Path(unpacked).resolve()
        try:
            found = unpack_recordings(files, root, label)
            recordings = [RecordingLoader.opened(label if folder == root else folder.name, folder) for folder in found]
        except InputError as error:
            raise InputError(str(error).replace(str(root), label)) from None
        return _add_recordings(items, recordings) if recordings else None


def _add_recordings(items: ItemList, sources: list[RecordingLoader]) -> Item:
    added = [items.add(source.name, source) for source in reversed(sources)]
    return added[-1]
