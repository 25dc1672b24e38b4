"""The list of items. Nothing leaves it until it is removed, and that can be undone."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from simloader.errors import InputError
from simloader.scenario.documents import EXAMPLES, load_example
from simloader.workspace.background import Task
from simloader.workspace.item import Item
from simloader.workspace.list_folder import ListFolder
from simloader.workspace.sources import Example, MeasuredFolder, RecordingLoader, ScenarioFile, Source, TrainingLog

REMOVED_DAYS = 30
_LONGEST_NAME = 60


def _example(name: str) -> Item:
    return Item(name, name, Example(load_example(name)), name)


class ItemList:
    """All tabs share it. `sync` keeps it in `folder`. `boxes` hold what is typed for no item yet."""

    def __init__(self, folder: Path | None = None) -> None:
        self.key = secrets.token_hex(8)  # tells this list's links from others
        self.boxes: dict[str, Any] = {}
        self.examples = {name: _example(name) for name in EXAMPLES}
        self.failed_measurement = ""
        self.problems: list[str] = []  # of the last sync
        self.has_started = False  # what the command named has been opened
        self._folder = folder and ListFolder(folder)
        self._own: list[Item] = []
        self._lock = threading.RLock()
        self.sync()

    @property
    def own(self) -> list[Item]:
        """The newest first."""
        return [item for item in self._own if item.removed_s is None]

    @property
    def removed(self) -> list[Item]:
        """The last to go first."""
        return sorted((item for item in self._own if item.removed_s), key=lambda item: -(item.removed_s or 0))

    @property
    def items(self) -> list[Item]:
        return [*self.own, *self.examples.values()]

    @property
    def latest(self) -> Item:
        """The one that was added or changed last."""
        return max(self.items, key=lambda item: item.changed_s)

    @property
    def running(self) -> list[Task]:
        return [task for item in self._own for task in item.tasks if task.is_running]

    def find(self, item_id: str | None) -> Item | None:
        return next((item for item in self.items if item.id == item_id), None)

    def opened_from(self, file_stamp: str) -> Item | None:
        """It may have been removed."""
        return next((item for item in self._own if item.opened_from == file_stamp), None)

    def free_name(self, wanted: str) -> str:
        """Names only help people to tell items apart. Nothing is looked up by one."""
        wanted = wanted[-_LONGEST_NAME:].encode(errors="replace").decode()
        taken = {item.name for item in self._own}
        names = (wanted if number == 1 else f"{wanted} ({number})" for number in count(1))
        return next(name for name in names if name not in taken)

    def add(self, name: str, source: Source, path: str | None = None, **state: Any) -> Item:
        now_s = time.time()
        with self._lock:
            item = Item(secrets.token_hex(4), self.free_name(name), source, path, added_s=now_s, changed_s=now_s)
            self._own = [item := replace(item, **state), *self._own]
            self.sync()
        return item

    def add_copy(self, item: Item, remark: str, **state: Any) -> Item:
        """The same pipeline, for other changes."""
        source = ScenarioFile(item.source.model()) if item.example else item.source
        source = replace(source, boxes=dict(source.boxes)) if isinstance(source, TrainingLog) else replace(source)  # type: ignore[type-var]
        return self.add(f"{item.name}, {remark}", source, item.path, **state)

    def remove(self, item: Item) -> None:
        for task in item.tasks:
            task.stop()
        item.removed_s = time.time()

    def restore(self, item: Item) -> None:
        item.removed_s = None

    def delete_removed(self, older_than_s: float = 0.0) -> None:
        with self._lock:
            for item in self.removed:
                if time.time() - (item.removed_s or 0) >= older_than_s:
                    self._forget(item)
                    with self._problem_noted(f"{item.name} could not be deleted"):
                        if self._folder:
                            self._folder.delete(item)

    def fresh_example(self, name: str, disposable: dict[str, Any]) -> Item:
        """The example without changes. Any but the `disposable` ones live on in an item of their own."""
        item = self.examples[name]
        if item.changes and item.changes != disposable:
            self.add_copy(item, "as you changed it", changes=item.changes, pinned=item.pinned)
        item.changes, item.pinned = {}, None
        return item

    def other_loader(self, source: RecordingLoader, number: int) -> Item:
        """Each loader of a recording is an item, since changes and a pin mean something only for one."""
        for item in reversed(self.own):
            other = item.source
            if isinstance(other, RecordingLoader) and (other.recording_id, other.number) == (
                source.recording_id,
                number,
            ):
                return item
        return self.add(f"{source.name}, loader {number}", source.sibling(number))

    def sync(self) -> None:
        """Writes what changed here, and reads what another app changed. What fails is noted, and stays in memory."""
        with self._lock:
            self.problems = []
            self._drop_failed_measurements()
            if self._folder:
                with self._problem_noted("The list cannot be saved, and will be lost when the app stops"):
                    self._sync_with(self._folder)
            self.delete_removed(REMOVED_DAYS * 86_400)

    def _sync_with(self, folder: ListFolder) -> None:
        shared = folder.sync_list({"key": self.key, "boxes": dict(self.boxes)})
        self.key = shared["key"]
        self.boxes.update(shared["boxes"])
        for item_id in folder.ids_beyond({*self.examples, *(item.id for item in self._own)}):
            with self._problem_noted(f"{folder.path / item_id} cannot be read, and is left out of the list"):
                self._own = sorted([folder.read(item_id), *self._own], key=lambda item: -item.added_s)
        for item in (*self._own, *self.examples.values()):
            if isinstance(item.source, MeasuredFolder) and item.source.scenario is None:
                continue
            with self._problem_noted(f"{item.name} cannot be saved in {folder.path / item.id}"):
                if not folder.sync(item):
                    self._forget(item)

    def _forget(self, item: Item) -> None:
        self._own = [each for each in self._own if each is not item]
        if item.example:
            self.examples[item.id] = _example(item.id)

    def _drop_failed_measurements(self) -> None:
        for item in self._own:
            if isinstance(item.source, MeasuredFolder) and item.source.task and item.source.task.problem:
                self.failed_measurement = f"{item.name} was not measured. {item.source.task.problem}"
                self._forget(item)

    @contextmanager
    def _problem_noted(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            self.problems.append(f"{outcome}: {error}")
        except ValueError:
            self.problems.append(f"{outcome}: a file there is damaged, or from a later version.")
