"""A loop whose lines give no wait: only a counter, with a progress bar's clock, timestamps or a step's time."""

import numpy as np
from numpy.typing import NDArray

from simloader.logs.loggers import KERAS
from simloader.logs.passes import (
    APART_S,
    changes_epoch,
    column,
    count,
    firsts,
    has,
    passes,
    select,
    starts_pass,
    ticks_s,
)
from simloader.trace.logged import Logger, Loop, Meaning, Windows
from simloader.trace.tables import Columns, Floats

_HALF_TICK_S = 0.5  # of a clock in whole seconds
_RATE_ROUNDING = 0.005  # a bar's rate has two decimals
_SMOOTHING = 0.3  # tqdm's default: the weight of the last redraw in its rate
_AGREEING_SHARE = 0.95  # of the lines, for the rates to be taken for a finer clock
_FINE_S = 0.2  # a rate that gives the time less well than this is no gain
_COARSEST_S = 2.0  # a line whose clock is known less well than this adds only noise
_LEAST_LINES = 3
_LEAST_RISES = 5  # in a row, for a time to be a clock
_MOST_FALLS = 0.3  # of the lines: a counter that goes back more often is several counters
_ONE_STEP = "Each printed time was taken to be one step's, and not the sum since the line before."


def clocked_loop(lines: Columns, logger: Logger, length: int, goes_on: bool) -> Loop | None:
    """With `goes_on`, the first line belongs to an earlier piece of the log."""
    is_bar, counter = logger.meaning is Meaning.ELAPSED, column(lines, "counter")
    is_step = counter < 1e13
    if logger == KERAS:  # it draws the full bar with no time left, before the line with the time that it took
        is_step &= (counter < length) | (lines["clock"] > 0) | (column(lines, "mean") * length < 1)
    elif has(lines, "time") and not is_bar:  # among lines that time their step, one that does not is no step's
        is_step &= np.isfinite(lines["time"])
    if not is_step.any() or count(lines := _first_of_each(select(lines, is_step), logger, length)) == 0:
        return None
    if is_bar:
        lines = _keras_clock(lines) if logger == KERAS else _tqdm_clock(lines)
        # The empty bar is where the clock starts. It may still bear the last epoch's number.
        is_empty = lines["counter"] == 0
        origin_s = (lines["clock"] * is_empty)[firsts(np.diff(lines["counter"], prepend=np.inf) <= 0)]
        lines = select(lines | {"clock": lines["clock"] - origin_s}, ~is_empty)
    if not np.isfinite(column(lines, "epoch")).all():
        lines.pop("epoch", None)
    counter = lines["counter"]
    rises = np.diff(counter, prepend=np.nan)
    if count(lines) < (1 if is_bar or goes_on else _LEAST_LINES):
        return None
    if not is_bar and (rises[1:] < 0)[~changes_epoch(lines)].sum() > _MOST_FALLS * count(lines):
        return None
    interval = int(np.median(rises[rises > 0])) if (rises > 0).any() else int(counter[0] * is_bar or 1)
    places = passes(lines, logger, counter + interval, max(length, counter.max()))
    is_launch, is_start = np.diff(places["launch"], prepend=-1) > 0, starts_pass(lines)

    own_s = np.fmax(column(lines, "time"), column(lines, "step"))
    if not has(lines, "clock") and (~is_start).sum() >= _LEAST_RISES and (np.diff(own_s) > 0)[~is_start[1:]].all():
        lines, own_s = lines | {"clock": own_s}, np.nan * own_s  # a time that only ever grows
        is_launch |= np.diff(lines["clock"], prepend=0) < 0
    seen = batches = np.where(rises > 0, rises, np.maximum(counter, 1))
    time_s, is_coarse = ticks_s(lines), (np.nan_to_num(column(lines, "clock")) % 1 == 0).all()
    error_s = lines.get("error", np.full(count(lines), _HALF_TICK_S * is_coarse))
    # A step's own time is better than timestamps that were written afterwards, or that agree with it in whole seconds.
    clock_s, timed_s = np.nansum(time_s), np.nansum(own_s[1:])
    is_clocked = is_bar or clock_s > timed_s * (1.1 if is_coarse and interval == 1 else 0.5)
    if is_bar:
        time_s = np.where(rises > 0, np.diff(lines["clock"], prepend=0), lines["clock"])
        time_s[is_launch & (time_s == 0) & ~(column(lines, "rate") > 0)] = np.nan  # a bar that was resumed
        is_start |= (counter == length) & (logger == KERAS)  # its last line includes validation
    elif is_clocked:
        time_s[is_launch] = np.nan
    else:
        batches = np.where(rises > 0, rises, 1 if logger.meaning is Meaning.SINGLE else interval)
        seen = batches if logger.meaning is Meaning.SINCE_LAST_LINE else np.ones(count(lines))
        time_s, error_s = own_s * batches, 0 * batches
    times = {"time_s": time_s, "error_s": error_s + np.roll(error_s, 1)}
    windows = Windows.of(**places, **times, end=np.maximum(counter, 1), batches=batches, seen=seen, is_start=is_start)
    is_kept = np.isfinite(time_s) | (not np.isfinite(time_s).any() and not is_bar)
    is_kept[0] |= goes_on
    notes = (_ONE_STEP,) if not is_clocked and (seen < batches).any() else ()
    loop = Loop(count(lines), interval, windows[is_kept], is_clocked=bool(is_clocked), notes=notes, has_waits=False)
    return loop if is_kept.any() else None


def _first_of_each(lines: Columns, logger: Logger, length: int) -> Columns:
    """A bar is drawn again for a step that has ended, and other ranks repeat it. The first line has the time."""
    counter, ticks, rises = lines["counter"], ticks_s(lines)[1:], np.diff(lines["counter"])
    if logger.meaning is not Meaning.ELAPSED:
        restarts = (ticks > APART_S) & ((rises < 0) | (counter[1:] == counter.min()))
        restarts |= changes_epoch(lines) & has(lines, "epoch")
    elif (counter[counter > 0] == length).all():
        # Only finished bars were kept, so each is a pass, unless it is drawn again in the next line.
        is_same = (np.diff(lines["line"]) == 1) & (ticks == 0) & (logger != KERAS)
        return select(lines, np.append(True, ~is_same | changes_epoch(lines)) & (counter > 0))
    else:
        restarts = (rises < 0) & (logger != KERAS) & (np.diff(lines["clock"]) < -_COARSEST_S)
    ordered = counter + 1e13 * np.cumsum(np.append(0, restarts | (2 * counter[1:] < counter[:-1])))
    return select(lines, np.diff(np.maximum.accumulate(ordered), prepend=-1) > 0)


def _keras_clock(lines: Columns) -> Columns:
    """Keras prints the mean of the steps after the first, or the time that remains at that mean."""
    counter, left, mean_s = lines["counter"], column(lines, "length") - lines["counter"], column(lines, "mean")
    mean_error_s = np.nan_to_num(0.5 * 1000.0 ** np.floor(np.log10(np.clip(mean_s, 1e-6, 1)) / 3), nan=np.inf)
    eta_error_s = _HALF_TICK_S / np.maximum(left, 1)
    mean_s = np.where(mean_error_s < eta_error_s, mean_s, (lines["clock"] + _HALF_TICK_S) / np.maximum(left, 1))
    first_s = (mean_s * (counter == 1))[firsts(starts_pass(lines))]
    error_s = np.where(left > 0, np.minimum(mean_error_s, eta_error_s) * counter, _HALF_TICK_S)
    clock_s = np.where(left > 0, first_s + mean_s * (counter - 1), np.maximum(lines["clock"], _HALF_TICK_S))
    return select(lines | {"clock": clock_s, "error": error_s}, error_s <= _COARSEST_S)


def _tqdm_clock(lines: Columns) -> Columns:
    """The bar's clock counts whole seconds. Its rate gives a finer one, which is used only if the two agree."""
    counter, clock_s, pace_s = lines["counter"], lines["clock"], column(lines, "pace")
    printed = np.fmax(column(lines, "rate"), pace_s)
    printed[printed == 0] = np.nan
    pace_s, rounding = np.where(pace_s > 0, pace_s, 1 / printed), _RATE_ROUNDING / printed
    is_first, is_last = np.append(True, np.diff(counter) <= 0), counter == column(lines, "length")
    has_rate = np.isfinite(printed)

    def agrees(estimate_s: Floats, error_s: Floats) -> NDArray[np.bool_]:
        steps_s, ticks = (np.where(is_first, each, np.diff(each, prepend=0)) for each in (estimate_s, clock_s))
        is_near = np.abs(estimate_s - clock_s - _HALF_TICK_S) <= _HALF_TICK_S + 0.02 + rounding * estimate_s
        return np.asarray(is_near & (steps_s > -2 * error_s) & (np.abs(steps_s - ticks) <= 1.02 + 2 * error_s))

    # Lightning's rate, and any finished bar's, is the mean since the bar began.
    mean = counter * pace_s, counter * pace_s * rounding
    # Otherwise it is a ratio of two moving averages, of the steps and of the seconds between redraws.
    origin, kept = firsts(is_first), 1 - _SMOOTHING
    steps = np.convolve(np.where(is_first, counter, np.diff(counter, prepend=0)), kept ** np.arange(80))[: len(counter)]
    steps -= np.append(0, steps)[origin] * kept ** np.minimum(np.arange(len(steps)) - origin + 1, 80)
    smoothed_s = np.nan_to_num(steps * pace_s)
    between_s = smoothed_s - kept * np.where(is_first, 0, np.roll(smoothed_s, 1))
    totals_s = np.cumsum(between_s)
    moving = totals_s - (totals_s - between_s)[origin], smoothed_s * rounding

    is_closed = is_last & (np.abs(mean[0] - clock_s - _HALF_TICK_S) <= _HALF_TICK_S)
    for (estimate_s, error_s), drift in ((mean, 0.0), (moving, np.nan_to_num(rounding))):
        is_fine = agrees(estimate_s, error_s) & ~is_last
        if is_fine.sum() >= max(_LEAST_LINES, _AGREEING_SHARE * (has_rate & ~is_last).sum()):
            is_fine &= error_s < _FINE_S
            rough_s = np.where(is_closed, mean[0], clock_s + _HALF_TICK_S * has_rate)
            rough_error_s = _HALF_TICK_S + drift * clock_s
            return lines | {
                "clock": np.where(is_fine, estimate_s, rough_s),
                "error": np.where(is_fine, error_s, rough_error_s),
            }
    return lines | {"clock": np.where(is_closed & is_first, mean[0], clock_s), "error": _HALF_TICK_S + 0 * counter}
