"""What the meter needs to know of a kind of feed: something from which the loop gets its batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

Method = Callable[..., Any]


class Wrappers(NamedTuple):
    """The meter's, for a feed to put around its iterator's methods."""

    around_start: Callable[[Method], Method]  # of the one that begins an epoch
    around_next: Callable[[Method], Method]  # of the one that gives a batch, or raises StopIteration
    iterating: Callable[[Any], None]  # to be told of a loader just before an epoch, if its settings can be replaced


class Feed(ABC):
    """The loop's waits for any feed are timed. Its `abilities`, from `trace.rows`, say what else can be done."""

    name: str  # as users know it
    abilities: tuple[str, ...] = ()

    @abstractmethod
    def hook(self, wrappers: Wrappers) -> None:
        """Through `patches`, which can undo it."""

    @abstractmethod
    def loader_of(self, iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        """The object that lasts from epoch to epoch, from the arguments of the call that begins one."""

    @abstractmethod
    def fields(self, loader: Any) -> dict[str, Any]:
        """Of its LoaderRow."""
