"""Each fetch's time split into computing and waiting, with the company that it had."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from simloader.trace.readings import FetchReading, Pass
from simloader.trace.tables import Floats


@dataclass(frozen=True)
class Fetch:
    reading: FetchReading
    record: Pass
    cpu_s: float
    wait_s: float
    # Fetches under way during this one, itself included, on average
    company: float

    @property
    def samples(self) -> int:
        return self.reading.samples

    @property
    def number(self) -> int:
        return self.reading.number

    @property
    def read_bytes(self) -> int:
        return self.reading.read_bytes

    @property
    def workers(self) -> int:
        return self.record.loader.num_workers

    @property
    def wall_s(self) -> float:
        return self.reading.end_s - self.reading.start_s

    @property
    def cost_s(self) -> float:
        """Its length, had it never queued for a core."""
        return min(self.cpu_s + self.wait_s, self.wall_s)

    def by_sample(self, part: str) -> Floats:
        """A part's total, shared among the samples as their own clocks suggest; one entry if they have none."""
        reading = self.reading
        total = float(getattr(self, part) if hasattr(self, part) else getattr(reading, part))
        if len(reading.sample_cpu_s) != self.samples:
            return np.array([total])
        cpu_s, wall_s = np.array(reading.sample_cpu_s), np.array(reading.sample_wall_s)
        own = {"cpu_s": cpu_s, "wait_s": np.maximum(wall_s - cpu_s, 0.0)}.get(part, wall_s)
        if part == "cpu_s" and total >= own.sum():
            # The rest is collation, which falls on all alike.
            return np.asarray(own + (total - own.sum()) / len(own))
        return np.asarray(own * total / own.sum()) if own.sum() else np.full(len(own), total / len(own))


def overlap_s(starts_s: Floats, ends_s: Floats, weights: Floats, from_s: Floats, to_s: Floats) -> Floats:
    """For each window from..to, the weighted time that the intervals spend inside it."""
    moments_s = np.concatenate((starts_s, ends_s))
    order = np.argsort(moments_s)
    levels = np.cumsum(np.concatenate((weights, -weights))[order])
    integral = np.concatenate(([0.0], np.cumsum(levels[:-1] * np.diff(moments_s[order]))))
    return np.asarray(np.interp(to_s, moments_s[order], integral) - np.interp(from_s, moments_s[order], integral))


def runnable_during(record: Pass, from_s: Floats, to_s: Floats) -> Floats:
    """Workers that wanted a core in each window, on average."""
    starts_s, ends_s, busy_s = np.array([(f.start_s, f.end_s, f.cpu_s + f.queued_s) for f in record.fetches]).T
    shares = np.minimum(1.0, busy_s / np.maximum(ends_s - starts_s, 1e-9))
    return np.asarray(overlap_s(starts_s, ends_s, shares, from_s, to_s) / np.maximum(to_s - from_s, 1e-9))


def analyse(record: Pass) -> list[Fetch]:
    if not record.fetches:
        return []
    starts_s, ends_s = np.array([(fetch.start_s, fetch.end_s) for fetch in record.fetches]).T
    walls_s = np.maximum(ends_s - starts_s, 1e-9)
    companies = overlap_s(starts_s, ends_s, np.ones(len(walls_s)), starts_s, ends_s) / walls_s
    return [
        # While the hand-over's threads hold the GIL the fetch waits too, but not for storage.
        Fetch(
            fetch,
            record,
            fetch.cpu_s,
            max(0.0, wall_s - fetch.cpu_s - fetch.queued_s - fetch.transport_s),
            company,
        )
        for fetch, wall_s, company in zip(record.fetches, walls_s.tolist(), companies.tolist(), strict=True)
    ]


def per_sample(fetches: Iterable[Fetch], part: str) -> float:
    total = samples = 0.0
    for fetch in fetches:
        total += getattr(fetch, part) if hasattr(fetch, part) else getattr(fetch.reading, part)
        samples += fetch.samples
    return total / samples if samples else 0.0


def streams_of(fetches: Iterable[Fetch]) -> list[list[Fetch]]:
    """Each worker's fetches in each pass."""
    streams = defaultdict(list)
    for fetch in fetches:
        streams[id(fetch.record), fetch.reading.worker].append(fetch)
    return list(streams.values())


def by_pass(fetches: Iterable[Fetch]) -> list[list[Fetch]]:
    passes = defaultdict(list)
    for fetch in fetches:
        passes[id(fetch.record)].append(fetch)
    return list(passes.values())


def by_workers(fetches: Iterable[Fetch]) -> dict[int, list[Fetch]]:
    groups = defaultdict(list)
    for fetch in fetches:
        groups[fetch.workers].append(fetch)
    return dict(sorted(groups.items()))
