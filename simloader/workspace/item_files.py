"""An item's folder: a copy of its scenario, recording or log, and `item.json` for what was done with it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import BaseModel

from simloader.api.logged_run import event_files
from simloader.files import atomic_write
from simloader.masking import mask
from simloader.scenario.documents import EXAMPLES, parse_scenario
from simloader.scenario.saving import dump_scenario
from simloader.trace.rows import MANIFEST
from simloader.workspace.controls import CONTROLS
from simloader.workspace.item import Item, Pin
from simloader.workspace.sources import (
    MOST_LOG_BYTES,
    MeasuredFolder,
    RecordingLoader,
    ScenarioFile,
    Source,
    TrainingLog,
)
from simloader.workspace.validation import Validation

STATE = "item.json"
_SCENARIO, _RECORDING, _LOG, _PASTED = "scenario.json", "recording", "log", "pasted.log"
_VALIDATION = "validation-"


class SourceEntry(BaseModel):
    """What the copy itself does not tell."""

    kind: Literal["Example", "Scenario", "Folder", "Recording", "Log"]
    name: str = ""
    path: str | None = None  # of the measured folder, of a log too large to copy, or an example's name
    loader: int = 0
    recording_id: str = ""
    is_calibrated: bool = False


class ItemState(BaseModel):
    version: Literal[1] = 1
    name: str
    source: SourceEntry
    opened_from: str = ""
    added_s: float = 0.0
    changed_s: float = 0.0
    removed_s: float | None = None
    changes: dict[str, Any] = {}
    pinned: Pin | None = None
    prefers_simulation: bool = False
    boxes: dict[str, Any] = {}
    log_boxes: dict[str, Any] = {}
    heat_map: dict[str, str] = {}


_PLAIN = ("name", "opened_from", "added_s", "changed_s", "removed_s", "pinned", "prefers_simulation")


def write_private(path: Path, text: str) -> None:
    with atomic_write(path, force=True) as draft:
        draft.touch(0o600)
        draft.write_text(text, encoding="utf-8", errors="replace")


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """Yields a draft, which becomes `path` only once it is whole."""
    with TemporaryDirectory(prefix=".", dir=path.parent) as parent:
        (draft := Path(parent, path.name)).mkdir()
        yield draft
        for each in (draft, *draft.rglob("*")):
            each.chmod(0o700 if each.is_dir() else 0o600)
        draft.rename(path)


def _copy(files: list[Path], root: Path, copy: Path) -> None:
    for file in files:
        (target := copy / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def _copy_log(log: TrainingLog, folder: Path) -> str | None:
    """Returns the path of one that is too large."""
    if isinstance(log.content, str):
        write_private(folder / _PASTED, mask(log.content))
    elif isinstance(log.content, bytes):
        (folder / _LOG).write_bytes(log.content)
    else:
        files = event_files(log.content) if log.content.is_dir() else [log.content]
        if sum(file.stat().st_size for file in files) > MOST_LOG_BYTES:
            return str(log.content.absolute())
        _copy(files, log.content, folder / _LOG)
    return None


def _copy_source(item: Item, folder: Path) -> SourceEntry:
    source = item.source
    if isinstance(source, TrainingLog):
        return SourceEntry(kind="Log", name=source.name, path=_copy_log(source, folder))
    if isinstance(source, RecordingLoader):
        root = source.folder
        _copy([root / MANIFEST, *root.rglob("*.jsonl")], root, folder / _RECORDING)
        known = {"loader": source.number, "recording_id": source.recording_id, "is_calibrated": source.is_calibrated}
        return SourceEntry.model_validate({"kind": "Recording", "name": source.name} | known)
    write_private(folder / _SCENARIO, dump_scenario(source.model()))
    if isinstance(source, MeasuredFolder):
        return SourceEntry(kind="Folder", path=source.folder)
    return SourceEntry(
        kind="Example" if item.example else "Scenario", path=item.path if item.path in EXAMPLES else None
    )


def write_item(item: Item, folder: Path) -> ItemState:
    with _new_folder(folder) as draft:
        state = state_of(item, _copy_source(item, draft))
        write_private(draft / STATE, state.model_dump_json(indent=2))
    if isinstance(item.source, RecordingLoader):
        item.source.folder = folder / _RECORDING
    return state


def _read_source(entry: SourceEntry, folder: Path) -> Source:
    if entry.kind == "Recording":
        return RecordingLoader(entry.name, folder / _RECORDING, entry.loader, entry.is_calibrated, entry.recording_id)
    if entry.kind == "Log":
        if (folder / _PASTED).exists():
            return TrainingLog(entry.name, (folder / _PASTED).read_text(encoding="utf-8"))
        return TrainingLog(entry.name, Path(entry.path or folder / _LOG))
    scenario = parse_scenario((folder / _SCENARIO).read_bytes(), _SCENARIO)
    return MeasuredFolder(entry.path or "", scenario) if entry.kind == "Folder" else ScenarioFile(scenario)


def read_item(folder: Path, state: ItemState) -> Item:
    source = _read_source(state.source, folder)
    # The file that was opened may have changed since, so a command names the copy.
    path = (state.source.path or str(folder / _SCENARIO)) if isinstance(source, ScenarioFile) else None
    apply_state(item := Item(folder.name, state.name, source, path), state)
    return item


def state_of(item: Item, source: SourceEntry) -> ItemState:
    log_boxes = item.source.boxes if isinstance(item.source, TrainingLog) else {}
    plain = {name: getattr(item, name) for name in (*_PLAIN, "changes", "boxes", "heat_map")}
    return ItemState(source=source, log_boxes=log_boxes, **plain)


def apply_state(item: Item, state: ItemState) -> None:
    for name in _PLAIN:
        setattr(item, name, getattr(state, name))
    item.changes = {name: value for name, value in state.changes.items() if name in CONTROLS}
    item.boxes, item.heat_map, item.last_shown = dict(state.boxes), dict(state.heat_map), None
    if isinstance(item.source, TrainingLog):
        item.source.boxes = dict(state.log_boxes)


def sync_validations(item: Item, folder: Path) -> None:
    """They never change, so each is only written or read once."""
    kept = {path.name.removeprefix(_VALIDATION): path for path in folder.glob(f"{_VALIDATION}*")}
    for key in item.validations.keys() - kept.keys():
        with _new_folder(folder / f"{_VALIDATION}{key}") as draft:
            for name, text in item.validations[key].files().items():
                write_private(draft / name, text)
    for key in kept.keys() - item.validations.keys():
        item.validations[key] = Validation.read(kept[key])
