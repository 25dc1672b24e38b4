"""A log's analysis in words, and its screen."""

import math
from collections.abc import Iterator

import numpy as np

from simloader.advice.assessing.log_analysis import LogAnalysis
from simloader.advice.assessing.log_fitting import starved_loop
from simloader.advice.diagnosis.assessment import speedup_without
from simloader.advice.diagnosis.verdict import percent
from simloader.advice.findings.self_check import poor_fit
from simloader.advice.tuning.worker_count import enough_workers
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, format_speedup, plural
from simloader.trace.logged import Log, Loop, Meaning, Windows
from simloader.trace.summary import Summary
from simloader.trace.tables import Trace
from simloader.views.layout.blocks import Findings, KeyFigures, Layout, Title, Verdict
from simloader.views.layout.wait_strip import BatchStrip, MeansStrip, WaitStrip
from simloader.views.screens.common import Sections, titled_tables
from simloader.views.text import UNKNOWN_FIGURE, KeyFigure, key_figure_parts

Rows = Iterator[tuple[str, str]]

_MEANINGS = {
    Meaning.SINGLE: "one batch's wait",
    Meaning.RUNNING: "a running mean, from which the waits between lines follow",
    Meaning.RECENT: "the mean of the last {window} batches",
    Meaning.SINCE_LAST_LINE: "the mean since the last line",
    Meaning.MEDIAN: "the median of the last {window} batches",
    Meaning.TOTAL: "a total over the run",
}
_MEASURE = "simloader tune -- python train.py\nor: simloader calibrate --dataset FILE.py:NAME"
_WORKERS_FROM = {"flag": "from --num-workers", "log": "named in the log", "period": "assumed from the stall period"}
_MOST_COLUMNS = 64
_MOST_LISTED = 4


def log_sections(analysis: LogAnalysis, fitted: Scenario | None) -> dict[str, list[tuple[str, str]]]:
    sections = {
        "What to do": [*_gain(analysis, fitted), ("To find out", _MEASURE)],
        "What the log shows": list(_shown(analysis)),
        "What was read": list(_read(analysis)),
        "What it cannot tell": list(_untold(analysis)),
    }
    return {title: rows for title, rows in sections.items() if rows}


def _waiting(windows: Windows) -> str:
    share = "" if windows.share is None else f"{percent(windows.share)} of the time, "
    return f"{share}{format_seconds(windows.mean_wait_s)} a batch"


def _shown(analysis: LogAnalysis) -> Rows:
    log, loop = analysis.log, analysis.loop
    windows, steady = loop.windows, loop.windows.steady
    if log.logger.meaning is Meaning.MEDIAN:
        yield "Median wait", f"{format_seconds(float(np.median(windows.wait_s / windows.batches)))}, in a typical line"
    if (pace := analysis.pace) and math.isfinite(pace.least_stall_s):
        yield "Shortest stall that shows", format_seconds(pace.least_stall_s)
        longest = pace.stalls[np.argsort(-pace.stalls.wait_s, kind="stable")[:_MOST_LISTED]]
        places = zip(longest.wait_s.tolist(), longest.end.tolist(), strict=True)
        if listed := ", ".join(f"{format_seconds(wait_s)} by step {end:,}" for wait_s, end in places):
            yield "Longest stalls", listed
    if not log.has_totals:
        return
    if len(starts := loop.head[loop.head.is_start]):
        size = int(starts.batches[0])
        text = f"{format_seconds(max(0.0, float(starts.wait_s[0])))} of waiting "
        text += "for the first batch" if size == 1 else f"in the first {size:,} batches"
        if len(starts) > 1:
            later = "in later epochs" if loop.launches == 1 else "at later starts"
            text += f"; {format_seconds(max(0.0, float(starts.wait_s[1:].mean())))} {later}"
        if log.logger.sleep_s:
            text += f" (less the {log.logger.sleep_s:g} s that {log.logger.name} sleeps, where the log shows them)"
        yield "Start-up", text
    else:
        yield "Start-up", "cannot be told apart" if log.logger.meaning is Meaning.TOTAL else "no line covers it"
    if len(steady) and log.logger.meaning is not Meaning.TOTAL:
        yield "Steady state", f"waiting {_waiting(steady)}, over {plural(steady.count, 'batch')}"
    if analysis.step_s is not None and log.logger.meaning is not Meaning.TOTAL:
        source = "from --step-time" if analysis.is_step_given else "the logged time less the wait"
        source = "the time less the accelerator's wait for data" if log.device_idle else source
        yield "Step", f"{format_seconds(analysis.step_s)}, {source}"


def _gain(analysis: LogAnalysis, fitted: Scenario | None) -> Rows:
    if not analysis.log.has_totals or analysis.clock_mismatch or (fitted and poor_fit(fitted)):
        return
    gain = f"the {format_seconds(analysis.loop.windows.total_wait_s)} of waiting"
    if speedup := speedup_without(analysis.lost_fraction):
        scope = " from this rank's loader" if analysis.may_wait_for_other_rank else ""
        gain = f"{format_speedup(speedup)}{scope}, if no batch ever had to be waited for"
    yield "Largest possible gain", gain
    if fitted is None:
        return
    starved = starved_loop(analysis)
    is_short_of_workers = starved.step_s > 0 and (analysis.period == starved.workers or starved.workers == 0)
    if is_short_of_workers and (workers := enough_workers(fitted) or 0) > starved.workers:
        limit = " No logged epoch has batches for more." if workers == analysis.loop.longest_epoch else ""
        cost = f"a worker needs about {format_seconds(starved.batch_s)} for a batch.{limit}"
        yield "What would help", f"{plural(workers, 'worker')}, if cores and storage have room for them: {cost}"
    if analysis.period == starved.workers:
        why = "the workers finish together, and the loop uses up their batches before the next round is ready"
        yield "What would not", f"A larger prefetch_factor. Nothing is special about the batch that stalls: {why}."


def _describe_loop(loop: Loop, has_totals: bool) -> str:
    if has_totals:
        return f"{loop.phase}, waiting {_waiting(loop.windows)}{' in its lines' if loop.is_sampled else ''}"
    total_s = loop.windows.total_s if loop.is_clocked else None
    return f"{plural(loop.windows.count, 'batch')} of {loop.phase}{f' in {format_seconds(total_s)}' if total_s else ''}"


def _read(analysis: LogAnalysis) -> Rows:
    log, loop = analysis.log, analysis.loop
    yield "Format", log.logger.name
    slowest = ", on the slowest rank" if log.logger.covers_all_ranks else ""
    if loop.has_waits:
        yield "Its data time is", _MEANINGS[log.logger.meaning].format(window=log.logger.window) + slowest
    if log.logger.meaning is not Meaning.TOTAL:
        each = "one for each batch" if loop.interval == 1 else f"one every {loop.interval:,} batches"
        parts = [plural(loop.epochs, "epoch")] if loop.launches == 1 or loop.starts_epochs_anew else []
        if loop.launches > 1:
            parts.append(f"{loop.launches:,} launches")
        yield "Entries", f"{loop.lines:,} on {loop.phase}, {each}, in {' of '.join(parts)}"
    if log.other_ranks:
        yield "Ranks", f"{len(log.other_ranks) + 1:,}; the figures are those of rank {loop.rank or 0}"
    for other in log.other_loaders[:4]:
        yield "Left out", _describe_loop(other, log.has_totals)
    if loop.has_waits:
        yield "Workers", _workers(analysis)


def _workers(analysis: LogAnalysis) -> str:
    (count, source), period = analysis.workers, analysis.period
    if count is None:
        stated = " and ".join(map(str, analysis.log.stated.get("num_workers", ())))
        return f"{f'the log names {stated}' if stated else UNKNOWN_FIGURE}; give --num-workers"
    mismatch = f", although the stalls recur every {period} batches" if period and period != count else ""
    return f"{count:,}, {_WORKERS_FROM[source]}{mismatch}"


def _untold(analysis: LogAnalysis) -> Rows:
    log = analysis.log
    if not log.loop.has_waits:
        yield "The wait", "If the log gives it under another name, say which with --wait-field NAME."
    elif not analysis.shows_periods and analysis.period is None:
        yield "The period", "That needs a line for every batch."
    if not log.other_ranks and not log.logger.covers_all_ranks and not analysis.is_starved:
        yield "Other ranks", "If there are any, their loaders may stall, which here would look like a slow step."


def _figures(summary: Summary, log: Log) -> KeyFigures:
    figures = key_figure_parts(summary)
    if summary.wait_fraction is not None and summary.wait_s is None:
        figures["Waiting for data"] = KeyFigure(f"about {summary.wait_fraction:.0%}")
    elif summary.wait_fraction is None and summary.wait_s is not None:
        figures["Waiting for data"] = KeyFigure(format_seconds(summary.wait_s))
    if not log.loop.has_waits and not summary.stall_period:
        del figures["Stalls"]  # the verdict counts them
    if summary.samples_per_s is None:
        del figures["Samples a second"]
    return KeyFigures(figures)


def _strip(log: Log, trace: Trace) -> WaitStrip | None:
    if log.has_each_batch:
        return BatchStrip(trace, "Wait before each batch", rows=3)
    has_waits = log.loop.has_waits
    if (has_waits and not log.has_totals) or len(steady := log.loop.windows.steady) < 2:
        return None
    merged = steady.merged(-(-len(steady) // _MOST_COLUMNS))
    means_s = np.maximum((merged.wait_s if has_waits else merged.time_s) / merged.batches, 0.0)
    width = plural(round(steady.count / len(merged)), "batch")
    title = f"Mean {'wait' if has_waits else 'step time'} after start-up, about {width} a column"
    return MeansStrip(means_s, title) if means_s.any() else None


def log_layout(summary: Summary, log: Log, trace: Trace, sections: Sections) -> Layout:
    actions, *details = titled_tables(sections)
    first = Title("From a log", log.name), Verdict(summary.verdict), actions
    return Layout.of(*first, _figures(summary, log), _strip(log, trace), *details, Findings(summary.findings))
