"""The assessment of a logged run: its verdict and its findings."""

import math
from collections.abc import Iterator

import numpy as np

from simloader.advice.assessing.log_analysis import WHOLE_COVERAGE, LogAnalysis
from simloader.advice.assessing.log_clock import clock_findings, clock_verdict
from simloader.advice.diagnosis.assessment import Assessment, speedup_without
from simloader.advice.diagnosis.verdict import ONE_PERCENT, percent, rhythm
from simloader.advice.findings.launch_gaps import launch_gaps
from simloader.advice.findings.self_check import poor_fit
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import Meaning

_EPOCH_OPENING = 0.1  # of an epoch: a change this early is taken to lie between two
_NOTABLE_WAIT = 0.1  # for another loader, as a share of the training loop's time
_SLOWER_LAUNCH = 1.5  # times another's iteration
_MOSTLY_WAITING = 0.5  # for another loader whose batches are not counted, as a share of its own time
_WORTH_A_SECOND_FIGURE = 0.03  # the difference that start-up makes to the share of waiting


def _waiting(analysis: LogAnalysis) -> Finding:
    loop, windows = analysis.loop, analysis.loop.windows
    if analysis.log.logger.meaning is Meaning.MEDIAN:
        return Note(
            "The share of time spent waiting cannot be known: this log holds medians, which hide most stalls. "
            "detectron2's log.txt has means."
        )
    if loop.is_sampled:
        part = f" ({percent(windows.share)} of their time)" if windows.share else ""
        return Note(
            "The share of time spent waiting cannot be known: stalls may fall between the printed steps. "
            f"Those wait {format_seconds(windows.mean_wait_s)}{part} on average."
        )
    if windows.share is None:
        return Note(
            f"The loop waits {format_seconds(windows.total_wait_s)} for {plural(windows.count, 'batch')}"
            f"{rhythm(analysis.period)}. Give the step time (--step-time) to learn what share of the time that is."
        )
    if (idle_fraction := analysis.figures.accelerator_idle_fraction) is not None:
        lost_fraction = analysis.lost_fraction or 0.0
        return Note(
            f"By its kernels, the accelerator idles {percent(idle_fraction)} of the time, and "
            f"{percent(lost_fraction)} of the time for lack of data{rhythm(analysis.period)}. "
            f"The loop waits {percent(windows.share)} of the time."
        )
    share, steady = windows.share, windows.steady.share
    about = "about " if loop.coverage < WHOLE_COVERAGE and ONE_PERCENT <= share <= 1 - ONE_PERCENT else ""
    is_apart = steady is not None and abs(steady - share) >= _WORTH_A_SECOND_FIGURE
    later = f" ({percent(steady or 0)} after start-up)" if is_apart else ""
    return Note(f"The loop waits for data {about}{percent(share)} of the time{later}{rhythm(analysis.period)}.")


def _conclusion(analysis: LogAnalysis) -> str | None:
    bottleneck = analysis.diagnosis.bottleneck
    if analysis.unexplained:
        return "This rank's loader does not explain its slow iterations; another rank's may."
    if not analysis.log.has_totals:
        return None
    if len(analysis.loop.windows.steady) == 0:
        return "The log shows nothing past start-up."
    if bottleneck == "workers":
        return "There are no workers, so loading never overlaps the step."
    if analysis.is_starved and not analysis.matters(analysis.settled) and not analysis.clock_mismatch:
        return "It stops waiting later in the run."
    if analysis.is_starved:
        return None if analysis.step_s is None else "A log cannot tell whether workers, cores or storage fall short."
    if bottleneck == "startup":
        return "Start-up is the limit: after each epoch's first batch, the loader keeps up."
    if bottleneck == "unknown" and not analysis.loop.is_counted:
        return "Its lines have no step numbers, so stalls may fall between them."
    return "Once started, this rank's loader keeps up." if bottleneck == "trainer" else None


def _verdict(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.pace and not analysis.loop.has_waits:
        given = analysis.settings.get("step_time")
        yield from clock_verdict(analysis.log, analysis.pace, given and given.mean)
        return
    if clock := analysis.clock_mismatch:
        clock_s, logged_s = clock.clock_s / clock.batches, clock.logged_s / clock.batches
        rest = f": {percent(1 - logged_s / clock_s)} of the time is unexplained, and what follows leaves it out"
        yield Note(
            f"By the log's clock an iteration takes {format_seconds(clock_s)}, and by its figures "
            f"{format_seconds(logged_s)}{rest if clock_s > logged_s else ', so those figures cannot be trusted'}."
        )
    yield _waiting(analysis)
    if analysis.starved_rank:
        yield Note(f"Rank {analysis.starved_rank.rank or 0} waits more, and holds up the others.")
    elif conclusion := _conclusion(analysis):
        yield Note(conclusion)


def _unexplained_time(analysis: LogAnalysis) -> Iterator[Finding]:
    if not analysis.clock_mismatch:
        return
    (_, clock_s, logged_s, _), is_sampled = analysis.clock_mismatch, analysis.loop.is_sampled
    if logged_s > clock_s:
        cause = "The printed batches may be the slow ones, or the" if is_sampled else "The"
        text = f"{cause} log's figures may be sums, or in another unit: name that as in --wait-field data_time:ms."
    else:
        cause = "stalls in the batches that are not printed" if is_sampled else "waiting that the logger misses"
        text = (
            f"The unexplained {format_seconds(clock_s - logged_s)} may be {cause}, or evaluation, checkpoints and "
            "restarts. So the loader may still be the cause: `simloader record -- python train.py` times every batch."
        )
    yield Note(text, code="unexplained-time")


def _other_rank(analysis: LogAnalysis) -> Iterator[Finding]:
    own = analysis.loop
    if slow := analysis.starved_rank:
        rank, own_rank = slow.rank or 0, own.rank or 0
        yield Note(
            f"Rank {rank} waits {format_seconds(slow.windows.steady.mean_wait_s)} a batch, and rank {own_rank} "
            f"{format_seconds(own.windows.steady.mean_wait_s)}. Ranks synchronize at every step: look at that rank's "
            "node and its data.",
            code="slow-rank",
        )
    elif analysis.unexplained:
        slow_s, quick_s = analysis.unexplained
        others = "" if quick_s is None else f", where others take {format_seconds(quick_s)}"
        yield Note(
            f"{'Some iterations' if others else 'Iterations'} take {format_seconds(slow_s)} beside their wait{others}. "
            "Unless the model, evaluation or checkpoints need that, this rank is waiting for another, whose loader "
            "may be the cause. Record all ranks to see.",
            code="slow-steps",
        )


def _change(analysis: LogAnalysis) -> Iterator[Finding]:
    # `_launches` compares one launch with another.
    if not analysis.change or len({np.median(side.launch) for side in analysis.change}) > 1:
        return
    loop, (before, after) = analysis.loop, analysis.change
    batch, epoch, next_epoch = int(before.end[-1]), int(before.epoch[-1]), int(after.epoch[0])
    place = f"batch {batch:,}" + f" of the {ordinal(epoch + 1)} epoch" * (loop.epochs > 1)
    if loop.epochs > 1 and next_epoch and (epoch < next_epoch or batch <= _EPOCH_OPENING * loop.longest_epoch):
        place = f"the {ordinal(next_epoch)} epoch"
    cause, code = "A cache warming up would do that; a fresh node would be slow again.", "waits-fall"
    if after.mean_wait_s > before.mean_wait_s:
        cause, code = "A buffer that drains would do that, and so would data that outgrows a cache.", "waits-rise"
    yield Note(
        f"After about {place}, the mean wait goes from {format_seconds(before.mean_wait_s)} to "
        f"{format_seconds(after.mean_wait_s)} a batch. {cause}",
        code,
    )


def _launches(analysis: LogAnalysis) -> Iterator[Finding]:
    if (count := analysis.loop.launches) == 1:
        return
    text = f"The run starts again {plural(count - 1, 'time')}. Each launch is counted with its own start-up."
    steady = analysis.loop.windows.steady
    launches = [steady[rows] for rows in steady.rows_by_launch if len(rows)]
    paces = sorted((own.total_s / own.count, int(own.launch[0]) + 1, own) for own in launches if own.total_s)
    if paces and paces[-1][0] > _SLOWER_LAUNCH * paces[0][0]:
        quick, slow = (
            f"{format_seconds(time_s)} in launch {number}"
            + (f" ({percent(own.share or 0)} waiting)" if analysis.log.has_totals else "")
            for time_s, number, own in (paces[0], paces[-1])
        )
        text += f" An iteration takes {quick}, and {slow}."
    yield Note(f"{text} If their settings differ, explain each one's lines alone.")


def _slow_epoch_starts(analysis: LogAnalysis) -> Iterator[Finding]:
    if analysis.diagnosis.bottleneck == "startup" and analysis.loop.starts_epochs_anew:
        yield Note(
            "Every epoch begins with a wait. persistent_workers=True saves starting workers again.", "slow-start"
        )


def _other_loaders(analysis: LogAnalysis) -> Iterator[Finding]:
    notable_s = _NOTABLE_WAIT * (analysis.loop.windows.total_s or math.inf)
    for other in analysis.log.other_loaders if analysis.log.has_totals else ():
        name = "Another training" if other.phase == analysis.loop.phase else f"The {other.phase}"
        seen = f"{name} loader also keeps the program waiting"
        if other.is_sampled:
            if (share := other.windows.share or 0.0) >= _MOSTLY_WAITING:
                yield Note(f"{seen}, {percent(share)} of the time in its lines.", code="other-loader")
        elif analysis.matters(other.windows) and other.windows.total_wait_s > notable_s:
            yield Note(f"{seen}, for {format_seconds(other.windows.total_wait_s)} in all.", code="other-loader")


def _gaps(analysis: LogAnalysis) -> Iterator[Finding]:
    log, loop = analysis.log, analysis.loop
    if loop.coverage < WHOLE_COVERAGE and log.has_totals:
        remedy = f" Print every {log.logger.window} batches to cover all." * (log.logger.meaning is Meaning.RECENT)
        covered = f"The lines cover {percent(loop.coverage)} of the batches, and the rest are taken to be alike."
        yield Note(covered + remedy, code="partial-log")
    if log.skipped.lines:
        lines, first = log.skipped
        example = "" if first is None else f" See line {first:,}."
        yield Note(
            f"{plural(lines, 'line')} {'was' if lines == 1 else 'were'} skipped: a wait could not be read there, "
            f"or is no part of this loop.{example}",
            code="skipped-lines",
        )
    if loop.unmerged:
        kept = plural(loop.head.count, "batch")
        yield Note(f"The totals cover the whole log. Single stalls and the period are from its first {kept}.")
    yield from _launches(analysis)
    yield from map(Note, (*log.notes, *loop.notes))
    if loop.missing:
        yield Note(f"The figures leave out {plural(loop.missing, 'batch')} for which the file gives no wait.")


# Weightiest first
_DETECTORS = (_unexplained_time, _other_rank, _change, _slow_epoch_starts, _other_loaders, _gaps)


def assess_log(analysis: LogAnalysis, fitted: Scenario | None) -> Assessment:
    """`fitted` is the scenario that was fitted to the log, if it tells enough for one."""
    misfit = poor_fit(fitted) if fitted else []
    clocked = clock_findings(analysis.log, analysis.pace) if analysis.pace else ()
    findings = [*misfit, *clocked, *(finding for detect in _DETECTORS for finding in detect(analysis))]
    findings += launch_gaps(analysis.log.device_idle, analysis.figures.total_s)
    verdict = [
        *(Note("A simulation does not reproduce this log's time, so no gain is promised.") for _ in misfit),
        *_verdict(analysis),
    ]
    # This rank's waits do not bound what fixing another's would gain.
    idle, figures = analysis.log.device_idle, analysis.figures
    lost_fraction = analysis.lost_fraction if idle else figures.wait_fraction
    is_unsure = analysis.may_wait_for_other_rank or analysis.clock_mismatch or misfit
    max_speedup = None if is_unsure else speedup_without(lost_fraction)
    causes_s = {"unseen": idle.later_s, "host": idle.in_steps_s, "startup": idle.first_s} if idle else None
    return Assessment(figures, analysis.diagnosis, verdict, findings, max_speedup, causes_s=causes_s)
