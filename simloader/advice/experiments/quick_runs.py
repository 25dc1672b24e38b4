"""Experiments on the model: relieve each resource in turn and see what the run gains."""

from collections.abc import Callable, Iterable
from functools import reduce

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, TIED_GAIN, Bottleneck, Tie
from simloader.advice.experiments import variants
from simloader.engine.forecast import Forecast, Request, forecast, prepare, quick_effort, quick_nodes
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.totals import Totals

# Each resource gets the same dose, twice as much of it. The cheapest to relieve comes first.
_HALF = 0.5
_RELIEFS: dict[Bottleneck, Callable[[Scenario], Scenario]] = {
    "stragglers": variants.without_stragglers,
    "workers": variants.with_more_workers,
    "startup": lambda scenario: variants.scale_startup(scenario, _HALF),
    "transfer": lambda scenario: variants.scale_handover(scenario, _HALF),
    "sampler": lambda scenario: variants.scale_sampler(scenario, _HALF),
    "cpu": lambda scenario: variants.scale_cpu(scenario, _HALF),
    "storage": lambda scenario: variants.scale_storage(scenario, _HALF),
}
_RESOURCES: tuple[Bottleneck, ...] = ("workers", "transfer", "sampler", "cpu", "storage")
_STILL_LIMITING = 3 * NOTICEABLE_GAIN  # a resource is a limit if relieving all the others gains less


def quick_forecast(scenario: Scenario) -> Forecast:
    """For comparing scenarios with one another."""
    return forecast(scenario, quick_effort(scenario), exact_rare_events=True)


def prepare_quick(scenarios: Iterable[Scenario]) -> None:
    """Their quick forecasts will be asked for."""
    prepare(Request(scenario, quick_effort(scenario), True) for scenario in scenarios)


def quick_totals(scenario: Scenario) -> Totals:
    return quick_forecast(scenario).totals


def relief_gains(scenario: Scenario, base: Totals, total_s: float = 0.0) -> dict[Bottleneck, float]:
    """The share of the run's time that each relief saves.

    `base` is the scenario's own `quick_totals`, and `total_s` its full prediction, if there is one.
    """
    if base.total_s == 0:
        return {}
    relieved = {name: relieve(scenario) for name, relieve in _RELIEFS.items()}
    prepare_quick(relieved.values())
    gains = {name: _gain(name, each, scenario, base) for name, each in relieved.items()}
    if quick_nodes(scenario) < scenario.trainer.nodes and total_s > base.total_s:
        # Each step waits for the slowest of all ranks, and the quick runs had only some of them.
        gains["stragglers"] = 1 - (1 - gains["stragglers"]) * base.total_s / total_s
    if not scenario.loader.num_workers and scenario.most_workers:
        # There is no doubling none. One worker is the least change, and two may be needed to pay for hand-over.
        one = scenario.edit(loader={"num_workers": 1})
        gains["workers"] = max(gains["workers"], _gain("workers", one, scenario, base))
    return gains


def find_tie(scenario: Scenario, base: Totals) -> Tie | None:
    """Where no one relief gains, two limits may hold the run back at once: each does so with all others relieved."""
    # Halving every cost of a batch leaves the workers as much room as doubling them, and is cheaper to simulate.
    reliefs = _RELIEFS | {"workers": lambda before: variants.scale_delay(before, _HALF)}
    names = [name for name in _RESOURCES if reliefs[name](scenario) != scenario]

    def relieved(chosen: Iterable[Bottleneck]) -> Scenario:
        return reduce(lambda before, name: reliefs[name](before), chosen, scenario)

    all_but = {kept: relieved(name for name in names if name != kept) for kept in names}
    prepare_quick(all_but.values())
    gains = {kept: _gain(kept, each, scenario, base) for kept, each in all_but.items()}
    limits = sorted(gains, key=gains.__getitem__)[:2]
    if len(limits) < 2 or gains[limits[0]] >= _STILL_LIMITING:
        return None
    gain = _gain("both", relieved(limits), scenario, base)
    return Tie(limits[0], limits[1], gain) if gain >= TIED_GAIN + NOTICEABLE_GAIN else None


def _gain(name: str, relieved: Scenario, scenario: Scenario, base: Totals) -> float:
    if relieved == scenario:
        return 0.0
    try:
        totals = quick_totals(relieved)
    except InputError:
        # More workers may leave none with a whole batch, or pass the limit on processes.
        return 0.0
    saved_s = base.total_s - totals.total_s
    if name != "startup":
        # Someone must load the first batch. A shorter wait for that is no sign of a shortage.
        saved_s = min(saved_s, saved_s - float(base.first_lost_s.sum() - totals.first_lost_s.sum()))
    return max(0.0, saved_s / base.total_s)
