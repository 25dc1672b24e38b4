"""How costs grow when workers run together: crowded cores, and the storage's ceiling."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from simloader.fit.fetches import Fetch, by_pass, by_workers, per_sample

# How much crowding usually adds. An estimate that is less sure than this is drawn towards none.
_USUAL_CROWDING = 0.1
_LEAST_GROWTH = 1.1
_SIGNIFICANT_ERRORS = 3.0


class Growth(NamedTuple):
    factor: float
    error: float


class Ceiling(NamedTuple):
    streams: float | None
    crowding: float
    # The factor on waiting at each number of workers; 1 where it did not clearly grow
    factors: dict[int, float]


def growth(alone: list[Fetch], together: list[Fetch], part: str, is_stream: bool) -> Growth:
    """The ratio of two costs. A stream's fetch is compared with the lone fetches at the same place."""
    at_place = defaultdict(list)
    for fetch in alone:
        at_place[fetch.number if is_stream else 0].append(fetch)
    usual = {place: per_sample(fetches, part) for place, fetches in at_place.items()}

    def compare(fetches: list[Fetch]) -> tuple[float, float]:
        pairs = [
            (getattr(fetch, part), usual[place] * fetch.samples)
            for fetch in fetches
            if (place := fetch.number if is_stream else 0) in usual
        ]
        seen, expected = np.array(pairs).reshape(-1, 2).T
        if expected.sum() <= 0:
            return 1.0, 1.0
        ratio = float(seen.sum() / expected.sum())
        scatter = math.sqrt(((seen - ratio * expected) ** 2).sum()) / max(seen.sum(), 1e-12)
        return ratio, scatter if len(seen) > 1 else 0.1

    (factor, error), (_, own_error) = compare(together), compare(alone)
    return Growth(factor, math.hypot(error, own_error))


def _drift(alone: list[Fetch], crowds: list[Fetch], is_stream: bool) -> float:
    """How much like passes differ in CPU time. The machine's speed wanders, and that is not crowding."""
    deviations: list[float] = []
    groups = [by_pass(alike) for alike in by_workers(alone + crowds).values()]
    for passes in groups:
        factors = [growth(alone, one, "cpu_s", is_stream).factor for one in passes]
        deviations += [factor / max(fmean(factors), 1e-12) - 1 for factor in factors]
    return math.hypot(*deviations) / math.sqrt(max(1, len(deviations) - len(groups)))


def pace_by_pass(
    alone: list[Fetch], crowds: list[Fetch], crowding_of: Callable[[Fetch], float], is_stream: bool
) -> dict[int, float]:
    """By a pass's id, the factor on its CPU time that neither crowding nor the luck of its samples explains."""
    passes = by_pass(alone + crowds)
    growths = [growth(alone, fetches, "cpu_s", is_stream) for fetches in passes]
    if len(passes) < 3 or min(factor for factor, _ in growths) <= 0:
        return {}
    logs = np.log([factor / crowding_of(fetches[0]) for (factor, _), fetches in zip(growths, passes, strict=True)])
    lucks = np.array([error for _, error in growths]) ** 2
    drift = max(0.0, float(logs.var(ddof=1) - lucks.mean()))
    paces = np.exp((logs - logs.mean()) * drift / np.maximum(drift + lucks, 1e-12))
    return {id(fetches[0].record): pace for fetches, pace in zip(passes, paces.tolist(), strict=True)}


def crowding_by_workers(
    alone: list[Fetch], crowds: list[Fetch], cores: float, is_stream: bool
) -> dict[int, tuple[float, float]]:
    """For each number of workers that filled the cores: threads a core, and the factor on CPU time."""
    points, drift = {}, _drift(alone, crowds, is_stream)
    for workers, fetches in by_workers(crowds).items():
        busy_share = sum(fetch.cpu_s + fetch.reading.queued_s for fetch in fetches) / sum(
            fetch.wall_s for fetch in fetches
        )
        load = fmean(fetch.company for fetch in fetches) * busy_share / cores
        if load * cores > 1.3:
            factor, error = growth(alone, fetches, "cpu_s", is_stream)
            error = max(error, drift * math.sqrt(1 / len(by_pass(alone)) + 1 / len(by_pass(fetches))))
            trust = _USUAL_CROWDING**2 / (_USUAL_CROWDING**2 + error**2)
            points[workers] = (round(load, 3), round(min(max(1 + (factor - 1) * trust, 0.5), 10), 4))
    return points


def find_ceiling(alone: list[Fetch], crowds: list[Fetch], is_stream: bool) -> Ceiling:
    """If waiting grows with the number of readers, they share something; the growth gives its capacity."""
    levels, factors = [], {}
    for workers, fetches in by_workers(crowds).items():
        # As a pass begins and ends, fewer are reading.
        most = max(fetch.company for fetch in fetches)
        full = [fetch for fetch in fetches if fetch.company >= 0.8 * most]
        factor, error = growth(alone, full, "wait_s", is_stream)
        wait_share = sum(fetch.wait_s for fetch in full) / sum(fetch.wall_s for fetch in full)
        grew = factor > _LEAST_GROWTH and math.log(factor) > _SIGNIFICANT_ERRORS * error and wait_share > 0.05
        factors[workers] = factor if grew else 1.0
        readers = fmean(fetch.company for fetch in full) * wait_share
        if grew and readers > 1:
            levels.append((readers, readers / factor))
    if not levels or factors[max(factors)] == 1:
        return Ceiling(None, 0.0, factors)
    (few, few_rate), (many, many_rate) = levels[0], levels[-1]
    if many < 1.5 * few:
        return Ceiling(max(1.0, many_rate), 0.0, factors)
    # Solve rate = streams * (readers / streams) ** -crowding through both levels.
    crowding = min(max(math.log(few_rate / many_rate) / math.log(many / few), -0.9), 2.0)
    streams = (many_rate * many**crowding) ** (1 / (1 + crowding))
    if streams < 1:
        streams, crowding = 1.0, min(max(-math.log(many_rate) / math.log(many), -0.9), 2.0)
    return Ceiling(streams, crowding, factors)
