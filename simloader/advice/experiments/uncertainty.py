"""How far a prediction can be trusted: what it leans on without having measured it, and its 90% range."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from statistics import fmean, stdev
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick, quick_forecast, quick_totals
from simloader.engine.cache import cacheable_share
from simloader.engine.forecast import Forecast, Request, forecast, is_random, prepare, quick_effort
from simloader.scenario.schema import Origin, Scenario
from simloader.scenario.storage import PRESETS
from simloader.trace.totals import Totals

Z_90 = 1.645
# Standard errors, relative to the cost that they concern. docs/measurements.md checks the range that they give.
_MODEL_ERROR = 0.045
# The model shares crowded cores exactly, and the kernel does not. This is reached where workers queue so much.
CROWDED_MODEL_ERROR = 0.065
_CROWDED_SHARE = 0.05
_HANDOVER_ERROR = 0.2
_STARTUP_ERROR = 0.08
_FRESH_MEMORY_ERROR = 0.3  # Whether a large sample gets fresh pages depends on the allocator's history.
_NEGLIGIBLE_SHIFT = 0.005
# How many times the measured workers or batch size a prediction may have, and still count as measured
_WORKERS_REACH = 2
_BATCH_REACH = 4
_LONG_RUN = 25  # in quick runs: luck evens out, so a rough figure for it will do
_SCALES = {
    "machine": variants.scale_machine,
    "cpu": variants.scale_cpu,
    "storage": variants.scale_storage,
    "delay": variants.scale_delay,
    "transfer": variants.scale_handover,
    "startup": variants.scale_startup,
    "step": variants.scale_step,
}


class Unmeasured(Enum):
    SPARE_RESOURCES = auto()
    CORES = auto()
    WORKERS = auto()
    BATCH_SIZE = auto()
    STEP = auto()
    START_METHOD = auto()
    PINNING = auto()
    ALL_REDUCE = auto()
    COLD_READS = auto()
    STORAGE_PRESET = auto()


# The relative standard error that each adds to each kind of cost. These are estimates, not measurements.
_ADDED_ERRORS = {
    Unmeasured.SPARE_RESOURCES: {"delay": 0.3},
    Unmeasured.CORES: {"cpu": 0.15, "transfer": 0.25},
    Unmeasured.WORKERS: {"storage": 0.3, "cpu": 0.1, "transfer": 0.25},
    Unmeasured.BATCH_SIZE: {"cpu": 0.1, "transfer": 0.25},
    Unmeasured.STEP: {"step": 0.1},
    Unmeasured.START_METHOD: {"startup": 0.2},
    Unmeasured.PINNING: {"transfer": 0.4},
    Unmeasured.ALL_REDUCE: {"step": 0.05},
    Unmeasured.COLD_READS: {"cpu": 0.3},
    Unmeasured.STORAGE_PRESET: {"storage": 0.4},
}


class Extrapolation(NamedTuple):
    """Something that a prediction leans on. `value` is what was measured in its place, or its name."""

    unmeasured: Unmeasured
    value: float | str | None = None


def is_blind_to_limits(scenario: Scenario) -> bool:
    """Fitted to waits alone, as from a log: what the workers contend for is not known."""
    data = scenario.data
    return scenario.origin is not None and data.sample_time.mean > 0 and not data.sample_cpu.mean


def find_extrapolations(scenario: Scenario) -> list[Extrapolation]:
    found = list(_beyond_measurement(scenario, scenario.origin)) if scenario.origin else []
    if (preset := scenario.machine.storage.name) in PRESETS:
        found.append(Extrapolation(Unmeasured.STORAGE_PRESET, preset))
    return found


def _beyond_measurement(scenario: Scenario, origin: Origin) -> Iterator[Extrapolation]:
    loader, machine, trainer = scenario.loader, scenario.machine, scenario.trainer
    readers, most_probed = loader.num_workers * trainer.ranks_per_node, max(origin.workers, default=0)
    if is_blind_to_limits(scenario) and loader.num_workers > most_probed:
        yield Extrapolation(Unmeasured.SPARE_RESOURCES)
    if origin.cores and machine.cores != origin.cores:
        yield Extrapolation(Unmeasured.CORES, origin.cores)
    if readers > _WORKERS_REACH * most_probed:
        yield Extrapolation(Unmeasured.WORKERS, most_probed)
    if origin.batch_size and not 1 / _BATCH_REACH <= loader.batch_size / origin.batch_size <= _BATCH_REACH:
        yield Extrapolation(Unmeasured.BATCH_SIZE, origin.batch_size)
    if trainer.scaled_from_batch_size:
        yield Extrapolation(Unmeasured.STEP)
    if loader.num_workers and loader.start_method not in origin.start_methods:
        yield Extrapolation(Unmeasured.START_METHOD, loader.start_method)
    if loader.pin_memory and trainer.pinned_copy_rate is None:
        yield Extrapolation(Unmeasured.PINNING)
    # A step that was timed on several ranks holds their all-reduce.
    if trainer.ranks > (origin.ranks if origin.device else 1) and not trainer.reduce_time:
        yield Extrapolation(Unmeasured.ALL_REDUCE)
    reads_cold = machine.cache == "cold" or cacheable_share(scenario) < 1
    if reads_cold and "cold" not in origin.caches and scenario.data.sample_bytes.mean and not machine.storage.name:
        yield Extrapolation(Unmeasured.COLD_READS)


def luck_error(scenario: Scenario, predicted: Forecast) -> float:
    """How much runs differ by the draw of their costs alone."""
    if not is_random(scenario):
        return 0.0
    totals_s, longer = predicted.replica_totals_s, 1.0
    if len(totals_s) < 3:
        longer = max(1.0, float(predicted.totals.batches.sum()) * scenario.trainer.ranks / quick_effort(scenario))
        seeds = range(scenario.trainer.seed, scenario.trainer.seed + (5 if longer < _LONG_RUN else 2))
        prepare(others := [Request(scenario.edit(trainer={"seed": seed}), quick_effort(scenario)) for seed in seeds])
        runs = [forecast(*other) for other in others]
        totals_s = tuple(run.totals.total_s for run in runs)
        longer = max(1.0, min(longer, float(predicted.totals.batches.sum()) / len(runs[0].trace.rank(0)["rank"])))
    return math.hypot(stdev(totals_s) / fmean(totals_s) / math.sqrt(longer), predicted.standard_error)


def luck_of_difference(scenario: Scenario) -> float:
    """By how much two quick runs may differ through their draws, at two standard errors."""
    return 2 * math.sqrt(2) * luck_error(scenario, quick_forecast(scenario))


def _model_error(predicted: Forecast) -> float:
    batches = predicted.trace.batches
    loading_s = float((batches["ready_s"] - batches["started_s"]).sum())
    crowded = min(1.0, float(batches["core_wait_s"].sum()) / loading_s / _CROWDED_SHARE) if loading_s else 0.0
    return _MODEL_ERROR + crowded * (CROWDED_MODEL_ERROR - _MODEL_ERROR)


class Uncertainty(NamedTuple):
    """Log changes of a run's time at the ends of the 90% range."""

    # By (kind of cost, -1 or 1), when that cost alone is at the low or the high end of its own range
    shifts: dict[tuple[str, int], float]
    # From luck and from the model itself
    rest: float


def cost_errors(scenario: Scenario) -> dict[str, float]:
    """The relative standard error of each kind of cost."""
    errors = dict.fromkeys(_SCALES, 0.0)
    if origin := scenario.origin:
        errors |= {"machine": origin.cpu_error, "storage": origin.wait_error, "delay": origin.wait_error}
        errors |= {"step": origin.step_error, "transfer": _HANDOVER_ERROR, "startup": _STARTUP_ERROR}
        if cpu_s := scenario.data.sample_cpu.mean:
            fresh_s = scenario.data.tensor_bytes * scenario.machine.fault_time
            errors["cpu"] = _FRESH_MEMORY_ERROR * min(1.0, fresh_s / cpu_s)
    for extrapolation in find_extrapolations(scenario):
        added = _ADDED_ERRORS[extrapolation.unmeasured]
        errors |= {kind: math.hypot(errors[kind], error) for kind, error in added.items()}
    return errors


def uncertainty_of(scenario: Scenario, predicted: Forecast, base: Totals) -> Uncertainty:
    """`base` is the scenario's own `quick_totals`."""
    if base.total_s == 0:
        return Uncertainty({}, 0.0)
    errors, rest = cost_errors(scenario), luck_error(scenario, predicted)
    if origin := scenario.origin:
        rest = math.hypot(rest, _model_error(predicted))
        if origin.is_poor_fit and origin.observed_s and origin.replayed_s:
            rest = math.hypot(rest, math.log(origin.observed_s / origin.replayed_s))
    shifts: dict[tuple[str, int], float] = {}
    kinds = list(errors)
    for sign in (1, -1):
        moved = {kind: _SCALES[kind](scenario, math.exp(sign * Z_90 * errors[kind])) for kind in kinds}
        moved = {kind: each for kind, each in moved.items() if each != scenario}
        prepare_quick(moved.values())
        shifts |= {(kind, sign): math.log(quick_totals(each).total_s / base.total_s) for kind, each in moved.items()}
        # A cost that does not matter when dearer does not when cheaper.
        kinds = [kind for kind in moved if abs(shifts[kind, sign]) >= _NEGLIGIBLE_SHIFT]
    return Uncertainty(shifts, Z_90 * rest)


def range_of(value: float, uncertainty: Uncertainty) -> list[float]:
    """The ends of the range, the causes being independent."""
    ends = []
    for side in (-1, 1):
        worst: dict[str, float] = {}
        for (kind, _), shift in uncertainty.shifts.items():
            worst[kind] = max(worst.get(kind, 0.0), side * shift)
        ends.append(float(f"{value * math.exp(side * math.hypot(uncertainty.rest, *worst.values())):.12g}"))
    return ends


def uncertainty_of_ratio(above: Uncertainty, below: Uncertainty) -> Uncertainty:
    """What moves both runs alike cancels."""
    keys = above.shifts.keys() | below.shifts.keys()
    shifts = {key: above.shifts.get(key, 0.0) - below.shifts.get(key, 0.0) for key in sorted(keys)}
    return Uncertainty(shifts, math.hypot(above.rest, below.rest))
