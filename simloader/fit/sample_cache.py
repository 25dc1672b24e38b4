"""A cache in the dataset: what it saves, whom it serves, and what the fetches would have cost without it."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median
from typing import NamedTuple

from simloader.trace import rows
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import FetchRow

ASSUMED_EPOCHS = 10  # of a program with such a cache, whose loop does not tell
_MOST_EPOCHS = 100_000
_MOST_INDICES = 300_000
_LEAST_FETCHES = 4
# Warm memory and quiet cores save less than this share of the CPU time, or less than so long for a sample.
_LEAST_SAVED = 0.7
_LEAST_SAVED_S = 5e-4
_LOOP = "loop"


class _Repeats(NamedTuple):
    """The shares of a fetch's samples that had been fetched before."""

    row: FetchRow
    process: float  # by its own process, or by the loop's that it was forked from
    shared: float  # by any


class SampleCache(NamedTuple):
    scope: str
    share: float  # of a sample's cost
    hits: dict[tuple[int, float], float]  # the share of each fetch's samples
    saved_cpu_s: float
    saved_wait_s: float

    def hit_share(self, row: FetchRow) -> float:
        return self.hits.get((row.worker, row.start_s), 0.0)

    def uncached(self, row: FetchRow) -> FetchRow:
        if not (hits := self.hit_share(row) * row.samples):
            return row
        cpu_s, wait_s = hits * self.saved_cpu_s, hits * self.saved_wait_s
        return row._replace(cpu_s=row.cpu_s + cpu_s, end_s=row.end_s + cpu_s + wait_s, sample_cpu_s=())


def _indices(row: FetchRow) -> range | list[int | str]:
    if not isinstance(row.indices, str):
        return [index for index in row.indices if not str(index).startswith("<")]  # that is only a type's name
    first, _, last = row.indices.partition("..")
    return range(int(first), int(last) + 1)[: row.samples] if first.isdecimal() and last.isdecimal() else []


def _repeats(rank: RecordedRank) -> Iterator[_Repeats]:
    by_process: dict[object, set[int | str]] = defaultdict(set)
    by_any: set[int | str] = set()
    for number, each in enumerate((rank, *rank.passes)):
        for row in each.fetches:
            life = 0 if each.loader.persistent_workers else row.epoch
            own, inherited = by_process[_LOOP if row.worker < 0 else (number, life, row.worker)], by_process[_LOOP]
            if indices := _indices(row):
                process = sum(index in own or index in inherited for index in indices)
                yield _Repeats(row, process / len(indices), sum(map(by_any.__contains__, indices)) / len(indices))
                own.update(indices)
                by_any.update(indices)


def _usual(fetches: list[FetchRow], part: str) -> float:
    return float(median(getattr(row, part) / row.samples for row in fetches))


def _seen_share(fresh: list[FetchRow], again: list[FetchRow]) -> float:
    """Only CPU time tells: the page cache saves waiting too."""
    # A worker also pays for the batch's shared memory, which can be most of a large sample's cost.
    is_inline = 2 * sum(row.worker < 0 for row in again) >= len(again)
    fresh = [row for row in fresh if not row.disk_bytes and (row.worker < 0 or not is_inline)]
    if min(len(fresh), len(again)) < _LEAST_FETCHES:
        return 0.0
    saved_s = _usual(fresh, "cpu_s") - _usual(again, "cpu_s")
    if saved_s < max(_LEAST_SAVED * _usual(fresh, "cpu_s"), _LEAST_SAVED_S):
        return 0.0
    return max(0.0, 1 - _usual(again, "cost_s") / _usual(fresh, "cost_s"))


def fit_cache(rank: RecordedRank) -> SampleCache | None:
    if rank.row.is_iterable or rank.restarts_iterator:
        return None
    is_short = sum(row.samples for each in (rank, *rank.passes) for row in each.fetches) <= _MOST_INDICES
    repeats = [each for each in _repeats(rank) if each.row.samples] if is_short else []
    causes = rank.calibration.causes if rank.calibration else ()
    lost = next((cause for cause in causes if cause.code == rows.CACHE_LOST), None)
    later = [each for each in repeats if each.row.number] or repeats
    unseen = [each.row for each in later if not each.shared]
    scope, share = "shared", _seen_share(unseen, [each.row for each in later if each.shared == 1 and not each.process])
    if lost or not share:
        scope, unseen = "process", [each.row for each in later if not each.process]
        share = _seen_share(unseen, [each.row for each in later if each.process == 1])
    if not unseen or not (share or lost):
        return None
    cpu_s, wait_s = (fmean(getattr(row, part) / row.samples for row in unseen) for part in ("cpu_s", "wait_s"))
    if lost:
        share = (lost.cpu_share * cpu_s + lost.wait_share * wait_s) / max(cpu_s + wait_s, 1e-12)
    hits = {(each.row.worker, each.row.start_s): getattr(each, scope) for each in repeats}
    return SampleCache(scope, round(min(1.0, max(0.0, share)), 4), hits, share * cpu_s, share * wait_s)


def cache_epochs(rank: RecordedRank, cache: SampleCache | None) -> dict[str, int]:
    """Advice for the one epoch that a trial sees could cost all later ones their cache."""
    if cache is None or rank.calibration is None:
        return {}
    return {"epochs": max(1, min(round(rank.row.planned_epochs or 0) or ASSUMED_EPOCHS, _MOST_EPOCHS))}
