"""The same scenario under other settings: single points, grids, and throughput against workers."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from simloader.advice.diagnosis.assessment import figures_of
from simloader.advice.experiments.variants import with_safe_start
from simloader.advice.findings.in_prediction import failures
from simloader.advice.tuning.limits import safe_workers
from simloader.advice.tuning.stall_free import rule_of_thumb
from simloader.advice.tuning.worker_count import enough_workers
from simloader.engine.forecast import FULL_EFFORT, QUICK_EFFORT, Forecast, forecast, is_random
from simloader.engine.layout import count_batches
from simloader.engine.memory import peaks_of
from simloader.errors import InputError, quote, suggest
from simloader.scenario.fields import Price
from simloader.scenario.nodes import MACHINE
from simloader.scenario.schema import Handover, Scenario, Startup
from simloader.scenario.settings import SETTING_NAMES, setting_value
from simloader.scenario.storage import Storage
from simloader.scenario.typical import startup_of
from simloader.trace.findings import Finding

# Single figures inside the machine's tables. Those of start-up are the current start method's.
NESTED_SETTINGS = (
    *(f"storage.{name}" for name in Storage.model_fields if name != "name"),
    *(f"handover.{stage}.{name}" for stage in Handover.model_fields for name in Price.model_fields),
    *(f"startup.{name}" for name in Startup.model_fields),
)
_SET_BY_PRESET = {
    "storage": [name for name in NESTED_SETTINGS if name.startswith("storage.")],
    MACHINE: ["cores", "threads_per_core", "memory", "shm", "ranks"],
}
_MOST_CURVE_WORKERS = 256
_CURVE_WORKERS_PER_CORE = 1.5  # far enough to show the curve level off


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in SETTING_NAMES and name not in NESTED_SETTINGS:
            raise InputError(f"{quote(name)} is not a setting. {suggest(name, [*SETTING_NAMES, *NESTED_SETTINGS])}")


def _machine_table(scenario: Scenario, name: str) -> Any:
    return startup_of(scenario) if name == "startup" else getattr(scenario.machine, name)


def value_of(scenario: Scenario, name: str) -> Any:
    if name not in NESTED_SETTINGS:
        return setting_value(scenario, name)
    table, *path = name.split(".")
    return reduce(getattr, path, _machine_table(scenario, table))


def vary(scenario: Scenario, settings: Mapping[str, Any]) -> Scenario:
    """`Scenario.replace`, which also takes the nested settings, such as `storage.latency`."""
    check_names(settings)
    varied = scenario.replace(**{name: value for name, value in settings.items() if name in SETTING_NAMES})
    for name, value in settings.items():
        if name in NESTED_SETTINGS and value is not None:
            table, *path = name.split(".")
            content = _machine_table(varied, table).model_dump()
            reduce(dict.__getitem__, path[:-1], content)[path[-1]] = value
            if table == "startup":
                content = varied.machine.startup | {varied.loader.start_method: content}
            varied = varied.replace(**{table: content})
    return varied


def kept_changes(changes: Mapping[str, Any], chosen: Collection[str]) -> dict[str, Any]:
    """What is left of earlier changes once these settings are chosen anew. A preset clears the figures that it sets."""
    cleared = {*chosen, *(name for preset in chosen for name in _SET_BY_PRESET.get(preset, ()))}
    return {name: value for name, value in changes.items() if name not in cleared}


@dataclass(frozen=True)
class Impossible(Finding):
    reason: str  # the message of the error that stopped the simulation
    error: InputError | None = None

    @property
    def sentence(self) -> str:
        return self.reason


class Glance(NamedTuple):
    """The figures that `simulate` gives, without its explanations. One that does not apply is NaN.

    With a `problem` the run is impossible or would fail, and has no figures.
    """

    samples_per_s: float = math.nan
    total_s: float = math.nan
    wait_fraction: float = math.nan
    accelerator_idle_fraction: float = math.nan
    problem: Finding | None = None


def first_failure(scenario: Scenario, predicted: Forecast) -> Finding | None:
    return next(failures(scenario, peaks_of(scenario, predicted.trace)), None)


def is_slow_to_predict(scenario: Scenario) -> bool:
    """Whether a rough picture is worth drawing while the true one is simulated."""
    batches = count_batches(scenario, scenario.rank_samples)[0] * scenario.trainer.ranks * scenario.trainer.epochs
    # A short run with uneven costs is repeated with other draws.
    return batches > 2 * QUICK_EFFORT or is_random(scenario)


def glance(scenario: Scenario, settings: Mapping[str, Any], is_rough: bool = False) -> Glance:
    """A rough one comes from a few hundred batches, and must be shown as rough."""
    try:
        varied = vary(scenario, settings)
        predicted = forecast(varied, QUICK_EFFORT if is_rough else FULL_EFFORT)
    except InputError as error:
        return Glance(problem=Impossible(str(error), error))
    if failure := first_failure(varied, predicted):
        return Glance(problem=failure)
    figures = figures_of(predicted.trace, predicted.totals)
    known = {name: value for name in Glance._fields[:-1] if (value := getattr(figures, name)) is not None}
    return Glance(**known)


@dataclass(frozen=True)
class WorkerCurve:
    points: dict[int, Glance]  # by workers, ascending
    knee: int | None  # `enough_workers`
    rule_of_thumb: int | None


def curve_counts(scenario: Scenario) -> WorkerCurve:
    """The counts that are worth a point, none of them simulated yet."""
    rule, knee, current = rule_of_thumb(scenario), enough_workers(scenario), scenario.loader.num_workers
    rule = rule if rule in safe_workers(scenario) else None
    cores = (scenario.machine.cores or 0) / scenario.trainer.ranks_per_node
    most = min(max(8, 2 * current, 2 * (rule or 0), math.ceil(_CURVE_WORKERS_PER_CORE * cores)), _MOST_CURVE_WORKERS)
    most = max(most, knee or 0)
    spaced = np.linspace(0, most, 9).round().astype(int).tolist()
    counts = {*range(5), current, knee or 0, min(rule or 0, most), *spaced}
    return WorkerCurve(dict.fromkeys(sorted(counts), Glance()), knee, rule)


def worker_curve(scenario: Scenario) -> WorkerCurve:
    curve, safe = curve_counts(scenario), with_safe_start(scenario)
    return replace(curve, points={count: glance(safe, {"num_workers": count}) for count in curve.points})
