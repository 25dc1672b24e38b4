"""A prediction at bounded cost: short runs are repeated for their luck, long ones are extended."""

import math
from dataclasses import dataclass, fields

import numpy as np

from simloader.engine.layout import count_batches
from simloader.engine.simulation import simulate_events
from simloader.scenario.fields import Cost
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Trace
from simloader.trace.totals import Totals, totals_of

# Batches, over all ranks and epochs, that are simulated one by one.
FULL_EFFORT = 40_000
QUICK_EFFORT = 600
_MAX_REPLICAS = 9


@dataclass(frozen=True)
class Forecast:
    totals: Totals
    trace: Trace  # of a shortened run, if `is_extended`
    is_extended: bool
    replica_totals_s: tuple[float, ...]


def is_random(scenario: Scenario) -> bool:
    costs = [value for table in (scenario.data, scenario.trainer) for _, value in table]
    varies = any(isinstance(cost, Cost) and cost.varies for cost in costs)
    return varies or scenario.machine.storage.slow_read_chance > 0


def quick_effort(scenario: Scenario) -> float:
    """The least effort at which a run still meets its rare events often enough to compare two settings."""
    data, size = scenario.data, scenario.loader.batch_size
    measured = max(len(cost.values) * cost.per / size for cost in (data.sample_cpu, data.sample_wait))
    reads = size * (data.sample_reads or 1 / (data.shard_samples if data.kind == "iterable" else 1))
    chance = scenario.machine.storage.slow_read_chance * reads
    return min(max(QUICK_EFFORT, min(measured, 4 * QUICK_EFFORT), 30 / chance if chance else 0), FULL_EFFORT / 8)


def forecast(scenario: Scenario, effort: float = FULL_EFFORT, is_even: bool = False) -> Forecast:
    """Predict a run by simulating about `effort` batches at most. Infinite effort simulates every event."""
    trainer = scenario.trainer
    batches = count_batches(scenario, scenario.rank_samples)[0] * trainer.ranks * trainer.epochs
    # Extending costs about the effort too, and is rougher, so a small excess is not worth it.
    if batches > (effort if effort >= FULL_EFFORT else 2 * effort) and (extended := _extend(scenario, effort)):
        return extended
    # One run of few batches may be lucky or not. The one with the median time stands for them all.
    affordable = int(min(effort, FULL_EFFORT) / 8 // max(batches, 1))
    replicas = min(_MAX_REPLICAS, (affordable - 1) | 1) if is_random(scenario) and affordable else 1
    traces = [simulate_events(scenario, replica, is_even=is_even) for replica in range(replicas)]
    traces.sort(key=lambda trace: trace.epoch_ends_s[-1])
    typical = traces[replicas // 2]
    return Forecast(totals_of(typical), typical, False, tuple(trace.epoch_ends_s[-1] for trace in traces))


def _extend(scenario: Scenario, effort: float) -> Forecast | None:
    """Simulate a few epochs at two lengths, and carry their difference on to the real length."""
    trainer = scenario.trainer
    # From its second epoch on a single node repeats itself; several fill their caches epoch by epoch.
    epochs = min(trainer.epochs, 2 if trainer.nodes == 1 else 4)
    full_batches, full_samples = count_batches(scenario, scenario.rank_samples)
    shortened = scenario.edit(trainer={"epochs": epochs})
    lengths = _two_lengths(scenario, effort / epochs / trainer.ranks / 1.5)
    if lengths is None:
        if epochs == trainer.epochs:
            return None
        trace = simulate_events(shortened)
        totals = totals_of(trace)
    else:
        short, trace = (_simulate_length(shortened, length) for length in lengths)
        low, high = totals_of(short), totals_of(trace)
        reach = (full_batches - high.batches) / (high.batches - low.batches)
        carried = {
            name: getattr(high, name) + reach * np.maximum(getattr(high, name) - getattr(low, name), 0.0)
            for name in ("epoch_s", "wait_s", "device_s")
        }
        totals = Totals(
            **carried,
            first_wait_s=high.first_wait_s,
            batches=np.full(epochs, float(full_batches)),
            samples=np.full(epochs, float(full_samples * trainer.ranks)),
        )
    repeat = (0, trainer.epochs - epochs)
    totals = Totals(*(np.pad(getattr(totals, part.name), repeat, mode="edge") for part in fields(totals)))
    return Forecast(totals, trace, True, (totals.total_s,))


def _simulate_length(scenario: Scenario, rank_samples: int) -> Trace:
    return simulate_events(scenario.edit(trainer={"max_batches": None}), rank_samples=rank_samples, is_even=True)


def _two_lengths(scenario: Scenario, affordable_batches: float) -> tuple[int, int] | None:
    """Two epoch lengths in samples, both long enough to settle, and ending at one point of the cycle."""
    data, loader, trainer = scenario.data, scenario.loader, scenario.trainer
    workers = max(loader.num_workers, 1)
    is_sharded = data.kind == "iterable" and data.sharding == "shards"
    cycle = workers * max(loader.batch_size, data.shard_samples if is_sharded else 1)
    wanted_batches = max(affordable_batches / 2, 4 * workers * loader.prefetch_factor, 2 * trainer.sync_every)
    half = math.ceil(wanted_batches * loader.batch_size / cycle) * cycle
    epoch_samples = min(scenario.rank_samples, count_batches(scenario, scenario.rank_samples)[1])
    if 3 * half + cycle > epoch_samples:
        return None
    tail = epoch_samples % cycle
    return half + tail, 2 * half + tail
