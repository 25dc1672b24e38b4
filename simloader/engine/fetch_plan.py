"""What every fetch of one rank's epoch will demand, worked out before the epoch runs."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from simloader.engine.cache import miss_chance, uncached_share
from simloader.engine.draws import RandomStreams
from simloader.engine.layout import Counts, Layout, lay_out, worker_shares
from simloader.engine.rates import Mix
from simloader.scenario.schema import Scenario, Trainer
from simloader.scenario.typical import fresh_bytes
from simloader.trace.tables import Floats

# A fetch whose proportions are this near the workload's runs as mixed work alone.
_MIX_TOLERANCE = 0.1
_WORKER_STRIDE = 7919  # a prime, so that workers begin at different measured shards


@dataclass(frozen=True, slots=True)
class Payload:
    """A finished batch's size, and the stages of its hand-over in seconds on a quiet machine."""

    samples: int
    receive_s: float
    busy_s: float
    packed_s: float
    crowded_s: float
    pin_s: float
    free_s: float


# Its number, what it delivers if anything, and its phases in seconds on a quiet machine: storage alone, plain delay,
# a stuck read, mixed work, and computing alone. A named tuple would take a tenth of the engine's time.
Fetch = tuple[int, Payload | None, float, float, float, float, float]


@dataclass(frozen=True)
class Plan:
    fetches: list[Fetch]
    streams: list[range] | None  # of an iterable dataset: each worker's own fetches
    samples: Counts
    send_shares: Floats  # of each fetch's time spent computing


@dataclass(frozen=True)
class Demand:
    """Seconds that each fetch would take on a quiet machine, by resource. Folded draws give a row a rank."""

    layout: Layout
    cpu_s: Floats
    storage_s: Floats
    delay_s: Floats
    stuck_s: Floats  # a stuck read holds up its own reader only
    send_s: Floats
    # Readers that the storage serves at full speed.
    streams: float
    stuck_reads: float  # expected, in all


def fetch_threads(scenario: Scenario) -> float:
    data = scenario.data
    return data.threads if scenario.loader.num_workers else data.inline_threads or data.threads


def draw_demand(scenario: Scenario, rank_samples: int, epoch: int, draws: RandomStreams) -> Demand:
    data, storage, has_workers = scenario.data, scenario.machine.storage, scenario.loader.num_workers > 0
    layout = lay_out(scenario, rank_samples)
    offsets = _offsets(scenario, layout, draws)
    handled = np.broadcast_to(layout.samples + _discarded(scenario, layout) * data.discard_share, offsets.shape)

    uncached = uncached_share(scenario, epoch)

    def per_sample(name: str) -> Floats:
        return draws.draw(name, getattr(data, name), handled, offsets) * uncached

    cpu_s, delay_s, read_bytes = (
        per_sample("sample_cpu"),
        per_sample("sample_time"),
        per_sample("sample_bytes"),
    )
    reads = handled * (float(data.sample_bytes.mean > 0) if data.sample_reads is None else data.sample_reads) * uncached
    if data.kind == "iterable":
        unit = data.shard_samples
        opened = np.ceil((layout.position + layout.samples) / unit) - np.ceil(layout.position / unit)
        opened = opened + (handled - layout.samples) / unit
        cpu_s = cpu_s + draws.draw("refill_cpu", data.refill_cpu, opened, offsets // unit)
        delay_s = delay_s + draws.draw("refill_time", data.refill_time, opened, offsets // unit)
        if unit > 1 and not data.sample_bytes.values:
            # A shard is read whole when its first sample is needed. Measured bytes have their own rhythm.
            reads = opened * (
                float(data.sample_bytes.mean > 0) if data.sample_reads is None else data.sample_reads * unit
            )
            read_bytes = draws.draw("sample_bytes", data.sample_bytes, opened * unit, offsets)

    share = rank_samples if data.kind == "map" else worker_shares(scenario, rank_samples)[layout.worker]
    missed = miss_chance(scenario, epoch, (layout.position + layout.samples / 2) / share)
    reads, read_bytes = reads * missed, read_bytes * missed
    ceiling_s = max(
        float(read_bytes.sum()) / (storage.total_rate or math.inf),
        float(reads.sum()) / (storage.total_reads or math.inf),
    )
    storage_s = per_sample("sample_wait") + data.batch_wait + per_sample("cold_wait") * missed
    storage_s += reads * storage.latency + read_bytes / (storage.stream_rate or storage.total_rate or math.inf)
    if ceiling_s and not storage_s.any():
        storage_s = reads / (storage.total_reads or math.inf)
    streams = min(storage.streams or math.inf, float(storage_s.sum()) / ceiling_s if ceiling_s else math.inf)
    stuck_reads = reads * storage.slow_read_chance
    stuck_s = draws.rare(stuck_reads) * storage.slow_read_time if storage.slow_read_chance else stuck_reads

    cpu_s = cpu_s + data.batch_cpu + handled * missed * uncached * data.cold_cpu
    cpu_s = cpu_s * (1.0 if has_workers else data.inline_cpu_ratio) / fetch_threads(scenario)
    if not has_workers:
        touched_bytes = fresh_bytes(*data.shape(layout.samples)[:2], fetch_threads(scenario))
        cpu_s = cpu_s + scenario.machine.fault_time * touched_bytes
    send_s = scenario.machine.handover.send.of(*data.shape(layout.samples)) * layout.delivered * has_workers
    return Demand(layout, cpu_s + send_s, storage_s, delay_s, stuck_s, send_s, streams, float(stuck_reads.sum()))


def draw_steps(trainer: Trainer, count: int, draws: RandomStreams) -> tuple[Floats, Floats]:
    """Each step's time on the accelerator, and on the host's cores."""
    if not (trainer.step_time.varies or trainer.step_cpu.varies):
        return np.full(count, trainer.step_time.mean), np.full(count, trainer.step_cpu.mean / trainer.step_threads)
    # Measured steps come in cycles that each end with an optimizer step.
    offsets = np.arange(count) + draws.starts(draws.stream("steps")) * trainer.accumulate
    steps = np.ones(count)
    device_s = draws.draw("step_time", trainer.step_time, steps, offsets)
    return device_s, draws.draw("step_cpu", trainer.step_cpu, steps, offsets) / trainer.step_threads


def _offsets(scenario: Scenario, layout: Layout, draws: RandomStreams) -> Counts:
    """Where in the measured costs each fetch falls."""
    data, size, random = scenario.data, scenario.loader.batch_size, draws.stream("offsets")
    if data.kind == "iterable":
        # Streams begin where the measurement does, with a refill; whole shards later is as good.
        measured = max(len(cost.values) * cost.per for cost in (data.sample_cpu, data.sample_wait))
        shards = max(1, round(measured / data.shard_samples), len(data.refill_cpu.values), len(data.refill_time.values))
        first = (draws.starts(random) + np.arange(max(scenario.loader.num_workers, 1)) * _WORKER_STRIDE) % shards
        return np.asarray(layout.position + first[..., layout.worker] * data.shard_samples)
    start, shuffles = draws.starts(random) * size, scenario.loader.shuffle
    return np.asarray(start + (draws.shuffled(random, layout.position, size) if shuffles else layout.position))


def _discarded(scenario: Scenario, layout: Layout) -> Floats:
    """Samples that a fetch reads only to throw away, because they are another worker's."""
    data, workers = scenario.data, max(scenario.loader.num_workers, 1)
    if data.kind == "iterable" and data.sharding == "stride":
        return np.asarray(layout.samples * (workers - 1), dtype=float)
    if data.kind == "iterable" and data.sharding == "skip":
        return np.where(layout.position == 0, layout.worker * (scenario.rank_samples / workers), 0.0)
    return np.zeros(len(layout.samples))


def mix_of(scenario: Scenario, demand: Demand) -> Mix:
    """The proportions of the work that fetches have in common.

    Rare long delays are no part of it, nor is a refill: workers that wait for shards together unpack them together.
    """
    delay_s, storage_s = np.minimum(demand.delay_s, np.median(demand.delay_s)), demand.storage_s
    if scenario.data.kind == "iterable" and scenario.data.shard_samples > scenario.loader.batch_size:
        storage_s = np.minimum(storage_s, np.quantile(storage_s, 0.5, method="lower"))
    sums = [float(part.sum()) for part in (demand.cpu_s, storage_s, delay_s)]
    cpu, storage, delay = (part / sum(sums) for part in sums) if sum(sums) else (0.0, 0.0, 1.0)
    return Mix(cpu, storage, delay, fetch_threads(scenario))


def make_plan(scenario: Scenario, demand: Demand, mix: Mix) -> Plan:
    layout = demand.layout
    parts = np.array([demand.cpu_s, demand.storage_s, demand.delay_s])
    shares, whole_s = np.array(mix[:3])[:, None], parts.sum(axis=0)
    is_typical = np.abs(parts - shares * whole_s).sum(axis=0) <= _MIX_TOLERANCE * whole_s
    # A trace of one resource must not keep the other two from mixing.
    major = shares[:, 0] > _MIX_TOLERANCE / 4
    mixed_s = np.where(is_typical, whole_s, np.minimum((parts[major] / shares[major]).min(axis=0), whole_s))
    compute_s, read_s, delay_s = np.where(is_typical, 0.0, np.maximum(parts - shares * mixed_s, 0.0))

    sizes = (layout.samples * layout.delivered).tolist()
    payloads = {size: _payload(scenario, size) if size else None for size in set(sizes)}
    phases_s = (phase_s.tolist() for phase_s in (read_s, delay_s, demand.stuck_s, mixed_s, compute_s))
    fetches: list[Fetch] = list(zip(range(len(sizes)), map(payloads.get, sizes), *phases_s, strict=True))
    streams = None
    if scenario.data.kind == "iterable":
        bounds = np.searchsorted(layout.worker, np.arange(max(scenario.loader.num_workers, 1) + 1)).tolist()
        streams = [range(start, end) for start, end in pairwise(bounds)]
    return Plan(fetches, streams, layout.samples, demand.send_s / np.maximum(demand.cpu_s, np.finfo(float).tiny))


def _payload(scenario: Scenario, samples: int) -> Payload:
    handover, shape, crosses = scenario.machine.handover, scenario.data.shape(samples), scenario.loader.num_workers > 0
    return Payload(
        samples,
        receive_s=handover.receive.of(*shape) * crosses,
        busy_s=handover.busy.of(*shape) * crosses,
        packed_s=handover.packed.of(*shape) * crosses,
        crowded_s=handover.crowded.of(*shape) * crosses,
        pin_s=handover.pin.of(*shape) * scenario.loader.pin_memory,
        free_s=handover.free.of(*shape) * crosses,
    )
