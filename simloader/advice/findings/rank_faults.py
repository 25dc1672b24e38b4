"""Faults that show only when the ranks of a training loader are compared."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from simloader.hangs.uneven_ranks import UnevenRanks
from simloader.trace.findings import Finding, Note
from simloader.trace.overlap import overlap_of
from simloader.trace.recording import RecordedLoader, RecordedRank
from simloader.trace.rows import FetchRow

_WHOLE_DATASET = 0.9  # of its samples: a sampler may drop a last few
# These samplers give several ranks one sample on purpose.
_REPEATING_SAMPLERS = ("Repeat", "RASampler", "Weighted")
_FIRST_FETCHES = 2
_MODEL_PARALLEL = "That is right only for ranks that share one copy of the model (tensor or pipeline parallelism)."


def _first_fetches(rank: RecordedRank) -> list[FetchRow]:
    return [fetch for fetch in rank.epochs[0].fetches if fetch.worker <= 0 and fetch.number < _FIRST_FETCHES]


def _same_samples(one: RecordedRank, other: RecordedRank) -> Iterator[Finding]:
    """Equal indices prove nothing where each rank has a dataset of its own."""
    row, firsts = one.row, [_first_fetches(one), _first_fetches(other)]
    if any(name in row.sampler for name in _REPEATING_SAMPLERS):
        return
    indices, digests = ([[getattr(fetch, part) for fetch in own] for own in firsts] for part in ("indices", "digests"))
    same_indices = bool(indices[0]) and indices[0] == indices[1]
    is_proven = same_indices and digests[0] == digests[1] and len({*filter(None, digests[0])}) == _FIRST_FETCHES
    length = row.dataset_samples or 0
    takes_all = _WHOLE_DATASET * length <= (row.samples or -1) <= length
    look_equal = row.dataset_digest is not None and row.dataset_digest == other.row.dataset_digest
    if is_proven or (look_equal and (takes_all or same_indices)):
        ranks = f"Ranks {row.rank} and {other.row.rank}"
        if is_proven:
            seen = f"{ranks} read the same samples: their first batches are equal, byte for byte."
        else:
            how = "each goes through all of its dataset" if takes_all else "they ask for the same indices"
            seen = f"{ranks} seem to read the same samples: {how}, and the two datasets look alike."
        yield Note(
            f"{seen} {_MODEL_PARALLEL} Otherwise give the loader a DistributedSampler, and call its set_epoch.",
            code="duplicate-data",
        )


def _same_shards(ranks: list[RecordedRank]) -> Iterator[Finding]:
    """A sample that several workers of one rank repeat counts once for that rank."""
    streams: dict[int, Counter[int]] = {}
    for rank in ranks:
        by_worker: dict[int, Counter[int]] = {}
        for fetch in rank.epochs[0].fetches:
            by_worker.setdefault(fetch.worker, Counter()).update(fetch.digests)
        streams[rank.row.rank] = Counter()
        for stream in by_worker.values():
            streams[rank.row.rank] |= stream
    if (overlap := overlap_of(streams, len(ranks))) and overlap.repeated:
        yield Note(
            f"Ranks read the same shards, or draw their samples from one seed: {overlap.repeated:,} of the "
            f"{overlap.compared:,} samples compared came to two ranks or more, byte for byte. {_MODEL_PARALLEL} "
            "Otherwise split the shards by rank as well as by worker (split_by_node in WebDataset, "
            "split_dataset_by_node in Hugging Face datasets), and give each rank a seed of its own.",
            code="duplicate-data",
        )


def _uneven(ranks: list[RecordedRank]) -> Iterator[Finding]:
    by_number: dict[int, list[tuple[int, int, bool]]] = {}
    for rank in ranks:
        for epoch in rank.epochs:
            ran_dry = epoch.end is not None and epoch.end.reason == "exhausted"
            by_number.setdefault(epoch.turns[0].epoch, []).append((epoch.turns[-1].batch + 1, rank.row.rank, ran_dry))
    for counts in by_number.values():
        long_batches, long_rank, _ = max(counts)
        short_batches, short_rank, _ = min((count for count in counts if count[2]), default=max(counts))
        if short_batches < long_batches:
            yield UnevenRanks(short_rank, short_batches, long_rank, long_batches)
            return


def rank_faults(loader: RecordedLoader) -> Iterator[Finding]:
    """Validation may well give every rank all its samples, or uneven shares of them."""
    ranks = [rank for rank in loader.ranks if rank.epochs]
    if len(ranks) < 2 or not loader.is_training:
        return
    yield from _uneven(ranks)
    # One stands for all that hold parts of the same model.
    ranks = [rank for rank in ranks if rank.row.first_sharer in (None, rank.row.rank)]
    if ranks and ranks[0].row.is_iterable:
        yield from _same_shards(ranks)
    else:
        for one, other in pairwise(ranks):
            yield from _same_samples(one, other)
