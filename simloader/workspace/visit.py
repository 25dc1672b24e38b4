"""One browser tab: which item it shows, and how it follows an address."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from simloader.errors import InputError, quote
from simloader.scenario.documents import load_example
from simloader.workspace.item import Item
from simloader.workspace.item_list import ItemList
from simloader.workspace.links import LinkedState, file_name, is_from_list, link_to, state_in
from simloader.workspace.opening import add_log, open_once
from simloader.workspace.sources import TrainingLog

_EXAMPLE_LOG = "2.10, 0, 0, 0.47, 0, 0, 0.50, 0"
_EXAMPLE_LOG_BOXES = {"step_time": "0.5 s", "batch_size": "2"}


class Visit:
    def __init__(self, items: ItemList) -> None:
        self.items = items
        self.draft = TrainingLog("", "")  # A log joins the list only once it can be read.
        self.just_removed: Item | None = None
        self._chosen = items.latest.id
        self._chosen_log = next((item.id for item in self.logs), None)
        # By item: the states that this tab has shown since another tab changed it. Back may return to these.
        self._history: dict[str, list[LinkedState]] = {}
        self._older: tuple[Item, LinkedState] | None = None

    @property
    def item(self) -> Item:
        return self.items.find(self._chosen) or self.items.items[0]

    def choose(self, item: Item) -> None:
        self._chosen, self.just_removed, self._older = item.id, None, None
        if isinstance(item.source, TrainingLog):
            self._chosen_log = item.id

    def remove(self, item: Item) -> None:
        self.items.remove(item)
        self.just_removed = item

    def restore(self, item: Item) -> None:
        self.items.restore(item)
        self.choose(item)

    @property
    def logs(self) -> list[Item]:
        return [item for item in self.items.own if isinstance(item.source, TrainingLog)]

    @property
    def log(self) -> Item | None:
        """The log that was chosen last, which its page shows even while the others show an example."""
        return self.items.find(self._chosen_log)

    @property
    def shown_log(self) -> TrainingLog:
        log = self.log
        return log.source if log and isinstance(log.source, TrainingLog) else self.draft

    def begin_log(self, draft: TrainingLog | None = None) -> None:
        self._chosen_log, self.draft = None, draft or TrainingLog("", "")

    def add_log(self, name: str, content: str | bytes, boxes: Mapping[str, str] | None = None) -> None:
        """It gets no other log's boxes, only those that were typed ahead of it."""
        ahead = {} if self.log else self.draft.boxes
        self.begin_log(TrainingLog(self.items.free_name(name), content, dict(ahead if boxes is None else boxes)))
        self._take_draft()

    def set_log_box(self, name: str, value: str) -> None:
        self.shown_log.boxes[name] = value.strip()
        if log := self.log:
            self.choose(log)
        elif self.draft.content:
            self._take_draft()

    def _take_draft(self) -> None:
        with suppress(InputError):  # Its page says what is wrong, and its boxes may mend that.
            item = add_log(self.items, self.draft)
            self.begin_log()
            self.choose(item)

    def paste_log(self, text: str) -> None:
        """Other text is another log."""
        if text.strip():
            self.add_log("pasted log", text)
        else:
            self.begin_log()

    def try_example_log(self) -> None:
        self.add_log("example log", _EXAMPLE_LOG, _EXAMPLE_LOG_BOXES)

    def link(self) -> dict[str, str]:
        """The address of what the tab shows now."""
        item = self.item
        state, earlier = LinkedState.of(item), self._own_history(item)
        item.last_shown = state
        self._history[item.id] = [*(each for each in earlier if each != state), state]
        return link_to(item, self.items.key)

    def _own_history(self, item: Item) -> list[LinkedState]:
        history = self._history.get(item.id, [])
        return history if history and history[-1] == item.last_shown else []

    def start(self, asked: Mapping[str, Any]) -> None:
        """Open what the command `asked` for. Only the first tab does, so that no later one undoes a change."""
        if not asked or self.items.has_started:
            return
        self.items.has_started = True
        self.choose(item := open_once(self.items, asked["source"], asked.get("name")))
        if isinstance(item.source, TrainingLog):  # Its flags say how the logged run was set up.
            item.source.boxes |= asked.get("settings", {})
        else:
            self._take(asked.get("settings", {}))

    def follow(self, link: Mapping[str, str]) -> None:
        """Show what the link names. Raises InputError for what is left out."""
        if "example" in link:
            load_example(link["example"])  # refuses an unknown name
            self.choose(self.items.examples[link["example"]])
        elif "file" in link or "item" in link:
            self.choose(self._named_by(link))
        self._take(link)

    def _named_by(self, link: Mapping[str, str]) -> Item:
        if known := self.items.find(link.get("item")):
            return known
        if removed := next((item for item in self.items.removed if item.id == link.get("item")), None):
            self.just_removed = removed
            raise InputError(f"This link is for {quote(removed.name)}, which was removed from the list.")
        # Earlier releases gave a recording or a log no name.
        name = link.get("file", "")
        for item in () if is_from_list(link, self.items.key) else self.items.own:
            if file_name(item) == name or (item.source.is_real and not name):
                return item
        subject = quote(name) if name else "a file of yours"
        raise InputError(f"This link is for {subject}, which is not open. Open it under Your pipeline.")

    def _take(self, link: Mapping[str, Any]) -> None:
        """A link's settings replace no changes, except this tab's own."""
        item, problems = self.item, list[str]()
        linked, present = state_in(link, item, problems), LinkedState.of(item)
        if linked.reads_like(present):
            pass
        elif is_from_list(link, self.items.key):
            if earlier := next(filter(linked.reads_like, self._own_history(item)), None):
                earlier.give_to(item)  # Back was pressed, and Forward leads here again.
            else:
                self._older = item, linked
        elif not any(present):
            linked.give_to(item)
        elif any(linked):
            self._open_copy(item, linked, "from a link" if {"example", "file"} & link.keys() else "with other settings")
        if problems:
            raise InputError("\n".join(["Part of this link was left out.", *problems]))

    @property
    def has_older_link(self) -> bool:
        """The address told of an earlier state of the item than the tab shows."""
        return self._older is not None and self._older[0] is self.item

    def open_older_link(self) -> None:
        if self._older:
            self._open_copy(*self._older, "from a link")

    def ignore_older_link(self) -> None:
        self._older = None

    def _open_copy(self, item: Item, state: LinkedState, remark: str) -> None:
        stamp = f"a copy of {item.id}"
        alike = (
            each for each in self.items.own if each.opened_from == stamp and state.reads_like(LinkedState.of(each))
        )
        settings = state._asdict() | {"prefers_simulation": state.needs_simulation}
        # It is not the user's latest work, on which the plain address opens.
        self.choose(
            next(alike, None) or self.items.add_copy(item, remark, opened_from=stamp, changed_s=0.0, **settings)
        )
