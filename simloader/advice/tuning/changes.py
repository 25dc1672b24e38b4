"""Changes to the data, the code or the machine: when each applies, its words, and its effect on the scenario."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from simloader.advice.causes import cures_of, unexplained_s
from simloader.advice.cures import Proposal, cure_for
from simloader.advice.experiments import variants
from simloader.advice.findings.iterator_restarts import restarts_iterator, with_kept_iterator
from simloader.advice.findings.live_changes import CURE_NAMES
from simloader.advice.findings.streams import UNSHARDED_STREAM, how_to_split
from simloader.advice.tuning.live_cures import cures_for, with_cures
from simloader.engine.cache import cacheable_share
from simloader.engine.layout import busy_workers
from simloader.engine.memory import resident_bytes
from simloader.scenario.loop_keys import UNSEEN
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import scale_stages, stage_costs
from simloader.scenario.units import format_bytes, plural

CACHE = "cache"
_READS_IN_FLIGHT = 4
_PACKED_TENSORS = 2  # inputs and targets
_HALF = 0.5
_LARGE_BATCH_BYTES = 10_000_000  # from which handing one over takes milliseconds
_LEAST_STAGE_SHARE = 0.1
_MOST_STAGES = 3
_CACHE_HEADROOM = 1.1  # the kernel does not give all free memory to the page cache


class Change(NamedTuple):
    proposal: Proposal
    apply: Callable[[Scenario], Scenario]


def _change(code: str, title: str, how: str, apply: Callable[[Scenario], Scenario], is_guess: bool = False) -> Change:
    return Change(Proposal(how, code, title=title, is_guess=is_guess), apply)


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


def _waits_for_reads(scenario: Scenario) -> bool:
    data = scenario.data
    may_be_queueing = scenario.origin and scenario.origin.may_hide_queueing and not scenario.machine.storage.name
    waits = data.sample_wait.mean + data.cold_wait.mean + data.batch_wait + data.sample_bytes.mean > 0
    return waits and not may_be_queueing


def _of_sharing_out(scenario: Scenario) -> Iterator[Change]:
    if restarts_iterator(scenario):
        how = "Call iter(loader) once, before the loop, and next() on that."
        yield _change("keep-iterator", "Keep one iterator", how, with_kept_iterator)
    if scenario.holds_workers and not scenario.needs_own_process:
        how = how_to_split(scenario)
        yield _change(UNSHARDED_STREAM, "Split the data among workers", how, variants.with_split_stream)
    if variants.is_short_of_shards(scenario):
        shards = busy_workers(scenario) * scenario.trainer.ranks
        how = f"Split the {plural(shards, 'shard')} into enough for every worker to have some."
        yield _change("more-shards", "More shards", how, variants.with_more_shards)


def _of_storage(scenario: Scenario) -> Iterator[Change]:
    if _waits_for_reads(scenario) and scenario.has_reads:
        how = "Copy the data to a local NVMe disk. The gain assumes a typical one."
        yield _change("faster-storage", "Faster storage", how, lambda before: before.replace(storage="nvme"))
    if scenario.machine.storage.cached and cacheable_share(scenario) < 1:
        yield _change(
            CACHE,
            "Enough memory to cache",
            f"With {format_bytes(_memory_for_data_bytes(scenario))} of memory on each node, Linux keeps all the data "
            "cached.",
            lambda before: before.edit(machine={"memory": _memory_for_data_bytes(before)}),
        )
    if scenario.data.kind == "iterable" and scenario.data.sharding in ("skip", "stride"):
        how = "Index or slice the data by worker instead of reading and discarding the others' samples."
        yield _change(
            "seek", "Seek to each worker's share", how, lambda before: before.edit(data={"discard_share": 0.0})
        )


def _of_cpu_work(scenario: Scenario) -> Iterator[Change]:
    data, costs = scenario.data, stage_costs(scenario)
    if cores := scenario.machine.cores:
        how = f"Ask for {plural(2 * cores, 'core')} a node instead of {cores:g}."
        yield _change("more-cores", "More cores", how, lambda before: before.edit(machine={"cores": 2 * cores}))
    least_s = _LEAST_STAGE_SHARE * sum(cost.total_s for cost in costs)
    dear = [cost.stage for cost in costs if cost.total_s >= least_s and cost.stage.kind not in ("unplaced", "storage")]
    cures, tried = cures_of(scenario), [cause.code for cause in scenario.origin.causes] if scenario.origin else []
    yield from (Change(cure.proposal, cure.apply) for cure in cures)
    most_s = unexplained_s(scenario)
    left = [cost.stage for cost in costs if cost.stage in dear and cost.total_s <= most_s]
    for stage in [each for each in left if not any(each in cure.stages for cure in cures)][:_MOST_STAGES]:
        yield Change(cure_for(stage, tried), partial(scale_stages, factors={stage.name: 0.0}))
    if data.sample_cpu.mean + data.refill_cpu.mean > 0 and not any(stage in data.stages for stage in dear):
        how = "The gain assumes half the CPU time. Store the data smaller or decoded, or augment on the accelerator."
        yield _change("cheaper-decoding", "Cheaper decoding", how, lambda before: variants.scale_cpu(before, _HALF))


def _of_running(scenario: Scenario) -> Iterator[Change]:
    origin = scenario.origin
    if origin is None or not origin.batch_fields or scenario.data.kind != "map":
        return
    if cures := cures_for(scenario, (code for code, _ in origin.findings)):
        names = " and ".join(CURE_NAMES[cure] for cure in cures)
        how = "Put `simloader run --` before your command. It needs no edit, and the data stays the same."
        yield _change("run", f"simloader run, with {names}", how, partial(with_cures, cures=cures))


def _of_batches(scenario: Scenario) -> Iterator[Change]:
    data, size = scenario.data, scenario.loader.batch_size
    if (tensors := data.shape(size)[0]) > _PACKED_TENSORS:
        packed = {"batch_tensors": float(_PACKED_TENSORS), "sample_tensors": 0.0}
        how = f"Pack the {tensors:.0f} tensors into {_PACKED_TENSORS} in collate_fn, and split them in the loop."
        yield _change("fewer-tensors", "Fewer tensors a batch", how, lambda before: before.edit(data=packed))
    if not data.stages and data.tensor_bytes * size >= _LARGE_BATCH_BYTES:
        yield _change(
            "fewer-bytes",
            "Batches of a quarter of the bytes",
            "If they hold float32 images, send uint8, and convert and normalize on the accelerator.",
            lambda before: before.edit(data={"tensor_bytes": before.data.tensor_bytes / 4}),
        )


def _of_timing(scenario: Scenario) -> Iterator[Change]:
    data, loader, waits = scenario.data, scenario.loader, _waits_for_reads(scenario)
    if data.kind == "iterable" and data.shard_samples > loader.batch_size:
        how = "Read a batch's worth at a time: smaller files, or .npy with mmap_mode='r'."
        yield _change("smaller-shards", "Smaller or memory-mapped shards", how, _without_refills)
    if waits or data.sample_time.mean > 0:
        # With no bytes seen, the waiting may be a remote store's, a lock's or a sleep's.
        is_guess = not (waits and scenario.has_reads)
        keep = "No read was seen. If the waiting is for a network, keep" if is_guess else "Keep"
        how = f"{keep} {_READS_IN_FLIGHT} reads in flight with a thread pool, made inside each worker."
        yield _change("read-ahead", "Reading ahead in the dataset", how, _reading_ahead, is_guess)
    if loader.in_order and loader.num_workers > 1:
        how = "Set in_order=False (tune --allow-reorder). The order of batches then differs from run to run."
        yield _change("reorder", "Out-of-order delivery", how, lambda before: before.edit(loader={"in_order": False}))


def changes_for(scenario: Scenario) -> list[Change]:
    kinds = [_of_running, _of_sharing_out, _of_storage, _of_cpu_work, _of_batches, _of_timing]
    if feed := scenario.own_feed:
        kinds = [] if feed.kind == UNSEEN else [_of_cpu_work]
    return [change for offered in kinds for change in offered(scenario)]
