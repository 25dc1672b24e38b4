"""Tells whoever listens how much has been simulated, however deep in a search that happens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[int], None]  # gets the batches since its last call
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """An outer listener keeps its place."""
    token = _listener.set(_listener.get() or listener)
    try:
        yield
    finally:
        _listener.reset(token)


def note_batches(batches: int) -> None:
    if listener := _listener.get():
        listener(batches)
