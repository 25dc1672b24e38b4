"""Sorts lines by the logger, the loader and the rank that they speak of."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.clocked_loop import ClockedLoop
from simloader.logs.loggers import BAR_FIGURES, STEP_LINES, TQDM
from simloader.logs.passes import ALIKE, column, count, has, joined, select, ticks_s
from simloader.logs.timed_loop import TimedLoop
from simloader.scenario.units import format_seconds
from simloader.trace.logged import MAX_TRACE_BATCHES, Logger, Loop
from simloader.trace.tables import Columns

HELD_LINES = 150_000
MAX_LOOPS = 2048
_LEAST_LINES = 64  # to learn a loop's layout from
_DETAILED_LOOPS = 8
_BRIEF_WINDOWS = 500
_LEAST_CLOCK_S = 2.0  # lines with timestamps closer than this were written out afterwards
_MORE_THAN_CLOCK = 1.25


class LoopKey(NamedTuple):
    logger: Logger
    phase: str
    length: int  # -1 for what the lines do not give
    loader: int
    rank: int


class FoundLoop(NamedTuple):
    """A fault in a loop's lines matters only if this turns out to be the loop."""

    key: LoopKey
    logger: Logger  # as its lines turned out
    loop: Loop | None
    fault: InputError | None
    lines: int
    uncounted_lines: int  # left out for want of a counter


def overruled(wait_s: float, clock_s: float) -> str | None:
    """Why a figure that is only named like a wait is none, if the log's clock shows that."""
    if clock_s < _LEAST_CLOCK_S or wait_s <= _MORE_THAN_CLOCK * clock_s + _LEAST_CLOCK_S:
        return None
    return (
        f"A figure that is named like a wait adds up to {format_seconds(wait_s)} in {format_seconds(clock_s)} by the "
        "log's own clock, so it is not the loop's wait in seconds, and was left out. If it is in another unit, say so "
        "as in --wait-field data_time:ms."
    )


class Loops:
    def __init__(self, stated: Mapping[str, tuple[int, ...]], is_wait_named: bool) -> None:
        self.overruled: dict[LoopKey, str] = {}
        self._stated, self._is_wait_named = stated, is_wait_named
        self._kinds: dict[tuple[Logger, str], int] = {}
        self._lengths: dict[int, list[float]] = {}
        self._has_ranks: dict[int, bool] = {}
        self._unsorted: list[Columns] = []
        self._held: dict[LoopKey, list[Columns]] = {}
        self._lines: dict[LoopKey, int] = {}
        self._readers: dict[LoopKey, TimedLoop | ClockedLoop] = {}
        self._faults: dict[LoopKey, InputError] = {}

    def kind(self, logger: Logger, phase: str) -> int:
        """The number by which lines name their logger and phase, in the column `kind`."""
        return self._kinds.setdefault((logger, phase), len(self._kinds))

    def add(self, lines: Columns) -> None:
        self._unsorted.append(lines)
        if sum(map(count, self._unsorted)) >= HELD_LINES:
            self._sort()

    def _sort(self, is_last: bool = False) -> None:
        unsorted, self._unsorted = joined(self._unsorted), []
        for (logger, phase), kind in self._kinds.items() if unsorted else ():
            lines = unsorted if (rows := unsorted["kind"] == kind).all() else select(unsorted, rows)
            if logger.spans_lines:
                headings = np.flatnonzero(np.isfinite(column(lines, "counter")))
                if len(headings) and not is_last:  # the last record may go on
                    self._unsorted.append(select(lines, slice(headings[-1], None)))
                    lines, headings = select(lines, slice(headings[-1])), headings[:-1]
                lines = _folded(lines, headings)
            if count(lines) == 0:
                continue
            lines = {name: values for name, values in lines.items() if not np.isnan(values).all()}
            labels = self._labels(lines, kind)
            order = np.lexsort(labels) if np.ptp(labels, axis=1).any() else np.arange(count(lines))
            for group in np.split(order, np.flatnonzero(np.diff(labels[:, order]).any(axis=0)) + 1):
                key = LoopKey(logger, phase, *labels[:, group[0]].tolist())
                self._held.setdefault(key, []).append(lines if len(group) == len(order) else select(lines, group))
                self._lines[key] = self._lines.get(key, 0) + len(group)
        for key in [key for key in self._held if is_last or self._lines[key] >= _LEAST_LINES]:
            self._read(key, joined(self._held.pop(key)))
        if len(self._lines) > MAX_LOOPS:
            raise InputError(f"it mixes over {MAX_LOOPS:,} ranks and loaders. Keep the lines of a few, with grep.")

    def _labels(self, lines: Columns, kind: int) -> NDArray[np.int64]:
        length, loader, rank = (column(lines, name) for name in ("length", "loader", "rank"))
        # A number before each line that never comes again is no rank, but a line number or a step.
        if "rank" in lines and not self._has_ranks.setdefault(kind, len(np.unique(rank)) <= max(1, len(rank) // 2)):
            lines["counter"] = np.where(np.isfinite(column(lines, "counter")), column(lines, "counter"), rank)
            rank = np.full(len(rank), np.nan)
        labels = np.nan_to_num(np.stack((length, loader, rank)), nan=-1).clip(-1, 1e15).astype(np.int64)
        known = self._lengths.setdefault(kind, [])
        distinct, places = np.unique(labels[0], return_inverse=True)
        for place, value in enumerate(distinct.tolist()):
            distinct[place] = next((other for other in known if abs(other - value) <= ALIKE * other), value)
            if distinct[place] not in known:
                known.append(value)
        labels[0] = distinct[places]
        return np.asarray(labels)

    def _read(self, key: LoopKey, lines: Columns) -> None:
        lines = {name: values for name, values in lines.items() if not np.isnan(values).all()}
        if key not in self._readers:
            self._readers[key] = self._reader(key, lines)
        try:
            if key not in self._faults:
                self._readers[key].add(lines)
        except InputError as error:
            self._faults[key] = error

    def _reader(self, key: LoopKey, first: Columns) -> TimedLoop | ClockedLoop:
        logger = key.logger
        peers = sum(other.rank <= 0 and other.logger == logger for other in self._readers)
        is_detailed = (key.rank <= 0 and peers < _DETAILED_LOOPS) or not self._readers
        most_unmerged = MAX_TRACE_BATCHES if is_detailed else _BRIEF_WINDOWS
        if "wait" not in first:
            return ClockedLoop(logger, key.length, most_unmerged)
        if logger.goes_by_name and not self._is_wait_named and has(first, "clock"):
            # Ranks without a label, and a bar that is drawn again, repeat a step.
            is_next = np.append(False, np.diff(column(first, "counter")) != 0) & (ticks_s(first) >= 0)
            if reason := overruled(np.nansum(first["wait"][is_next]), np.nansum(ticks_s(first).clip(0))):
                self.overruled[key] = reason
                return ClockedLoop(TQDM if logger == BAR_FIGURES else STEP_LINES, key.length, most_unmerged)
        return TimedLoop(first, logger, key.length, most_unmerged, self._stated)

    def finish(self) -> list[FoundLoop]:
        self._sort(is_last=True)
        found = []
        for key, reader in self._readers.items():
            phase = key.phase if key.loader < 0 else f"{key.phase} (loader {key.loader})"
            loop = None if key in self._faults else reader.finish(phase, key.rank if key.rank >= 0 else None)
            found.append(
                FoundLoop(key, reader.logger, loop, self._faults.get(key), self._lines[key], reader.uncounted_lines)
            )
        return found


def _folded(lines: Columns, headings: NDArray[np.int64]) -> Columns:
    """One line for each record: a heading with the counter, and the first of each figure on the lines below it."""
    folded, ends = {}, np.append(headings[1:], count(lines))[: len(headings)]
    for name, values in lines.items():
        given = np.append(np.flatnonzero(np.isfinite(values)), len(values))
        rows = given[np.searchsorted(given, headings)]
        folded[name] = np.append(values, np.nan)[np.where(rows < ends, rows, len(values))]
    return folded
