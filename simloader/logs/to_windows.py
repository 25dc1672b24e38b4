"""Turns a loop's lines into sums over windows of batches, by what the logger's figure means, and checks the clock."""

import numpy as np
from numpy.typing import NDArray

from simloader.logs.log_layout import GAP_INTERVALS, LogLayout, places_in_epoch
from simloader.logs.loggers import DETECTRON2
from simloader.logs.passes import column, firsts, passes, select, starts_pass, ticks_s
from simloader.trace.logged import ClockCheck, Meaning, Windows
from simloader.trace.tables import Columns, Floats

_DETECTRON2_WARMUP = 3  # iterations that its `time` leaves out
_DETECTRON2_ROUNDING_S = 1e-4  # of its running mean, which adds up over the iterations
_LEAST_PAUSE_S = 5  # beyond what timestamps in whole seconds can explain
_TICK_S = 1.0  # most timestamps count whole seconds


def to_windows(lines: Columns, layout: LogLayout, length: int, passes_before: int) -> tuple[Windows, ClockCheck]:
    """A window for each line.

    Every figure is a mean over its last `age` batches. Where that includes all of the line before, the difference of
    their totals is exact. Elsewhere the mean stands for the batches since that line.
    """
    logger, interval = layout.logger, layout.interval
    if logger.meaning is Meaning.RECENT and interval < logger.window:
        interval *= -(-logger.window // interval)
        lines = _without_overlap(lines, layout, interval)
    position, is_first = layout.positions(lines), starts_pass(lines)
    places = passes(lines, logger, position + interval, max(length / layout.batch_samples, position.max()))
    end, is_excerpt = places_in_epoch(lines, layout, interval)
    gap = np.diff(position, prepend=0)
    batches = np.where(is_first, end, gap)
    is_running = logger.meaning is Meaning.RUNNING and layout.reset != "line"
    if not is_running or logger.window:
        # Lines that are missing leave a hole, and nothing is made up for it.
        batches = np.where(batches > GAP_INTERVALS * interval, interval, batches)
    age = layout.ages(end, batches)
    follows = ~is_first & (np.diff(age, prepend=0) == batches)
    if layout.reset == "never":
        age = end + (places["epoch"] + passes_before) * np.nan_to_num(lines["length"])
        batches, follows = np.diff(age, prepend=0), np.arange(len(age)) > 0
    is_single = (batches == 1) & ("wait_mean" in lines)

    def total_s(name: str) -> Floats:
        mean_s = column(lines, f"{name}_mean" if "wait_mean" in lines else name)
        return np.where(is_single, lines[name], np.where(follows, np.diff(mean_s * age, prepend=0), mean_s * batches))

    wait_s, seen = total_s("wait"), np.minimum(age, batches)
    is_start = is_first & ((is_running and not logger.window) | (~is_excerpt & (seen == batches)))
    is_unbroken = ~is_first & (np.diff(end, prepend=0) == batches)
    time_s = np.full(len(end), np.nan)
    if layout.time_kind == "clock":
        time_s = np.where(is_unbroken, ticks_s(lines | {"clock": column(lines, layout.time_column or "")}), np.nan)
    elif layout.time_column in lines:
        time_s = total_s(layout.time_column) + wait_s * (layout.time_kind == "excludes")
    if logger == DETECTRON2 and "time" in lines:
        timed_s = np.where(is_unbroken, np.diff(lines["time"] * (end - _DETECTRON2_WARMUP), prepend=np.nan), np.nan)
        # The clock also runs during evaluation and checkpoints. The logger's own timer does not.
        is_pause = time_s > 2 * np.maximum(timed_s, wait_s) + _LEAST_PAUSE_S + _DETECTRON2_ROUNDING_S * end
        time_s = np.where(is_pause, np.nan, time_s) if layout.time_kind == "clock" else timed_s
    if (is_timed := np.isfinite(time_s)).any():
        # A window without a time of its own gets the others' step.
        step_s = max(0.0, float((time_s - wait_s)[is_timed].sum() / batches[is_timed].sum()))
        time_s = np.where(is_timed, time_s, wait_s + batches * step_s)
    if "epoch" in lines:
        wait_s = wait_s - logger.sleep_s * (is_start & (end == position) & (wait_s >= logger.sleep_s))
    error_s = lines["rounding"] * np.where(follows & ~is_single, 2 * age - batches, batches)
    counts = {name: np.maximum(values, 1) for name, values in (("end", end), ("batches", batches), ("seen", seen))}
    windows = Windows.of(**places, **counts, wait_s=wait_s, time_s=time_s, error_s=error_s, is_start=is_start)
    # Validation lies between two epochs. But where single batches are printed, so do the stalls that matter most.
    is_compared = (~is_first | (layout.is_sampled and layout.runs_on)) & (gap == batches)
    return windows, _check_clock(lines, windows, is_compared)


def _without_overlap(lines: Columns, layout: LogLayout, stride: int) -> Columns:
    """Overlapping means count a batch twice, and a slow first batch many times. Keep lines `stride` apart."""
    past, is_first = layout.positions(lines), starts_pass(lines)
    if layout.logger.window_restarts:
        past = past - past[firsts(is_first)]
    is_due = np.where(is_first, past % stride < layout.interval, np.diff(past // stride, prepend=0) > 0)
    is_due[0] |= past[0] > stride  # a later piece of the log begins with the last line of the one before
    return select(lines, is_due | np.append(is_first[1:], True))


def _check_clock(lines: Columns, windows: Windows, is_compared: NDArray[np.bool_]) -> ClockCheck:
    clock_s = ticks_s(lines)
    is_compared = is_compared & np.isfinite(clock_s)
    # Within a stretch of neighbouring lines, the rounding of timestamps and of running means cancels.
    begins = np.diff(is_compared.astype(int), prepend=0) > 0
    error_s = (_TICK_S + windows.error_s[begins]).sum() + (lines["rounding"] * windows.batches)[is_compared].sum()
    logged_s = np.where(np.isfinite(windows.time_s), windows.time_s, windows.wait_s)
    batches, clocked_s, timed_s = (each[is_compared].sum().item() for each in (windows.batches, clock_s, logged_s))
    return ClockCheck(batches, clocked_s, timed_s, float(error_s))
