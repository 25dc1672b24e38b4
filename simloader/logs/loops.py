"""Sorts lines by the rank and the loader that they speak of."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.log_layout import select
from simloader.logs.loop_accumulator import ALIKE, LoopAccumulator, LoopKey, joined
from simloader.trace.logged import MAX_TRACE_BATCHES, Logger, Loop
from simloader.trace.tables import Columns

HELD_LINES = 150_000
MAX_LOOPS = 2048
_DETAILED_LOOPS = 8
_BRIEF_WINDOWS = 500


class Loops:
    def __init__(self, stated: Mapping[str, tuple[int, ...]]) -> None:
        self._printed = stated
        self._kinds: dict[tuple[Logger, str], int] = {}
        self._lengths: dict[int, list[float]] = {}
        self._has_ranks: dict[int, bool] = {}
        self._held: list[Columns] = []
        self._held_lines = 0
        self._accumulators: dict[LoopKey, LoopAccumulator] = {}

    def kind(self, logger: Logger, phase: str) -> int:
        """The number by which lines name their logger and phase, in the column `kind`."""
        return self._kinds.setdefault((logger, phase), len(self._kinds))

    def add(self, lines: Columns) -> None:
        self._held.append(lines)
        self._held_lines += len(lines["wait"])
        if self._held_lines >= HELD_LINES:
            self._sort()

    def _sort(self) -> None:
        if not self._held_lines:
            return
        held, self._held, self._held_lines = joined(self._held), [], 0
        kinds = held.pop("kind")
        for (logger, phase), kind in self._kinds.items():
            if not (rows := kinds == kind).any():
                continue
            lines = held if rows.all() else select(held, rows)
            labels = self._labels(lines, kind)
            order = np.lexsort(labels)
            for group in np.split(order, np.flatnonzero(np.diff(labels[:, order]).any(axis=0)) + 1):
                key = LoopKey(logger, phase, *labels[:, group[0]].tolist())
                self._accumulator(key).add(lines if len(group) == len(order) else select(lines, group))

    def _labels(self, lines: Columns, kind: int) -> NDArray[np.int64]:
        absent = np.full(len(lines["wait"]), np.nan)
        length, loader, rank = lines.get("length", absent), lines.pop("loader", absent), lines.pop("rank", absent)
        # A number before each line that never comes again is no rank, but a line number or a step.
        if not self._has_ranks.setdefault(kind, len(np.unique(rank)) <= max(1, len(rank) // 2)):
            lines["counter"] = np.where(np.isfinite(lines.get("counter", absent)), lines.get("counter", absent), rank)
            rank = absent
        labels = np.nan_to_num(np.stack((length, loader, rank)), nan=-1).clip(-1, 1e15).astype(np.int64)
        known = self._lengths.setdefault(kind, [])
        distinct, places = np.unique(labels[0], return_inverse=True)
        for place, value in enumerate(distinct.tolist()):
            distinct[place] = next((other for other in known if abs(other - value) <= ALIKE * other), value)
            if distinct[place] not in known:
                known.append(value)
        labels[0] = distinct[places]
        return np.asarray(labels)

    def _accumulator(self, key: LoopKey) -> LoopAccumulator:
        if key not in self._accumulators:
            if len(self._accumulators) >= MAX_LOOPS:
                raise InputError(f"it mixes over {MAX_LOOPS:,} ranks and loaders. Keep the lines of a few, with grep.")
            is_detailed = key.rank <= 0 and sum(other.rank <= 0 for other in self._accumulators) < _DETAILED_LOOPS
            most_unmerged = MAX_TRACE_BATCHES if is_detailed or not self._accumulators else _BRIEF_WINDOWS
            self._accumulators[key] = LoopAccumulator(key, most_unmerged, self._printed)
        return self._accumulators[key]

    def finish(self) -> list["FoundLoop"]:
        self._sort()
        return [
            FoundLoop(
                key,
                accumulator.finish(),
                accumulator.logger,
                accumulator.lines,
                accumulator.fault,
                accumulator.uncounted_lines,
            )
            for key, accumulator in self._accumulators.items()
        ]


class FoundLoop(NamedTuple):
    key: LoopKey
    loop: Loop | None
    logger: Logger  # with the window that the log names
    lines: int
    fault: InputError | None
    uncounted_lines: int  # left out for want of a counter
