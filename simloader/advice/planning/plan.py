"""The least that a node needs to keep its accelerators busy, and how a given node stands against that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick, quick_forecast
from simloader.advice.experiments.uncertainty import is_blind_to_limits
from simloader.advice.findings.carried_over import carried_over, is_elsewhere
from simloader.advice.planning.cost_cuts import CostCut, shrinks
from simloader.advice.planning.node_demand import (
    Needs,
    memory_needs,
    needs_ranges,
    reads_from_memory,
    samples_per_s,
    storage_load,
)
from simloader.advice.planning.node_trials import NodeSearch, busy_share, sized, with_spare_storage
from simloader.advice.tuning.recommendation import spawns_workers
from simloader.advice.tuning.search import knows_pinning
from simloader.engine.forecast import forecast
from simloader.engine.layout import count_batches, whole_epoch_batches
from simloader.engine.memory import open_files_needed, peaks_of
from simloader.errors import InputError
from simloader.scenario.nodes import NODE_PRESETS
from simloader.scenario.schema import MAX_SAMPLES, Scenario
from simloader.scenario.units import format_bytes, plural
from simloader.trace.findings import Finding, Note

_LONG_EPOCH_BATCHES = 100_000  # beside which an epoch's start and end are nothing
_DEEP_PREFETCH = 8
_CURVE_SHARES = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5)  # of the cores that are needed
_MOST_CORRECTIONS = 5
_CORRECTION = 1.02
_LEAST_CORE_GAIN = 0.002  # in the busy share
_SPARE_WORKERS = 1.25


_PAST_START_UP = Note(
    "The plan is for steady training, without an epoch's start and end. With epochs as short as these, starting the "
    "workers and any validation put the target out of reach. If the real epochs are longer, give their length "
    "(--samples).",
    code="slow-start",
)


class Limit(NamedTuple):
    """`load` is what is needed over what the given node has. `available` is None where only that ratio is known."""

    resource: str
    load: float
    available: float | None
    is_carried_over: bool


class CurvePoint(NamedTuple):
    cores: float
    busy: float
    num_workers: int


@dataclass(frozen=True)
class NodePlan:
    target: float
    planned: Scenario  # on a node that has what is needed, or at the best that was found
    needs: Needs = Needs()  # noqa: RUF009
    ranges: tuple[Needs, Needs] = (Needs(), Needs())
    curve: list[CurvePoint] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)  # the first to run out comes first
    best_busy: float | None = None  # where no node reaches the target
    shrinks: list[CostCut] = field(default_factory=list)
    shrunk_for_cores: float | None = None
    notes: list[Finding] = field(default_factory=list)

    @property
    def is_past_start_up(self) -> bool:
        return _PAST_START_UP in self.notes


def plan_node(given: Scenario, target: float, report: Callable[[], None] = lambda: None) -> NodePlan:
    if not given.can_promise_gains:
        return NodePlan(target, given)
    if not given.trainer.step_time.mean:
        ran = "ran on the CPU" if given.trainer.step_s else "is not known"
        raise InputError(
            f"A plan needs the accelerator's step, and this scenario's {ran}. Give it (--step-time).",
            mended_by=("step_time",),
        )
    base = _with_room(variants.with_safe_start(given))
    search, base_workers, notes = _reach(base, target, storage_load(given, target), report)
    if base.loader.start_method != given.loader.start_method:
        notes.append(spawns_workers(is_start_priced=bool(given.machine.startup)))
    cores = None if base_workers is None else search.least_cores(base_workers)
    if base_workers is None or cores is None:
        busy, workers = search.best_tried
        planned = _on_node(given, sized(search.scenario, None, workers), Needs())
        return NodePlan(target, planned, best_busy=busy, shrinks=shrinks(search, None, workers), notes=notes)

    least = _least_node(given, search, cores, base_workers)
    planned, needs = least.planned, least.needs
    node_cores = _node_to_fit(given, needs.cores)
    ample = math.ceil(_SPARE_WORKERS * search.worker_choices(node_cores, base_workers)[0]) + 1 if node_cores else 0
    return NodePlan(
        target,
        planned,
        needs,
        needs_ranges(planned, needs, search.cpu_share, least.held_bytes),
        _curve(search, given, least.cores, least.workers, base_workers) if needs.cores else [],
        sorted(_limits(given, planned, needs, target), key=lambda limit: -limit.load),
        shrinks=shrinks(search, node_cores, min(ample, search.most_workers)) if node_cores else [],
        shrunk_for_cores=node_cores,
        notes=notes + least.notes,
    )


class _LeastNode(NamedTuple):
    planned: Scenario
    needs: Needs
    cores: int
    workers: int
    held_bytes: float  # of data that must stay in memory
    notes: list[Finding]


def _least_node(given: Scenario, search: NodeSearch, cores: int, base_workers: int) -> _LeastNode:
    """The workers, storage rate and memory that go with the least cores."""
    target, is_cached = search.target, reads_from_memory(given)
    enough = search.best_on(cores, base_workers)[1]
    workers = search.least_workers(cores, enough, enough) or 0
    rate = samples_per_s(given, target) * given.data.sample_bytes.mean
    data, storage = given.data, search.scenario.machine.storage
    has_measured_reads = data.sample_wait.mean or data.cold_wait.mean
    if is_rate_searched := rate and not (is_cached or storage.total_rate or has_measured_reads):
        cores, workers, rate = search.least_rate(cores, workers, rate)
    cores, workers = _confirmed(search, cores, workers)
    trial = sized(search.scenario, cores, workers)
    holds_data = bool(is_cached and rate) and search.trial(_uncached(given, trial)) < target
    memory, shm = memory_needs(trial, peaks_of(trial, quick_forecast(trial).trace), holds_data)
    held_bytes = data.samples * data.sample_bytes.mean * holds_data
    needs = Needs(None if is_blind_to_limits(given) else cores, workers, memory, shm, math.ceil(rate) or None)
    planned = _on_node(given, trial, needs)
    if is_rate_searched:
        planned = planned.edit(machine={"storage": planned.machine.storage.but(total_rate=float(math.ceil(rate)))})
    if planned.data.shards != data.shards:
        planned = planned.edit(data={"shards": workers * given.trainer.ranks})
    notes = list(_node_notes(given, planned, held_bytes))
    return _LeastNode(planned, needs, cores, workers, held_bytes, notes)


def _node_notes(given: Scenario, planned: Scenario, held_bytes: float) -> Iterator[Finding]:
    workers, epoch_batches = planned.loader.num_workers, whole_epoch_batches(given)
    if held_bytes:
        yield Note(
            f"The memory includes {format_bytes(held_bytes)} for the page cache to hold the data. If it will not "
            "fit, plan for reads from the storage (--cache cold --epochs 1).",
            code="cached",
        )
    if (shards := planned.data.shards) != given.data.shards:
        yield Note(
            f"Every worker needs a shard of its own, so split the data into {shards:,} shards, or a multiple.",
            code="idle-workers",
        )
    if given.data.kind != "iterable" and epoch_batches < workers:
        yield Note(
            f"The plan's {workers:,} workers are for longer epochs. An epoch of "
            f"{plural(epoch_batches, 'batch')} has work for only {epoch_batches:,} of them.",
            code="idle-workers",
        )


def _with_room(given: Scenario) -> Scenario:
    """Memory sets no limit. Data that the given node cannot cache is not cached on a larger one either."""
    storage = given.machine.storage.but(cached=reads_from_memory(given))
    roomy = given.edit(machine={"memory": None, "shm": None, "open_files": None, "storage": storage})
    return variants.without_warm_up(roomy)


def _uncached(given: Scenario, trial: Scenario) -> Scenario:
    return trial.edit(machine={"storage": given.machine.storage.but(cached=False)})


def _past_start_up(scenario: Scenario) -> Scenario:
    """One long epoch of training alone, read as a later epoch is."""
    data, size, ranks = scenario.data, scenario.loader.batch_size, scenario.trainer.ranks
    samples = min(max(data.samples, _LONG_EPOCH_BATCHES * size * ranks), MAX_SAMPLES)
    # A longer epoch has no more shards than the real one.
    is_sharded = data.kind == "iterable" and data.sharding == "shards"
    shards = data.shards or (max(1, math.ceil(data.samples / data.shard_samples)) if is_sharded else None)
    return variants.scale_startup(scenario, 0.0).edit(
        data={"samples": samples, "shards": shards},
        trainer={"epochs": 1, "max_batches": None, "validation_samples": 0},
        machine={"cache": "warm" if scenario.machine.storage.cached else "cold"},
    )


def _reach(
    base: Scenario, target: float, load: float | None, report: Callable[[], None]
) -> tuple[NodeSearch, int | None, list[Finding]]:
    """The least changed scenario in which workers reach the target with cores to spare, and how many it takes."""
    search = NodeSearch(base if (load or 0.0) < 1 else with_spare_storage(base), target, report)
    notes: list[Finding] = []
    workers = search.least_workers(None)
    for change, note in _changes(base):
        if workers is not None:
            break
        if (changed := change(search.scenario)) == search.scenario:
            continue
        other = NodeSearch(changed, target, report)
        workers = other.least_workers(None)
        # A change stays if it helps, since several may be needed together.
        if workers is not None or other.best_tried[0] > search.best_tried[0] * (1 + (1 - target) / 2):
            search, notes = other, [*notes, note] if note else notes
    return search, workers, notes


def _plan_changes_setting(setting: str, value: int | bool) -> Finding:
    return Note(
        f"The plan takes {setting}={value}, without which no number of workers reaches the target.", code="plan-setting"
    )


def _changes(base: Scenario) -> Iterator[tuple[Callable[[Scenario], Scenario], Finding | None]]:
    if base.trainer.epochs > 1 and base.may_keep_workers:
        yield (
            lambda each: each.edit(loader={"persistent_workers": True}),
            _plan_changes_setting("persistent_workers", True),
        )
    if count_batches(base, base.rank_samples)[0] < _LONG_EPOCH_BATCHES or base.trainer.validation_samples:
        yield _past_start_up, _PAST_START_UP
    yield with_spare_storage, None
    if knows_pinning(base):
        yield lambda each: each.edit(loader={"pin_memory": True}), _plan_changes_setting("pin_memory", True)
    if base.data.kind == "iterable" and base.data.sharding == "shards":
        yield variants.with_more_shards, None
    if base.loader.prefetch_factor < _DEEP_PREFETCH:
        deeper = {"prefetch_factor": _DEEP_PREFETCH}
        yield lambda each: each.edit(loader=deeper), _plan_changes_setting("prefetch_factor", _DEEP_PREFETCH)


def _confirmed(search: NodeSearch, cores: int, workers: int) -> tuple[int, int]:
    """By the full prediction, which the user is shown: a quick one may reach the target by a hair."""
    for _ in range(_MOST_CORRECTIONS):
        if (busy := busy_share(forecast(sized(search.scenario, cores, workers)))) >= search.target:
            break
        factor = max(_CORRECTION, search.target / busy)
        more_cores, more_workers = math.ceil(cores * factor), min(math.floor(workers * factor) + 1, search.most_workers)
        # Uneven batches make quick trials of two worker counts differ by chance, so cores must show their own gain.
        to_beat = max(search.busy(cores, workers) + _LEAST_CORE_GAIN, search.busy(cores, more_workers))
        if search.busy(more_cores, workers) > to_beat:
            cores = more_cores
        else:
            workers = more_workers
    return cores, workers


def _on_node(given: Scenario, trial: Scenario, needs: Needs) -> Scenario:
    """The user's own run, with the trial's settings and the given node's limits raised as far as is needed."""
    machine = given.machine
    raised = {
        "memory": machine.memory and needs.memory and max(machine.memory, needs.memory),
        "shm": (machine.shm and needs.shm is not None and max(machine.shm, needs.shm)) or None,
        "open_files": machine.open_files and max(machine.open_files, open_files_needed(trial)),
    }
    storage = trial.machine.storage.but(cached=machine.storage.cached)
    has_more_shards = trial.data.shards == variants.with_more_shards(trial).data.shards
    return given.but(loader=trial.loader).edit(
        machine={"cores": trial.machine.cores, "storage": storage, **raised},
        data={"shards": trial.data.shards if has_more_shards else given.data.shards},
    )


def _limits(given: Scenario, planned: Scenario, needs: Needs, target: float) -> Iterator[Limit]:
    machine, carried = given.machine, carried_over(given)
    needed = {"cores": needs.cores, "memory": needs.memory, "shm": needs.shm, "open_files": open_files_needed(planned)}
    for resource, amount in needed.items():
        if amount and (available := getattr(machine, resource)):
            yield Limit(resource, amount / available, available, resource in carried)
    if load := storage_load(given, target):
        is_lifted = planned.machine.storage.but(name="") != machine.storage.but(name="")
        available = needs.storage_rate and samples_per_s(given, target) * given.data.sample_bytes.mean / load
        yield Limit("storage", max(load, 1.0) if is_lifted else load, available, "storage" in carried)


def _node_to_fit(given: Scenario, cores: int | None) -> float | None:
    """The cores of a node that falls short: the chosen one, or else the largest of the common ones."""
    is_chosen = given.origin is None or is_elsewhere(given)
    largest = max(node.vcpus for node in NODE_PRESETS.values())
    available = given.machine.cores if is_chosen and given.machine.cores else largest
    return available if cores and cores > available else None


def _curve(search: NodeSearch, given: Scenario, cores: int, workers: int, base_workers: int) -> list[CurvePoint]:
    counts: set[float] = {max(1, round(share * cores)) for share in _CURVE_SHARES} | {cores + 1}
    if given.machine.cores and given.machine.cores <= 2 * cores:
        counts.add(given.machine.cores)
    counts = {count for count in counts if count != cores + 1 or cores < len(_CURVE_SHARES)}

    def workers_on(count: float) -> int:
        """Fewer cores get the workers that fill them, but no more than the plan's."""
        if count > cores:
            return min(workers + 1, search.most_workers)
        return workers if count == cores else min(search.worker_choices(count, base_workers)[-1], workers)

    trials = {count: workers_on(count) for count in sorted(counts)}
    points: list[CurvePoint] = []
    prepare_quick(sized(search.scenario, count, tried) for count, tried in trials.items())
    for count, tried in trials.items():
        point = CurvePoint(count, search.busy(count, tried), tried)
        if (point.busy >= search.target) != (count >= cores):  # a quick trial's luck, against the plan
            point = point._replace(busy=busy_share(forecast(sized(search.scenario, count, tried))))
        # More cores can always run the workers of fewer.
        points.append(point if not points or point.busy >= points[-1].busy else points[-1]._replace(cores=count))
    return points
