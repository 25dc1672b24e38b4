"""One loop's lines, turned into windows as they come and kept in bounded memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.log_layout import (
    GAP_INTERVALS,
    MAJORITY,
    LogLayout,
    infer_layout,
    one_line_each,
    select,
    starts_pass,
)
from simloader.logs.loggers import LEROBOT, MMENGINE, OPEN_CLIP, PROGRESS_BAR
from simloader.logs.micro_batches import BatchNumbers, accumulation_in
from simloader.logs.to_windows import to_windows
from simloader.logs.unrolling import is_precise, unroll, window_shown
from simloader.scenario.units import plural
from simloader.trace.logged import ClockCheck, Logger, Loop, Meaning, Windows, by_epoch
from simloader.trace.tables import Columns

ALIKE = 0.1  # epochs of one loader may differ this much in length
_MOST_EPOCHS = 100_000
_LEAST_LINES = 64  # to learn a loop's layout from
_MERGED_LINES = 1024


def joined(parts: Sequence[Columns]) -> Columns:
    return {
        name: np.concatenate([part[name] if name in part else np.full(len(part["wait"]), np.nan) for part in parts])
        for name in {name for part in parts for name in part}
    }


class LoopKey(NamedTuple):
    logger: Logger
    phase: str
    length: int  # -1 for what the lines do not give
    loader: int
    rank: int


class LoopAccumulator:
    """One loop. A fault in its lines is kept for later: it matters only if this turns out to be the loop."""

    def __init__(self, key: LoopKey, most_unmerged: int, stated: Mapping[str, tuple[int, ...]]) -> None:
        self.key = key
        self.lines = self.uncounted_lines = 0
        self.fault: InputError | None = None
        self._most_unmerged = most_unmerged
        self._printed = stated
        self._held: list[Columns] = []
        self._context: list[Columns] = []
        self._layout: LogLayout | None = None
        self._windows: Windows | None = None
        self._unrolled: Windows | None = None
        self._has_counter = True
        self._is_window_known = True
        self._counted = self._unmerged = self._passes = self._restarts = self._blanks = self._missing = 0
        self._pass_s = np.zeros(0)
        self._resumed_passes: list[int] = []
        self._furthest = 0.0  # that a pass has come
        self._accumulate = 1
        self._batch_numbers: BatchNumbers | None = None
        self._clock = ClockCheck()

    def add(self, lines: Columns) -> None:
        self.lines += int(np.isfinite(lines["wait"]).sum()) if self.key.logger.wait_follows else len(lines["wait"])
        self._held.append(
            {name: values for name, values in lines.items() if name == "wait" or (values == values).any()}
        )
        if self.lines >= _LEAST_LINES:
            self._convert()

    def _convert(self, is_last: bool = False) -> None:
        held, self._held = self._held, []
        if not held or self.fault:
            return
        lines = joined(held)
        if self.key.logger.wait_follows:
            if not is_last and np.isnan(lines["wait"][-1]):
                lines, self._held = select(lines, slice(-1)), [select(lines, slice(-1, None))]
            lines = _with_waits_from_below(lines) if len(lines["wait"]) else lines
        if len(lines["wait"]) == 0 or len((lines := self._counted_lines(lines))["wait"]) == 0:
            return
        try:
            layout = self._layout or self._learn(lines)
        except InputError as error:
            self.fault = error
            return
        lines = joined([*self._context, lines | {"is_new": np.ones(len(lines["wait"]))}])
        if layout.logger == LEROBOT:
            lines = _with_exact_steps(lines, layout)
        lines = one_line_each(lines, layout)
        if self._layout is None:
            self._layout, self._unrolled = layout, unroll(lines, layout) if self._is_window_known else None
        self._count_launches(lines, layout)
        windows, clock = to_windows(lines, layout, self._passes)
        self._clock = self._clock.plus(clock)
        self._keep(windows)

        is_first, is_new, rises = starts_pass(lines), lines["is_new"] > 0, np.diff(layout.positions(lines))
        self._missing += int(
            (rises - layout.interval)[~is_first[1:] & is_new[1:] & (rises > GAP_INTERVALS * layout.interval)].sum()
        )
        first = int(np.flatnonzero(is_first)[-1])
        rows = np.unique([max(first - 1, 0), first, len(is_first) - 1])
        self._context = [select(lines, rows) | {"is_new": np.zeros(len(rows))}]

    def _count_launches(self, lines: Columns, layout: LogLayout) -> None:
        """A pass that follows no finished epoch belongs to a new launch of the program."""
        begins = (starts_pass(lines) & (lines["is_new"] > 0))[1:]
        position = layout.positions(lines)
        self._furthest = max(self._furthest, float(position.max()))
        is_launch: NDArray[np.bool_]
        if "epoch" in lines:
            rises = np.diff(lines["epoch"])
            is_launch, is_resumed = begins & (rises <= 0), begins & (rises == 0)
        else:
            length = max(self.key.length / layout.batch_samples, self._furthest)
            is_cut_short = position[:-1] + layout.interval < (1 - ALIKE) * length
            is_launch = is_resumed = begins & (is_cut_short | layout.logger.counts_run)
        self._restarts += int(is_launch.sum())
        passes = max(self._passes, 1) - 1 + np.cumsum(begins)
        self._resumed_passes += passes[is_resumed][: _MOST_EPOCHS - len(self._resumed_passes)].tolist()

    def _counted_lines(self, lines: Columns) -> Columns:
        """Lines without a counter are numbered in their order."""
        count, logger = len(lines["wait"]), self.key.logger
        if self._counted == 0 and logger.meaning is Meaning.SINGLE:
            counter = lines.get("counter", np.full(count, np.nan))
            self._has_counter = np.isfinite(counter).mean() > MAJORITY and (count == 1 or (counter != counter[0]).any())
            if self._has_counter and count > 2 and (np.diff(counter) < 0).all():
                lines = select(lines, slice(None, None, -1))  # newest first
        if not self._has_counter:
            lines = lines | {"counter": self._counted + np.arange(1.0, count + 1)}
        self._counted += count
        self._blanks += int(np.isnan(lines["wait"]).sum())
        counter = lines.get("counter", np.full(count, np.nan))
        is_usable = np.isfinite(lines["wait"]) & (counter >= 0) & (counter < 1e13)
        if logger == PROGRESS_BAR and counter[0] == 0:
            is_usable &= counter != self.key.length  # the full bar repeats the last batch
        else:
            self.uncounted_lines += int((np.isfinite(lines["wait"]) & ~is_usable).sum())
        lines = lines if is_usable.all() else select(lines, is_usable)
        return self._numbered_by_batch(lines) if is_usable.any() else lines

    def _numbered_by_batch(self, lines: Columns) -> Columns:
        logger = self.key.logger
        if self._layout is None and logger.meaning is Meaning.SINGLE and logger != PROGRESS_BAR:
            self._accumulate = accumulation_in(lines, self._printed.get("accumulate", ()))
            if self._accumulate > 1:
                self._batch_numbers = BatchNumbers(self._accumulate, min(1.0, float(lines["counter"].min())))
        return lines | {"counter": self._batch_numbers.of(lines)} if self._batch_numbers else lines

    def _learn(self, lines: Columns) -> LogLayout:
        logger = self.key.logger
        if logger == MMENGINE and "window" in self._printed:
            logger = logger._replace(window=self._printed["window"][0])
        layout = infer_layout(lines, logger, self._printed.get("log_freq", (None,))[0])
        if self.key.logger != MMENGINE or "window" in self._printed:
            return layout
        window = window_shown(one_line_each(lines, layout), layout)
        self._is_window_known = window is not None
        if window and window != logger.window:
            note = f"The log does not name mmengine's window_size; its means fit one of {window}."
            return layout.with_note(note, logger=logger._replace(window=window))
        if not window and layout.interval != logger.window:
            note = f"The log does not name mmengine's window_size; its default, {logger.window}, is assumed."
            return layout.with_note(note)
        return layout

    def _keep(self, windows: Windows) -> None:
        if len(windows) == 0:
            return
        self._passes = int(windows.epoch[-1]) + 1
        if self._passes <= _MOST_EPOCHS:
            self._pass_s = np.pad(self._pass_s, (0, self._passes - len(self._pass_s)))
            self._pass_s += np.bincount(windows.epoch, windows.time_s)
        room = min(len(windows), self._most_unmerged - self._unmerged)
        self._unmerged += room
        windows = windows[:room] + windows[room:].merged(_MERGED_LINES) if room < len(windows) else windows
        self._windows = windows if self._windows is None else self._windows + windows

    def finish(self) -> Loop | None:
        self._convert(is_last=True)
        layout, key, unrolled = self._layout, self.key, self._unrolled
        if layout is None or self._windows is None:
            return None
        if unrolled and len(unrolled) == self.lines and is_precise(unrolled):
            self._windows, self._unmerged, self._pass_s = None, 0, np.zeros(0)
            self._keep(unrolled)
            assert self._windows is not None
        notes = list(layout.notes)
        if self._accumulate > 1:
            notes.append(
                f"{self._accumulate} lines share each step's number, and each was counted as an accumulated batch. If "
                f"they are ranks without a label, the share of waiting holds and the totals are 1/{self._accumulate} "
                "of these."
            )
        resumed = tuple(number for number in self._resumed_passes if 0 < number < self._passes)
        has_length = key.length > 0 and not layout.runs_on
        if self._restarts:
            notes.append(
                f"The run starts again {plural(self._restarts, 'time')}. Every launch is counted, with its own "
                "start-up; if their settings differ, explain each one's lines alone."
            )
        missing = 0 if layout.is_sampled or key.logger.meaning is Meaning.RUNNING else self._missing
        if missing := max(missing, self._blanks):
            notes.append(f"The figures leave out {plural(missing, 'batch')} for which the file gives no wait.")
        return Loop(
            phase=key.phase if key.loader < 0 else f"{key.phase} (loader {key.loader})",
            rank=key.rank if key.rank >= 0 else None,
            lines=self.lines,
            interval=layout.interval,
            windows=self._windows,
            unmerged=self._unmerged,
            epochs=self._passes - len(resumed),
            epoch_s=by_epoch(self._pass_s, resumed) if self._passes <= _MOST_EPOCHS else np.zeros(0),
            unrolled=self._unrolled,
            epoch_batches=key.length * self._accumulate // layout.batch_samples if has_length else None,
            batch_samples=layout.batch_samples if key.logger == OPEN_CLIP else None,
            is_sampled=layout.is_sampled,
            is_clocked=layout.time_kind == "clock",
            notes=tuple(notes),
            launches=self._restarts + 1,
            resumed_passes=resumed,
            accumulate=self._accumulate,
            clock=self._clock,
        )

    @property
    def logger(self) -> Logger:
        return self._layout.logger if self._layout else self.key.logger


def _with_exact_steps(lines: Columns, layout: LogLayout) -> Columns:
    """Counts lines from each start, since the printed step is rounded."""
    is_new = lines["is_new"] > 0
    printed = np.where(is_new, lines["counter"], lines.get("printed", np.nan))
    rows = np.arange(len(printed))
    is_anchor = np.append(True, np.diff(printed) < 0) | ~is_new
    anchor = np.maximum.accumulate(np.where(is_anchor, rows, 0))
    prints = (rows - anchor + ~is_new[anchor] * (layout.rounded_repeats - 1)) // layout.rounded_repeats
    return lines | {"printed": printed, "counter": lines["counter"][anchor] + prints * layout.interval}


def _with_waits_from_below(lines: Columns) -> Columns:
    """Each line with a counter takes the wait from the next line, if that has none of its own."""
    is_heading = np.isfinite(lines.get("counter", np.full(len(lines["wait"]), np.nan)))
    takes = np.isnan(lines["wait"]) & np.append(~is_heading[1:], False)
    below = {name: np.where(takes, np.roll(lines[name], -1), lines[name]) for name in ("wait", "rounding")}
    return select(lines | below, is_heading)
