"""How fast work goes when cores and storage are shared.

A worker alternates between reading and computing sample by sample, far faster than the engine's batches.
Running each batch as one read and then one computation would make workers move in convoy, all reading or all
computing, which real ones do not. So that "mixed" work advances at the mean rate of a closed queueing network
(processor sharing at the cores and at the storage), whose product form is exact and cheap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simloader.engine.lru_cache import LruCache
from simloader.scenario.hyper_threads import sharing_factor
from simloader.scenario.schema import Machine
from simloader.trace.tables import Floats

_GRID = 0.001  # relative, between the workloads that share a table
_LEAST_TABLE_JOBS = 256
_MOST_SHARED_JOBS = 1024  # a table's memory grows as their square
_KEPT_JOBS = 4 * _MOST_SHARED_JOBS


class Mix(NamedTuple):
    """The shares of an undisturbed fetch spent computing, on storage and in plain delay."""

    cpu: float
    storage: float
    delay: float
    threads: float


@dataclass(slots=True)
class Rates:
    """Seconds of undisturbed work done each second, by one job of each kind, and what that uses."""

    cpu: float
    storage: float
    mixed: float
    # Shares of a job's time, to tell its computing from its queueing.
    cpu_running: float
    mixed_running: float
    mixed_queued: float
    mixed_reading: float
    busy_cores: float
    busy_storage: float


def core_slowdown(machine: Machine, threads: Floats) -> tuple[Floats, Floats]:
    """For each number of runnable threads: the factor from queueing, and that from crowded caches and shared cores."""
    if machine.cores is None:
        return np.ones_like(threads), np.ones_like(threads)
    load = threads / machine.cores
    points = sorted(machine.crowding) or [(0.0, 1.0)]
    crowding = np.interp(load, [point[0] for point in points], [point[1] for point in points])
    crowding = crowding * sharing_factor(load, machine.threads_per_core, machine.thread_gain)
    return np.maximum(load, 1.0), np.where(threads > 1, crowding, 1.0)


class _Station(NamedTuple):
    """Cores or storage, by the number of mixed jobs that are there."""

    log_weights: Floats  # its factor in the product form
    with_delay: Floats  # the same, with the plain delay taken as part of it
    figures: Floats  # a row of figures to average, the first being 1


class RateTable(dict[tuple[float, int, int], Rates]):
    """Rates by (threads that only compute, jobs that only read, mixed jobs), worked out on first use.

    In a folded run each job loads the node as `copies` of it would.
    """

    def __init__(self, machine: Machine, streams: float, mix: Mix, most_jobs: int, copies: int = 1) -> None:
        self.copies = copies
        self._machine = machine
        self._streams = streams
        self.mix = mix
        self.cores = machine.cores
        self._counts = np.arange(most_jobs * copies + 1, dtype=float)
        self._at_cores: dict[float, _Station] = {}
        self._at_storage: dict[int, _Station] = {}

    def _cores(self, threads: float) -> _Station:
        if threads not in self._at_cores:
            counts = self._counts
            queueing, crowding = core_slowdown(self._machine, threads + counts * self.mix.threads)
            slowdown = queueing * crowding
            self._at_cores[threads] = self._station(self.mix.cpu, slowdown, 1 / queueing, counts / queueing)
        return self._at_cores[threads]

    def _storage(self, readers: int) -> _Station:
        if readers not in self._at_storage:
            total = readers + self._counts
            # One reader alone is no crowd, even on a device too slow for a whole stream.
            crowd = np.maximum(total / max(self._streams, 1.0), 1.0)
            slowdown = np.maximum(total / self._streams, 1.0) * crowd**self._machine.storage.crowding
            busy = np.minimum(total / self._streams, 1.0)
            self._at_storage[readers] = self._station(self.mix.storage, slowdown, busy)
        return self._at_storage[readers]

    def _station(self, share: float, slowdown: Floats, *figures: Floats) -> _Station:
        counts = self._counts
        with_delay = weights = self._log_weights(share, slowdown)
        if self.mix.delay > 0:
            delay = self._log_weights(self.mix.delay, np.ones_like(counts))
            with_delay = delay if share == 0 else _log_convolve(weights, delay)
        rows = np.array([np.ones_like(counts), counts, 1 / slowdown, counts / slowdown, *figures]).T.copy()
        return _Station(weights, with_delay, rows)

    def _log_weights(self, share: float, slowdown: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.concatenate(([0.0], np.cumsum(np.log(share * slowdown[1:] / self._counts[1:]))))

    def __missing__(self, key: tuple[float, int, int]) -> Rates:
        threads, readers, jobs = key[0] * self.copies, key[1] * self.copies, key[2] * self.copies
        cores, storage, each = self._cores(threads), self._storage(readers), max(jobs, 1)
        computing, cpu_rate, computed, cpu_running, running = _means(cores, storage, jobs)
        reading, storage_rate, read, busy_storage = _means(storage, cores, jobs)
        self[key] = rates = Rates(
            cpu=cpu_rate,
            storage=storage_rate,
            mixed=(computed + read + max(0.0, jobs - computing - reading)) / each,
            cpu_running=cpu_running,
            mixed_running=running / each,
            mixed_queued=(computing - running) / each,
            mixed_reading=reading / each,
            busy_cores=threads * cpu_running + running * self.mix.threads,
            busy_storage=busy_storage,
        )
        return rates


_TABLES: LruCache[RateTable] = LruCache(most_weight=_KEPT_JOBS, most_items=_KEPT_JOBS // _LEAST_TABLE_JOBS)


def rounded(mix: Mix, streams: float) -> tuple[Mix, float]:
    """So that workloads that hardly differ share their table."""

    def on_grid(value: float) -> float:
        return math.exp(round(math.log(value) / _GRID) * _GRID) if 0 < value < math.inf else value

    shares = [on_grid(share) for share in mix[:3]]
    cpu, storage, delay = (share / sum(shares) for share in shares)
    return Mix(cpu, storage, delay, mix.threads), on_grid(streams)


def shared_table(machine: Machine, streams: float, mix: Mix, most_jobs: int, copies: int) -> RateTable:
    """Filling a table is most of a short run's cost, and neighbouring settings need the same one."""
    if most_jobs * copies > _MOST_SHARED_JOBS:
        return RateTable(machine, streams, mix, most_jobs, copies)
    if not mix.delay:  # with one, a larger table is much dearer
        most_jobs = max(1 << (most_jobs - 1).bit_length(), _LEAST_TABLE_JOBS // copies)
    cores = machine.cores, machine.crowding, machine.threads_per_core, machine.thread_gain
    key = (cores, machine.storage.crowding, streams, mix, most_jobs, copies)
    if (table := _TABLES.get(key)) is None:
        _TABLES.put(key, table := RateTable(machine, streams, mix, most_jobs, copies), most_jobs * copies)
    return table


def _log_convolve(first: Floats, second: Floats) -> Floats:
    return np.array([np.logaddexp.reduce(first[: n + 1] + second[n::-1]) for n in range(len(first))])


def _means(station: _Station, other: _Station, jobs: int) -> list[float]:
    """The station's figures, weighted by the chance that 0, 1, ... `jobs` of the mixed jobs are there."""
    logs = station.log_weights[: jobs + 1] + other.with_delay[jobs::-1]
    weight, *sums = np.exp(logs - logs[logs.argmax()]).dot(station.figures[: jobs + 1]).tolist()
    return [weighted / weight for weighted in sums]
