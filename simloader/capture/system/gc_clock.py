"""The time that Python's garbage collector has taken in this process."""

from __future__ import annotations

import gc
from collections.abc import Callable
from time import monotonic

from simloader.capture import patches

_clock_s = [0.0, 0.0]  # of the collections that have ended, and since when one is under way


def _note(phase: str, _: object, clock_s: list[float] = _clock_s, now_s: Callable[[], float] = monotonic) -> None:
    """The defaults outlive this module's globals, which Python clears before its last collections."""
    if phase == "start":
        clock_s[1] = now_s()
    elif clock_s[1]:
        clock_s[:] = clock_s[0] + now_s() - clock_s[1], 0.0


def start() -> None:
    if _note not in gc.callbacks:
        gc.callbacks.append(_note)
        patches.on_restore(lambda: gc.callbacks.remove(_note) if _note in gc.callbacks else None)


def total_s() -> float:
    ended_s, since_s = _clock_s
    return ended_s + (monotonic() - since_s if since_s else 0.0)
