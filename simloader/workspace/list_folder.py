"""The list on disk, with a folder for each item. Several apps may share it: each writes only what it changed."""

import json
import shutil
import time
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from simloader.workspace import item_files
from simloader.workspace.item import Item
from simloader.workspace.item_files import STATE, ItemState, SourceEntry, write_private

_LIST = "list.json"
_ABSENT = object()


def merged(base: Any, mine: Any, theirs: Any) -> Any:
    """Both sides' changes to `base`. Where they changed the same value, mine is the later."""
    if not all(isinstance(each, dict) for each in (base, mine, theirs)):
        return theirs if mine == base else mine
    values = {key: merged(*(each.get(key, _ABSENT) for each in (base, mine, theirs))) for key in theirs | mine}
    return {key: value for key, value in values.items() if value is not _ABSENT}


class ListFolder:
    """Its methods raise OSError, or ValueError for a file that is damaged or cannot be written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # As they were last read or written
        self._states: dict[str, ItemState] = {}
        self._list: dict[str, Any] | None = None

    def sync_list(self, mine: dict[str, Any]) -> dict[str, Any]:
        """For what belongs to no item."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)
        try:
            theirs = json.loads((self.path / _LIST).read_bytes())
        except (FileNotFoundError, ValueError):  # It holds only a form's boxes, which are not worth a message.
            theirs = None
        is_whole = isinstance(theirs, dict) and theirs.keys() == mine.keys()
        self._list = merged(self._list or mine, mine, theirs) if is_whole else mine
        if self._list != theirs:
            write_private(self.path / _LIST, json.dumps(self._list))
        return self._list

    def ids_beyond(self, known: Container[str]) -> Iterator[str]:
        return (file.parent.name for file in self.path.glob(f"[!.]*/{STATE}") if file.parent.name not in known)

    def _read_state(self, item_id: str) -> ItemState | None:
        try:
            return ItemState.model_validate_json((self.path / item_id / STATE).read_bytes())
        except FileNotFoundError:
            return None

    def read(self, item_id: str) -> Item:
        state = ItemState.model_validate_json((self.path / item_id / STATE).read_bytes())
        item = item_files.read_item(self.path / item_id, state)
        self._states[item_id] = state
        return item

    def sync(self, item: Item) -> bool:
        """False if its folder was deleted meanwhile."""
        folder, base, theirs = self.path / item.id, self._states.get(item.id), self._read_state(item.id)
        if base and not theirs:
            del self._states[item.id]
            return False
        if base is None and not item.example:
            self._states[item.id] = item_files.write_item(item, folder)
            return True
        base = base or ItemState(name=item.name, source=SourceEntry(kind="Example", path=item.path))
        if item_files.state_of(item, base.source) != base:
            item.changed_s = time.time()
        mine = item_files.state_of(item, base.source)
        if theirs is None:  # an example, which has a folder only once it was changed
            if mine != base:
                self._states[item.id] = item_files.write_item(item, folder)
            return True
        state = ItemState(**merged(*(each.model_dump() for each in (base, mine, theirs))))
        if state != mine:
            item_files.apply_state(item, state)
        if state != theirs:
            write_private(folder / STATE, state.model_dump_json(indent=2))
        self._states[item.id] = state
        item_files.sync_validations(item, folder)
        return True

    def delete(self, item: Item) -> None:
        if self._states.pop(item.id, None):
            shutil.rmtree(self.path / item.id)
