"""The waiting of a recorded process over all its loaders."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simloader.advice.diagnosis.verdict import percent
from simloader.scenario.units import format_seconds
from simloader.trace.findings import Finding
from simloader.trace.recording import Recording, own_rank
from simloader.trace.replay import Replay, other_windows, replay_of


class LoaderWait(NamedTuple):
    number: int
    dataset: str
    is_training: bool
    wait_s: float


@dataclass(frozen=True)
class WholeRun(Finding):
    """From the first ask of any loader to the last end. Where rows were dropped, from where all loaders have them."""

    total_s: float
    wait_s: float
    others: tuple[LoaderWait, ...]  # the longest first
    is_on_device: bool  # the waits are the accelerator's

    @property
    def sentence(self) -> str:
        other = self.others[0]
        role = "training" if other.is_training else "validation"
        loss = (
            "Over the whole run, data keeps the accelerator idle"
            if self.is_on_device
            else "The whole run waits for data"
        )
        return (
            f"{loss} {percent(self.wait_s / self.total_s)} of the time. Loader {other.number} "
            f"({other.dataset}, {role}) accounts for {format_seconds(other.wait_s)} of those "
            f"{format_seconds(self.wait_s)}; --loader {other.number} explains it. The rest is about the loader shown."
        )


def whole_run_of(recording: Recording, shown: Replay) -> WholeRun | None:
    """None unless the waits of the shown loader and of another in its process are known."""
    process = (shown.rank.row.host, shown.rank.row.pid)
    others = {
        number: replay_of(rank, other_windows(recording, rank))
        for number, loader in enumerate(recording.loaders)
        for rank in loader.ranks
        if rank is not shown.rank and (rank.row.host, rank.row.pid) == process
        if rank.epochs and not rank.is_loop_unseen
        # Before and after a change of `simloader run` it is one loader, and a finding tells of that.
        if own_rank(recording, rank) is not own_rank(recording, shown.rank)
    }
    if not others or shown.rank.is_loop_unseen:
        return None
    everyone = [shown, *others.values()]
    start_s = max([min(each.start_s for each in everyone), *(each.start_s for each in everyone if each.rank.is_cut)])
    waits = [
        LoaderWait(number, each.rank.row.dataset, recording.loaders[number].is_training, _waited_s([each], start_s))
        for number, each in others.items()
    ]
    total_s = max(each.ends_s[-1] for each in everyone) - start_s
    waits.sort(key=lambda each: -each.wait_s)
    return WholeRun(total_s, _waited_s(everyone, start_s), tuple(waits), bool(shown.device))


def _waited_s(replays: list[Replay], start_s: float) -> float:
    """One loader may be iterated inside another, so waits that overlap count once."""
    waits_s = sorted(
        (delivery.turn.delivered_s - lost_s, delivery.turn.delivered_s)
        for replay in replays
        for number, epoch in enumerate(replay.epochs)
        for batch, delivery in enumerate(epoch)
        for lost_s in [replay.device[number][batch].idle_s if replay.device else delivery.wait_s]
    )
    from_s, to_s = np.array(waits_s).T
    counted_until_s = np.maximum.accumulate(np.append(start_s, to_s[:-1]))
    return float(np.maximum(0.0, to_s - np.maximum(from_s, counted_until_s)).sum())
