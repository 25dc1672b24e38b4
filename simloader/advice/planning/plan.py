"""The least that a node needs to keep its accelerators busy, and how a given node stands against that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick
from simloader.advice.experiments.uncertainty import is_blind_to_limits
from simloader.advice.findings.carried_over import carried_over, is_elsewhere
from simloader.advice.planning.changes import MORE_SHARDS, PAST_START_UP, PlanChange, changed, least_changed
from simloader.advice.planning.cost_cuts import CostCut, shrinks
from simloader.advice.planning.least_node import NodeSizing
from simloader.advice.planning.node_demand import Needs, needs_ranges, reads_from_memory, samples_per_s, storage_load
from simloader.advice.planning.node_trials import NodeSearch, busy_share, sized
from simloader.advice.tuning.recommendation import spawns_workers
from simloader.engine.forecast import forecast
from simloader.engine.layout import whole_epoch_batches
from simloader.engine.memory import full_window, open_files_needed, peaks_of
from simloader.errors import InputError
from simloader.scenario.nodes import NODE_PRESETS
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, plural
from simloader.trace.findings import Finding, Note

_CURVE_SHARES = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5)  # of the cores that are needed
_SPARE_WORKERS = 1.25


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
    planned: Scenario  # on a node that has exactly what is needed, or at the best that was found
    needs: Needs = Needs()  # noqa: RUF009
    ranges: tuple[Needs, Needs] = (Needs(), Needs())
    curve: list[CurvePoint] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)  # the first to run out comes first
    best_busy: float | None = None  # where no node reaches the target
    shrinks: list[CostCut] = field(default_factory=list)
    shrunk_for_cores: float | None = None
    notes: list[Finding] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)  # that the plan rests on, beside the node

    @property
    def is_past_start_up(self) -> bool:
        return PAST_START_UP.note in self.notes


def plan_node(given: Scenario, target: float, report: Callable[[], None] = lambda: None) -> NodePlan:
    if not given.can_promise_gains:
        return NodePlan(target, given)
    if not given.trainer.step_time.mean:
        ran = "ran on the CPU" if given.trainer.step_s else "is not known"
        raise InputError(
            f"A plan needs the accelerator's step, and this scenario's {ran}. Give it (--step-time).",
            mended_by=("step_time",),
        )
    safe = variants.with_safe_start(given)
    is_short_of_storage = (storage_load(given, target) or 0.0) >= 1
    search, base_workers, changes = least_changed(_with_room(safe), target, is_short_of_storage, report)
    notes = [change.note for change in changes if change.note]
    if safe != given:
        notes.append(spawns_workers(is_start_priced=bool(given.machine.startup)))
    run = changed(safe, [change for change in changes if change not in (PAST_START_UP, MORE_SHARDS)])
    planned = None
    if base_workers is not None and (cores := search.least_cores(base_workers)):
        enough = search.best_on(cores, base_workers)[1]
        workers = search.least_workers(cores, enough, enough) or 0
        sizing = _sizing(given, run, search, changes, (cores, workers), report)
        planned = sizing.least(cores, workers)
    if planned is None or base_workers is None:
        busy, workers = search.best_tried
        cuts = shrinks(search, None, workers)
        return NodePlan(target, sized(run, None, workers), best_busy=min(busy, target), shrinks=cuts, notes=notes)

    cores, workers, machine = int(planned.machine.cores or 1), planned.loader.num_workers, planned.machine
    peaks, held_bytes = peaks_of(planned, forecast(planned).trace), sizing.held_bytes
    needs = Needs(
        cores=None if is_blind_to_limits(given) else cores,
        num_workers=workers,
        memory=round(machine.memory or 0) if full_window(planned)[0] or held_bytes else None,
        shm=peaks.shm_bytes and round(machine.shm or 0),
        storage_rate=round(machine.storage.total_rate or 0) if sizing.demand else None,
    )
    conditions = [change.condition for change in changes if change.condition]
    if lifted := _lifted_ceiling(given, planned):
        conditions.append(lifted)
    if given.trainer.first_step_time and PAST_START_UP not in changes and busy_share(forecast(planned)) < target:
        conditions.append("the first steps' warm-up is not counted")
    node_cores = _node_to_fit(given, needs.cores)
    ample = math.ceil(_SPARE_WORKERS * search.worker_choices(node_cores, base_workers)[0]) + 1 if node_cores else 0
    return NodePlan(
        target,
        planned,
        needs,
        needs_ranges(planned, needs, search.cpu_share, held_bytes),
        _curve(search, given, cores, workers, base_workers) if needs.cores else [],
        sorted(_limits(given, planned, needs, target), key=lambda limit: -limit.load),
        shrinks=shrinks(search, node_cores, min(ample, search.most_workers)) if node_cores else [],
        shrunk_for_cores=node_cores,
        notes=[*notes, *_node_notes(given, planned, held_bytes)],
        conditions=conditions,
    )


def _sizing(
    given: Scenario,
    run: Scenario,
    search: NodeSearch,
    changes: list[PlanChange],
    size: tuple[int, int],
    report: Callable[[], None],
) -> NodeSizing:
    trial, storage, own = sized(search.scenario, *size), run.machine.storage, given.machine.storage

    def reaches(**changed: object) -> bool:
        return search.trial(trial.edit(machine={"storage": trial.machine.storage.but(**changed)})) >= search.target

    if storage != own and storage.name == own.name:
        # Of the storage's other ceilings, the plan lifts only those that it must.
        ceilings = {"total_reads": own.total_reads, "streams": own.streams}
        kept = {name: value for name, value in ceilings.items() if value and reaches(**{name: value})}
        run = run.edit(machine={"storage": storage.but(stream_rate=own.stream_rate, **kept)})
    holds_data = reads_from_memory(given) and given.data.sample_bytes.mean > 0 and not reaches(cached=False)

    def as_judged(node: Scenario) -> Scenario:
        if PAST_START_UP in changes:  # whose longer epoch would not fit the memory
            node = PAST_START_UP.apply(
                node.edit(
                    machine={
                        "memory": None,
                        "shm": None,
                        "open_files": None,
                        "storage": node.machine.storage.but(cached=holds_data),
                    }
                )
            )
        return variants.without_warm_up(node)

    held_bytes = given.data.samples * given.data.sample_bytes.mean * holds_data
    worker_range = (search.most_workers * given.holds_workers, search.most_workers)
    return NodeSizing(run, as_judged, search.target, held_bytes, MORE_SHARDS in changes, worker_range, report)


def _lifted_ceiling(given: Scenario, planned: Scenario) -> str:
    """What the storage must do beside its rate in bytes."""
    had, has = given.machine.storage, planned.machine.storage
    if had.name == has.name and had.total_reads and not has.total_reads:
        return f"the storage serves more than its {had.total_reads:,.0f} reads a second"
    if had.name == has.name and had.streams and not has.streams:
        return "the storage slows down no reader while others read"
    return ""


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


def _limits(given: Scenario, planned: Scenario, needs: Needs, target: float) -> Iterator[Limit]:
    machine, carried = given.machine, carried_over(given)
    needed = {"cores": needs.cores, "memory": needs.memory, "shm": needs.shm, "open_files": open_files_needed(planned)}
    for resource, amount in needed.items():
        if amount and (available := getattr(machine, resource)):
            yield Limit(resource, amount / available, available, resource in carried)
    if load := storage_load(given, target):
        # One figure gives both the headline and the table: the bytes a second at which its first ceiling is met.
        available = samples_per_s(given, target) * given.data.sample_bytes.mean / load
        if (
            needs.storage_rate
            and not _lifted_ceiling(given, planned)
            and planned.machine.storage.name == machine.storage.name
        ):
            available = machine.storage.total_rate or max(available, needs.storage_rate)
        load = needs.storage_rate / available if needs.storage_rate else load
        yield Limit("storage", load, available or None, "storage" in carried)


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
