"""Costs for many batches at once, drawn ahead of the event loop."""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.scenario.fields import Cost
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Floats

_STARTS = 2**16


def costs_vary(scenario: Scenario) -> bool:
    values = [value for table in (scenario.data, scenario.trainer) for _, value in table]
    return any(isinstance(value, Cost) and value.varies for value in values)


def is_random(scenario: Scenario) -> bool:
    return costs_vary(scenario) or scenario.machine.storage.slow_read_chance > 0


class RandomStreams:
    """Random streams named by their purpose, so that two settings meet the same draws."""

    def __init__(
        self, seed: int, replica: int = 0, epoch: int = 0, rank: int = 0, exact_rare_events: bool = False
    ) -> None:
        self._exact_rare_events = exact_rare_events
        self._rank = rank
        self.key = (seed, replica, epoch, rank)

    def stream(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.key, zlib.crc32(purpose.encode())])

    def draw(self, purpose: str, cost: Cost, counts: NDArray[Any], offsets: NDArray[Any]) -> Floats:
        """The cost of each group of `counts` samples.

        Measured costs are read as runs of neighbours, from `offsets` into the endlessly repeated measurement.
        That serves any batch size, and keeps both slow spells and an iterable dataset's rhythm.
        """
        if not cost.varies:
            return np.asarray(counts * cost.mean, dtype=float)
        if len(cost.values) > 1:
            sums = _running_sums(cost.values)
            start = (offsets / cost.per) % len(cost.values)
            return (_sum_until(sums, start + counts / cost.per) - _sum_until(sums, start)) * cost.per * cost.mean
        # A sum of log-normal costs is close to log-normal itself.
        variance = np.log1p(cost.spread**2 / np.maximum(counts, 1))
        noise = self._noise(purpose, len(counts.T))
        return np.asarray(counts * cost.mean * np.exp(noise * np.sqrt(variance) - variance / 2))

    def _noise(self, purpose: str, count: int) -> Floats:
        return self.stream(purpose).standard_normal(count)

    def starts(self, random: np.random.Generator) -> NDArray[np.int64]:
        """Where a rank begins in a measurement. It broadcasts against an epoch's batches."""
        return np.asarray(random.integers(_STARTS))

    def shuffled(self, random: np.random.Generator, positions: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        return random.permutation(positions)

    def rare_count(self, expected: float) -> int:
        """How many rare events befall this rank in this epoch: by chance, or exactly its share."""
        if self._exact_rare_events:
            return round((self._rank + 1) * expected) - round(self._rank * expected)
        return int(self.stream("rare_count").poisson(expected))

    def rare(self, expected: Floats) -> Floats:
        """How many befall each group."""
        if not (count := self.rare_count(total := float(expected.sum()))):
            return np.zeros(len(expected))
        return self.stream("rare").multinomial(count, expected / total).astype(float)


class FoldedStreams(RandomStreams):
    """The draws of all ranks at once, a row for each.

    They are counted from the epoch's end, so that runs of different lengths end alike and the luck of their last
    stragglers cancels. With `exact_mean_costs` each cost has exactly its mean over all rows, as it has in a long run.
    """

    def __init__(self, ranks: list[RandomStreams], exact_mean_costs: bool) -> None:
        super().__init__(*ranks[0].key)
        self._ranks = ranks
        self._exact_mean_costs = exact_mean_costs

    def draw(self, purpose: str, cost: Cost, counts: NDArray[Any], offsets: NDArray[Any]) -> Floats:
        drawn = super().draw(purpose, cost, counts := np.broadcast_to(counts, offsets.shape), offsets)
        if self._exact_mean_costs and cost.varies and (total := drawn.sum()):
            drawn *= counts.sum() * cost.mean / total
        return drawn

    def _noise(self, purpose: str, count: int) -> Floats:
        return self.stream(purpose).standard_normal((count, len(self._ranks)))[::-1].T

    def starts(self, random: np.random.Generator) -> NDArray[np.int64]:
        return random.integers(_STARTS, size=(len(self._ranks), 1))

    def shuffled(self, random: np.random.Generator, positions: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        return random.integers(_STARTS, size=(len(positions), len(self._ranks)))[::-1].T * size

    def rare(self, expected: Floats) -> Floats:
        return np.array([rank.rare(row) for rank, row in zip(self._ranks, expected, strict=True)])


@lru_cache(maxsize=32)
def _running_sums(values: tuple[float, ...]) -> Floats:
    """Scaled so that the values average one."""
    sums = np.concatenate(([0.0], np.cumsum(values)))
    return np.asarray(sums / sums[-1] * len(values))


def _sum_until(sums: Floats, positions: Floats) -> Floats:
    length = len(sums) - 1
    laps, within = np.divmod(positions, length)
    return np.asarray(laps * length + np.interp(within, np.arange(length + 1), sums))
