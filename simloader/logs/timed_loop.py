"""A loop whose lines give its waits, turned into windows as they come and kept in bounded memory."""

from collections.abc import Mapping

import numpy as np

from simloader.logs.log_layout import GAP_INTERVALS, LogLayout, infer_layout, one_line_each
from simloader.logs.loggers import BAR_FIGURES, HOME_MADE, LEROBOT, MMENGINE, OPEN_CLIP
from simloader.logs.micro_batches import BatchNumbers, accumulation_in
from simloader.logs.passes import column, count, firsts, has, joined, select, starts_pass, with_passes
from simloader.logs.to_windows import to_windows
from simloader.logs.unrolling import is_precise, unroll, window_shown
from simloader.scenario.units import plural
from simloader.trace.logged import ClockCheck, Logger, Loop, Meaning, Windows
from simloader.trace.tables import Columns

_MERGED_LINES = 1024


class TimedLoop:
    """The first lines teach it the layout. `length` is an epoch's, as the lines count, or -1."""

    def __init__(
        self, first: Columns, logger: Logger, length: int, most_unmerged: int, stated: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.logger = logger  # later with the window that the log shows
        self.uncounted_lines = 0
        self._length, self._most_unmerged, self._stated = length, most_unmerged, stated
        counter = column(first, "counter")
        self._has_counter = logger.meaning is not Meaning.SINGLE or (
            has(first, "counter") and (len(counter) == 1 or bool((counter != counter[0]).any()))
        )
        self._layout: LogLayout | None = None
        self._batch_numbers: BatchNumbers | None = None
        self._unrolled: Windows | None = None
        self._context: list[Columns] = []
        self._windows: list[Windows] = []
        self._lines = self._unmerged = self._blanks = self._missing = 0
        self._accumulate = 1
        self._furthest = 0.0  # that a pass has come
        self._clock = ClockCheck()

    def add(self, lines: Columns) -> None:
        if count(lines := self._numbered(lines)) == 0:
            return
        layout = self._layout or self._learn(lines)
        lines = joined([*self._context, lines | {"is_new": np.ones(count(lines))}])
        lines = one_line_each(_with_exact_steps(lines, layout) if layout.logger == LEROBOT else lines, layout)
        position, is_first = layout.positions(lines), starts_pass(lines)
        self._furthest = max(self._furthest, self._length / layout.batch_samples, float(position.max()))
        lines = with_passes(lines, layout.logger, position + layout.interval, self._furthest)
        windows, clock = to_windows(lines, layout)
        self._clock = self._clock.plus(clock)
        room = min(len(windows), self._most_unmerged - self._unmerged)
        self._unmerged += room
        self._windows += [windows[:room], windows[room:].merged(_MERGED_LINES, by_pass=True)]
        rises = np.diff(position)[~is_first[1:] & (lines["is_new"][1:] > 0)]
        self._missing += int((rises - layout.interval)[rises > GAP_INTERVALS * layout.interval].sum())
        first = int(np.flatnonzero(is_first)[-1])
        rows = np.unique([max(first - 1, 0), first, len(is_first) - 1])
        self._context = [select(lines, rows) | {"is_new": np.zeros(len(rows))}]

    def _numbered(self, lines: Columns) -> Columns:
        """The lines that can be used, with a counter of batches. Lines without one are numbered in their order."""
        is_learning = self._layout is None and self.logger.meaning is Meaning.SINGLE
        if not self._has_counter:
            lines = lines | {"counter": self._lines + np.arange(1.0, count(lines) + 1)}
        elif is_learning and count(lines) > 2 and (np.diff(lines["counter"]) < 0).all():
            lines = select(lines, slice(None, None, -1))  # newest first
        counter, has_wait = column(lines, "counter"), np.isfinite(column(lines, "wait"))
        is_usable = has_wait & (counter >= 0) & (counter < 1e13)
        self._lines += count(lines)
        self._blanks += int((~has_wait).sum())
        self.uncounted_lines += int((has_wait & ~is_usable).sum())
        if self.logger == BAR_FIGURES and counter[0] == 0:
            is_usable &= counter != self._length  # the full bar repeats the last batch
        if not is_usable.all() and count(lines := select(lines, is_usable)) == 0:
            return lines
        if is_learning and self.logger != BAR_FIGURES:
            self._accumulate = accumulation_in(lines, self._stated.get("accumulate", ()))
            if self._accumulate > 1:
                self._batch_numbers = BatchNumbers(self._accumulate, min(1.0, float(lines["counter"].min())))
        return lines | {"counter": self._batch_numbers.of(lines)} if self._batch_numbers else lines

    def _learn(self, lines: Columns) -> LogLayout:
        logger, is_mmengine = self.logger, self.logger == MMENGINE
        if is_mmengine and "window" in self._stated:
            logger = logger._replace(window=self._stated["window"][0])
        layout = infer_layout(lines, logger, self._stated.get("log_freq", (None,))[0])
        window: int | None = logger.window
        if is_mmengine and "window" not in self._stated:
            window, unnamed = (
                window_shown(one_line_each(lines, layout), layout),
                "The log does not name mmengine's window_size",
            )
            if window and window != logger.window:
                layout = layout.with_note(
                    f"{unnamed}; its means fit one of {window}.", logger=logger._replace(window=window)
                )
            elif not window and layout.interval != logger.window:
                layout = layout.with_note(f"{unnamed}; its default, {logger.window}, is assumed.")
        self._unrolled = unroll(one_line_each(lines, layout), layout) if window else None
        self._layout, self.logger = layout, layout.logger
        return layout

    def finish(self, phase: str, rank: int | None) -> Loop | None:
        if (layout := self._layout) is None:
            return None
        windows, unrolled, notes = Windows.joined(self._windows), self._unrolled, list(layout.notes)
        if unrolled and len(unrolled) == self._lines and is_precise(unrolled):
            windows, self._unmerged = unrolled, min(len(unrolled), self._most_unmerged)
        if self._accumulate > 1:
            notes.append(
                f"{self._accumulate} lines share each step's number, and each was counted as an accumulated batch. If "
                f"they are ranks without a label, the share of waiting holds and the totals are 1/{self._accumulate} "
                "of these."
            )
        missing = 0 if layout.is_sampled or self.logger.meaning is Meaning.RUNNING else self._missing
        if missing := max(missing, self._blanks):
            notes.append(f"The figures leave out {plural(missing, 'batch')} for which the file gives no wait.")
        has_length = self._length > 0 and not layout.runs_on
        return Loop(
            phase,
            rank,
            self._lines,
            layout.interval,
            windows,
            self._unmerged,
            unrolled=unrolled,
            epoch_batches=self._length * self._accumulate // layout.batch_samples if has_length else None,
            batch_samples=layout.batch_samples if self.logger == OPEN_CLIP else None,
            is_sampled=layout.is_sampled,
            is_clocked=layout.time_kind == "clock",
            notes=tuple(notes),
            accumulate=self._accumulate,
            clock=self._clock,
            is_counted=self._has_counter or self.logger != HOME_MADE,
        )


def _with_exact_steps(lines: Columns, layout: LogLayout) -> Columns:
    """Counts lines from each start, since the printed step is rounded."""
    is_new = lines["is_new"] > 0
    printed = np.where(is_new, lines["counter"], column(lines, "printed"))
    anchor = firsts(np.append(True, np.diff(printed) < 0) | ~is_new)
    rows = np.arange(len(printed)) - anchor + ~is_new[anchor] * (layout.rounded_repeats - 1)
    counter = lines["counter"][anchor] + rows // layout.rounded_repeats * layout.interval
    return lines | {"printed": printed, "counter": counter}
