"""A loop whose lines give its waits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simloader.logs.log_layout import GAP_INTERVALS, LogLayout, infer_layout, one_line_each
from simloader.logs.loggers import BAR_FIGURES, HOME_MADE, LEROBOT, MMENGINE, OPEN_CLIP
from simloader.logs.passes import MAJORITY, changes_epoch, column, count, firsts, has, select, starts_pass, ticks_s
from simloader.logs.to_windows import to_windows
from simloader.logs.unrolling import is_precise, unroll, window_shown
from simloader.trace.logged import Logger, Loop, Meaning
from simloader.trace.tables import Columns

Stated = Mapping[str, tuple[int, ...]]

_LEAST_CLOCK_S = 5  # timestamps in whole seconds say nothing about less
_OWN_VARIANCE = 0.25  # of all: ranks meet at each step, so their times differ between steps and hardly within one
_LEAST_SPREAD = 0.1  # of the mean time: less is noise


def timed_loop(
    lines: Columns, logger: Logger, length: int, stated: Stated, layout: LogLayout | None, passes_before: int
) -> tuple[Loop, LogLayout] | None:
    """`length` is an epoch's, as the lines count, or -1. The first piece of a log teaches the `layout`."""
    counter, is_learning = column(lines, "counter"), layout is None
    is_counted = logger.meaning is not Meaning.SINGLE or (
        has(lines, "counter") and (len(counter) == 1 or np.ptp(counter) != 0)
    )
    if not is_counted:
        lines = lines | {"counter": np.arange(1.0, len(counter) + 1)}
    elif len(counter) > 2 and (np.diff(counter) < 0).all():
        lines = select(lines, slice(None, None, -1))  # newest first
    counter, has_wait = column(lines, "counter"), np.isfinite(column(lines, "wait"))
    # A full bar repeats the last batch.
    is_usable = (
        has_wait
        & (counter < 1e13)
        & (counter >= 0)
        & ~((counter == length) & (logger == BAR_FIGURES and counter[0] == 0))
    )
    if count(lines := lines if is_usable.all() else select(lines, is_usable)) == 0:
        return None
    may_accumulate = logger.meaning is Meaning.SINGLE and logger != BAR_FIGURES
    accumulate = layout.accumulate if layout else _accumulation(lines, stated) if may_accumulate else 1
    if accumulate > 1:
        lines = _numbered_by_batch(lines, accumulate)
    layout = layout or replace(_learn(lines, logger, stated), accumulate=accumulate)
    if logger == LEROBOT:  # its printed step is rounded, so the lines are counted from each start
        first = firsts(np.append(True, np.diff(lines["counter"]) < 0))
        prints = (np.arange(len(first)) - first) // layout.rounded_repeats
        lines = lines | {"counter": lines["counter"][first] + prints * layout.interval}
    lines = one_line_each(lines, layout)
    windows, clock = to_windows(lines, layout, length, passes_before)
    unrolled = unroll(lines, layout) if is_learning and layout.is_window_known else None
    if unrolled and len(unrolled) == count(lines) and is_precise(unrolled):
        windows = unrolled
    gaps = np.diff(layout.positions(lines))[~starts_pass(lines)[1:]]
    has_holes = not layout.is_sampled and logger.meaning is not Meaning.RUNNING
    missing = (gaps - layout.interval)[gaps > GAP_INTERVALS * layout.interval].sum() * has_holes
    shared = (
        f"{accumulate} lines share each step's number, and each was counted as an accumulated batch. If they are "
        f"ranks without a label, the share of waiting holds and the totals are 1/{accumulate} of these."
    )
    loop = Loop(
        int(has_wait.sum()),
        layout.interval,
        windows,
        unrolled=unrolled,
        epoch_batches=length * accumulate // layout.batch_samples if length > 0 and not layout.runs_on else None,
        batch_samples=layout.batch_samples if logger == OPEN_CLIP else None,
        is_sampled=layout.is_sampled,
        is_clocked=layout.time_kind == "clock",
        notes=(*layout.notes, *[shared] * (accumulate > 1)),
        accumulate=accumulate,
        clock=clock,
        is_counted=bool(is_counted) or logger != HOME_MADE,
        missing=int(max(missing, (~has_wait).sum(), (has_wait & np.isnan(counter)).sum())),
    )
    return loop, layout


def _learn(lines: Columns, logger: Logger, stated: Stated) -> LogLayout:
    if logger == MMENGINE and "window" in stated:
        logger = logger._replace(window=stated["window"][0])
    layout = infer_layout(lines, logger, stated.get("log_freq", (None,))[0])
    if logger != MMENGINE or "window" in stated:
        return layout
    window, unnamed = window_shown(one_line_each(lines, layout), layout), "The log does not name mmengine's window_size"
    if window and window != logger.window:
        return layout.with_note(f"{unnamed}; its means fit one of {window}.", logger=logger._replace(window=window))
    if not window and layout.interval != logger.window:
        return layout.with_note(f"{unnamed}; its default, {logger.window}, is assumed.", is_window_known=False)
    return layout


def _accumulation(lines: Columns, stated: Stated) -> int:
    """Lines that share a step's number are the batches of one optimizer step, or ranks without a label. Then 1."""
    is_next = np.append(True, (np.diff(lines["counter"]) != 0) | changes_epoch(lines))
    step = np.cumsum(is_next) - 1
    sizes = np.bincount(step)
    size = int(np.bincount(sizes).argmax())
    if size == 1 or np.mean(sizes == size) < MAJORITY:
        return 1
    time_s = np.nan_to_num(lines["time"] if "time" in lines else lines["wait"] + lines.get("step", 0.0))
    clock_s = ticks_s(select(lines, np.roll(is_next, -1)))
    if lines.keys() & {"time", "step"} and np.nansum(clock_s) >= _LEAST_CLOCK_S:
        # Ranks share their time, and batches add theirs up.
        return size if np.nanmedian(clock_s / np.maximum(np.bincount(step, time_s), 1e-9)) * np.sqrt(size) > 1 else 1
    later = step > min(0, len(sizes) - 2)  # the first step holds the start-up
    within_s, time_s = (time_s - (np.bincount(step, time_s) / sizes)[step])[later], time_s[later]
    differs = within_s.var() > _OWN_VARIANCE * time_s.var() and within_s.std() > _LEAST_SPREAD * time_s.mean()
    return size if differs or size in stated.get("accumulate", ()) else 1


def _numbered_by_batch(lines: Columns, accumulate: int) -> Columns:
    steps = lines["counter"] - min(1.0, lines["counter"].min())
    rises = np.diff(steps, prepend=np.inf)
    is_first = (rises < 0) | (np.append(True, changes_epoch(lines)) & (steps == 0))
    counted = np.cumsum(np.where(is_first, 0, 1 + np.maximum(rises - 1, 0) * accumulate))
    return lines | {"counter": counted + (steps * accumulate + 1 - counted)[firsts(is_first)]}
