"""What an address says: the item, its changes, its pin and its heat map."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from simloader.errors import InputError
from simloader.scenario.documents import load_example
from simloader.scenario.settings import parse_settings
from simloader.workspace.controls import CONTROLS, problem_text, spell
from simloader.workspace.item import Item, Pin

_TYPED_KINDS = ("number", "time", "size", "rate", "factor", "factors")
_HEAT_MAP_KEYS = ("across", "down", "across_values", "down_values", "measure")
_SEAL = "list"


class LinkedState(NamedTuple):
    changes: dict[str, Any]
    pinned: Pin | None
    heat_map: dict[str, str]

    @classmethod
    def of(cls, item: Item) -> "LinkedState":
        return cls(dict(item.changes), item.pinned, dict(item.heat_map))

    def give_to(self, item: Item) -> None:
        item.changes, item.pinned, item.heat_map = dict(self.changes), self.pinned, dict(self.heat_map)
        item.prefers_simulation |= self.needs_simulation

    @property
    def needs_simulation(self) -> bool:
        return bool(self.changes.keys() - {"gpu_price"})

    def spelled(self, subject: Mapping[str, str]) -> dict[str, str]:
        """`subject` names the item."""
        link = {**subject, **_spelled(self.changes), **self.heat_map}
        if pin := self.pinned:
            link["pinned"] = urlencode(
                {**({"example": pin.example} if pin.example else subject), **_spelled(pin.changes)}
            )
        return link

    def reads_like(self, other: "LinkedState") -> bool:
        return self.spelled({"file": ""}) == other.spelled({"file": ""})


def file_name(item: Item) -> str:
    """A scenario's own name, which survives a copy of its file."""
    return item.name if item.source.is_real or not item.has_model else item.source.model().name[:60]


def link_to(item: Item, list_key: str) -> dict[str, str]:
    """A file's content does not fit in a link, so a link only names it."""
    link = LinkedState.of(item).spelled({"example": item.example} if item.example else {"file": file_name(item)})
    link |= {} if item.example else {"item": item.id}
    return link | {_SEAL: _seal(link, list_key)}


def is_from_list(link: Mapping[str, Any], list_key: str) -> bool:
    """Whether this list made it, and nobody edited it. It then tells of a state that the item once had."""
    return link.get(_SEAL) == _seal(link, list_key)


def _seal(link: Mapping[str, Any], list_key: str) -> str:
    content = sorted((name, value) for name, value in link.items() if value and name != _SEAL)
    return hashlib.sha256(ascii((list_key, content)).encode()).hexdigest()[:8]


def state_in(link: Mapping[str, Any], item: Item, problems: list[str]) -> LinkedState:
    """What has to be left out is added to `problems`."""
    pin = None
    if pinned := dict(parse_qsl(link.get("pinned", ""), keep_blank_values=True)):
        if (example := pinned.get("example")) is not None:
            load_example(example)  # refuses an unknown name
        pin = Pin(_changes_in(pinned, problems), None if example == item.example else example)
    return LinkedState(_changes_in(link, problems), pin, {key: link[key] for key in _HEAT_MAP_KEYS if key in link})


def _spelled(changes: Mapping[str, Any]) -> dict[str, str]:
    return {name: spell(CONTROLS[name].kind, value) for name, value in changes.items()}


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
