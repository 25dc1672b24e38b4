"""Training that gets the same order or the same draws again and again, and errors that the dataset swallows."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

from simloader.trace import rows
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedEpoch, RecordedRank
from simloader.trace.rows import CauseRow

_LEAST_INDICES = 16
_LEAST_BATCHES = 2
_COMPARED_FETCHES = 200
_COMPARED_EPOCHS = 3
_FALLING = (0.35, 0.65)  # the share of a shuffle's indices that are below the one before
_SHARE_THE_EPOCH = "Turn persistent_workers off, or keep that state in a tensor that is made with share_memory_()."
_SEED_IN_WORKER = (
    "Seed it in worker_init_fn from torch.utils.data.get_worker_info().seed, which differs by worker and by epoch."
)
_REPEATS = {
    "unsent": "`{subject}` ({place}) sets `{detail}` in the loop's own copy of the dataset, and persistent workers "
    f"keep their old one. {_SHARE_THE_EPOCH}",
    "untold": "{subject} draws by an epoch that the loop at {place} never sets. Call its set_epoch(epoch) before each "
    "epoch.",
    "seeded": "{subject} shuffles with the same seed each time. Add the epoch to that seed, in the loop at {place}.",
    "reseeded": "`{subject}` ({place}) gives the shuffle the same seed each time. Move it out of the loop.",
    "draws": f"A new worker draws the same random numbers as the one before it. Find the generator. {_SEED_IN_WORKER}",
}


def _of_cause(cause: CauseRow) -> Iterator[Finding]:
    place = f"{PurePath(cause.file).name}:{cause.line}"
    if cause.code == rows.REPEATED_EPOCHS and cause.form in _REPEATS:
        what = "random draws" if cause.form == "draws" else "order or draws" if cause.form[0] == "u" else "order"
        why = _REPEATS[cause.form].format(subject=cause.subject, place=place, detail=cause.detail)
        yield Note(f"Every epoch gets the same {what}. {why}", code=cause.code)
    elif cause.code == rows.SAME_RANDOM_STREAM:
        yield Note(
            "Every worker draws the same random numbers. Two workers with different seeds made the same random "
            f"changes to {cause.samples} samples, so the dataset has a generator of its own. {_SEED_IN_WORKER}",
            code=cause.code,
        )
    elif cause.code == rows.RETRY_LOOP:
        effect = "Other samples take their place, unnoticed." if cause.form else "Each failed attempt costs time."
        yield Note(
            f"The dataset swallows one error again and again, and retries ({place}): {cause.number} times in "
            f"{cause.samples} samples. {effect} The error is {cause.detail}",
            code=cause.code,
        )


def _order(epoch: RecordedEpoch) -> list[int]:
    fetches = {(fetch.worker, fetch.number): fetch for fetch in epoch.fetches}
    taken = (fetches.get((turn.worker, turn.fetch)) for turn in sorted(epoch.turns, key=lambda turn: turn.task))
    tasks = [fetch.indices for fetch in taken if fetch and not isinstance(fetch.indices, str)][:_COMPARED_FETCHES]
    return [index for task in tasks for index in task if isinstance(index, int)]


def _has_one_shuffle(rank: RecordedRank, epochs: list[RecordedEpoch]) -> bool:
    """Of a sampler that is known to shuffle. Another's order may be by length, and is then meant to recur."""
    orders = list(map(_order, epochs))
    first = orders[0][: min(map(len, orders))]
    if len(first) < _LEAST_INDICES or any(order[: len(first)] != first for order in orders):
        return False
    falling = sum(later < earlier for earlier, later in pairwise(first)) / (len(first) - 1)
    is_shuffling = any(word in rank.row.sampler for word in ("Random", "Distributed", "Shuffl"))
    return rank.loader.shuffle and is_shuffling and _FALLING[0] < falling < _FALLING[1]


def _misses_changes(rank: RecordedRank, epochs: list[RecordedEpoch]) -> bool:
    """The loop changed the dataset for each epoch, and the workers' copy, or what they gave, stayed as it was."""
    if not rank.loader.persistent_workers or not rank.loader.num_workers:
        return False
    if not all(epoch.begin and epoch.begin.change == rows.DATASET_CHANGES for epoch in epochs[1:]):
        return False
    states = [next((each.dataset_state for each in epoch.fetches if each.dataset_state), None) for epoch in epochs]
    batches = [
        {(each.worker, each.number): each.batch_digest for each in epoch.fetches if each.batch_digest}
        for epoch in epochs
    ]
    common = set(batches[0]).intersection(*batches)
    are_equal = all(each[key] == batches[0][key] for each in batches for key in common)
    if rank.row.is_iterable and len(common) >= _LEAST_BATCHES:
        return are_equal
    return states[-1] is not None and states[-1] == states[-2]


def repeats_and_retries(rank: RecordedRank) -> Iterator[Finding]:
    for cause in rank.calibration.causes if rank.calibration else ():
        yield from _of_cause(cause)
    epochs = [epoch for epoch in rank.epochs if epoch.begin][:_COMPARED_EPOCHS]
    if len(epochs) < 2:
        return
    if _has_one_shuffle(rank, epochs):
        yield Note(
            f"Every epoch gets the same order. The {rank.row.sampler} shuffled {len(epochs)} epochs alike. Call its "
            "set_epoch(epoch) before each epoch, if it has one, and set no fixed seed within the loop.",
            code=rows.REPEATED_EPOCHS,
        )
    elif _misses_changes(rank, epochs):
        yield Note(
            "Every epoch gets the dataset as it was in the first. The loop changes it between epochs, as set_epoch "
            f"does, and persistent workers keep their old copy. {_SHARE_THE_EPOCH}",
            code=rows.REPEATED_EPOCHS,
        )
