"""What a run asks of one node at a given pace, from its mean costs alone, and how sure that is."""

import math
from typing import NamedTuple

from simloader.advice.experiments.uncertainty import CROWDED_MODEL_ERROR, Z_90, cost_errors
from simloader.advice.findings.carried_over import has_measured_thread_gain
from simloader.advice.tuning.limits import safe_workers
from simloader.engine.cache import cacheable_share
from simloader.engine.memory import Peaks, full_window
from simloader.scenario.schema import Scenario

# Relative standard errors. These are estimates, not measurements.
_THREAD_GAIN_ERROR = 0.12  # of a gain from hyper-threads that is assumed
_MEMORY_ERROR = 0.1
_BYTES_ERROR = 0.05


class Needs(NamedTuple):
    """For one node, and workers for one rank. What the scenario cannot tell is None."""

    cores: int | None = None
    num_workers: int | None = None
    memory: int | None = None
    shm: int | None = None
    storage_rate: int | None = None


def rounded_up(size_bytes: float) -> int:
    """To the three digits that are shown, so that what is shown is enough."""
    step = 10 ** max(0, len(str(math.ceil(size_bytes))) - 3)
    return int(-(-math.ceil(size_bytes) // step) * step)


def samples_per_s(scenario: Scenario, busy: float) -> float:
    """That one node takes while its accelerators are so busy."""
    trainer = scenario.trainer
    return busy * trainer.ranks_per_node * scenario.loader.batch_size / trainer.step_time.mean


def reads_from_memory(scenario: Scenario) -> bool:
    """Whether the page cache serves all reads, at least after the first epoch."""
    machine = scenario.machine
    has_rereads = machine.cache == "warm" or scenario.trainer.epochs > 1
    return machine.storage.cached and has_rereads and cacheable_share(scenario) >= 1


def storage_load(scenario: Scenario, busy: float) -> float | None:
    """The share of the storage's ceiling that this pace takes. None where no ceiling is known."""
    data, storage, per_s = scenario.data, scenario.machine.storage, samples_per_s(scenario, busy)
    missed = float(not reads_from_memory(scenario))
    reads = float(data.sample_bytes.mean > 0) if data.sample_reads is None else data.sample_reads
    if data.kind == "iterable" and data.sample_reads is None:
        reads /= data.shard_samples
    wait_s = data.sample_wait.mean + missed * data.cold_wait.mean + data.batch_wait / scenario.loader.batch_size
    wait_s += missed * (reads * storage.latency + data.sample_bytes.mean / (storage.stream_rate or math.inf))
    demands = (
        (missed * data.sample_bytes.mean, storage.total_rate),
        (missed * reads, storage.total_reads),
        (wait_s, storage.streams),
    )
    return max((per_s * demand / ceiling for demand, ceiling in demands if ceiling), default=None)


def memory_needs(scenario: Scenario, peaks: Peaks, held_bytes: float) -> tuple[int | None, int | None]:
    """Memory and shared memory with every prefetch slot full. `held_bytes` are the page cache's."""
    memory_bytes, shm_bytes = full_window(scenario)
    memory_bytes = max(memory_bytes, peaks.memory_bytes or 0) + held_bytes
    shm = None if peaks.shm_bytes is None else rounded_up(max(shm_bytes, peaks.shm_bytes))
    return rounded_up(memory_bytes) or None, shm


def needs_ranges(planned: Scenario, needs: Needs, cpu_share: float, held_bytes: float) -> tuple[Needs, Needs]:
    """The ends of the 90% range. `cpu_share` is of a batch's loading; `held_bytes` are the dataset's, in memory."""
    errors, is_measured = cost_errors(planned), planned.origin is not None
    pace = math.hypot(errors["step"], CROWDED_MODEL_ERROR * is_measured)
    is_gain_assumed = planned.machine.threads_per_core > 1 and not has_measured_thread_gain(planned)
    cpu = math.hypot(errors["machine"], errors["cpu"], _THREAD_GAIN_ERROR * is_gain_assumed)
    loading = math.hypot(cpu_share * cpu, (1 - cpu_share) * max(errors["storage"], errors["delay"]))
    safe = safe_workers(planned)

    def end(side: int) -> Needs:
        def moved(value: float | None, *parts: float) -> int | None:
            return None if value is None else max(round(value * math.exp(side * Z_90 * math.hypot(*parts))), value > 0)

        workers = moved(needs.num_workers, pace, loading)
        workers = None if workers is None else max(safe[0], min(workers, safe[-1]))
        at_end = full_window(planned.edit(loader={"num_workers": workers or 0}))
        grown = [then / now if now else 1.0 for then, now in zip(at_end, full_window(planned), strict=True)]
        memory = needs.memory and moved((needs.memory - held_bytes) * grown[0], _MEMORY_ERROR * is_measured)
        return Needs(
            cores=moved(needs.cores, pace, cpu),
            num_workers=workers,
            memory=None if memory is None else math.ceil(memory + held_bytes),
            shm=needs.shm and moved(needs.shm * grown[1]),
            storage_rate=moved(needs.storage_rate, errors["step"], _BYTES_ERROR * is_measured),
        )

    return end(-1), end(1)
