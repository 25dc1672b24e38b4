"""Changes to the data, the code or the machine, each simulated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from simloader.advice.cures import cure_for
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.experiments.uncertainty import luck_of_difference
from simloader.advice.findings.iterator_restarts import restarts_iterator, with_kept_iterator
from simloader.advice.findings.streams import SplitStream
from simloader.advice.tuning.limits import feasible_total_s, prepare_feasible, worker_cap
from simloader.advice.tuning.search import Search
from simloader.engine.cache import cacheable_share
from simloader.engine.layout import busy_workers
from simloader.engine.memory import resident_bytes
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import scale_stages, stage_costs
from simloader.scenario.units import format_bytes, plural
from simloader.trace.findings import Finding

_READS_IN_FLIGHT = 4
_PACKED_TENSORS = 2  # inputs and targets
_HALF = 0.5
_LARGE_BATCH_BYTES = 10_000_000  # from which handing one over takes milliseconds
_LEAST_STAGE_SHARE = 0.1
_MOST_STAGES = 3
_CACHE_HEADROOM = 1.1  # the kernel does not give all free memory to the page cache
_LEAST_TIME = 1e-9  # of the run as it is: a remedy that leaves no time at all still has a finite speedup


@dataclass(frozen=True)
class FasterStorage(Finding):
    CODE = "faster-storage"

    @property
    def sentence(self) -> str:
        return "Copy the data to a local NVMe disk. The gain assumes a typical one."


@dataclass(frozen=True)
class MoreShards(Finding):
    CODE = "more-shards"
    shards: int

    @property
    def sentence(self) -> str:
        return f"Split the {plural(self.shards, 'shard')} into enough for every worker to have some."


@dataclass(frozen=True)
class KeepIterator(Finding):
    CODE = "keep-iterator"

    @property
    def sentence(self) -> str:
        return "Call iter(loader) once, before the loop, and next() on that."


@dataclass(frozen=True)
class MemoryToCache(Finding):
    CODE = "cache"
    memory_bytes: float

    @property
    def sentence(self) -> str:
        return f"With {format_bytes(self.memory_bytes)} of memory on each node, Linux keeps all the data cached."


@dataclass(frozen=True)
class SeekToShare(Finding):
    CODE = "seek"

    @property
    def sentence(self) -> str:
        return "Index or slice the data by worker instead of reading and discarding the others' samples."


@dataclass(frozen=True)
class MoreCores(Finding):
    CODE = "more-cores"
    cores: float
    more_cores: float

    @property
    def sentence(self) -> str:
        return f"Ask for {plural(self.more_cores, 'core')} a node instead of {self.cores:g}."


@dataclass(frozen=True)
class CheaperDecoding(Finding):
    CODE = "cheaper-decoding"

    @property
    def sentence(self) -> str:
        return "The gain assumes half the CPU time. Store the data smaller or decoded, or augment on the accelerator."


@dataclass(frozen=True)
class FewerTensors(Finding):
    CODE = "fewer-tensors"
    tensors: float
    packed_tensors: int

    @property
    def sentence(self) -> str:
        packed = self.packed_tensors
        return f"Pack the {self.tensors:.0f} tensors into {packed} in collate_fn, and split them in the loop."


@dataclass(frozen=True)
class FewerBytes(Finding):
    CODE = "fewer-bytes"

    @property
    def sentence(self) -> str:
        return "If they hold float32 images, send uint8, and convert and normalize on the accelerator."


@dataclass(frozen=True)
class SmallerShards(Finding):
    CODE = "smaller-shards"

    @property
    def sentence(self) -> str:
        return "Read a batch's worth at a time: smaller files, or .npy with mmap_mode='r'."


@dataclass(frozen=True)
class ReadAhead(Finding):
    CODE = "read-ahead"
    reads_in_flight: int
    has_reads: bool  # with no bytes seen, the waiting may be a remote store's, a lock's or a sleep's

    @property
    def sentence(self) -> str:
        keep = "Keep" if self.has_reads else "No read was seen. If the waiting is for a network, keep"
        return f"{keep} {self.reads_in_flight} reads in flight with a thread pool, made inside each worker."


@dataclass(frozen=True)
class Reorder(Finding):
    CODE = "reorder"

    @property
    def sentence(self) -> str:
        return "Set in_order=False (tune --allow-reorder). The order of batches then differs from run to run."


REMEDY_TITLES = {
    FasterStorage.CODE: "Faster storage",
    MoreShards.CODE: "More shards",
    SplitStream.CODE: "Split the data among workers",
    KeepIterator.CODE: "Keep one iterator",
    MemoryToCache.CODE: "Enough memory to cache",
    SeekToShare.CODE: "Seek to each worker's share",
    MoreCores.CODE: "More cores",
    CheaperDecoding.CODE: "Cheaper decoding",
    FewerBytes.CODE: "Batches of a quarter of the bytes",
    FewerTensors.CODE: "Fewer tensors a batch",
    SmallerShards.CODE: "Smaller or memory-mapped shards",
    ReadAhead.CODE: "Reading ahead in the dataset",
    Reorder.CODE: "Out-of-order delivery",
}


class Remedy(NamedTuple):
    """One change, or two together. `speedup` is on top of the tuned settings, with `num_workers` tuned again."""

    changes: tuple[Finding, ...]
    speedup: float
    num_workers: int
    # A cache does nothing for a cold first epoch.
    later_epochs_only: bool = False

    @property
    def is_guess(self) -> bool:
        """It rests on reads that nobody saw."""
        return any(isinstance(change, ReadAhead) and not change.has_reads for change in self.changes)


class _Change(NamedTuple):
    finding: Finding
    apply: Callable[[Scenario], Scenario]


def _memory_for_data_bytes(scenario: Scenario) -> float:
    return _CACHE_HEADROOM * (scenario.data.samples * scenario.data.sample_bytes.mean + resident_bytes(scenario))


def _without_refills(scenario: Scenario) -> Scenario:
    """The same bytes and work, a batch's worth at a time."""
    data, storage = scenario.data, scenario.machine.storage
    share = min(1.0, scenario.loader.batch_size / data.shard_samples)
    even = variants.without_stragglers(scenario)
    is_measured = bool(data.sample_bytes.values)
    return even.edit(
        data={
            "shard_samples": min(data.shard_samples, scenario.loader.batch_size),
            "refill_cpu": data.refill_cpu.times(share),
            "refill_time": data.refill_time.times(share),
        },
        machine={"storage": storage.but(slow_read_chance=storage.slow_read_chance * (1.0 if is_measured else share))},
    )


def _reading_ahead(scenario: Scenario) -> Scenario:
    """Several reads in flight shorten a worker's waiting, but leave the storage's ceiling where it is."""
    storage, data = scenario.machine.storage, scenario.data
    depth = max(1.0, min(_READS_IN_FLIGHT, storage.streams or math.inf))
    faster = variants.scale_storage(scenario, 1 / depth)
    limits = {"total_rate": storage.total_rate, "total_reads": storage.total_reads}
    limits |= {"streams": storage.streams and storage.streams / depth, "slow_read_time": storage.slow_read_time}
    return faster.edit(
        data={"sample_time": data.sample_time.times(1 / depth), "cold_cpu": data.cold_cpu},
        machine={"storage": faster.machine.storage.but(**limits)},
    )


def _changes(scenario: Scenario) -> list[_Change]:
    """Those that apply to this pipeline."""
    data, machine, loader = scenario.data, scenario.machine, scenario.loader
    tensors, cores, is_iterable = data.shape(loader.batch_size)[0], machine.cores or 0, data.kind == "iterable"
    waits = data.sample_wait.mean + data.cold_wait.mean + data.batch_wait + data.sample_bytes.mean > 0
    waits = waits and not (scenario.origin and scenario.origin.may_hide_queueing and not machine.storage.name)
    changes: list[_Change] = []

    def offer(finding: Finding, apply: Callable[[Scenario], Scenario]) -> None:
        changes.append(_Change(finding, apply))

    if restarts_iterator(scenario):
        offer(KeepIterator(), with_kept_iterator)
    if scenario.holds_workers and scenario.origin:
        offer(SplitStream(is_iterable, scenario.origin.framework), variants.with_split_stream)
    if variants.is_short_of_shards(scenario):
        offer(MoreShards(busy_workers(scenario) * scenario.trainer.ranks), variants.with_more_shards)
    if waits and scenario.has_reads:
        offer(FasterStorage(), lambda before: before.replace(storage="nvme"))
    if machine.storage.cached and cacheable_share(scenario) < 1:
        offer(
            MemoryToCache(_memory_for_data_bytes(scenario)),
            lambda before: before.edit(machine={"memory": _memory_for_data_bytes(before)}),
        )
    if is_iterable and data.sharding in ("skip", "stride"):
        offer(SeekToShare(), lambda before: before.edit(data={"discard_share": 0.0}))
    if cores:
        offer(MoreCores(cores, 2 * cores), lambda before: before.edit(machine={"cores": 2 * cores}))
    costs = stage_costs(scenario)
    least_s = _LEAST_STAGE_SHARE * sum(cost.total_s for cost in costs)
    dear = [cost.stage for cost in costs if cost.total_s >= least_s and cost.stage.kind not in ("unplaced", "storage")]
    for stage in dear[:_MOST_STAGES]:
        offer(cure_for(stage), partial(scale_stages, factors={stage.name: 0.0}))
    if data.sample_cpu.mean + data.refill_cpu.mean > 0 and not any(stage in data.stages for stage in dear):
        offer(CheaperDecoding(), lambda before: variants.scale_cpu(before, _HALF))
    if tensors > _PACKED_TENSORS:
        packed = {"batch_tensors": float(_PACKED_TENSORS), "sample_tensors": 0.0}
        offer(FewerTensors(tensors, _PACKED_TENSORS), lambda before: before.edit(data=packed))
    if not data.stages and data.tensor_bytes * loader.batch_size >= _LARGE_BATCH_BYTES:
        offer(FewerBytes(), lambda before: before.edit(data={"tensor_bytes": before.data.tensor_bytes / 4}))
    if is_iterable and data.shard_samples > loader.batch_size:
        offer(SmallerShards(), _without_refills)
    if waits or data.sample_time.mean > 0:
        offer(ReadAhead(_READS_IN_FLIGHT, scenario.has_reads and waits), _reading_ahead)
    if loader.in_order and loader.num_workers > 1:
        offer(Reorder(), lambda before: before.edit(loader={"in_order": False}))
    return changes


def rank_remedies(tuned: Scenario, max_workers: int | None, with_pairs: bool = True) -> list[Remedy]:
    """The remedies that apply, best first; then the best pair, if it beats them all."""
    base_s = feasible_total_s(tuned)
    if not 0 < base_s < math.inf:
        return []
    # Someone must load the first batch: a loader that keeps up from then on needs no remedy.
    first_wait_s = float(quick_totals(tuned).first_wait_s.sum())
    free_s = quick_totals(variants.with_free_loader(tuned)).total_s
    keeps_up = base_s - first_wait_s - free_s < NOTICEABLE_GAIN * base_s and first_wait_s < free_s
    if keeps_up and not restarts_iterator(tuned):
        return []

    luck = luck_of_difference(tuned)

    def searches(trials: Sequence[tuple[_Change, ...]], workers: int) -> list[Search]:
        """A lifted limit may leave room for more workers."""
        found = []
        for trial in trials:
            changed = reduce(lambda before, change: change.apply(before), trial, tuned)
            cap = worker_cap(changed, max_workers)
            found.append(Search(changed.edit(loader={"num_workers": workers}), cap, luck=luck))
        prepare_feasible(trial for search in found for trial in search.first_trials())
        return found

    def remedy_of(trial: tuple[_Change, ...], search: Search) -> Remedy:
        workers, time_s = search.added_workers(least=tuned.loader.num_workers)
        return Remedy(tuple(change.finding for change in trial), _speedup(base_s, time_s), workers)

    changes = _changes(tuned)
    alone = searches([(change,) for change in changes], tuned.loader.num_workers)
    singles = sorted(
        ((remedy_of((change,), search), change) for change, search in zip(changes, alone, strict=True)),
        key=lambda pair: (pair[0].is_guess, -pair[0].speedup),
    )
    remedies = [remedy for remedy, _ in singles]
    least_speedup = remedies[0].speedup * (1 + 2 * NOTICEABLE_GAIN) if remedies else 1.0
    if with_pairs and len(singles) > 1 and (_speedup(base_s, free_s) > least_speedup or restarts_iterator(tuned)):
        # The next limit may be one whose remedy gains nothing alone.
        (top, first), *others = singles
        pairs = [(first, second) for _, second in others]
        best, search = min(
            zip(pairs, searches(pairs, top.num_workers), strict=True), key=lambda pair: pair[1].best_time_s()
        )
        if _speedup(base_s, search.best_time_s()) > least_speedup:
            remedies.append(remedy_of(best, search))
    cache = next((change for change in changes if isinstance(change.finding, MemoryToCache)), None)
    if cache and tuned.trainer.epochs == 1 and tuned.machine.cache == "cold":
        uncached = [remedy for remedy in remedies if remedy.changes != (cache.finding,)]
        return [*uncached, _for_later_epochs(tuned, cache)]
    return remedies


def _speedup(before_s: float, after_s: float) -> float:
    return before_s / max(after_s, _LEAST_TIME * before_s) if before_s else 1.0


def _for_later_epochs(tuned: Scenario, change: _Change) -> Remedy:
    later = tuned.edit(machine={"cache": "warm"})
    speedup = _speedup(quick_totals(later).total_s, quick_totals(change.apply(later)).total_s)
    return Remedy((change.finding,), speedup, tuned.loader.num_workers, later_epochs_only=True)
