"""What a log's clock alone shows: the usual step, and the stalls with their period and cost. Never their cause."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import percent, rhythm
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import Log, Loop, Meaning, Windows
from simloader.trace.stalls import JITTER_S, stall_period
from simloader.trace.tables import Floats

Mask = NDArray[np.bool_]

_QUICK_QUANTILE = 0.25  # of the batches: calm even where every other one stalls
# A stall takes longer than usual by this share of one step, and by this share of all the steps between two lines.
_OF_A_STEP, _OF_THE_STEPS = 0.5, 0.2
_REGULAR = 0.8  # of the stalls
_LEAST_GAPS = 3
LONGEST_WORKER_PERIOD = 64  # few ranks have more workers; rarer stalls come from shards, epochs or checkpoints
_NOTABLE_SHARE = 0.1  # of the time, for validation


@dataclass(frozen=True)
class Pace:
    """Over the log's first lines. `wait_s` of the windows is their time beyond the usual steps."""

    windows: Windows
    step_s: float
    stalls: Windows
    pauses: Windows  # slow stretches in which the log speaks of validation or a checkpoint
    period: int | None
    least_stall_s: float  # a shorter one would not show
    is_lower_bound: bool  # the stalls are so near that size that some went unseen

    def share(self, part: Windows) -> float:
        return min(1.0, part.total_wait_s / (float(self.windows.time_s.sum()) or np.inf))


def _floor_s(windows: Windows, step_s: Floats | float) -> Floats:
    return np.asarray(windows.error_s + JITTER_S + step_s * (_OF_A_STEP + _OF_THE_STEPS * windows.batches))


def _is_slow(windows: Windows, step_s: Floats | float) -> Mask:
    return np.asarray(windows.time_s - step_s * windows.batches > _floor_s(windows, step_s))


def _usual_s(windows: Windows) -> float:
    """The mean step of the windows that hold no stall, starting from the quick ones."""
    longest_s = (windows.time_s + windows.error_s) / windows.batches
    order = np.argsort(longest_s)
    step_s = longest_s[order][np.searchsorted(np.cumsum(windows.batches[order]), _QUICK_QUANTILE * windows.count)]
    for _ in range(3):
        if len(calm := windows[~_is_slow(windows, step_s)]):
            step_s = max(0.0, calm.time_s.sum()) / calm.count
    return float(step_s)


def _steps_s(head: Windows, is_known_slow: Mask) -> Floats:
    """Each launch has its own usual step, since it may have its own settings."""
    steps_s = []
    for rows in head.rows_by_launch:
        own, calm = head[rows], head[rows[~(head.is_start | is_known_slow)[rows]]]
        steps_s.append(np.full(len(rows), _usual_s(calm) if len(calm) else own.time_s.sum() / own.count))
    return np.concatenate(steps_s)


def pace_of(loop: Loop) -> Pace | None:
    head = loop.head
    if head.total_s is None:
        return None
    if not loop.is_clocked:  # a step that was printed alone stands for itself
        head = replace(head, batches=head.seen, time_s=head.time_s / head.batches * head.seen)
    step_s = _steps_s(head, head.is_start)
    is_slow = _is_slow(head, step_s) & ~head.is_start
    # Words that stand everywhere explain nothing.
    is_paused = is_slow & head.is_paused & (2 * head.is_paused[~is_slow].sum() < (~is_slow).sum())
    is_stall, head = is_slow & ~is_paused, replace(head, wait_s=head.time_s - step_s * head.batches)
    period = _period(head, is_stall, step_s) if loop.coverage == 1 or loop.is_clocked else None
    floors_s = _floor_s(head, step_s)[~head.is_start]
    is_blurred = is_stall.any() and np.quantile(floors_s + head.error_s[~head.is_start], 0.9) > np.median(
        head.wait_s[is_stall]
    )
    if (
        is_blurred
        and period
        and (phases := np.bincount(head.end[is_stall] % period)).max() >= _REGULAR * is_stall.sum()
    ):
        # The clock is too coarse for some of the stalls. But their places are known, and its errors cancel.
        past = head.end - phases.argmax()
        is_stall |= (past // period > (past - head.batches) // period) & ~head.is_start & ~is_paused
        step_s, is_blurred = _steps_s(head, is_stall), False
        head = replace(head, wait_s=head.time_s - step_s * head.batches)
    least_s = float(np.median(floors_s)) if len(floors_s) else np.inf
    return Pace(head, float(np.median(step_s)), head[is_stall], head[is_paused], period, least_s, bool(is_blurred))


def _period(windows: Windows, is_stall: Mask, step_s: Floats) -> int | None:
    stalls = windows[is_stall]
    if len(stalls) == 0:
        return None
    if stalls.are_mostly_single:
        columns = {
            "epoch": windows.epoch,
            "batch": windows.end - 1,
            "wait_s": windows.wait_s * is_stall,
            "step_s": step_s,
        }
        period = stall_period(columns)
        # An echo counts lines, which are batches only if each has one.
        return period if windows.are_mostly_single or period in np.diff(stalls.end) else None
    # Between two lines a stall's place is open, so its gaps vary by as much.
    same_pass = np.diff(stalls.epoch) == 0
    gaps, sizes = np.diff(stalls.end)[same_pass], np.maximum(stalls.batches[1:], stalls.batches[:-1])[same_pass]
    if len(gaps) < _LEAST_GAPS:
        return None
    is_usual = np.abs(gaps - np.median(gaps)) <= sizes
    mean = gaps[is_usual].sum() / max(1, is_usual.sum())
    is_regular = (np.abs(gaps - mean) < sizes) & (2 * sizes <= round(mean))
    return round(mean) if is_regular.mean() >= _REGULAR else None


def _cost(pace: Pace, part: Windows, noun: str, detail: str) -> str:
    bound = "at least " if pace.is_lower_bound and part is pace.stalls else ""
    return (
        f"{plural(len(part), noun)} {detail} cost{'s' * (len(part) == 1)} {bound}{format_seconds(part.total_wait_s)}, "
        f"{percent(pace.share(part))} of the time"
    )


def _stalls(pace: Pace) -> str:
    longest = f"of up to {format_seconds(float(pace.stalls.wait_s.max()))}"
    return f"{_cost(pace, pace.stalls, 'stall', longest)}{rhythm(pace.period)}."


def _validation(log: Log, pace: Pace) -> Iterator[Finding]:
    """By its own progress bars."""
    bars_s = sum(loop.windows.total_s or 0 for loop in log.other_loaders if loop.phase == "validation")
    # Validation within an epoch runs on the training bar's clock too.
    share = bars_s / ((log.loop.windows.total_s or 0) + max(0.0, bars_s - pace.pauses.total_wait_s))
    if share >= _NOTABLE_SHARE and log.logger.meaning is Meaning.ELAPSED:
        yield Note(f"Validation takes {percent(share)} of the time, so validate less often.", "slow-validation")


def clock_verdict(log: Log, pace: Pace, given_step_s: float | None) -> Iterator[Finding]:
    windows, starts = pace.windows, pace.windows[pace.windows.is_start]
    usual = "usually takes" if len(windows.steady) else "takes on average"
    yield Note(f"A {'step' if log.loop.coverage == 1 else 'printed step'} {usual} {format_seconds(pace.step_s)}.")
    if len(pace.stalls):
        yield Note(_stalls(pace))
    if len(pace.pauses):
        yield Note(f"{_cost(pace, pace.pauses, 'pause', 'at lines on evaluation or checkpoints')}.")
    if pace.share(starts) >= _NOTABLE_SHARE and len(windows.steady):
        yield Note(
            f"Starting and ending epochs costs {format_seconds(starts.total_wait_s)}, {percent(pace.share(starts))}."
        )
    yield from _validation(log, pace)
    if given_step_s is not None and (rest := 1 - given_step_s * windows.count / float(windows.time_s.sum())) > 0:
        yield Note(
            f"A step of {format_seconds(given_step_s)}, as given, leaves {percent(rest)} of the time unexplained."
        )
    if pace.share(pace.stalls) >= NOTICEABLE_WAIT:
        yield Note("The cause is not proven: this log times whole steps, so the wait for data cannot be known.")
    else:
        yield Note(
            "The wait for data cannot be known: this log times whole steps, and a slow loader may slow them all."
        )


def clock_findings(log: Log, pace: Pace) -> Iterator[Finding]:
    if pace.share(pace.stalls) >= NOTICEABLE_WAIT:
        workers = f" with {pace.period} workers" * (0 < (pace.period or 0) <= LONGEST_WORKER_PERIOD)
        yield Note(
            f"By the log's clock, {_stalls(pace)} A loader{workers} can cause that, and so can logging, checkpoints "
            "or another rank. `simloader record -- python train.py` times each wait.",
            code="stalls",
        )
    yield from _validation(log, pace)
