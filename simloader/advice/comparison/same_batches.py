"""Whether two recordings delivered the same batches."""

from typing import NamedTuple

from simloader.scenario.units import plural
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import FetchRow

_MOST_BATCHES = 2000
_SEED_BOTH = "call torch.manual_seed before the data is made"


class Delivered(NamedTuple):
    """In the first epoch, by batch. Only the first few have checksums."""

    fetches: dict[int, FetchRow]
    is_stream: bool
    workers: int


class SameBatches(NamedTuple):
    is_same: bool | None
    compared: int
    sentence: str


def delivered_by(rank: RecordedRank) -> Delivered | None:
    if not rank.epochs or rank.epochs[0].turns[0].epoch:
        return None
    epoch = rank.epochs[0]
    fetches = {(fetch.worker, fetch.number): fetch for fetch in epoch.fetches}
    turns = [turn for turn in epoch.turns[:_MOST_BATCHES] if (turn.worker, turn.fetch) in fetches]
    by_batch = {
        turn.task if not rank.row.is_iterable else turn.batch: fetches[turn.worker, turn.fetch] for turn in turns
    }
    return Delivered(by_batch, rank.row.is_iterable, rank.loader.num_workers)


def same_batches(before: Delivered | None, after: Delivered | None) -> SameBatches | None:
    """None unless both are recordings that hold checksums."""
    if before is None or after is None:
        return None
    pairs = [(old, after.fetches[batch]) for batch, old in before.fetches.items() if batch in after.fetches]
    summed = [(old, new) for old, new in pairs if old.batch_digest is not None and new.batch_digest is not None]
    if not summed:
        return None
    differing, compared = sum(old.batch_digest != new.batch_digest for old, new in summed), len(summed)
    is_stream, has_other_workers = before.is_stream or after.is_stream, before.workers != after.workers
    has_one_order = is_stream or all(old.indices == new.indices for old, new in pairs)
    if not differing and has_one_order:
        said = f"Both runs delivered the same batches: the {compared:,} that were compared are equal byte for byte."
        return SameBatches(True, compared, said)
    untold = "Whether the batches are the same cannot be told, because"
    if any(old.samples != new.samples for old, new in summed[:1]):
        return SameBatches(None, 0, f"{untold} their sizes differ.")
    if not has_one_order:
        return SameBatches(None, 0, f"{untold} the runs took the samples in different orders. To tell, {_SEED_BOTH}.")
    if has_other_workers:
        effect = "a stream's order" if is_stream else "the random draws"
        return SameBatches(None, 0, f"{untold} they differ, as they may when the number of workers changes {effect}.")
    return SameBatches(
        False,
        compared,
        f"The batches differ: {differing:,} of the {plural(compared, 'batch')} compared hold other values. If the "
        "data is random, seed every generator in both runs to rule that out.",
    )
