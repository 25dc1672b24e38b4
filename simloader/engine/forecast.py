"""A prediction at bounded cost: short runs are repeated with other draws, long ones are extended."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from simloader.engine.cores import spare
from simloader.engine.draws import is_random
from simloader.engine.extension import extend, least_batches
from simloader.engine.layout import count_batches
from simloader.engine.lru_cache import LruCache
from simloader.engine.peers import can_fold
from simloader.engine.simulation import Excerpt, simulate_events
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Trace
from simloader.trace.totals import Totals, totals_of

__all__ = [
    "FULL_EFFORT",
    "QUICK_EFFORT",
    "Forecast",
    "Request",
    "forecast",
    "is_random",
    "prepare",
    "quick_effort",
    "quick_nodes",
    "settled_error",
]

# Batches, over all ranks and epochs, that are simulated one by one.
FULL_EFFORT = 40_000
QUICK_EFFORT = 600
_MOST_EFFORT = 400_000
_QUICK_RANKS = 32
_MAX_REPLICAS = 9
# The standard error at which an extension has settled: four of them stay under 1%.
SETTLED_ERROR = 0.0025
# A measured scenario's range is 7% or more to each side, so it begins with less and settles sooner.
_MEASURED_SETTLED_ERROR = 0.004
_MEASURED_EFFORT = 12_000
_MOST_MEASURED_EFFORT = 100_000
_FOLDED_COST = 4  # of a step, in batches, with a margin
_FOLDED_STEPS = 240  # in a quick forecast
_MOST_FOLDED_EFFORT = 1_500_000  # the draws of all ranks are in memory
_KEPT_FORECASTS = 256
_KEPT_BATCHES = 150_000  # in their traces: about 30 MB
_EFFORT_MARGIN = 1.3  # beyond what the error suggests, so that one more try mostly settles
_RARE_EVENTS_MET = 30  # enough for their mean cost to be known within a fifth


@dataclass(frozen=True)
class Forecast:
    totals: Totals
    trace: Trace  # of a shortened run, if `is_extended`
    is_extended: bool
    replica_totals_s: tuple[float, ...]
    # Of an extension, relative to the full simulation
    standard_error: float = 0.0


class Request(NamedTuple):
    """The arguments of `forecast`."""

    scenario: Scenario
    effort: float = FULL_EFFORT
    exact_rare_events: bool = False


_RECENT: LruCache[Forecast] = LruCache(most_weight=_KEPT_BATCHES, most_items=_KEPT_FORECASTS)


def quick_effort(scenario: Scenario) -> float:
    """The least effort at which a run still meets its rare events often enough to compare two settings."""
    data, size = scenario.data, scenario.loader.batch_size
    measured = max(len(cost.values) * cost.per / size for cost in (data.sample_cpu, data.sample_wait))
    reads = size * (data.sample_reads or 1 / (data.shard_samples if data.kind == "iterable" else 1))
    chance = scenario.machine.storage.slow_read_chance * reads
    return min(
        max(QUICK_EFFORT, min(measured, 4 * QUICK_EFFORT), _RARE_EVENTS_MET / chance if chance else 0), FULL_EFFORT / 8
    )


def quick_nodes(scenario: Scenario) -> int:
    """How many nodes stand for all of them in a quick forecast."""
    return min(scenario.trainer.nodes, max(1, _QUICK_RANKS // scenario.trainer.ranks_per_node))


def settled_error(scenario: Scenario) -> float:
    """The standard error at which an extension has settled."""
    return _MEASURED_SETTLED_ERROR if scenario.origin else SETTLED_ERROR


def forecast(scenario: Scenario, effort: float = FULL_EFFORT, exact_rare_events: bool = False) -> Forecast:
    """Predict a run by simulating about `effort` batches, or more until it settles. Infinite effort is every event.

    With less than full effort the forecast is quick: it does not wait to settle, one rank stands for the others,
    and a few nodes for many. LruCache forecasts are kept, since advice asks for many of them more than once.
    """
    key = _key(Request(scenario, effort, exact_rare_events))
    if (known := _RECENT.get(key)) is None:
        _keep(key, known := _forecast(scenario, effort, exact_rare_events))
    return known


def _key(request: Request) -> Request:
    """A dict cannot be hashed. One rank without stuck reads has no rare events to be exact about."""
    scenario, effort, is_exact = request
    is_exact = is_exact and (scenario.trainer.ranks > 1 or scenario.machine.storage.slow_read_chance > 0)
    return Request(scenario.edit(machine={"startup": tuple(scenario.machine.startup.items())}), effort, is_exact)


def _keep(key: Request, found: Forecast) -> None:
    _RECENT.put(key, found, len(found.trace.batches["rank"]))


def prepare(requests: Iterable[Request]) -> None:
    """Make forecasts that will be asked for soon, side by side, if there are cores to spare. No result changes."""
    if (cores := spare()) is None:
        return
    wanted = {key: each for each in requests if _RECENT.get(key := _key(each)) is None}
    if len(wanted) > 1:
        for key, found in zip(wanted, cores.map(_if_possible, list(wanted.values())), strict=True):
            if found:
                _keep(key, found)


def _if_possible(request: Request) -> Forecast | None:
    """Whoever asks for an impossible one gets its error then."""
    try:
        return _forecast(*request)
    except InputError:
        return None


def _folds(scenario: Scenario, effort: float) -> bool:
    trainer = scenario.trainer
    batches = count_batches(scenario, scenario.rank_samples)[0] * trainer.epochs
    if effort < FULL_EFFORT:
        return can_fold(scenario) and batches * trainer.ranks > 2 * QUICK_EFFORT
    return can_fold(scenario) and min(batches, least_batches(scenario)) * trainer.ranks > 2 * effort


def _forecast(scenario: Scenario, effort: float, exact_rare_events: bool) -> Forecast:
    trainer, storage = scenario.trainer, scenario.machine.storage
    nodes = quick_nodes(scenario) if effort < FULL_EFFORT else trainer.nodes
    folds = _folds(scenario, effort)
    excerpt = Excerpt(
        nodes=nodes,
        exact_rare_events=exact_rare_events,
        is_folded=folds,
        exact_mean_costs=folds and exact_rare_events and is_random(scenario),
    )
    if nodes < trainer.nodes:
        # A stuck read anywhere holds up every rank, so those of the absent nodes befall the present ones.
        chance = storage.slow_read_chance * trainer.nodes / nodes
        scenario = scenario.edit(machine={"storage": storage.but(slow_read_chance=chance)})
    part = _forecast_on(scenario, excerpt, effort)
    stands_for = trainer.ranks / (1 if excerpt.is_folded else excerpt.ranks(scenario))
    return replace(part, totals=replace(part.totals, samples=part.totals.samples * stands_for))


def _settled(scenario: Scenario, excerpt: Excerpt, batches: int) -> Forecast | None:
    """An extension, made longer until its error is small enough. None if simulating every event is as cheap."""
    effort, most = (_MEASURED_EFFORT, _MOST_MEASURED_EFFORT) if scenario.origin else (FULL_EFFORT, _MOST_EFFORT)
    if excerpt.is_folded:
        effort = least_batches(scenario) * excerpt.ranks(scenario)
        most = min(most * excerpt.ranks(scenario) // _FOLDED_COST, _MOST_FOLDED_EFFORT)
    while batches > effort and (extended := extend(scenario, excerpt, effort)):
        totals, trace, error = extended
        if error <= settled_error(scenario) or effort >= most:
            return Forecast(totals, trace, True, (totals.total_s,), error)
        done = max(effort, len(trace.rank(0)["rank"]) * excerpt.ranks(scenario))
        effort = min(round(done * max(2.0, _EFFORT_MARGIN * (error / settled_error(scenario)) ** 2)), most)
    return None


def _forecast_on(scenario: Scenario, excerpt: Excerpt, effort: float) -> Forecast:
    batches = count_batches(scenario, scenario.rank_samples)[0] * excerpt.ranks(scenario) * scenario.trainer.epochs
    if excerpt.is_folded and effort < FULL_EFFORT:
        effort = min(max(effort, _FOLDED_STEPS * excerpt.ranks(scenario)), FULL_EFFORT - 1)
    if effort >= FULL_EFFORT:
        if batches > effort and (settled := _settled(scenario, excerpt, batches)):
            return settled
    # Extending costs about the effort too, and is rougher, so a small excess is not worth it.
    elif batches > 2 * effort and (extended := extend(scenario, excerpt, effort, is_quick=True)):
        return Forecast(extended.totals, extended.trace, True, (extended.totals.total_s,), extended.standard_error)
    # One run of few batches may be lucky or not. The one with the median time stands for them all.
    affordable = int(min(effort, FULL_EFFORT) / 8 // max(batches, 1))
    replicas = min(_MAX_REPLICAS, (affordable - 1) | 1) if is_random(scenario) and affordable else 1
    traces = [simulate_events(scenario, replace(excerpt, replica=replica)) for replica in range(replicas)]
    traces.sort(key=lambda trace: trace.epoch_ends_s[-1])
    typical = traces[replicas // 2]
    return Forecast(totals_of(typical), typical, False, tuple(trace.epoch_ends_s[-1] for trace in traces))
