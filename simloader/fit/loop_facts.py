"""What the program's loop does with its loaders, as far as that limits which settings are safe."""

from statistics import fmean
from typing import Any

from simloader.scenario.keys import Feeder
from simloader.trace import rows
from simloader.trace.overlap import worst_overlap
from simloader.trace.recording import RecordedRank, Recording
from simloader.trace.rows import CalibrationRow

_LEAST_TURN_SHARE = 0.2  # of the steps, that another loader must feed to count as part of them


def _split(rank: RecordedRank, facts: CalibrationRow) -> str:
    if any((overlap := worst_overlap(each)) and overlap.repeated for each in (rank, *rank.passes_for(rows.INSPECT))):
        return rows.REPEATS
    if facts.split or not rank.row.is_iterable:
        return facts.split
    # Several workers that together gave exactly the dataset's length have divided it.
    lengths = {sum(fetch.samples for fetch in epoch.fetches) for epoch in rank.epochs if rank.is_whole(epoch)}
    is_divided = rank.loader.num_workers > 1 and lengths == {rank.row.dataset_samples} and not rank.row.fixed_workers
    return rows.PROVEN if is_divided or facts.reader else ""


def _epoch_change(rank: RecordedRank) -> str:
    if rank.row.pass_number is not None:
        return ""  # No program was seen.
    changes = [epoch.begin.change for epoch in rank.epochs if epoch.begin and epoch.begin.change is not None]
    if len(changes) > 1 and changes[0] == rows.LOADER_REBUILT:
        changes[0] = ""  # The source only suggested that, and the later epochs show whether it is so.
    return next(filter(None, changes), rows.NO_CHANGE if len(changes) > 1 else rows.CHANGE_UNSEEN)


def _feeders(recording: Recording, rank: RecordedRank) -> tuple[Feeder, ...]:
    found, turns = [], rank.turns
    others = [other for loader in recording.loaders if loader.is_training for other in loader.ranks]
    for other in others if len(turns) > 1 else ():
        if other is rank or (other.row.host, other.row.pid) != (rank.row.host, rank.row.pid) or not other.fetches:
            continue
        spans_s = [(epoch.turns[0].asked_s, epoch.turns[-1].asked_s) for epoch in rank.epochs]
        within = [turn for turn in other.turns if any(from_s <= turn.asked_s < to_s for from_s, to_s in spans_s)]
        share = len(within) / max(1, len(turns) - len(spans_s))
        # A round of validation in mid-epoch has many batches, and no optimizer step between them.
        is_stepped = not any(turn.updates for turn in turns) or sum(bool(turn.updates) for turn in within) > 1
        if share >= _LEAST_TURN_SHARE and is_stepped:
            row, fetches = other.row, [fetch for fetch in other.fetches if fetch.number] or other.fetches
            costs = {name: share * fmean(getattr(fetch, name) for fetch in fetches) for name in ("cost_s", "cpu_s")}
            named = {"number": row.number, "built_at": row.built_at, "num_workers": other.loader.num_workers}
            found.append(Feeder(**named, **costs, is_stream=row.is_iterable))
    return tuple(found)


def loop_fields(recording: Recording, rank: RecordedRank, facts: CalibrationRow) -> dict[str, Any]:
    """Of a scenario's origin."""
    return {
        "split": _split(rank, facts),
        "split_workers": facts.split_workers,
        "epoch_change": _epoch_change(rank),
        "loader_number": rank.row.number if rank.row.pass_number is None else None,
        "feeders": _feeders(recording, rank),
    }
