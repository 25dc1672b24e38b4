"""Turns a loop's lines into sums over windows of batches, by what the logger's figure means."""

import numpy as np
from numpy.typing import NDArray

from simloader.logs.log_layout import DAY_S, GAP_INTERVALS, LogLayout, places_in_epoch, select, starts_pass
from simloader.logs.loggers import DETECTRON2
from simloader.logs.timestamps import check_clock
from simloader.trace.logged import ClockCheck, Meaning, Windows
from simloader.trace.tables import Columns, Floats

_DETECTRON2_WARMUP = 3  # iterations that its `time` leaves out
_DETECTRON2_ROUNDING_S = 1e-4  # of its running mean, which adds up over the iterations
_LEAST_PAUSE_S = 5  # beyond what timestamps in whole seconds can explain


def to_windows(lines: Columns, layout: LogLayout, epochs_before: int) -> tuple[Windows, ClockCheck]:
    """A window for each line that `is_new`. The other lines are earlier ones that those depend on."""
    logger, interval = layout.logger, layout.interval
    if logger.meaning is Meaning.RECENT and interval < logger.window:
        interval *= -(-logger.window // interval)
        lines = _without_overlap(lines, layout, interval)
    position, is_first, is_new = layout.positions(lines), starts_pass(lines), lines["is_new"] > 0
    epoch = epochs_before - 1 + np.cumsum(is_first & is_new)
    gap = np.diff(position, prepend=0)
    end, is_excerpt = places_in_epoch(lines, layout, interval)
    batches = np.where(is_first, end, gap)

    if logger.meaning is Meaning.RUNNING and layout.reset != "line":
        sums: _Means = _Running(lines, end, batches, is_first)
        if layout.reset == "never":
            end_of_run = end + np.maximum(epoch, 0) * np.nan_to_num(lines["length"])
            batches = np.diff(end_of_run, prepend=0)
            sums = _Running(lines, end_of_run, batches, np.arange(len(gap)) == 0)
        seen, is_start = batches, is_first
    else:
        # Lines that are missing leave a hole, and nothing is made up for it.
        batches = np.where(batches > GAP_INTERVALS * interval, interval, batches)
        seen = np.minimum(batches, 1 if logger.meaning is Meaning.SINGLE else logger.window or batches)
        is_start = is_first & ~is_excerpt & (seen == batches)
        # MetricLogger's window is still filling in an epoch's first batches.
        filling = (end <= logger.window) & ~is_first & logger.window_restarts
        sums = _Means(lines, end, batches, filling)

    wait_s = sums.of("wait")
    time_s = _times(lines, layout, sums, wait_s, is_first)
    if "epoch" in lines:
        wait_s = wait_s - logger.sleep_s * (is_start & (end == position) & (wait_s >= logger.sleep_s))
    last, count, covered = (np.maximum(values, 1).astype(np.int64) for values in (end, batches, seen))
    windows = Windows(epoch, last, count, covered, wait_s, time_s, sums.errors_s(), is_start)[is_new]
    return windows, check_clock(lines, windows, layout)


class _Means:
    """Figures that are a window's mean, or stand for it."""

    def __init__(self, lines: Columns, end: Floats, batches: Floats, flags: NDArray[np.bool_]) -> None:
        self.lines, self.end, self.batches, self.flags = lines, end, batches, flags

    def of(self, name: str) -> Floats:
        mean_s = self.lines.get(f"{name}_mean", self.lines[name])
        return np.where(self.flags, np.diff(mean_s * self.end, prepend=0), mean_s * self.batches)

    def errors_s(self) -> Floats:
        return np.asarray(self.lines["rounding"] * self.batches)


class _Running(_Means):
    """Figures that are the mean of the first `end` batches. `flags` marks where they start afresh."""

    def of(self, name: str) -> Floats:
        total_s = self.lines.get(f"{name}_mean", np.nan) * self.end
        return np.where(self.batches == 1, self.lines[name], np.where(self.flags, total_s, np.diff(total_s, prepend=0)))

    def errors_s(self) -> Floats:
        return np.asarray(self.lines["rounding"] * np.where(self.batches == 1, 1, 2 * self.end - self.batches))


def _without_overlap(lines: Columns, layout: LogLayout, stride: int) -> Columns:
    """Overlapping means count a batch twice, and a slow first batch many times. Keep lines `stride` apart."""
    past, is_first = layout.positions(lines), starts_pass(lines)
    if layout.logger.window_restarts:
        past = past - past[is_first][np.cumsum(is_first) - 1]
    is_due = np.where(is_first, past % stride < layout.interval, np.diff(past // stride, prepend=0) > 0)
    return select(lines, is_due | np.append(is_first[1:], True) | (lines["is_new"] == 0))


def _times(lines: Columns, layout: LogLayout, sums: _Means, wait_s: Floats, is_first: NDArray[np.bool_]) -> Floats:
    if layout.time_column not in lines or layout.time_column is None:
        return np.full(len(wait_s), np.nan)
    if layout.time_kind == "clock":
        time_s = np.diff(lines[layout.time_column], prepend=np.nan) % DAY_S
        time_s[is_first | (np.diff(sums.end, prepend=0) != sums.batches)] = np.nan
    else:
        time_s = sums.of(layout.time_column) + wait_s * (layout.time_kind == "excludes")
    if layout.logger == DETECTRON2 and "time" in lines:
        timed_s = np.diff(lines["time"] * (sums.end - _DETECTRON2_WARMUP), prepend=np.nan)
        timed_s[is_first | (np.diff(sums.end, prepend=0) != sums.batches)] = np.nan
        # The clock also runs during evaluation and checkpoints. The logger's own timer does not.
        is_pause = time_s > 2 * np.maximum(timed_s, wait_s) + _LEAST_PAUSE_S + _DETECTRON2_ROUNDING_S * sums.end
        time_s = np.where(is_pause, np.nan, time_s) if layout.time_kind == "clock" else timed_s
    # A window without a time of its own gets the others' step.
    is_known = np.isfinite(time_s) & (lines["is_new"] > 0)
    if not is_known.any():
        return time_s
    step_s = max(0.0, float((time_s - wait_s)[is_known].sum() / sums.batches[is_known].sum()))
    return np.where(is_known, time_s, wait_s + sums.batches * step_s)
