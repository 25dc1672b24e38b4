"""The runs in the list that can be set side by side."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from simloader.api.run import Run
from simloader.scenario.schema import Scenario
from simloader.workspace.example_stories import STORIES
from simloader.workspace.item import Item, Pin, changed
from simloader.workspace.sources import RecordingLoader


class Contender(NamedTuple):
    label: str
    subject: Callable[[], Run | Scenario | None]


def contenders_of(item: Item) -> dict[str, Contender]:
    """By a key that outlasts changes. The first is the earliest: what was recorded, or else what was pinned."""
    found = {}
    if isinstance(item.source, RecordingLoader) and item.source.is_real:
        found[f"{item.id} real"] = Contender(f"{item.label}, as it ran", item.real_run)
    label = f"{item.label}, simulated" if item.source.is_real else item.label
    if item.pinned and not item.pinned.example and not item.is_pinned_now:
        found[f"{item.id} pinned"] = Contender(f"{label}, pinned", item.pinned_scenario)
    if item.changes and item.pinned != Pin({}):
        found[f"{item.id} unchanged"] = Contender(f"{label}, unchanged", item.source.model)
    found[f"{item.id} now"] = Contender(f"{label}, with your changes" if item.changes else label, item.scenario)
    if item.example:
        story = STORIES[item.example]
        fixed = partial(changed, item.source.model(), story.fix)
        found[f"{item.id} fixed"] = Contender(f"{label}, with its fix", fixed)
    return found


def contenders(items: list[Item]) -> dict[str, Contender]:
    return {key: contender for item in items for key, contender in contenders_of(item).items()}


def first_pair(item: Item, items: list[Item]) -> tuple[str, str]:
    """A changed item against its own past, an example against its fix, and any other against its neighbour."""
    own, now = list(contenders_of(item)), f"{item.id} now"
    if item.changes.keys() - {"gpu_price"} or f"{item.id} pinned" in own:
        return next(key for key in own if not key.endswith(" real")), now
    if item.example:
        return now, f"{item.id} fixed"
    neighbours = [each for each in items if not each.example]  # the newest first
    if len(neighbours) < 2:
        return own[0], now
    place = min(neighbours.index(item), len(neighbours) - 2)
    after, before = (next(iter(contenders_of(each))) for each in neighbours[place : place + 2])
    return before, after
