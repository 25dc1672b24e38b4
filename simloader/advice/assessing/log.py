"""The assessment of a logged run: its verdict, the kinds of finding, and the table of their detectors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from simloader.advice.assessing.log_analysis import WHOLE_COVERAGE, LogAnalysis, SlowIterations
from simloader.advice.diagnosis.assessment import Assessment, speedup_without
from simloader.advice.diagnosis.verdict import ONE_PERCENT, RankHoldsUpOthers, percent, rhythm
from simloader.advice.findings.self_check import poor_fit
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import MAX_TRACE_BATCHES, ClockCheck, Meaning, SkippedLines

_EPOCH_OPENING = 0.1  # of an epoch: a change this early is taken to lie between two
_NOTABLE_WAIT = 0.1  # for another loader, as a share of the training loop's time
_MOSTLY_WAITING = 0.5  # for another loader whose batches are not counted, as a share of its own time
_WORTH_A_SECOND_FIGURE = 0.03  # the difference that start-up makes to the share of waiting


@dataclass(frozen=True)
class NotReplayed(Finding):
    @property
    def sentence(self) -> str:
        return "A simulation does not reproduce this log's time, so no gain is promised."


@dataclass(frozen=True)
class TimestampsDisagree(Finding):
    clock: ClockCheck

    @property
    def sentence(self) -> str:
        batches, clock_s, logged_s, _ = self.clock
        seen = (
            f"By the timestamps an iteration takes {format_seconds(clock_s / batches)}, and by the logged figures "
            f"{format_seconds(logged_s / batches)}"
        )
        if logged_s > clock_s:
            return f"{seen}, so those figures cannot be trusted."
        return f"{seen}: {percent(1 - logged_s / clock_s)} of the time is unexplained, and what follows leaves it out."


@dataclass(frozen=True)
class UnexplainedTime(Finding):
    CODE = "unexplained-time"
    clock: ClockCheck
    is_sampled: bool

    @property
    def sentence(self) -> str:
        batches, clock_s, logged_s, _ = self.clock
        seen = f"{plural(batches, 'batch')} took {format_seconds(clock_s)} by the timestamps"
        if logged_s > clock_s:
            cause = "The printed batches may be the slow ones, or the" if self.is_sampled else "The"
            return (
                f"{seen}, but their figures add up to {format_seconds(logged_s)}. {cause} figures may be sums, or in "
                "another unit: name that as in --wait-field data_time:ms."
            )
        cause = "stalls in the batches that are not printed" if self.is_sampled else "waiting that the logger misses"
        return (
            f"{seen}, of which {format_seconds(clock_s - logged_s)} ({percent(1 - logged_s / clock_s)}) is "
            f"unexplained. That may be {cause}, or evaluation, checkpoints and restarts. So the loader may still be "
            "the cause: `simloader record -- python train.py` times every batch of a whole real run."
        )


@dataclass(frozen=True)
class LinesSkipped(Finding):
    CODE = "skipped-lines"
    skipped: SkippedLines

    @property
    def sentence(self) -> str:
        lines, first = self.skipped
        example = "" if first is None else f" See line {first:,}."
        return (
            f"{plural(lines, 'line')} {'was' if lines == 1 else 'were'} skipped: a wait could not be read there, "
            f"or is no part of this loop.{example}"
        )


@dataclass(frozen=True)
class OnlyMedians(Finding):
    @property
    def sentence(self) -> str:
        return "The share of time spent waiting cannot be known: this log holds medians, which hide most stalls."


@dataclass(frozen=True)
class OnlySampledSteps(Finding):
    mean_wait_s: float
    wait_fraction: float | None

    @property
    def sentence(self) -> str:
        share = f" ({percent(self.wait_fraction)} of their time)" if self.wait_fraction else ""
        return (
            "The share of time spent waiting cannot be known: stalls may fall between the printed steps. "
            f"Those wait {format_seconds(self.mean_wait_s)}{share} on average."
        )


@dataclass(frozen=True)
class WaitsWithoutStep(Finding):
    wait_s: float
    batches: int
    stall_period: int | None

    @property
    def sentence(self) -> str:
        return (
            f"The loop waits {format_seconds(self.wait_s)} for {plural(self.batches, 'batch')}"
            f"{rhythm(self.stall_period)}. Give the step time (--step-time) to learn what share of the time that is."
        )


@dataclass(frozen=True)
class LoggedWaits(Finding):
    wait_fraction: float
    steady_wait_fraction: float | None
    stall_period: int | None
    is_estimate: bool

    @property
    def sentence(self) -> str:
        share, steady = self.wait_fraction, self.steady_wait_fraction
        about = "about " if self.is_estimate and ONE_PERCENT <= share <= 1 - ONE_PERCENT else ""
        later = ""
        if steady is not None and abs(steady - share) >= _WORTH_A_SECOND_FIGURE:
            later = f" ({percent(steady)} after start-up)"
        return f"The loop waits for data {about}{percent(share)} of the time{later}{rhythm(self.stall_period)}."


@dataclass(frozen=True)
class KernelsIdle(Finding):
    idle_fraction: float
    lost_fraction: float  # the part of it in which the loop waited for data
    wait_fraction: float
    stall_period: int | None

    @property
    def sentence(self) -> str:
        return (
            f"By its kernels, the accelerator idles {percent(self.idle_fraction)} of the time, and "
            f"{percent(self.lost_fraction)} of the time for lack of data{rhythm(self.stall_period)}. "
            f"The loop waits {percent(self.wait_fraction)} of the time."
        )


class Conclusion(Enum):
    SLOW_WITHOUT_WAITING = auto()
    ONLY_STARTUP = auto()
    NO_WORKERS = auto()
    STOPS_WAITING = auto()
    CAUSE_UNKNOWN = auto()
    STARTUP_LIMITS = auto()
    KEEPS_UP = auto()


@dataclass(frozen=True)
class LogConclusion(Finding):
    conclusion: Conclusion

    @property
    def sentence(self) -> str:
        return _CONCLUSIONS[self.conclusion]


@dataclass(frozen=True)
class SlowRank(Finding):
    CODE = "slow-rank"
    rank: int
    wait_s: float  # for a batch
    own_rank: int
    own_wait_s: float

    @property
    def sentence(self) -> str:
        return (
            f"Rank {self.rank} waits {format_seconds(self.wait_s)} a batch, and rank {self.own_rank} "
            f"{format_seconds(self.own_wait_s)}. Ranks synchronize at every step: look at that rank's node and its "
            "data."
        )


@dataclass(frozen=True)
class SlowSteps(Finding):
    CODE = "slow-steps"
    iterations: SlowIterations

    @property
    def sentence(self) -> str:
        slow_s, quick_s = self.iterations
        seen = f"Iterations take {format_seconds(slow_s)} with almost no data time"
        if quick_s is not None:
            slow, quick = format_seconds(slow_s), format_seconds(quick_s)
            seen = f"Some iterations take {slow} beside their wait, where others take {quick}"
        return (
            f"{seen}. Unless the model, evaluation or checkpoints need that, this rank is waiting for another, whose "
            "loader may be the cause. Record all ranks to see."
        )


@dataclass(frozen=True)
class WaitsChange(Finding):
    """The change comes after `batch` of `epoch`, which count from 1. No batch is the epoch's end."""

    epoch: int | None  # None in a run of one epoch
    batch: int | None
    before_s: float  # mean waits
    after_s: float

    @property
    def is_rising(self) -> bool:
        return self.after_s > self.before_s

    @property
    def code(self) -> str:
        return "waits-rise" if self.is_rising else "waits-fall"

    @property
    def sentence(self) -> str:
        places = [] if self.batch is None else [f"batch {self.batch:,}"]
        if self.epoch is not None:
            places.append(f"the {ordinal(self.epoch)} epoch")
        cause = "A cache warming up would do that; a fresh node would be slow again."
        if self.is_rising:
            cause = "A buffer that drains would do that, and so would data that outgrows a cache."
        return (
            f"After about {' of '.join(places)}, the mean wait goes from {format_seconds(self.before_s)} to "
            f"{format_seconds(self.after_s)} a batch. {cause}"
        )


@dataclass(frozen=True)
class EpochsStartSlowly(Finding):
    CODE = "slow-start"

    @property
    def sentence(self) -> str:
        return "Every epoch begins with a wait. persistent_workers=True saves starting the workers again."


@dataclass(frozen=True)
class OtherLoggedLoader(Finding):
    CODE = "other-loader"
    phase: str
    wait_s: float | None  # None where its lines give no total
    wait_fraction: float | None

    @property
    def sentence(self) -> str:
        seen = f"Another loader, for {self.phase}, is waited for too"
        if self.wait_s is None:
            return f"{seen}: {percent(self.wait_fraction or 0.0)} of the time in its lines."
        return f"{seen}: {format_seconds(self.wait_s)} in all."


@dataclass(frozen=True)
class PartialLog(Finding):
    CODE = "partial-log"
    coverage: float
    window: int

    @property
    def sentence(self) -> str:
        return (
            f"The lines cover {percent(self.coverage)} of the batches, and the rest are taken to be alike. "
            f"Print every {self.window} batches to cover all."
        )


@dataclass(frozen=True)
class LongLog(Finding):
    kept_batches: int

    @property
    def sentence(self) -> str:
        kept = plural(self.kept_batches, "batch")
        return f"The totals cover the whole log. Single waits and the period are from its first {kept}."


_CONCLUSIONS = {
    Conclusion.SLOW_WITHOUT_WAITING: "This rank's loader does not explain its slow iterations; another rank's may.",
    Conclusion.ONLY_STARTUP: "The log shows nothing past start-up.",
    Conclusion.NO_WORKERS: "There are no workers, so loading never overlaps the step.",
    Conclusion.STOPS_WAITING: "It stops waiting later in the run.",
    Conclusion.CAUSE_UNKNOWN: "A log cannot tell whether workers, cores or storage fall short.",
    Conclusion.STARTUP_LIMITS: "Start-up is the limit: after each epoch's first batch, the loader keeps up.",
    Conclusion.KEEPS_UP: "Once started, this rank's loader keeps up.",
}


def _waiting(analysis: LogAnalysis) -> Finding:
    loop, windows = analysis.loop, analysis.loop.windows
    if analysis.log.logger.meaning is Meaning.MEDIAN:
        return OnlyMedians()
    if loop.is_sampled:
        return OnlySampledSteps(windows.mean_wait_s, windows.share)
    if windows.share is None:
        return WaitsWithoutStep(windows.total_wait_s, windows.count, analysis.period)
    if (idle_fraction := analysis.figures.accelerator_idle_fraction) is not None:
        return KernelsIdle(idle_fraction, analysis.lost_fraction or 0.0, windows.share, analysis.period)
    return LoggedWaits(windows.share, windows.steady.share, analysis.period, loop.coverage < WHOLE_COVERAGE)


def _conclusion(analysis: LogAnalysis) -> Conclusion | None:
    bottleneck = analysis.diagnosis.bottleneck
    if analysis.unexplained:
        return Conclusion.SLOW_WITHOUT_WAITING
    if not analysis.log.has_totals:
        return None
    if len(analysis.loop.windows.steady) == 0:
        return Conclusion.ONLY_STARTUP
    if bottleneck == "workers":
        return Conclusion.NO_WORKERS
    if analysis.is_starved and not analysis.matters(analysis.settled) and not analysis.clock_mismatch:
        return Conclusion.STOPS_WAITING
    if analysis.is_starved:
        return None if analysis.step_s is None else Conclusion.CAUSE_UNKNOWN
    return {"startup": Conclusion.STARTUP_LIMITS, "trainer": Conclusion.KEEPS_UP}.get(bottleneck)


def _verdict(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.clock_mismatch:
        yield TimestampsDisagree(analysis.clock_mismatch)
    yield _waiting(analysis)
    if analysis.starved_rank:
        yield RankHoldsUpOthers(analysis.starved_rank.rank or 0)
    elif conclusion := _conclusion(analysis):
        yield LogConclusion(conclusion)


def _unexplained_time(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.clock_mismatch:
        yield UnexplainedTime(analysis.clock_mismatch, analysis.loop.is_sampled)


def _other_rank(analysis: LogAnalysis) -> Iterator[Finding]:
    own = analysis.loop
    if slow := analysis.starved_rank:
        yield SlowRank(slow.rank or 0, slow.windows.steady.mean_wait_s, own.rank or 0, own.windows.steady.mean_wait_s)
    elif analysis.unexplained:
        yield SlowSteps(analysis.unexplained)


def _change(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.change is None:
        return
    loop, (before, after) = analysis.loop, analysis.change
    waits_s, batch, next_epoch = (before.mean_wait_s, after.mean_wait_s), int(before.end[-1]), int(after.epoch[0])
    is_between = before.epoch[-1] != next_epoch or batch <= _EPOCH_OPENING * loop.windows.count / loop.epochs
    if loop.epochs == 1:
        yield WaitsChange(None, batch, *waits_s)
    elif is_between and next_epoch:
        yield WaitsChange(next_epoch, None, *waits_s)
    else:
        yield WaitsChange(int(before.epoch[-1]) + 1, batch, *waits_s)


def _slow_epoch_starts(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.diagnosis.bottleneck == "startup" and analysis.loop.starts_epochs_anew:
        yield EpochsStartSlowly()


def _other_loaders(analysis: LogAnalysis) -> Iterator[Finding]:
    notable_s = _NOTABLE_WAIT * (analysis.loop.windows.total_s or math.inf)
    for other in analysis.log.other_loaders if analysis.log.has_totals else ():
        if other.is_sampled:
            if (other.windows.share or 0.0) >= _MOSTLY_WAITING:
                yield OtherLoggedLoader(other.phase, None, other.windows.share)
        elif analysis.matters(other.windows) and other.windows.total_wait_s > notable_s:
            yield OtherLoggedLoader(other.phase, other.windows.total_wait_s, other.windows.share)


def _gaps(analysis: LogAnalysis) -> Iterator[Finding]:
    log, loop = analysis.log, analysis.loop
    if loop.coverage < WHOLE_COVERAGE and log.has_totals:
        yield PartialLog(loop.coverage, log.logger.window)
    if log.skipped.lines:
        yield LinesSkipped(log.skipped)
    if log.has_each_batch and loop.windows.count > MAX_TRACE_BATCHES:
        yield LongLog(MAX_TRACE_BATCHES)


def _reader_notes(analysis: LogAnalysis) -> Iterator[Finding]:
    return map(Note, (*analysis.log.notes, *analysis.loop.notes))


# Weightiest first
_DETECTORS = (_unexplained_time, _other_rank, _change, _slow_epoch_starts, _other_loaders, _gaps, _reader_notes)


def assess_log(analysis: LogAnalysis, fitted: Scenario | None) -> Assessment:
    """`fitted` is the scenario that was fitted to the log, if it tells enough for one."""
    misfit = poor_fit(fitted) if fitted else []
    findings = [*misfit, *(finding for detect in _DETECTORS for finding in detect(analysis))]
    verdict = [*(NotReplayed() for _ in misfit), *_verdict(analysis)]
    # This rank's waits do not bound what fixing another's would gain.
    idle, figures = analysis.log.device_idle, analysis.figures
    lost_fraction = analysis.lost_fraction if idle else figures.wait_fraction
    is_unsure = analysis.may_wait_for_other_rank or analysis.clock_mismatch or misfit
    max_speedup = None if is_unsure else speedup_without(lost_fraction)
    causes_s = {"unseen": idle.later_s, "host": idle.in_steps_s, "startup": idle.first_s} if idle else None
    return Assessment(figures, analysis.diagnosis, verdict, findings, max_speedup, causes_s=causes_s)
