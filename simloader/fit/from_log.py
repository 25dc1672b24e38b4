"""A scenario from a log. A log shows only how fast batches came, so all of their cost becomes plain delay."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.scenario.fields import Cost
from simloader.scenario.schema import Origin, Scenario
from simloader.scenario.units import format_seconds
from simloader.trace.findings import Finding, Note
from simloader.trace.logged import Log, Windows
from simloader.trace.patterns import as_batches
from simloader.trace.stalls import stall_mask
from simloader.trace.tables import Floats, Trace

Simulate = Callable[[Scenario], Trace]

_SPREADS = (0.1, 0.25, 0.5, 1.0, 2.0)  # of a batch's cost
_LEAST_CYCLES_FOR_SPREAD = 10
_TRIAL_BATCHES = 300
_CORRECTIONS = 5
_CLOSE_ENOUGH = 0.005  # of the time between batches
_QUANTILES = np.linspace(0.02, 0.98, 49)
_MOST_EPOCHS = 1000
_TRIAL_ROUNDS = 12  # of the workers
_REPLAYED_BATCHES = 2000  # with uneven costs, in several runs if need be, so that chance makes no poor fit
_MOST_REPLAYS = 20
_MOST_SAMPLE_SPREAD = 100.0  # that a scenario takes
# Even costs are the simpler story, and keep a head start: their misfit is discounted, and some of it is forgiven.
_EVEN_DISCOUNT = 0.7
_EVEN_ALLOWANCE = 0.02  # of the time between batches


@dataclass(frozen=True)
class Starved:
    """A logged loop that its loader held back in `settled`, and how it was set up."""

    log: Log
    settled: Windows
    step_s: float
    workers: int
    runs_ahead: bool = False  # the accelerator was seen to work through some of the waiting

    @property
    def batch_s(self) -> float:
        """What a worker needs for a batch if all cost the same: each delivers one in every round of the workers."""
        windows = self.settled
        if not self.workers:
            return windows.mean_wait_s
        if self.log.has_each_batch and (windows.batches == 1).all():
            rounds = _whole_rounds(windows, stall_mask(as_batches(windows, self.step_s)))
            windows = rounds if len(rounds) > len(windows) / 2 else windows
        return self.workers * (windows.total_s or 0.0) / windows.count


def _whole_rounds(windows: Windows, stalls: NDArray[np.bool_]) -> Windows:
    """From stall to stall in each epoch. An epoch's first batch, which is not among these, is such a stall too."""
    before: NDArray[np.int64] = np.cumsum(stalls) - stalls
    first, last = (
        np.searchsorted(windows.epoch, windows.epoch),
        np.searchsorted(windows.epoch, windows.epoch, "right") - 1,
    )
    follows_one = (before > before[first]) | (windows.end[first] == 2)
    return windows[follows_one & (before < before[last] + stalls[last])]


def _assumed_batch_cost(batch_s: float, spread: float) -> Finding:
    shape = f"varying by {spread:.0%}" if spread else "the same for every batch"
    return Note(
        f"Fitted to a log, not measured. Assumed: a batch takes a worker {format_seconds(batch_s)}, {shape}, "
        "all of it spent waiting. If cores or storage are the limit, more workers will gain less than this "
        "predicts, or nothing."
    )


def fit_logged(starved: Starved, settings: Mapping[str, Any], simulate: Simulate) -> tuple[Scenario, Finding]:
    """`settings` holds the `batch_size` and `prefetch_factor` of the logged run."""
    log, loop, batch_size = starved.log, starved.log.loop, settings["batch_size"]
    batches = loop.epoch_batches or round(loop.windows.count / loop.passes)
    scenario = Scenario(name=log.name).replace(
        samples=max(batches, 1) * batch_size,
        epochs=1
        if loop.epoch_batches and loop.windows.count <= batches
        else min(loop.passes - loop.launches + 1, _MOST_EPOCHS),
        num_workers=starved.workers,
        step_time=float(f"{starved.step_s:.4g}"),
        **settings,
    )
    if starved.runs_ahead:
        launch_s = min(starved.step_s, float(np.min(starved.settled.time_s - starved.settled.wait_s)))
        scenario = scenario.replace(sync_every=0, steps_in_flight=1, launch_time=max(0.0, launch_s))
    mean_s, spread = _batch_cost(starved, scenario, simulate)
    scenario = _with_cost(scenario, float(f"{mean_s:.4g}"), spread)

    if len(starts := loop.head[loop.head.is_start]):
        # Whatever the logged start took beyond the simulated one. The first epoch's may be a one-off.
        expected_s = replayed_s(_with_cost(scenario, mean_s, 0.0), starts[:1], simulate, ("wait_s",))[0]
        extra_s = max(0.0, float(np.median(starts.wait_s) - expected_s))
        scenario = scenario.replace(first_batch_time=float(f"{extra_s:.3g}"))
    origin = Origin(source=log.name, workers=(starved.workers,), start_methods=("fork",))
    return scenario.but(origin=origin), _assumed_batch_cost(mean_s, spread)


def replayed_s(scenario: Scenario, windows: Windows, simulate: Simulate, parts: tuple[str, ...]) -> Floats:
    """The sum of these columns over the very batches that each window covers, at its place in a simulated epoch."""
    first = np.maximum(windows.end - windows.batches, 0)
    last, cycle = first + windows.batches, max(scenario.loader.num_workers, 1)
    is_even = not scenario.data.sample_time.spread
    rounds = max(_TRIAL_ROUNDS, 0 if is_even else _REPLAYED_BATCHES // cycle)
    batches = min(int(last.max()), rounds * cycle)
    replays = 1 if is_even else min(_MOST_REPLAYS, -(-_REPLAYED_BATCHES // batches))
    runs = (simulate(_trial(scenario, batches).replace(seed=seed)).batches for seed in range(replays))
    times_s = np.mean([np.sum([run[part] for part in parts], axis=0) for run in runs], axis=0)
    ends_s = np.append(0.0, np.cumsum(times_s))
    # Later batches repeat the later rounds of the workers.
    repeated = max(1, rounds // 2) * cycle if batches < last.max() else 1

    def until_s(count: NDArray[np.int64]) -> Floats:
        repeats = np.maximum(-((batches - count) // repeated), 0)
        return np.asarray(ends_s[count - repeats * repeated] + repeats * times_s[-repeated:].sum())

    return until_s(last) - until_s(first)


def _with_cost(scenario: Scenario, batch_s: float, spread: float) -> Scenario:
    size = scenario.loader.batch_size
    return scenario.edit(
        data={"sample_time": Cost(mean=batch_s / size, spread=min(_MOST_SAMPLE_SPREAD, spread * math.sqrt(size)))}
    )


def _trial(scenario: Scenario, batches: int) -> Scenario:
    return scenario.edit(data={"samples": batches * scenario.loader.batch_size}, trainer={"epochs": 1})


def _batch_cost(starved: Starved, scenario: Scenario, simulate: Simulate) -> tuple[float, float]:
    """Uneven costs make the loop wait longer than their mean would, and scatter the stalls. Match both."""
    even_s, logged_s = starved.batch_s, starved.settled.wait_s[starved.settled.batches == 1]
    if (
        starved.runs_ahead
        or not starved.log.has_each_batch
        or len(logged_s) < _LEAST_CYCLES_FOR_SPREAD * max(starved.workers, 1)
    ):
        return even_s, 0.0
    trial = _trial(scenario, max(_TRIAL_BATCHES, _TRIAL_ROUNDS * starved.workers))
    target_s = even_s / starved.workers if starved.workers else even_s + starved.step_s

    def waits_s(mean_s: float, spread: float) -> Floats:
        return np.asarray(simulate(_with_cost(trial, mean_s, spread)).batches["wait_s"][1:])

    def misfit_s(simulated_s: Floats) -> float:
        return float(np.abs(np.quantile(simulated_s, _QUANTILES) - np.quantile(logged_s, _QUANTILES)).mean())

    fits = [(_EVEN_DISCOUNT * misfit_s(waits_s(even_s, 0.0)) - _EVEN_ALLOWANCE * target_s, even_s, 0.0)]
    mean_s = even_s
    for spread in _SPREADS if fits[0][0] > 0 else ():
        # The time between batches rises about as their cost does. A wider spread starts from the last one's cost.
        for _ in range(_CORRECTIONS):
            simulated_s = waits_s(mean_s, spread)
            if abs((ratio := target_s / (float(simulated_s.mean()) + starved.step_s)) - 1) < _CLOSE_ENOUGH:
                break
            mean_s = min(mean_s * ratio, even_s)
        fits.append((misfit_s(simulated_s), mean_s, spread))
        if len(fits) > 3 and fits[-1][0] > fits[-2][0] > fits[-3][0]:
            break
    return min(fits)[1:]
