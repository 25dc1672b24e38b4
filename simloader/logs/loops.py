"""Sorts lines by the logger, the loader and the rank that they speak of, and reads each loop a piece at a time."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.clocked_loop import clocked_loop
from simloader.logs.log_layout import LogLayout
from simloader.logs.loggers import BAR_FIGURES, STEP_LINES, TQDM
from simloader.logs.passes import ALIKE, column, count, joined, overruled, select, ticks_s
from simloader.logs.timed_loop import Stated, timed_loop
from simloader.trace.logged import MAX_TRACE_BATCHES, Logger, Loop
from simloader.trace.tables import Columns

HELD_LINES = 150_000
MAX_LOOPS = 2048
_LEAST_LINES = 64  # to learn a loop's layout from
_BRIEF_WINDOWS = 500  # that are kept singly of other ranks


class LoopKey(NamedTuple):
    logger: Logger
    phase: str
    length: int  # -1 for what the lines do not give
    loader: int
    rank: int


@dataclass(eq=False)
class FoundLoop:
    """A fault in a loop's lines matters only if this turns out to be the loop."""

    key: LoopKey
    logger: Logger  # as its lines turned out
    lines: int = 0
    loop: Loop | None = None
    fault: InputError | None = None
    objection: str | None = None  # to a figure that is named like a wait
    layout: LogLayout | None = None
    held: list[Columns] = field(default_factory=list)

    def read(self, stated: Stated, is_wait_named: bool) -> None:
        """Each piece begins with the last line of the one before, whose window is not counted again."""
        key, before, lines = self.key, self.loop, _given(joined(self.held))
        self.held = [select(lines, [-1])]
        if not before and "wait" in lines and key.logger.goes_by_name and not is_wait_named:
            # Ranks without a label, and a bar that is drawn again, repeat a step.
            is_next = (np.diff(column(lines, "counter"), prepend=np.nan) != 0) & (ticks_s(lines) >= 0)
            self.objection = overruled(np.nansum(lines["wait"][is_next]), np.nansum(ticks_s(lines).clip(0)))
        piece = None
        if self.objection:
            self.logger = TQDM if key.logger == BAR_FIGURES else STEP_LINES
        if self.objection or not (before.has_waits if before else "wait" in lines):
            piece = clocked_loop(lines, self.logger, key.length, goes_on=before is not None)
        elif read := timed_loop(lines, key.logger, key.length, stated, self.layout, before.passes - 1 if before else 0):
            piece, self.layout = read
            self.logger = self.layout.logger
        if piece:
            phase = key.phase if key.loader < 0 else f"{key.phase} (loader {key.loader})"
            piece = replace(piece, phase=phase, rank=key.rank if key.rank >= 0 else None)
            whole = before.followed_by(piece) if before else piece
            self.loop = whole.bounded(MAX_TRACE_BATCHES if key.rank <= 0 else _BRIEF_WINDOWS, before)


class Loops:
    def __init__(self, stated: Stated, is_wait_named: bool) -> None:
        self._stated, self._is_wait_named = stated, is_wait_named
        self._kinds: dict[tuple[Logger, str], int] = {}
        self._lengths: dict[int, list[float]] = {}
        self._has_ranks: dict[int, bool] = {}
        self._unsorted: list[Columns] = []
        self._found: dict[LoopKey, FoundLoop] = {}

    def kind(self, logger: Logger, phase: str) -> int:
        """The number by which lines name their logger and phase, in the column `kind`."""
        return self._kinds.setdefault((logger, phase), len(self._kinds))

    def add(self, lines: Columns) -> None:
        self._unsorted.append(lines)
        if sum(map(count, self._unsorted)) >= HELD_LINES:
            self._sort()

    def finish(self) -> list[FoundLoop]:
        self._sort(is_last=True)
        return list(self._found.values())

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
            labels = self._labels(lines := _given(lines), kind)
            order = np.lexsort(labels)
            for group in np.split(order, np.flatnonzero(np.diff(labels[:, order]).any(axis=0)) + 1):
                key = LoopKey(logger, phase, *labels[:, group[0]].tolist())
                found = self._found.setdefault(key, FoundLoop(key, logger))
                found.held.append(lines if len(group) == len(order) else select(lines, group))
                found.lines += len(group)
        if len(self._found) > MAX_LOOPS:
            raise InputError(f"it mixes over {MAX_LOOPS:,} ranks and loaders. Keep the lines of a few, with grep.")
        for found in self._found.values():
            if sum(map(count, found.held)) >= (1 + bool(found.loop) if is_last else _LEAST_LINES):
                try:
                    found.read(self._stated, self._is_wait_named)
                except InputError as error:
                    found.fault = found.fault or error

    def _labels(self, lines: Columns, kind: int) -> NDArray[np.int64]:
        length, loader, rank = (column(lines, name) for name in ("length", "loader", "rank"))
        # A number before each line that never comes again is no rank, but a line number or a step.
        if "rank" in lines and not self._has_ranks.setdefault(kind, len(np.unique(rank)) <= max(1, len(rank) // 2)):
            lines["counter"] = np.where(np.isfinite(column(lines, "counter")), column(lines, "counter"), rank)
            rank = np.full(len(rank), np.nan)
        labels = np.fmax(np.stack((length, loader, rank)), -1).clip(max=1e15).astype(np.int64)
        known = self._lengths.setdefault(kind, [])
        for value in np.unique(labels[0][np.diff(labels[0], prepend=-1) != 0]).tolist():
            if alike := next((other for other in known if abs(other - value) <= ALIKE * other), None):
                labels[0, labels[0] == value] = alike
            elif value > 0:
                known.append(value)
        return np.asarray(labels)


def _given(lines: Columns) -> Columns:
    return {name: values for name, values in lines.items() if not np.isnan(values).all()}


def _folded(lines: Columns, headings: NDArray[np.int64]) -> Columns:
    """One line for each record: a heading with the counter, and the first of each figure on the lines below it."""
    folded, ends = {}, np.append(headings[1:], count(lines))[: len(headings)]
    for name, values in lines.items():
        given = np.append(np.flatnonzero(np.isfinite(values)), len(values))
        rows = given[np.searchsorted(given, headings)]
        folded[name] = np.append(values, np.nan)[np.where(rows < ends, rows, len(values))]
    return folded
