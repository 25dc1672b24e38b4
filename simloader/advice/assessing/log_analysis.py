"""What a log shows, and no more than it shows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simloader.advice.assessing.log_clock import LONGEST_WORKER_PERIOD, Pace, pace_of
from simloader.advice.diagnosis.assessment import Figures
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT, Diagnosis, Evidence, diagnose
from simloader.scenario.schema import MAX_WORKERS
from simloader.trace.logged import LEAST_CLOCK_S, ClockCheck, Log, Loop, Meaning, Windows
from simloader.trace.patterns import (
    NOMINAL_STEP_S,
    Change,
    as_batches,
    change_in,
    finest_windows,
    period_of,
    usual_step_s,
)
from simloader.trace.stalls import JITTER_S, shows_periods, stall_mask

WHOLE_COVERAGE = 0.95  # of the batches: enough for totals
_LEAST_COVERAGE = 0.1  # of the batches: with less there is no all-clear
_JITTER_SHARE = 0.25  # waits that are each jitter count only where they add up to this share of the time
_CLEARLY_MORE = 1.5  # times another rank's wait
_REAL_LOADING_S = 5 * JITTER_S
_MOST_UNTIMED_EPOCHS = 1000  # listed without a time
# Iterations that are slow although they did not wait
_SLOW_STEP_S = 5.0  # few models need longer
_SLOW_FACTOR = 3  # times a quick iteration
_QUICK_QUANTILE = 0.1
_LEAST_SLOW_S = 0.05  # shorter iterations vary that much by themselves
_TIMESTAMP_SLACK_S = 2.0  # timestamps count whole seconds, at both ends
_UNEXPLAINED_SHARE = 0.2  # of the time
_TRIFLING_SHARE, _TRIFLING_S = 0.01, 10.0  # of the whole log: timestamps that miss so little of it decide nothing


class SlowIterations(NamedTuple):
    """Times beside the wait. `quick_s` is None where all iterations are slow."""

    slow_s: float
    quick_s: float | None


class Workers(NamedTuple):
    number: int | None
    source: str  # "flag", "log", "period" or "none"


@dataclass(frozen=True)
class LogAnalysis:
    """`settings` are checked flag values that say how the logged run was set up."""

    log: Log
    settings: Mapping[str, Any]

    @cached_property
    def is_step_given(self) -> bool:
        return "step_time" in self.settings and self.log.loop.windows.total_s is None

    def _timed(self, loop: Loop) -> Loop:
        return loop.with_step(self.settings["step_time"].mean) if self.is_step_given else loop

    @cached_property
    def loop(self) -> Loop:
        return self._timed(self.log.loop)

    @cached_property
    def timed_log(self) -> Log:
        return replace(self.log, loop=self.loop)

    @cached_property
    def step_s(self) -> float | None:
        head, steady = self.loop.head, self.loop.windows.steady
        if (idle := self.log.device_idle) and steady.total_s:
            return max(0.0, steady.total_s - idle.later_s) / steady.count
        # A clock's ticks fall on single batches by chance, so only its sum says something.
        return usual_step_s(head.merged(len(head)) if self.loop.is_clocked else head)

    @cached_property
    def pace(self) -> Pace | None:
        """What the clock shows, where the log gives no waits or only some."""
        loop = self.log.loop
        return pace_of(loop) if not loop.has_waits or (loop.is_sampled and loop.is_clocked) else None

    @cached_property
    def period(self) -> int | None:
        if self.pace:
            return self.pace.period
        return period_of(self.loop, self.step_s) if self.log.has_totals else None

    @property
    def shows_periods(self) -> bool:
        """Means over windows hide any period that is shorter than they are."""
        return self.log.has_totals and finest_windows(self.loop).are_mostly_single

    @cached_property
    def workers(self) -> Workers:
        if "num_workers" in self.settings:
            return Workers(self.settings["num_workers"], "flag")
        stated = [count for count in self.log.stated.get("num_workers", ()) if count <= MAX_WORKERS]
        if len(stated) == 1:
            return Workers(stated[0], "log")
        # A loop that accumulates may fetch a step's batches at once, which gives the same beat.
        is_telling = (
            self.log.has_totals
            and self.period
            and self.period <= LONGEST_WORKER_PERIOD
            and self.period != self.loop.accumulate
        )
        is_shown = self.period in stated if stated else is_telling
        return Workers(self.period, "period") if is_shown else Workers(None, "none")

    @property
    def clock(self) -> ClockCheck | None:
        """The timestamps beside the logger's times, if the log has enough of them."""
        clock = self.log.loop.clock
        return clock if clock.clock_s > max(LEAST_CLOCK_S, clock.error_s) else None

    @cached_property
    def clock_mismatch(self) -> ClockCheck | None:
        """The same, where they disagree by much."""
        if (clock := self.clock) is None:
            return None
        # Waits alone are at most the time.
        gap_s = clock.logged_s - clock.clock_s
        gap_s = gap_s if self.log.loop.windows.total_s is None else abs(gap_s)
        trifle_s = min(_TRIFLING_S, _TRIFLING_SHARE * (self.log.loop.windows.total_s or 0.0))
        allowed_s = clock.error_s + _UNEXPLAINED_SHARE * max(clock.clock_s, clock.logged_s)
        return clock if gap_s > max(allowed_s, trifle_s) else None

    @cached_property
    def change(self) -> Change | None:
        if not self.log.has_totals:
            return None
        return change_in(self.loop.windows, self.period or self.workers.number or 1, self.step_s)

    @property
    def settled(self) -> Windows:
        """The steady state, or the last of two."""
        return self.change.after if self.change else self.loop.windows.steady

    def _stall_share(self, windows: Windows) -> float:
        """The share of their time that these windows lost to more than jitter."""
        if len(windows) == 0:
            return 0.0
        share = windows.share
        if share is not None and self.log.device_idle:
            return share * self.felt_share
        if windows.mean_wait_s <= JITTER_S and self.log.has_each_batch:
            is_jitter = not stall_mask(as_batches(windows, self.step_s)).any() and (windows.batches == 1).all()
            if is_jitter and (share or 0) < _JITTER_SHARE:
                return 0.0
        if share is None:
            # With no step to compare with, waits count if they recur, or would be noticed beside a slow step.
            return max(windows.mean_wait_s / (2 * NOMINAL_STEP_S), NOTICEABLE_WAIT if self.period else 0.0)
        return share

    @cached_property
    def felt_share(self) -> float:
        """Of the waiting after start-up, the share in which the accelerator ran dry. It is 1 where that is unknown."""
        idle, wait_s = self.log.device_idle, self.loop.windows.steady.total_wait_s
        return min(1.0, idle.later_s / wait_s) if idle and wait_s else 1.0

    @property
    def lost_fraction(self) -> float | None:
        """The share of the time that free batches would save, at most."""
        idle, total_s = self.log.device_idle, self.loop.windows.total_s
        return (idle.first_s + idle.later_s) / total_s if idle and total_s else self.loop.windows.share

    def matters(self, windows: Windows) -> bool:
        """Whether the waiting in these windows is worth a fix."""
        return self._stall_share(windows) >= NOTICEABLE_WAIT

    @cached_property
    def is_starved(self) -> bool:
        return self.matters(self.loop.windows.steady) or self.matters(self.settled)

    @cached_property
    def starved_rank(self) -> Loop | None:
        """Another rank that waits clearly more than this one. The ranks meet at each step, so it holds up all."""
        others = [self._timed(loop) for loop in self.log.other_ranks if len(loop.windows.steady)]
        worst = max(others, key=lambda loop: loop.windows.steady.mean_wait_s, default=None)
        if worst is None or not self.log.has_totals:
            return None
        own_s, theirs = self.loop.windows.steady.mean_wait_s, worst.windows.steady
        return worst if self.matters(theirs) and theirs.mean_wait_s > _CLEARLY_MORE * own_s else None

    @cached_property
    def unexplained(self) -> SlowIterations | None:
        """Iterations that are slow although they did not wait."""
        steady = self.loop.head.steady
        if self.loop.accumulate > 1 and len(steady):
            steady = steady.merged(self.loop.accumulate)  # the optimizer's work falls on one batch of each step
        if (
            self.is_step_given
            or steady.total_s is None
            or not self.loop.has_waits
            or self.log.logger.meaning is Meaning.TOTAL
        ):
            return None
        busy_s = (steady.time_s - steady.wait_s) / steady.batches
        # Another launch may have other settings, so each is held against itself.
        launches = [busy_s[rows] for rows in steady.rows_by_launch]
        quick_s = np.concatenate([np.full(len(own_s), np.quantile(own_s, _QUICK_QUANTILE)) for own_s in launches])
        slack_s = (_TIMESTAMP_SLACK_S if self.loop.is_clocked else 0.0) + 2 * steady.error_s
        usual_s = np.maximum(quick_s, self.step_s or 0 if self.is_starved else 0)
        is_slow = (busy_s - _SLOW_FACTOR * usual_s) * steady.batches > slack_s
        lost_s = float(((busy_s - quick_s) * steady.batches)[is_slow & (busy_s > _LEAST_SLOW_S)].sum())
        if lost_s > _UNEXPLAINED_SHARE * steady.total_s:
            return SlowIterations(float(np.median(busy_s[is_slow])), max(float(np.median(quick_s[is_slow])), 0))
        is_always_slow = min(np.median(own_s) for own_s in launches) >= _SLOW_STEP_S
        if is_always_slow and not self.is_starved and not self.log.logger.covers_all_ranks:
            return SlowIterations(float(np.median(busy_s)), None)
        return None

    @property
    def may_wait_for_other_rank(self) -> bool:
        return bool(self.starved_rank or self.unexplained)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """A log shows that the loop waited and never why, so a starved loop's bottleneck is mostly unknown."""
        return diagnose(self._evidence())

    def _evidence(self) -> Evidence:
        windows, steady = self.loop.windows, self.loop.windows.steady
        if not self.log.has_totals or len(steady) == 0 or self.may_wait_for_other_rank:
            return Evidence()
        is_untimed_total = windows.total_s is None and self.log.logger.meaning is Meaning.TOTAL
        is_complete = self.loop.coverage >= _LEAST_COVERAGE and not is_untimed_total and not self.clock_mismatch
        is_complete &= self.loop.is_counted or (self.clock is not None and not self.loop.is_clocked)
        startup_share = windows[windows.is_start].total_wait_s / (windows.total_s or math.inf)
        return Evidence(
            steady_wait_share=max(self._stall_share(steady), self._stall_share(self.settled)),
            startup_share=startup_share if is_complete else 0.0,
            startup_recurs=self.loop.starts_epochs_anew,
            is_complete=is_complete,
            loads_without_workers=self.workers.number == 0 and steady.mean_wait_s > _REAL_LOADING_S,
        )

    @cached_property
    def figures(self) -> Figures:
        loop, windows, has_totals = self.loop, self.loop.windows, self.log.has_totals
        is_whole = has_totals and loop.coverage >= WHOLE_COVERAGE
        batch_samples = loop.batch_samples
        ranks = self.settings.get("ranks", 1 + len(self.log.other_ranks))
        if "batch_size" in self.settings and not batch_samples:
            batch_samples = self.settings["batch_size"] * ranks
        total_s = windows.total_s if is_whole or (not loop.has_waits and loop.coverage >= WHOLE_COVERAGE) else None
        untimed = [None] * min(loop.epochs, _MOST_UNTIMED_EPOCHS)
        return Figures(
            kind="logged",
            batches=windows.count,
            epoch_s=loop.epoch_s.tolist() if total_s and len(loop.epoch_s) else list(untimed),
            stall_period=self.period,
            shows_periods=self.shows_periods
            and shows_periods(as_batches(finest_windows(loop), self.step_s), self.workers.number or 0),
            total_s=total_s,
            samples=batch_samples * windows.count if batch_samples else None,
            wait_s=windows.total_wait_s if is_whole else None,
            device_s=total_s - sum(self.log.device_idle[:3]) if total_s and self.log.device_idle else None,
            sampled_wait_fraction=windows.share if has_totals else None,
            ranks=ranks,
            gpu_price=self.settings.get("gpu_price"),
        )
