"""One browser tab: which item it shows, and its URL."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from simloader.errors import InputError, quote
from simloader.scenario.documents import EXAMPLES, load_example
from simloader.scenario.settings import parse_settings
from simloader.workspace.controls import CONTROLS, problem_text, spell
from simloader.workspace.item import Item, Pin
from simloader.workspace.item_list import ItemList
from simloader.workspace.opening import open_path
from simloader.workspace.sources import TrainingLog

_TYPED_KINDS = ("number", "time", "size", "rate", "factor", "factors")
_HEAT_MAP_KEYS = ("across", "down", "across_values", "down_values", "measure")
_EXAMPLE_LOG = "2.10, 0, 0, 0.47, 0, 0, 0.50, 0"
_EXAMPLE_LOG_BOXES = {"step_time": "0.5 s", "batch_size": "2"}


class Visit:
    def __init__(self, items: ItemList) -> None:
        self.items = items
        self._chosen = EXAMPLES[0]
        self._chosen_log = next((item.id for item in self.logs), None)
        self._next_log_boxes: dict[str, str] = {}

    @property
    def item(self) -> Item:
        return self.items.find(self._chosen) or self.items.items[0]

    def choose(self, item: Item) -> None:
        self._chosen = item.id
        if isinstance(item.source, TrainingLog):
            self._chosen_log = item.id

    @property
    def logs(self) -> list[Item]:
        return [item for item in self.items.own if isinstance(item.source, TrainingLog)]

    @property
    def log(self) -> Item | None:
        """The log that was chosen last, which its page shows even while the others show an example."""
        return self.items.find(self._chosen_log)

    @property
    def log_boxes(self) -> dict[str, str]:
        """The chosen log's, or those that the next one will get."""
        log = self.log
        return log.source.boxes if log and isinstance(log.source, TrainingLog) else self._next_log_boxes

    def begin_log(self) -> None:
        self._chosen_log, self._next_log_boxes = None, {}

    def add_log(self, name: str, content: str | bytes, boxes: Mapping[str, str] | None = None) -> None:
        """It gets no other log's boxes, only those that were typed ahead of it."""
        name = self.items.free_name(name)
        ahead = {} if self.log else self._next_log_boxes
        self.choose(self.items.add(name, TrainingLog(name, content, dict(ahead if boxes is None else boxes))))
        self._next_log_boxes = {}

    def paste_log(self, text: str) -> None:
        """Other text is another log. Only a paste that could never be read is mended in place."""
        source = self.log.source if self.log else None
        if not text.strip():
            self.begin_log()
        elif isinstance(source, TrainingLog) and isinstance(source.content, str) and source.was_never_readable:
            source.content = text
        else:
            self.add_log("pasted log", text)

    def try_example_log(self) -> None:
        self.add_log("example log", _EXAMPLE_LOG, _EXAMPLE_LOG_BOXES)

    def link(self) -> dict[str, str]:
        """A file's content does not fit in a link, so a link only names it and the list that holds it."""
        item = self.item
        link = _link_to(item, item.changes) | item.heat_map
        if pin := item.pinned:
            link["pinned"] = urlencode(_link_to(self.items.examples[pin.example] if pin.example else item, pin.changes))
        if self.items.own:
            link["list"] = self.items.key
        return link if item.example else link | {"item": item.id}

    def follow(self, link: Mapping[str, str], asked: Mapping[str, Any]) -> None:
        """Open what the link names, or else what the command `asked` for. Raises InputError for what is left out."""
        is_returning = link.get("list") == self.items.key
        settings = link or asked.get("settings", {})
        if "example" in link:
            self.choose(self._example(link["example"]))
        elif is_returning and (known := self.items.find(link.get("item"))):
            self.choose(known)
        elif asked and not is_returning:
            self.choose(open_path(self.items, asked["source"]))
            if isinstance(self.item.source, TrainingLog):  # Its flags say how the logged run was set up.
                self.item.source.boxes, settings = dict(asked.get("settings", {})), link
            # Earlier releases gave a recording or a log no name.
            names = {_file_name(self.item), *([""] if self.item.source.is_real else [])}
            if "file" in link and link["file"] not in names:
                raise _not_open(link["file"])
        elif "file" in link:
            raise _not_open(link["file"])
        if link != self.link():
            self._adopt(settings)

    def _example(self, name: str) -> Item:
        load_example(name)  # refuses an unknown name
        return self.items.examples[name]

    def _adopt(self, link: Mapping[str, Any]) -> None:
        item, problems = self.item, list[str]()
        item.heat_map = {key: link[key] for key in _HEAT_MAP_KEYS if key in link}
        item.changes, item.pinned = _changes_in(link, problems), None
        item.prefers_simulation |= bool(item.changes.keys() - {"gpu_price"})
        if pinned := dict(parse_qsl(link.get("pinned", ""), keep_blank_values=True)):
            other = self._example(pinned["example"]) if "example" in pinned else item
            item.pinned = Pin(_changes_in(pinned, problems), None if other is item else other.example)
        if problems:
            raise InputError("\n".join(["Part of this link was left out.", *problems]))


def _not_open(name: str) -> InputError:
    subject = quote(name) if name else "a file of yours"
    return InputError(f"This link is for {subject}, which is not open. Open it under Your pipeline.")


def _file_name(item: Item) -> str:
    """A scenario's own name, which survives a copy of its file."""
    return item.name if item.source.is_real or not item.has_model else item.source.model().name[:60]


def _link_to(item: Item, changes: Mapping[str, Any]) -> dict[str, str]:
    source = {"example": item.example} if item.example else {"file": _file_name(item)}
    return source | {name: spell(CONTROLS[name].kind, value) for name, value in changes.items()}


def _changes_in(link: Mapping[str, Any], problems: list[str]) -> dict[str, Any]:
    """Typed values are kept even if wrong, to be mended in their box. Other controls cannot hold a wrong one."""
    changes = {}
    for name, value in link.items():
        if name not in CONTROLS:
            continue
        try:
            is_typed = CONTROLS[name].kind in _TYPED_KINDS or name == "machine"
            parsed = value if is_typed else parse_settings({name: value})[name]
            changes[name] = parsed.name if name == "storage" else parsed
        except InputError as error:
            problems.append(problem_text(error))
    return changes
