"""What one loop's first lines show about how it is logged: the counter, the interval, and what its times include."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError
from simloader.logs.loggers import BAR_FIGURES, DETECTRON2, HOME_MADE, LEROBOT, OPEN_CLIP, TABLE
from simloader.logs.passes import APART_S, MAJORITY, changes_epoch, column, firsts, has, select, starts_pass, ticks_s
from simloader.trace.logged import Logger, Meaning
from simloader.trace.tables import Columns, Floats

_LEROBOT_INTERVAL = 200
GAP_INTERVALS = 1.5  # a longer gap between two lines means that one is missing
_CONSECUTIVE_SHARE = 0.8  # with fewer lines in a row than this, the log prints only some batches
_MOST_RESTART_SHARE = 0.05  # a counter that goes back more often is several counters
# A total that falls on so many lines, or on so many second lines of an epoch, is no running mean's.
_RESET_LINE_SHARE = 0.1
_RESET_SECOND_LINE_SHARE = 0.5
# The span from which timestamps, in whole seconds or with fractions, time a run to about 5%
_LEAST_WHOLE_CLOCK_S = 20
_LEAST_FINE_CLOCK_S = 0.1
_CLEARLY_SHORTER = 0.9  # two timers of one wait differ by less
_STRAY_LINE_SHARE = 0.02  # so few lines decide nothing
_LEAST_WAIT_SPREAD = 0.05  # of the step: steadier waits cannot show whether it includes them
_SPREAD_LEFT = 0.5  # a time includes the wait if taking that off leaves less of its spread


@dataclass(frozen=True)
class LogLayout:
    logger: Logger
    interval: int = 1
    first_counter: int = 1
    batch_samples: int = 1  # where the counter is in samples
    has_repeats: bool = False  # several lines for a batch
    rounded_repeats: int = 1  # how many, where the counter is too coarse to show it line by line
    is_sampled: bool = False
    runs_on: bool = False  # the counter does not start again with each epoch
    # When the mean in brackets starts afresh: each "epoch", each "line" or "never"
    reset: str = "epoch"
    # The column of times, and whether it "includes" the wait, "excludes" it or is a "clock"
    time_column: str | None = None
    time_kind: str = "includes"
    accumulate: int = 1  # lines for each step that the counter counts
    is_window_known: bool = True
    notes: tuple[str, ...] = ()

    def with_note(self, note: str, **changes: Any) -> "LogLayout":
        return replace(self, notes=(*self.notes, note), **changes)

    def positions(self, lines: Columns) -> Floats:
        """Each line's counter as a number of batches."""
        return np.asarray(np.ceil(lines["counter"] / self.batch_samples) + 1 - self.first_counter)

    def ages(self, end: Floats, batches: Floats) -> Floats:
        """How many batches each line's figure is a mean of, `end` batches into its epoch and `batches` after a line."""
        logger = self.logger
        if logger.meaning is Meaning.SINCE_LAST_LINE or self.reset == "line":
            return batches
        if logger.meaning is Meaning.RUNNING:
            return (end - 1) % logger.window + 1 if logger.window else end - logger.warm_up * (end > logger.warm_up)
        return np.minimum(end if logger.window_restarts else np.inf + end, logger.window or 1)


def places_in_epoch(lines: Columns, layout: LogLayout, interval: int) -> tuple[Floats, NDArray[np.bool_]]:
    """How many batches each line's pass over the loader has had, and whether the lines begin in the middle of one."""
    position, is_first = layout.positions(lines), starts_pass(lines)
    gap = np.diff(position, prepend=0)
    is_late = is_first & (position > GAP_INTERVALS * interval)
    is_excerpt = is_late & (np.arange(len(gap)) == 0)
    # A counter of all steps so far runs on into the next epoch.
    runs_on = (is_late | (is_first & layout.runs_on)) & (gap > 0) & (np.arange(len(gap)) > 0)
    origin = np.where(runs_on, position - np.minimum(gap, interval), 0)
    if layout.logger.window_restarts:
        # A launch that resumes from a checkpoint prints its first batch alone.
        origin = np.where(is_first & (gap <= 0) & (position > layout.interval + 1), position - 1, origin)
    if "wait_mean" in lines:
        # A run that was resumed within an epoch has fresh meters.
        is_fresh = is_late & (lines["wait"] == lines["wait_mean"]) & (lines["wait"] > 0)
        origin = np.where(is_fresh, position - 1, origin)
    end = position - origin[firsts(is_first)]
    return end, is_excerpt


def _usual(values: NDArray[Any], default: float) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    # Of two that are as common, the shorter is an epoch's remainder.
    return max(1, round(distinct[len(counts) - 1 - counts[::-1].argmax()] if len(values) else default))


def one_line_each(lines: Columns, layout: LogLayout) -> Columns:
    """Ranks that print without a label are averaged, which needs no guess at who wrote which line."""
    if not layout.has_repeats:
        return lines
    counter, rises = lines["counter"], np.diff(lines["counter"])
    if layout.logger == BAR_FIGURES:
        # A bar is redrawn with the last batch's figures until the next has its own.
        return select(lines, np.append((rises != 0) | changes_epoch(lines), True))
    # Ranks run in step, but one may print a little late.
    falls = (rises < -2 * layout.interval * layout.batch_samples) | ((rises < 0) & (counter[1:] == counter.min()))
    falls[1:] &= ~((counter[2:] == counter[:-2]) & (rises[1:] == -rises[:-1]))
    falls |= (rises <= 0) & (ticks_s(lines)[1:] > APART_S)  # a launch, and no rank
    keys = np.stack((counter, np.nan_to_num(lines.get("epoch", 0 * counter)), np.cumsum(np.append(False, falls))))
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.append(True, np.diff(keys[:, order]).any(axis=0)))
    counts = np.diff(starts, append=len(order))
    merged = {}
    for name, values in select(lines, order).items():
        first = values[starts]
        is_label = not name.startswith(("wait", "step", "time"))
        merged[name] = first if is_label else first + np.add.reduceat(values - first.repeat(counts), starts) / counts
    return merged


def infer_layout(lines: Columns, logger: Logger, stated_interval: int | None) -> LogLayout:
    layout = LogLayout(logger)
    if logger == LEROBOT:
        return replace(
            _rounded_interval(lines["counter"], stated_interval, layout), time_column="step", time_kind="excludes"
        )
    layout = _with_counter(lines, layout)
    lines = one_line_each(lines, layout)
    _refuse_mixed_counters(lines, layout)
    if logger.meaning is Meaning.RUNNING and (layout.interval > 1 or "wait_mean" not in lines):
        layout = _with_reset(lines, layout)
    if logger.meaning is Meaning.SINGLE:
        gaps = np.diff(lines["counter"])
        gaps = gaps[gaps > 0] if layout.runs_on else gaps[~starts_pass(lines)[1:]]
        layout = replace(layout, is_sampled=len(gaps) > 0 and float(np.mean(gaps == 1)) < _CONSECUTIVE_SHARE)
        if logger.first_counter == 1 and len(gaps) == 0:
            layout = replace(layout, is_sampled=layout.interval > 1 or lines["counter"][0] > 1)
        _refuse_running_total(lines["wait"])
    return _with_time_column(lines, layout)


def _with_counter(lines: Columns, layout: LogLayout) -> LogLayout:
    counter, logger = lines["counter"], layout.logger
    if logger == OPEN_CLIP:
        # An epoch's last batch may be short, so the first lines are asked.
        is_last = np.append(np.diff(counter) < 0, len(counter) > 2)
        layout = replace(layout, batch_samples=max(1, int(np.gcd.reduce(counter[~is_last][:3].astype(np.int64)))))
    rises, is_between = np.diff(counter) / layout.batch_samples, changes_epoch(lines)
    runs_on = bool(is_between.any() and (rises[is_between] > 0).mean() > MAJORITY)
    layout = replace(layout, runs_on=runs_on)
    # Ranks repeat every line. Launches that died at once repeat only the first.
    is_repeat = (rises == 0) & ~is_between & ~(ticks_s(lines)[1:] > APART_S)
    has_repeats = (is_repeat & ((counter[1:] > counter.min()) | (counter.max() == counter.min()))).any()
    rises = rises if runs_on and is_between.all() else rises[~is_between]
    interval = _usual(
        rises[rises > 0], counter[0] / layout.batch_samples if logger.meaning is not Meaning.SINGLE else 1
    )
    first_counter = logger.first_counter
    if counter.min() == 0 or first_counter is None:
        first_counter = 0 if counter.min() == 0 or (interval > 2 and (counter[0] + 1) % interval == 0) else 1
    if logger.window and not (rises > 0).any() and not is_between.any():
        interval = min(interval + 1 - first_counter, logger.window)
    layout = replace(layout, interval=interval, first_counter=first_counter)
    if has_repeats:
        layout = replace(layout, has_repeats=True)
        each = one_line_each(lines, layout)
        ranks = round(len(counter) / len(each["counter"]))
        if ranks > 1 and logger in (HOME_MADE, TABLE):
            return layout.with_note(
                f"{ranks} lines share each step's number. They were taken for ranks without a label, and averaged. If "
                f"they are accumulated batches, the share of waiting holds and the totals are {ranks} times these."
            )
        if ranks > 1 and logger != BAR_FIGURES and not np.isin(lines["wait"], each["wait"]).all():
            return layout.with_note(f"{ranks} ranks print without a label; the figures are their mean.")
    return layout


def _rounded_interval(counter: Floats, stated: int | None, layout: LogLayout) -> LogLayout:
    """LeRobot prints step 1,400 as 1K."""
    counter = counter[: np.append(np.diff(counter) < 0, True).argmax() + 1]
    exact, counts = np.unique(counter[counter < 1000], return_counts=True)
    if (repeats := _usual(counts, 1)) > 1:
        counter, layout = counter[::repeats], replace(layout, has_repeats=True, rounded_repeats=repeats)
    rise, lines = counter[-1] - counter[0], len(counter) - 1
    rounding = 1e6 if counter[-1] >= 1e6 else 1e3 if counter[-1] >= 1e3 else 0
    for interval in (stated, _usual(np.diff(exact), exact[0]) if len(exact) else None):
        if interval and abs(interval * lines - rise) <= rounding:
            return replace(layout, interval=interval)
    is_default = abs(_LEROBOT_INTERVAL * lines - rise) <= rounding
    interval = _LEROBOT_INTERVAL if is_default else max(1, round(float(f"{rise / lines:.2g}")))
    note = f"The steps are rounded, so the {interval:,} batches between lines, and the totals, are an estimate."
    return layout.with_note(note, interval=interval)


def _refuse_mixed_counters(lines: Columns, layout: LogLayout) -> None:
    counter = lines["counter"]
    falls = np.flatnonzero((np.diff(counter) < 0) & ~changes_epoch(lines) & (counter[1:] > counter.min())) + 1
    if len(falls) > max(2, _MOST_RESTART_SHARE * len(counter)):
        raise InputError(
            f"its counter keeps going back (first from {counter[falls[0] - 1]:.0f} to {counter[falls[0]]:.0f}), as if "
            "several ranks or loaders print without a label, or the rows were sorted. Keep the lines of one, in "
            "their order, or label them (torchrun --tee 3, srun --label)."
        )
    if layout.logger in (HOME_MADE, TABLE, BAR_FIGURES) and len(counter) > 2 and changes_epoch(lines).all():
        raise InputError("it has one line for each epoch, which may be a sum or a mean. Print a line for each step.")


def _refuse_running_total(waits_s: Floats) -> None:
    rises_s = np.diff(waits_s)
    if (rises_s >= 0).all() and (rises_s > 0).sum() >= 10:
        raise InputError(
            f"its waits only ever grow, from {waits_s[0]:g} to {waits_s[-1]:g}, as a running total or a sorted column "
            "does. Give each batch's own wait, in the order of the run."
        )


def _with_reset(lines: Columns, layout: LogLayout) -> LogLayout:
    """Versions and descendants of a logger reset their meters elsewhere than it does."""
    is_first, mean_s = starts_pass(lines), lines.get("wait_mean", lines["wait"])
    position, _ = places_in_epoch(lines, layout, layout.interval)
    alone = np.flatnonzero(is_first & (position == 1))
    differs = np.abs(lines["wait"] - mean_s)[alone] > 3 * lines["rounding"][alone]
    if len(alone) > 1 and alone[0] == 0 and not differs[0] and differs[1:].all() and "length" in lines:
        return layout.with_note("The mean in brackets runs on across epochs, and was read so.", reset="never")
    # A total cannot fall.
    age = layout.ages(position, position)
    follows = ~is_first[1:] & (np.diff(age) == np.diff(position))
    falls = follows & (np.diff(age * mean_s) < -3 * age[1:] * lines["rounding"][1:])
    seconds = is_first[:-1] & follows
    if (
        falls.sum() > _RESET_LINE_SHARE * follows.sum()
        or falls[seconds].sum() > _RESET_SECOND_LINE_SHARE * seconds.sum()
    ):
        return layout.with_note("The mean starts afresh at every line, and was read so.", reset="line")
    return layout


def _with_time_column(lines: Columns, layout: LogLayout) -> LogLayout:
    suffix = "_mean" if "wait_mean" in lines and layout.interval > 1 else ""
    given = [name for name in ("time", "step") if has(lines, name + suffix)]
    if has(lines, "clock") and (layout.logger.is_clocked or not given) and _can_time_batches(lines):
        return replace(layout, time_column="clock", time_kind="clock")
    if not given:
        return layout
    name = given[0]
    layout = replace(layout, time_column=name, time_kind="includes" if name == "time" else "excludes")
    if layout.logger == DETECTRON2:
        return layout.with_note("Without timestamps to go by, the times come from the running mean `time`.")
    if layout.logger.meaning not in (Meaning.SINGLE, Meaning.RUNNING):
        return layout

    known = select(lines, np.isfinite(column(lines, name)))
    time_s, wait_s = column(known, name), known["wait"]
    if len(time_s) >= 8 and (np.diff(time_s) > 0).all() and layout.logger.meaning is Meaning.SINGLE:
        if name == "step":
            return replace(layout, time_column=None)  # a counter that was written as 3.0
        return layout.with_note("The time only ever grows, so it was read as a clock.", time_kind="clock")
    is_shorter = time_s < _CLEARLY_SHORTER * wait_s - 4 * known["rounding"]
    if name == "time" and is_shorter.mean() > _STRAY_LINE_SHARE:
        return layout.with_note("The time is shorter than some waits, so it leaves the wait out.", time_kind="excludes")
    if name == "step" and not is_shorter.any() and _follows(time_s[1:], wait_s[1:]):
        return layout.with_note("The step's time rises with each wait, so it includes the wait.", time_kind="includes")
    return layout


def _can_time_batches(lines: Columns) -> bool:
    """Whole seconds say little about a short run, and lines that were written out afterwards nothing."""
    span_s = np.nansum(ticks_s(lines).clip(0))
    least_s = _LEAST_WHOLE_CLOCK_S if (np.nan_to_num(lines["clock"]) % 1 == 0).all() else _LEAST_FINE_CLOCK_S
    return bool(span_s >= max(least_s, _CLEARLY_SHORTER * lines["wait"][1:].sum()))


def _follows(time_s: Floats, wait_s: Floats) -> bool:
    if len(wait_s) < 3 or wait_s.std() < _LEAST_WAIT_SPREAD * time_s.mean():
        return False
    return bool((time_s - wait_s).std() < _SPREAD_LEFT * time_s.std())
