"""What the program's loop does with its loaders, as far as that limits which settings are safe."""

from collections.abc import Iterator
from itertools import starmap
from statistics import fmean
from typing import Any

from simloader.scenario.keys import Feeder
from simloader.scenario.setting_source import read_sources
from simloader.trace import rows
from simloader.trace.overlap import worst_overlap
from simloader.trace.recording import RecordedRank, Recording
from simloader.trace.replay import Replay, Window, replay_of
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
    # So have those of which some were left with nothing, round after round.
    givers = {turn.worker for turn in rank.turns}
    is_divided |= len(givers) < rank.loader.num_workers and any(
        len(each.turns) > 2 * rank.loader.num_workers for each in rank.epochs
    )
    return rows.PROVEN if is_divided or facts.reader else ""


def _epoch_change(rank: RecordedRank) -> str:
    if rank.row.pass_number is not None:
        return ""  # No program was seen.
    changes = [epoch.begin.change for epoch in rank.epochs if epoch.begin and epoch.begin.change is not None]
    if len(changes) > 1 and changes[0] == rows.LOADER_REBUILT:
        changes[0] = ""  # The source only suggested that, and the later epochs show whether it is so.
    return next(filter(None, changes), rows.NO_CHANGE if len(changes) > 1 else rows.CHANGE_UNSEEN)


def _feeding(recording: Recording, rank: RecordedRank) -> Iterator[tuple[RecordedRank, float]]:
    """The other loaders that feed its steps, each with its batches a step."""
    turns = rank.turns
    spans_s = [(epoch.turns[0].asked_s, epoch.turns[-1].asked_s) for epoch in rank.epochs]
    for other in (other for loader in recording.loaders if loader.is_training and turns for other in loader.ranks):
        if other is rank or (other.row.host, other.row.pid) != (rank.row.host, rank.row.pid) or not other.fetches:
            continue
        within = [turn for turn in other.turns if any(from_s <= turn.asked_s < to_s for from_s, to_s in spans_s)]
        share = len(within) / max(1, len(turns) - len(spans_s))
        # A round of validation in mid-epoch has many batches, and no optimizer step between them.
        stepped = sum(bool(turn.updates) for turn in within)
        if share >= _LEAST_TURN_SHARE and stepped >= _LEAST_TURN_SHARE * sum(bool(turn.updates) for turn in turns):
            yield other, share


def _feeder(other: RecordedRank, share: float) -> Feeder:
    row, fetches = other.row, [fetch for fetch in other.fetches if fetch.number] or other.fetches
    return Feeder(
        number=row.number,
        built_at=row.built_at,
        sources=read_sources(row.sources),
        num_workers=other.loader.num_workers,
        cost_s=share * fmean(fetch.cost_s for fetch in fetches),
        cpu_s=share * fmean(fetch.cpu_s for fetch in fetches),
        is_stream=row.is_iterable,
    )


def without_feeders(recording: Recording, replay: Replay) -> Replay:
    """Waiting for them is no part of the step, and may well end with the advice."""
    turns = [turn for other, _ in _feeding(recording, replay.rank) for turn in other.turns]
    waits = [Window(turn.asked_s, turn.delivered_s, "other loader", 0.0) for turn in turns]
    return replay_of(replay.rank, sorted([*replay.windows, *waits])) if waits else replay


def loop_fields(recording: Recording, rank: RecordedRank, facts: CalibrationRow) -> dict[str, Any]:
    """Of a scenario's origin."""
    return {
        "split": _split(rank, facts),
        "split_workers": facts.split_workers,
        "epoch_change": _epoch_change(rank),
        "loader_number": rank.row.number if rank.row.pass_number is None else None,
        "feeders": tuple(starmap(_feeder, _feeding(recording, rank))),
    }
