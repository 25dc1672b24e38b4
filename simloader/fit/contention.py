"""How costs grow when workers run together: crowded cores, and the storage's ceiling."""

import math
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np

from simloader.fit import thresholds
from simloader.fit.fetches import Fetch, by_workers, per_sample, total_of


class Growth(NamedTuple):
    factor: float
    error: float


class Ceiling(NamedTuple):
    streams: float | None
    crowding: float
    # The factor on waiting at each number of workers; 1 where it did not clearly grow
    factors: dict[int, float]


def growth(single_worker: list[Fetch], together: list[Fetch], part: str, is_stream: bool) -> Growth:
    """The ratio of two costs. A stream's fetch is compared with the lone fetches at the same place."""
    at_place = defaultdict(list)
    for fetch in single_worker:
        at_place[fetch.row.number if is_stream else 0].append(fetch)
    usual = {place: per_sample(fetches, part) for place, fetches in at_place.items()}

    def compare(fetches: list[Fetch]) -> tuple[float, float]:
        pairs = [
            (getattr(fetch.row, part), usual[place] * fetch.row.samples)
            for fetch in fetches
            if (place := fetch.row.number if is_stream else 0) in usual
        ]
        seen, expected = np.array(pairs).reshape(-1, 2).T
        if expected.sum() <= 0:
            return 1.0, 1.0
        ratio = float(seen.sum() / expected.sum())
        scatter = math.sqrt(((seen - ratio * expected) ** 2).sum()) / max(seen.sum(), 1e-12)
        return ratio, scatter if len(seen) > 1 else thresholds.UNKNOWN_ERROR

    (factor, error), (_, own_error) = compare(together), compare(single_worker)
    return Growth(factor, math.hypot(error, own_error))


def crowding_by_workers(
    single_worker: list[Fetch], multi_worker: list[Fetch], cores: float, is_stream: bool
) -> dict[int, tuple[float, float]]:
    """For each number of workers that filled the cores: runnable threads a core, and the factor on CPU time."""
    points = {}
    for workers, fetches in by_workers(multi_worker).items():
        busy_share = (total_of(fetches, "cpu_s") + total_of(fetches, "queued_s")) / total_of(fetches, "wall_s")
        threads = fmean(fetch.concurrency for fetch in fetches) * busy_share
        if threads > thresholds.LEAST_CROWD_THREADS:
            factor, error = growth(single_worker, fetches, "cpu_s", is_stream)
            trust = thresholds.USUAL_CROWDING**2 / (thresholds.USUAL_CROWDING**2 + error**2)
            factor = float(np.clip(1 + (factor - 1) * trust, *thresholds.CROWDING_LIMITS))
            points[workers] = (round(threads / cores, 3), round(factor, 4))
    return points


def find_ceiling(single_worker: list[Fetch], multi_worker: list[Fetch], is_stream: bool) -> Ceiling:
    """If waiting grows with the number of readers, they share something; the growth gives its capacity."""
    levels, factors = [], {}
    for workers, fetches in by_workers(multi_worker).items():
        most = max(fetch.concurrency for fetch in fetches)
        full = [fetch for fetch in fetches if fetch.concurrency >= thresholds.FULL_CONCURRENCY * most]
        factor, error = growth(single_worker, full, "wait_s", is_stream)
        wait_share = total_of(full, "wait_s") / total_of(full, "wall_s")
        grew = (
            factor > thresholds.LEAST_GROWTH
            and math.log(factor) > thresholds.SIGNIFICANT_ERRORS * error
            and wait_share > thresholds.LEAST_WAIT_SHARE
        )
        factors[workers] = factor if grew else 1.0
        readers = fmean(fetch.concurrency for fetch in full) * wait_share
        if grew and readers > 1:
            levels.append((readers, readers / factor))
    if not levels or factors[max(factors)] == 1:
        return Ceiling(None, 0.0, factors)
    (few, few_rate), (many, many_rate) = levels[0], levels[-1]
    if many < thresholds.DISTINCT_READERS * few:
        return Ceiling(max(1.0, many_rate), 0.0, factors)
    # Solve rate = streams * (readers / streams) ** -crowding through both levels.
    limits = thresholds.STORAGE_CROWDING_LIMITS
    crowding = float(np.clip(math.log(few_rate / many_rate) / math.log(many / few), *limits))
    streams = (many_rate * many**crowding) ** (1 / (1 + crowding))
    if streams < 1:
        streams, crowding = 1.0, float(np.clip(-math.log(many_rate) / math.log(many), *limits))
    return Ceiling(streams, crowding, factors)
