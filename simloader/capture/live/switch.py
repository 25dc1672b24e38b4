"""Lets the program's own iterator give batches that come from elsewhere. The program keeps the object that it has."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any

from simloader.capture.journal import absorb, hide_frame
from simloader.capture.meter import worker_start
from simloader.capture.meter.feed import Method

# The attribute of an iterator that holds what gives its batches: a function of the iterator and of its own method
SOURCE = "_simloader_source"


class Switched(BaseException):
    """Raised while the loop asks for a batch, once its iterator has been given a source."""


class Director:
    """Chooses the iterators that get a source."""

    live_folder = ""

    def iterating(self, loader: Any) -> None:
        """Just before an epoch."""

    def starting(self, iterator: Any, loader: Any) -> None:
        """Before an iterator is built or reset."""

    def started(self, iterator: Any, loader: Any, began_s: float) -> None:
        """Just after iter(loader)."""


director: Director | None = None  # Only if there is one as torch is hooked can iterators be switched.


def _tell(event: Callable[[Director], None]) -> None:
    if director is not None and not worker_start.is_worker():
        try:
            event(director)
        except Exception as fault:
            absorb(fault, director.live_folder)


def iterating(loader: Any) -> None:
    _tell(lambda told: told.iterating(loader))


def around_start(original: Method) -> Method:
    def start(iterator: Any, loader: Any = None, *arguments: Any, **keywords: Any) -> Any:
        # Building an iterator resets it too, and a subclass calls its base.
        own, began_s = iterator.__dict__, monotonic()
        is_outermost = own.setdefault("_simloader_starting", began_s) is began_s
        try:
            if is_outermost:
                _tell(lambda told: told.starting(iterator, loader))
            answer = original(iterator, loader, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if is_outermost:
                del own["_simloader_starting"]
        if is_outermost:
            _tell(lambda told: told.started(iterator, loader, began_s))
        return answer

    return start


def around_next(original: Method) -> Method:
    def next_data(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        while True:
            source = iterator.__dict__.get(SOURCE)
            try:
                return original(iterator, *arguments, **keywords) if source is None else source(iterator, original)
            except Switched:
                continue
            except BaseException as error:
                hide_frame(error)
                raise

    return next_data
