"""How fast work goes when cores and storage are shared.

A worker alternates between reading and computing sample by sample, far faster than the engine's batches.
Running each batch as one read and then one computation would make workers move in convoy, all reading or all
computing, which real ones do not. So that "mixed" work advances at the mean rate of a closed queueing network
(processor sharing at the cores and at the storage), whose product form is exact and cheap.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simloader.scenario.schema import Machine
from simloader.trace.tables import Floats


class Mix(NamedTuple):
    """The shares of an undisturbed fetch spent computing, on storage and in plain delay."""

    cpu: float
    storage: float
    delay: float
    threads: float


class Rates(NamedTuple):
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
    """For each number of runnable threads: the factor from queueing, and that from crowded caches."""
    if machine.cores is None:
        return np.ones_like(threads), np.ones_like(threads)
    load = threads / machine.cores
    points = sorted(machine.crowding) or [(0.0, 1.0)]
    crowding = np.interp(load, [point[0] for point in points], [point[1] for point in points])
    return np.maximum(load, 1.0), np.where(threads > 1, crowding, 1.0)


class RateTable(dict[tuple[float, int, int], Rates]):
    """Rates by (threads that only compute, jobs that only read, mixed jobs), worked out on first use."""

    def __init__(self, machine: Machine, streams: float, mix: Mix, most_jobs: int) -> None:
        self._machine = machine
        self._streams = streams
        self.mix = mix
        self._counts = np.arange(most_jobs + 1, dtype=float)
        self._rests: dict[tuple[str, float], Floats] = {}

    def _cores(self, threads: float) -> tuple[Floats, Floats]:
        return core_slowdown(self._machine, threads + self._counts * self.mix.threads)

    def _storage(self, readers: int) -> Floats:
        total = readers + self._counts
        if math.isinf(self._streams):
            return np.ones_like(total)
        # One reader alone is no crowd, even on a device too slow for a whole stream.
        crowd = np.maximum(total / max(self._streams, 1.0), 1.0)
        return np.asarray(np.maximum(total / self._streams, 1.0) * crowd**self._machine.storage.crowding)

    def _log_weights(self, share: float, slowdown: Floats) -> Floats:
        """The log of one station's factor in the product form, by the number of mixed jobs there."""
        with np.errstate(divide="ignore"):
            return np.concatenate(([0.0], np.cumsum(np.log(share * slowdown[1:] / self._counts[1:]))))

    def _with_delay(self, key: tuple[str, float], weights: Callable[[], Floats]) -> Floats:
        """A station and the plain delay taken as one station."""
        if key not in self._rests:
            rest = weights()
            if self.mix.delay > 0:
                delay = self._log_weights(self.mix.delay, np.ones_like(self._counts))
                rest = np.array([np.logaddexp.reduce(rest[: n + 1] + delay[n::-1]) for n in range(len(rest))])
            self._rests[key] = rest
        return self._rests[key]

    def __missing__(self, key: tuple[float, int, int]) -> Rates:
        threads, readers, jobs = key
        queueing, crowding = self._cores(threads)
        core_factor, storage_factor = queueing * crowding, self._storage(readers)
        at_cores = self._log_weights(self.mix.cpu, core_factor)
        at_storage = self._log_weights(self.mix.storage, storage_factor)
        on_cores = _chances(at_cores, self._with_delay(("storage", readers), lambda: at_storage), jobs)
        on_storage = _chances(at_storage, self._with_delay(("cores", threads), lambda: at_cores), jobs)

        counts, each = self._counts[: jobs + 1], max(jobs, 1)
        computing, reading = float(on_cores @ counts), float(on_storage @ counts)
        running = float(on_cores @ (counts / queueing[: jobs + 1]))
        computed = float(on_cores @ (counts / core_factor[: jobs + 1]))
        read = float(on_storage @ (counts / storage_factor[: jobs + 1]))
        cpu_running = float(on_cores @ (1 / queueing[: jobs + 1]))
        self[key] = rates = Rates(
            cpu=float(on_cores @ (1 / core_factor[: jobs + 1])),
            storage=float(on_storage @ (1 / storage_factor[: jobs + 1])),
            mixed=(computed + read + max(0.0, jobs - computing - reading)) / each,
            cpu_running=cpu_running,
            mixed_running=running / each,
            mixed_queued=(computing - running) / each,
            mixed_reading=reading / each,
            busy_cores=threads * cpu_running + running * self.mix.threads,
            busy_storage=float(on_storage @ np.minimum((readers + counts) / self._streams, 1.0)),
        )
        return rates


def _chances(station: Floats, rest: Floats, jobs: int) -> Floats:
    """The chance that 0, 1, ... `jobs` of the mixed jobs are at the station."""
    logs = station[: jobs + 1] + rest[jobs::-1]
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
