"""Reads the stacks of threads that are running.

CPython keeps a bare pointer to a frame while it reads it. If the GIL goes to that frame's thread meanwhile, the frame
may return, and the process crashes. Two things let the GIL go there: a garbage collection, which before Python 3.12
any new object can start, and the freeing of a tensor.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from functools import partial
from itertools import accumulate, compress, repeat, takewhile
from operator import attrgetter, methodcaller
from types import FrameType
from typing import Any, Generic, TypeVar

_call = methodcaller("__call__")
_code_of, _offset_of, _position_of = attrgetter("f_code"), attrgetter("f_lasti"), attrgetter("f_lasti", "f_lineno")
_MOST_STACKS = 4096
Meaning = TypeVar("Meaning")
Position = tuple[int, int]  # of a frame: the offset in its code, and its line
_OWN_HOLDERS = next(map(sys.getrefcount, {object(): None}))  # of a key that only its dictionary holds


def _without_collection(builtin: Callable[[], Any]) -> Any:
    """All four steps run in C, one after the other, so the program's threads never find their collector off."""
    was_on: list[bool] = []
    note = partial(was_on.extend, map(_call, [gc.isenabled]))
    restore: Callable[[], object] = partial(list, map(_call, compress([gc.enable], was_on)))
    try:
        return list(map(_call, (note, gc.disable, builtin, restore)))[2]
    except BaseException:
        restore()
        raise


def other_tops() -> dict[int, FrameType]:
    """The innermost frame of every other thread."""
    tops: dict[int, FrameType] = _without_collection(sys._current_frames)
    # Holding this very frame would make a cycle, which keeps the caller's iterator and its workers alive.
    del tops[threading.get_ident()]
    return tops


def stack_of(top: FrameType | None) -> list[FrameType]:
    """From the outermost frame inwards. A thread that has ended has no frame."""
    if top is None:
        return []
    callers = takewhile(bool, accumulate(repeat("f_back"), getattr, initial=top))
    frames: list[FrameType] = _without_collection(partial(list, callers))
    return frames[::-1]


class StackCache(Generic[Meaning]):
    """Works out what a stack means only once. The thread that is sampled stands still while that is done."""

    def __init__(self) -> None:
        # Hashing code is slow, so the keys have ids, and the values keep alive what those stand for.
        self._known: dict[tuple[int, ...], tuple[Meaning, list[Any]]] = {}

    def meaning_of(
        self, frames: list[FrameType], work_out: Callable[[list[FrameType], list[Position]], Meaning], *others: Any
    ) -> Meaning:
        """`others` are the objects on which it depends as well."""
        objects = [*map(_code_of, frames), *others]
        if (known := self._known.get((*map(id, objects), *map(_offset_of, frames)))) is None:
            if len(self._known) > _MOST_STACKS:
                self._known = {}
            # The thread may move on at any moment, so the key and the meaning must come from one reading.
            positions = [(offset, line or 0) for offset, line in list(map(_position_of, frames))]
            key = (*map(id, objects), *(offset for offset, _ in positions))
            known = self._known[key] = work_out(frames, positions), objects
        return known[0]


class Selves:
    """The `self` of frames. Reading a frame's locals a second time would free what the first reading copied."""

    def __init__(self) -> None:
        self._known: dict[FrameType, Any] = {}

    def of(self, frame: FrameType) -> Any:
        if frame not in self._known:
            self._known[frame] = _without_collection(partial(getattr, frame, "f_locals")).get("self")
        return self._known[frame]

    def forget_returned(self) -> None:
        """They hold the program's samples. A frame that runs, or a generator's that waits, has another holder."""
        while self._known:
            holders = list(map(sys.getrefcount, self._known))
            if min(holders) > _OWN_HOLDERS:
                return
            # A frame that has returned holds its caller's, which goes in the next round.
            self._known = dict(compress(self._known.items(), (count > _OWN_HOLDERS for count in holders)))
