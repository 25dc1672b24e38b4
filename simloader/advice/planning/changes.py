"""What a plan may change beside the node, where no number of cores and workers reaches the target."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.planning.node_trials import NodeSearch, with_spare_storage
from simloader.advice.tuning.search import knows_pinning
from simloader.engine.layout import count_batches
from simloader.scenario.schema import MAX_SAMPLES, Scenario
from simloader.scenario.storage import Storage, expand_preset
from simloader.scenario.units import format_bytes
from simloader.trace.findings import Finding, Note

_LONG_EPOCH_BATCHES = 100_000  # beside which an epoch's start and end are nothing
_DEEP_PREFETCH = 8
_FAST_STORAGE = "lustre"


class PlanChange(NamedTuple):
    apply: Callable[[Scenario], Scenario]
    note: Finding | None = None
    condition: str = ""  # for the verdict, after "provided that"


def past_start_up(scenario: Scenario) -> Scenario:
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


PAST_START_UP = PlanChange(
    past_start_up,
    Note(
        "The plan is for steady training, without an epoch's start and end. With epochs as short as these, starting "
        "the workers and any validation put the target out of reach. If the real epochs are longer, give their length "
        "(--samples).",
        code="slow-start",
    ),
)
MORE_STORAGE = PlanChange(with_spare_storage)
MORE_SHARDS = PlanChange(variants.with_more_shards)


def _setting(name: str, value: int | bool) -> PlanChange:
    note = Note(
        f"The plan takes {name}={value}, without which no number of workers reaches the target.", "plan-setting"
    )
    return PlanChange(lambda each: each.edit(loader={name: value}), note, f"the loader has {name}={value}")


def _faster_reads(given: Storage) -> PlanChange:
    fast = Storage.model_validate(expand_preset(_FAST_STORAGE)).but(total_rate=None)
    why = "Now and then one of its reads sticks" if given.slow_read_chance else "Each of its reads takes too long"
    note = Note(
        f"No node reaches the target on the present storage. {why}, so the plan takes storage that gives each reader "
        f"{format_bytes(fast.stream_rate or 0)}/s without a pause (--storage {_FAST_STORAGE}).",
        code="plan-setting",
    )

    def apply(scenario: Scenario) -> Scenario:
        return scenario.edit(machine={"storage": fast.but(cached=scenario.machine.storage.cached)})

    return PlanChange(apply, note, f"the data moves to storage as fast as the {_FAST_STORAGE} preset")


def _changes(base: Scenario) -> Iterator[PlanChange]:
    """A cause that can be mended comes before the epochs' length, which is only an excuse."""
    data, storage = base.data, base.machine.storage
    if base.trainer.epochs > 1 and base.may_keep_workers:
        yield _setting("persistent_workers", True)
    if data.kind == "iterable" and data.sharding in ("skip", "stride"):
        note = Note(
            "Each worker reads and discards the other workers' samples, so no node reaches the target. The plan is for "
            "a dataset that seeks to each worker's share (discard_share = 0).",
            code="slow-start",
        )
        condition = "each worker seeks to its share, and does not read and discard the samples that it skips"
        yield PlanChange(lambda each: each.edit(data={"discard_share": 0.0}), note, condition)
    yield MORE_STORAGE
    if data.sample_bytes.mean and (storage.slow_read_chance or storage.stream_rate or storage.latency):
        yield _faster_reads(storage)
    if count_batches(base, base.rank_samples)[0] < _LONG_EPOCH_BATCHES or base.trainer.validation_samples:
        yield PAST_START_UP
    if knows_pinning(base):
        yield _setting("pin_memory", True)
    if data.kind == "iterable" and data.sharding == "shards":
        yield MORE_SHARDS
    if base.loader.prefetch_factor < _DEEP_PREFETCH:
        yield _setting("prefetch_factor", _DEEP_PREFETCH)


def changed(scenario: Scenario, changes: list[PlanChange]) -> Scenario:
    return reduce(lambda before, change: change.apply(before), changes, scenario)


def least_changed(
    base: Scenario, target: float, is_short_of_storage: bool, report: Callable[[], None]
) -> tuple[NodeSearch, int | None, list[PlanChange]]:
    """The least changed scenario in which workers reach the target with cores to spare, and how many it takes."""
    kept = [MORE_STORAGE] * is_short_of_storage
    search = NodeSearch(changed(base, kept), target, report)
    workers = search.least_workers(None)
    for change in _changes(base):
        if workers is None and (scenario := change.apply(search.scenario)) != search.scenario:
            workers = (other := NodeSearch(scenario, target, report)).least_workers(None)
            # A change stays if it helps, since several may be needed together.
            if workers is not None or other.best_tried[0] > search.best_tried[0] * (1 + (1 - target) / 2):
                search, kept = other, [*kept, change]
    # The last may have made earlier ones needless.
    for change in reversed(kept[is_short_of_storage:-1]) if workers is not None else ():
        rest = [each for each in kept if each is not change]
        if (fewer := (other := NodeSearch(changed(base, rest), target, report)).least_workers(None)) is not None:
            search, workers, kept = other, fewer, rest
    return search, workers, kept
