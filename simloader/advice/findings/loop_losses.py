"""Time that goes neither to loading nor to the step."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath
from statistics import median

import numpy as np

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import percent
from simloader.scenario.loop_keys import LoopPart, RunTime
from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.loop_rows import GARBAGE, LOGGING, OTHER, SAVING, SLOW_VALIDATION, START_UP, VALIDATION, PauseRow
from simloader.trace.recording import Recording
from simloader.trace.replay import Replay
from simloader.trace.run_time import ENDING, UNSAMPLED, Part, name_of, parts_of, validating_loaders

SLOW_LOOP = "slow-loop"
# Of the loop's time, from which a part is worth acting on
_LEAST_SHARES = {VALIDATION: 0.2, GARBAGE: 0.1, SAVING: 0.1, LOGGING: 0.1, OTHER: 0.1}
_LEAST_LOSS_S = 0.3  # Less rests on a few samples, or is paid once.
_SYNC_SHARE = 0.05
_DRAINED_S = 1e-3
_CURES = {
    GARBAGE: "Call gc.freeze() once the model and the data are built, and make fewer objects in each step.",
    SAVING: "Save less often, or in the background (torch.distributed.checkpoint.async_save).",
    LOGGING: "Log less often.",
    OTHER: "It runs no model. Do it less often, or in the workers if it prepares the batch.",
}


class LoopLosses:
    """Of the process in which one loader ran."""

    def __init__(self, recording: Recording, replay: Replay) -> None:
        self._recording, self._replay, self._profile = recording, replay, replay.rank.profile
        self._parts = parts_of(recording, replay)
        self._total_s = sum(part.time_s for part in self._parts)
        self._loop_s = sum(part.time_s for part in self._parts if part.kind not in (START_UP, ENDING, UNSAMPLED))
        self._is_trial = self._profile is not None and self._profile.totals.is_stopped
        self._losses = list(filter(self._is_loss, self._parts))

    def _pauses(self, part: Part) -> list[PauseRow]:
        pauses = self._profile.pauses if self._profile else []
        return [each for each in pauses if (each.kind, each.file, each.line) == (part.kind, part.file, part.line)]

    def _is_loss(self, part: Part) -> bool:
        if part.kind not in _LEAST_SHARES or self._profile is None:
            return False
        if part.time_s < max(_LEAST_SHARES[part.kind] * self._loop_s, _LEAST_LOSS_S):
            return False
        is_rare = 2 * part.rare_s > part.time_s
        if self._is_trial and is_rare and len(self._pauses(part)) < 2:
            return False  # How often it comes is not known.
        if self._is_trial and part.kind == VALIDATION and not part.call and self._rounds() < 2:
            return False
        if part.kind == OTHER and not (part.file and (is_rare or self._profile.totals.saw_model)):
            return False  # It may be the step.
        return not self._replay.rank.device or self._idles_device(part, is_rare)

    def _rounds(self) -> int:
        return sum(window.state == "validating" for window in self._replay.windows)

    def _idles_device(self, part: Part, is_rare: bool) -> bool:
        """A call that lets the GIL go may only be waiting for queued work, as loss.item() does."""

        def may_wait(each: Part) -> bool:
            return each.kind not in (VALIDATION, SAVING, GARBAGE) and 2 * each.gil_s < each.time_s

        if may_wait(part) or is_rare:
            return not may_wait(part)
        # The host's work is hidden if the device still has work later in the turn.
        backlogs_s = [turn.backlog_s for epoch in self._replay.device for turn in epoch]
        later = [each for each in self._parts if each.file == part.file and each.line > part.line > 0]
        is_awaited = any(may_wait(each) and each.time_s > _SYNC_SHARE * self._loop_s for each in later)
        return not is_awaited and median(backlogs_s or [0.0]) < _DRAINED_S

    def run_time(self) -> RunTime | None:
        if not self._total_s:
            return None
        parts = (
            LoopPart(
                name=name_of(part),
                file=part.file,
                line=part.line,
                share=part.time_s / self._total_s,
                is_loss=part in self._losses,
            )
            for part in self._parts
        )
        return RunTime(total_s=self._total_s, parts=tuple(parts), is_trial=self._is_trial, unseen=self._unseen())

    def _unseen(self) -> str:
        if not self._is_trial:
            return ""
        kinds, rank = {part.kind for part in self._parts}, self._replay.rank
        missed = [
            *(["the end of an epoch"] if len(rank.epochs) < 2 and not rank.is_sampled else []),
            *(["validation"] if VALIDATION not in kinds else []),
            *(["a checkpoint"] if SAVING not in kinds else []),
        ]
        return " or ".join(filter(None, (", ".join(missed[:-1]), *missed[-1:])))

    def _rhythm(self, part: Part) -> str:
        pauses, epochs = self._pauses(part), self._replay.epochs
        if len(pauses) < 2 or 2 * part.rare_s < part.time_s:
            return ""
        asks_s = [each.asked_s for epoch in epochs for each in epoch]
        gaps = [later - batch for batch, later in pairwise(np.searchsorted(asks_s, [each.end_s for each in pauses]))]
        gap, length = round(median(gaps)), format_seconds(median(each.end_s - each.start_s for each in pauses))
        if gap < 2 or 2 * sum(abs(each - gap) <= 1 for each in gaps) <= len(gaps):
            return f" It stalls the loop {plural(len(pauses), 'time')}, for {length} each."
        when = "after each epoch" if len(epochs) > 1 and gap == len(epochs[0]) else f"at every {ordinal(gap)} batch"
        return f" It stalls the loop for {length} {when}."

    def _cure(self, part: Part) -> str:
        if part.kind == GARBAGE and part.call:
            return "Take gc.collect() out of the loop."
        if part.kind != VALIDATION:
            return _CURES[part.kind]
        loaders = validating_loaders(self._recording, self._replay.rank).values()
        other = next((each for each in loaders if each.row.site == f"{part.file}:{part.line}"), None)
        if other is not None and other.totals and 2 * other.totals.wait_s > part.time_s:
            return "Most of that is waiting for its loader: give that more workers, or validate less often."
        if other is not None and other.loader.batch_size < self._replay.rank.loader.batch_size:
            size = plural(other.loader.batch_size, "sample")
            return f"Its batches hold {size}: raise its batch size, or validate less often."
        return "Validate less often, or on fewer samples."

    def findings(self) -> Iterator[Finding]:
        replay = self._replay
        has_producers = replay.rank.loader.num_workers > 0 or bool(
            replay.rank.feed_time and replay.rank.feed_time.queue_s
        )
        is_starved = has_producers and replay.later_lost_s > NOTICEABLE_WAIT * replay.total_s
        for part in self._losses:
            share, name = part.time_s / self._total_s, name_of(part)
            subject = name if name.endswith(")") else name[0].upper() + name[1:]
            place = f" at {PurePath(part.file).name}:{part.line}" if part.file else ""
            gain = f"Without it the run would be up to {1 / max(1 - share, 1e-3):.1f}x as fast"
            proviso = ", once the loader keeps up" if is_starved and 2 * part.rare_s < part.time_s else ""
            yield Note(
                f"{subject}{place} takes {percent(share)} of the time.{self._rhythm(part)} {gain}{proviso}. "
                f"{self._cure(part)}",
                SLOW_VALIDATION if part.kind == VALIDATION else SLOW_LOOP,
            )


def beyond_loading(run_time: RunTime | None, wait_fraction: float | None, keeps_up: bool) -> list[Finding]:
    """How a verdict ends where loading is not the largest loss."""
    if run_time is None:
        return []
    largest = next((part for part in run_time.parts if part.is_loss), None)
    if largest is not None and largest.share > (wait_fraction or 0.0):
        place = f" at {largest.place}" if largest.place else ""
        return [Note(f"The largest loss is {largest.name}{place}: {percent(largest.share)} of the time.")]
    return [Note(unseen_by_trial(run_time))] if keeps_up and run_time.unseen else []


def unseen_by_trial(run_time: RunTime) -> str:
    return f"This short trial did not see {run_time.unseen}; `simloader record` times a whole run."
