"""A loop whose lines give no wait: only a counter, with a progress bar's clock, timestamps or a step's time."""

from typing import Any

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
    joined,
    select,
    starts_pass,
    ticks_s,
    with_passes,
)
from simloader.trace.logged import Logger, Loop, Meaning, Windows
from simloader.trace.tables import Columns, Floats

_HALF_TICK_S = 0.5  # of a clock in whole seconds
_RATE_ROUNDING = 0.005  # a bar's rate has two decimals
_SMOOTHING = 0.3  # tqdm's default: the weight of the last redraw in its rate
_AGREEING_SHARE = 0.95  # of the lines, for the rates to be taken for a finer clock
_FINE_S = 0.2  # a rate that gives the time less well than this is no gain
_COARSEST_S = 2.0  # a line whose clock is known less well than this adds only noise
_THINNED = 1024  # lines of which one is kept, late in a long log
_LEAST_LINES = 3
_MOST_FALLS = 0.3  # of the lines: a counter that goes back more often is several counters


class ClockedLoop:
    """A clock adds up by itself, so beyond the first lines a few are enough for the totals."""

    def __init__(self, logger: Logger, length: int, most_unmerged: int) -> None:
        self.logger = logger
        self.uncounted_lines = 0
        self._length, self._most_unmerged = length, most_unmerged
        self._parts: list[Columns] = []
        self._lines = 0

    def add(self, lines: Columns) -> None:
        # Among lines that time their step, one that does not is about something else.
        is_step: Any = (
            np.isfinite(lines["time"]) if has(lines, "time") and self.logger.meaning is Meaning.SINGLE else True
        )
        if self.logger == KERAS:  # it draws the full bar with no time left, before the line with the time it took
            is_step = (
                (lines["counter"] < self._length) | (lines["clock"] > 0) | (column(lines, "mean") * self._length < 1)
            )
        lines = select(lines, (column(lines, "counter") < 1e13) & is_step)
        if count(lines) and count(lines := self._first_of_each(lines)):
            if self.logger.meaning is Meaning.ELAPSED:
                lines = _keras_clock(lines) if self.logger == KERAS else _tqdm_clock(lines)
            number, is_first = self._lines + np.arange(count(lines)), starts_pass(lines)[: count(lines)]
            is_kept = (number <= self._most_unmerged) | (number % _THINNED == 0) | is_first | np.roll(is_first, -1)
            self._parts.append(select(lines | {"number": number}, is_kept))
            self._lines += count(lines)

    def _first_of_each(self, lines: Columns) -> Columns:
        """A bar is drawn again for a step that has ended, and other ranks repeat it. The first line has the time."""
        counter, ticks = lines["counter"], ticks_s(lines)[1:]
        if self.logger.meaning is Meaning.ELAPSED:
            if (counter[counter > 0] == self._length).all():
                # Only finished bars were kept, so each is a pass, unless it is the very same again.
                is_same = (ticks == 0) & (np.diff(np.fmax(column(lines, "rate"), column(lines, "pace"))) == 0)
                return select(lines, np.append(True, ~is_same | changes_epoch(lines)) & (counter > 0))
            restarts = (np.diff(counter) < 0) & (self.logger != KERAS) & (np.diff(lines["clock"]) < -_COARSEST_S)
        else:
            restarts = ((np.diff(counter) <= 0) & (ticks > APART_S)) | (changes_epoch(lines) & has(lines, "epoch"))
            restarts &= (np.diff(counter) < 0) | changes_epoch(lines) | (counter[1:] == counter.min())
        ordered = counter + 1e13 * np.cumsum(np.append(0, restarts | (2 * counter[1:] < counter[:-1])))
        return select(lines, np.diff(np.maximum.accumulate(ordered), prepend=-1) > 0)

    def finish(self, phase: str, rank: int | None) -> Loop | None:
        if not self._parts or count(lines := joined(self._parts)) == 0:
            return None
        if len(self._parts) > 1:
            lines = self._first_of_each(lines)
        is_bar = self.logger.meaning is Meaning.ELAPSED
        if is_bar:
            # The empty bar is where the clock starts. It may still bear the last epoch's number.
            is_empty = lines["counter"] == 0
            origin = firsts(np.append(True, np.diff(lines["counter"]) <= 0))
            lines = select(lines | {"clock": lines["clock"] - (lines["clock"] * is_empty)[origin]}, ~is_empty)
        elif count(lines) < _LEAST_LINES or (np.diff(lines["counter"]) < 0)[
            ~changes_epoch(lines)
        ].sum() > _MOST_FALLS * count(lines):
            return None
        if count(lines) == 0:
            return None
        if not np.isfinite(column(lines, "epoch")).all():
            lines.pop("epoch", None)
        counter = lines["counter"]
        rises = np.diff(counter, prepend=0 if is_bar else np.nan)
        interval = int(np.median(rises[rises > 0])) if (rises > 0).any() else 1
        lines = with_passes(lines, self.logger, counter + interval, max(self._length, counter.max()))
        windows, is_clocked = self._windows(lines, rises, interval)
        if len(windows) == 0:
            return None
        unmerged = len(windows) - int((lines["number"] > self._most_unmerged).sum())
        length = self._length if self._length > 0 else None
        return Loop(
            phase,
            rank,
            self._lines,
            interval,
            windows,
            max(unmerged, 1),
            None,
            length,
            is_clocked=is_clocked,
            has_waits=False,
        )

    def _windows(self, lines: Columns, rises: Floats, interval: int) -> tuple[Windows, bool]:
        counter, is_first, goes_on = lines["counter"], starts_pass(lines), rises > 0
        is_launch = np.diff(lines["launch"], prepend=-1) > 0
        own_s = np.fmax(column(lines, "time"), column(lines, "step"))
        if has(lines, "time") and not has(lines, "clock") and count(lines) >= 8 and (np.diff(own_s) > 0).all():
            lines, own_s = lines | {"clock": own_s}, np.nan * own_s  # a time that only ever grows
        batches, time_s = np.where(goes_on, rises, np.maximum(counter, 1)), ticks_s(lines)
        is_coarse = (np.nan_to_num(column(lines, "clock")) % 1 == 0).all()
        errors_s = lines.get("error", np.full(count(lines), _HALF_TICK_S * is_coarse))
        seen, error_s, is_start = batches, errors_s + np.roll(errors_s, 1), is_first
        # Lines that were written out afterwards have timestamps that say nothing.
        is_clocked = has(lines, "clock") and np.nansum(time_s) > np.nansum(own_s[1:]) / 2
        if self.logger.meaning is Meaning.ELAPSED:
            is_clocked, is_alone = True, ~goes_on | is_launch
            time_s = np.where(is_alone, lines["clock"], np.diff(lines["clock"], prepend=0))
            # A bar that was resumed, or a first line that gives no time, starts the count.
            time_s[is_alone & (lines["clock"] == 0) & (counter > 1) & ~(column(lines, "rate") > 0)] = np.nan
            # Keras's last line includes the first step and validation.
            is_start = is_first | ((counter == self._length) & (self.logger == KERAS))
        elif is_clocked and not (
            is_coarse and interval == 1 and abs(np.nansum(own_s[1:]) / np.nansum(time_s) - 1) < 0.1
        ):
            time_s[is_launch] = np.nan
        else:
            batches = np.where(goes_on, rises, 1 if self.logger.meaning is Meaning.SINGLE else interval)
            seen = batches if self.logger.meaning is Meaning.SINCE_LAST_LINE else np.ones(count(lines))
            time_s, error_s, is_clocked = own_s * batches, 0 * batches, False
        is_timed = np.isfinite(time_s) | (not np.isfinite(time_s).any() and not has(lines, "clock"))
        windows = Windows.of(
            **{name: lines[name] for name in ("launch", "resumes")},
            epoch=lines["pass"],
            end=np.maximum(counter, 1),
            batches=batches,
            seen=seen,
            time_s=time_s,
            error_s=error_s,
            is_start=is_start,
            is_paused=np.diff(lines["pauses"], prepend=np.inf) > 0,
        )
        return windows[is_timed], bool(is_clocked)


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
