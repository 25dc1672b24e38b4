"""Whether a log tells enough for a scenario, and what has to be assumed for one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simloader.advice.assessing.log_analysis import LogAnalysis
from simloader.engine.simulation import simulate_events
from simloader.errors import InputError
from simloader.fit.from_log import Starved, fit_logged, replayed_s
from simloader.scenario.schema import Loader, Scenario
from simloader.scenario.units import MAX_SECONDS, format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import Log, Meaning
from simloader.trace.tables import Floats

_MEASURE = "Measure the pipeline instead: simloader calibrate --dataset FILE.py:NAME"
_WHOLLY_FELT = 0.95  # of the waiting left the accelerator idle, so the host hardly runs ahead
_MOST_SINGLE_WAITS = 200
_MOST_WINDOWS = 300


class Overlay(NamedTuple):
    """Mean waits over the batches `first` to `last` of the first epoch, which count from 0."""

    first: Floats
    last: Floats
    logged_s: Floats
    simulated_s: Floats | None

    @property
    def has_single_batches(self) -> bool:
        return bool((self.first == self.last).all())


def overlay_waits(log: Log, scenario: Scenario | None) -> Overlay | None:
    """Where the log has a window's mean, the simulated waits are averaged over the same window."""
    if not log.has_totals or log.logger.meaning is Meaning.TOTAL:
        return None
    head = log.loop.head.printed
    windows = head[head.epoch == head.epoch[0]][: _MOST_SINGLE_WAITS if log.has_each_batch else _MOST_WINDOWS]
    seen = replace(windows, batches=windows.seen)
    simulated_s = replayed_s(scenario, seen, simulate_events, ("wait_s",)) / windows.seen if scenario else None
    logged_s = np.maximum(windows.wait_s / windows.batches, 0.0)
    return Overlay((windows.end - windows.seen).astype(float), (windows.end - 1).astype(float), logged_s, simulated_s)


def starved_loop(analysis: LogAnalysis) -> Starved:
    """Raises InputError, naming what is missing."""
    log, settled, step_s = analysis.timed_log, analysis.settled, analysis.step_s
    if not log.has_totals:
        raise InputError(f"No scenario can be fitted: this log does not tell how long the loop waited. {_MEASURE}")
    if log.logger.meaning is Meaning.TOTAL:
        raise InputError(f"No scenario can be fitted: totals mix start-up, validation and training. {_MEASURE}")
    if not analysis.is_starved:
        reason = (
            "the loop hardly waited, so the log hides what a batch costs" if len(settled) else "it ends in start-up"
        )
        raise InputError(f"No scenario can be fitted: {reason}. {_MEASURE}")
    needed = {"num_workers": analysis.workers.number, "step_time": step_s}
    missing = [key for key, value in needed.items() if value is None]
    if step_s is None or analysis.workers.number is None:
        flags = " and ".join(f"--{key.replace('_', '-')}" for key in missing)
        raise InputError(f"The log tells too little for a scenario. Give the logged run's {flags}.", mended_by=missing)
    change = analysis.change
    if change and change.before.mean_wait_s > change.after.mean_wait_s and not analysis.matters(settled):
        settled = change.before
    return Starved(log, settled, step_s, analysis.workers.number, analysis.felt_share < _WHOLLY_FELT)


def _observed_s(analysis: LogAnalysis) -> float:
    """The time of the logged batches, without the logger's own sleep. Where the timestamps disagree, they win."""
    windows, mismatch = analysis.loop.windows, analysis.clock_mismatch
    sleep_s = analysis.log.logger.sleep_s
    slept_s = sleep_s * int((windows.is_start & (windows.time_s - windows.wait_s >= sleep_s)).sum())
    return max(0.0, (windows.total_s or 0.0) - slept_s + (mismatch.clock_s - mismatch.logged_s if mismatch else 0.0))


def fit_log(analysis: LogAnalysis) -> tuple[Scenario, list[Finding]]:
    """The scenario, and what had to be assumed for it."""
    starved, given, stated = starved_loop(analysis), analysis.settings, analysis.log.stated
    assumptions: list[Finding] = []
    settings = {}
    if analysis.workers.source == "period":
        assumptions.append(Note(f"Assumed: {plural(starved.workers, 'worker')}, because stalls recur at that period."))
    for name in ("batch_size", "prefetch_factor"):
        values = [given[name]] if name in given else stated.get(name, ())
        settings[name] = values[0] if len(values) == 1 else getattr(Loader(), name)
        if len(values) != 1:
            flag = f"--{name.replace('_', '-')}"
            assumptions.append(Note(f"Assumed: {name} = {settings[name]}. If you know it, give {flag} with the log."))
    if analysis.change:
        part = "later" if starved.settled is analysis.change.after else "earlier"
        assumptions.append(Note(f"The waits change within the run, and the scenario is fitted to the {part} part."))
    if "step_time" in given and not analysis.is_step_given:
        assumptions.append(
            Note(f"The given step time replaces the log's own, which is {format_seconds(starved.step_s)}.")
        )
    elif not analysis.log.has_each_batch:
        assumptions.append(Note("The step is the logged time less the wait. An accelerator's real step may be longer."))
    scenario, cost = fit_logged(starved, settings, simulate_events)
    windows_s = replayed_s(scenario, analysis.loop.windows, simulate_events, ("wait_s", "step_s"))
    times = {"observed_s": _observed_s(analysis), "replayed_s": float(windows_s.sum())}
    scenario = scenario.edit(origin={name: min(time_s, MAX_SECONDS) for name, time_s in times.items()})
    # The log is one rank's, and its step already includes meeting the others.
    changes = {name: value for name, value in given.items() if name not in ("ranks", "nodes")}
    return scenario.replace(**changes), [cost, *assumptions]
