"""Whether the workers of an iterable dataset repeat one another."""

from collections import Counter, defaultdict
from typing import NamedTuple

from simloader.trace.recording import RecordedEpoch, RecordedRank

_LEAST_REPEATS = 8
_LEAST_SHARE = 0.02
_BEYOND_CHANCE = 5
_NEARLY_ALL = 0.95  # of one worker's samples; the workers are not compared over quite the same stretch


class Overlap(NamedTuple):
    """Among the samples that were compared in one epoch."""

    compared: int
    repeated: int  # samples that came from two workers or more, each copy counted
    workers: list[int]  # that had such samples
    is_full: bool


def _overlap_in(epoch: RecordedEpoch, workers: int) -> Overlap | None:
    streams: dict[int, Counter[int]] = defaultdict(Counter)
    for fetch in epoch.fetches:
        if fetch.digests:
            streams[fetch.worker].update(fetch.digests)
    return overlap_of(streams, workers)


def overlap_of(streams: dict[int, Counter[int]], workers: int) -> Overlap | None:
    """Of each worker's checksums, or each rank's. None where the samples cannot tell.

    Equal samples are no proof in themselves: labels, padding and constants recur by nature. But those recur
    within one worker's stream as often as between two. Proof is many samples that each worker has once.
    """
    sizes = [stream.total() for stream in streams.values() if stream]
    if len(sizes) < 2:
        return None
    recurring = {digest for stream in streams.values() for digest, count in stream.items() if count > 1}
    singles = {worker: stream.keys() - recurring for worker, stream in streams.items() if stream}
    owners = Counter(digest for own in singles.values() for digest in own)
    shared = {digest for digest, count in owners.items() if count > 1}
    # Chance makes as many of the pairs between workers equal as of the pairs within one.
    pairs_within = sum(size * (size - 1) for size in sizes) / 2
    pairs_between = (sum(sizes) ** 2 - sum(size**2 for size in sizes)) / 2
    equal_within = sum(count == 2 for stream in streams.values() for count in stream.values())
    by_chance = equal_within * pairs_between / max(pairs_within, 1)
    repeated = sum(owners[digest] for digest in shared)
    if len(shared) < max(_LEAST_REPEATS, _BEYOND_CHANCE * by_chance) or repeated < _LEAST_SHARE * sum(sizes):
        return Overlap(sum(sizes), 0, [], False)
    in_all = sum(count == len(singles) for count in owners.values())
    is_full = len(singles) == workers and in_all >= _NEARLY_ALL * min(map(len, singles.values()))
    return Overlap(sum(sizes), repeated, sorted(worker for worker, own in singles.items() if own & shared), is_full)


def worst_overlap(rank: RecordedRank) -> Overlap | None:
    overlaps = filter(None, (_overlap_in(epoch, rank.loader.num_workers) for epoch in rank.epochs))
    return max(overlaps, key=lambda overlap: overlap.repeated / overlap.compared, default=None)


def _each_gave_all(rank: RecordedRank) -> bool:
    """This holds even where random augmentation makes the copies differ."""
    for epoch in filter(rank.is_whole, rank.epochs):
        given: Counter[int] = Counter()
        for fetch in epoch.fetches:
            given[fetch.worker] += fetch.samples
        if len(given) > 1 and set(given.values()) == {rank.row.dataset_samples}:
            return True
    return False


def repeats_itself(rank: RecordedRank) -> bool:
    """Whether every worker yields everything."""
    overlap = worst_overlap(rank)
    return rank.row.is_iterable and (_each_gave_all(rank) or bool(overlap and overlap.is_full))
