"""What the training step costs."""

import math
from itertools import pairwise
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.fit import thresholds
from simloader.fit.passes import Pass
from simloader.fit.run_ahead import RunAhead, fit_run_ahead
from simloader.scenario.fields import Cost
from simloader.trace import rows
from simloader.trace.recording import RecordedRank
from simloader.trace.replay import Replay, replay_of, slowest_of
from simloader.trace.rows import NOT_READ, CalibrationRow
from simloader.trace.steady_state import find_warm_up
from simloader.trace.tables import Floats

_SHORTEST_S = 1e-7


class Steps(NamedTuple):
    """Past warm-up, in whole cycles of `accumulate` steps."""

    step_s: Floats  # on the device's clock if there is a `run_ahead`; else on the host's, had it never queued
    cpu_s: Floats
    warm_up_s: float  # what the first steps and rare pauses took beyond usual steps
    accumulate: int
    run_ahead: RunAhead | None

    @property
    def threads(self) -> float:
        return float(self.cpu_s.sum() / self.step_s.sum())

    def scaled_to(self, other: "Steps") -> "Steps":
        step_s, cpu_s = (seen * to.mean() / seen.mean() for seen, to in zip(self[:2], other[:2], strict=True))
        return self._replace(step_s=step_s, cpu_s=cpu_s)

    @property
    def error(self) -> float:
        """The relative standard error of the mean step."""
        times_s = self.step_s.reshape(-1, self.accumulate).sum(axis=1).tolist()
        if len(times_s) < 2:
            return thresholds.UNKNOWN_ERROR
        return min(1.0, stdev(times_s) / fmean(times_s) / math.sqrt(len(times_s)))


def _rank_steps(replay: Replay, free_s: float) -> Floats:
    """A row for each delivery: its step's time and CPU time, both without freeing the batch before."""
    step_s, elsewhere_s, batch = replay.column("step_s"), replay.column("elsewhere_s"), replay.places[1]
    # The next turn has the clocks of the step. With an iterator for each batch none follows, and a first has none.
    is_alone = (batch == 0) & replay.rank.restarts_iterator
    following = np.where(is_alone, np.arange(len(batch)), np.roll(np.arange(len(batch)), -1))
    cpu_s, queued_s, freeing_s = (
        replay.column(f"turn.{name}")[following] for name in ("step_cpu_s", "step_queued_s", "free_s")
    )
    # Steps whose clocks were not read divide their time as the others did.
    is_clocked = (cpu_s != NOT_READ) & (elsewhere_s == 0)
    seen = np.flatnonzero((batch[following] > 0) | is_alone)[1:]
    clocked = np.column_stack((step_s, cpu_s, queued_s))[seen[is_clocked[seen]]]
    wall_s, *parts_s = clocked.sum(axis=0).tolist() if len(clocked) else (1.0, 0.0, 0.0)
    step_s, freeing_s = step_s - elsewhere_s, np.where(freeing_s == 0, free_s, freeing_s)
    cpu_s, queued_s = np.where(is_clocked, (cpu_s, queued_s), np.outer(parts_s, step_s) / max(wall_s, _SHORTEST_S))
    if replay.device:
        # Freeing holds the device up only once that has done its backlog.
        held_s = np.maximum(0.0, freeing_s - replay.device_column("backlog_s"))
        step_s = replay.device_column("step_s") - elsewhere_s - held_s
    else:
        step_s -= np.minimum(np.maximum(0.0, queued_s), step_s) + freeing_s
    return np.column_stack((step_s, cpu_s - freeing_s))


def _step_keys(replay: Replay) -> NDArray[np.int64]:
    """Beside `cycles`: a number for each step that is the same on every rank."""
    epoch, batch = replay.places[:, replay.cycles]
    return np.asarray(epoch << 32 | batch)


def steps_of(replays: list[Replay], free_s: float = 0.0) -> Steps | None:
    """A rank's step includes waiting for the others, so the shortest of them is the step itself.

    `free_s` is what freeing a batch costs, which a program's steps hold and the model adds by itself.
    """
    replays = [replay for replay in replays if replay.device] or replays
    longest = max(replays, key=lambda replay: len(replay.cycles), default=None)
    # The first cycle is warm-up.
    if longest is None or len(longest.cycles) < 2:
        return None
    keys = np.concatenate([_step_keys(replay).ravel() for replay in replays])
    steps = np.concatenate([_rank_steps(replay, free_s)[replay.cycles.ravel()] for replay in replays])
    order = np.lexsort((steps[:, 1], steps[:, 0], keys))
    distinct, shortest = np.unique(keys[order], return_index=True)
    if len(distinct) < thresholds.LEAST_BATCHES:
        return None
    table = steps[order[shortest]][np.searchsorted(distinct, _step_keys(longest))]
    accumulate, warm_up = table.shape[1], find_warm_up(table[..., 0].sum(axis=1), longest.shows_pauses)
    table = np.delete(table, list(warm_up.pauses_s), axis=0)[warm_up.cycles :]
    # Means over runs of cycles, where there are too many to keep: a long step that recurs still counts in full.
    parts = np.array_split(table, min(len(table), max(1, thresholds.MOST_STEPS // accumulate)))
    step_s, cpu_s = np.maximum(np.concatenate([part.mean(axis=0) for part in parts]), _SHORTEST_S).T
    has_beginning = replays[0].rank.epochs[0].begin is not None
    run_ahead = fit_run_ahead(slowest_of(replays) or longest, warm_up) if longest.device else None
    return Steps(step_s, cpu_s, warm_up.extra_s if has_beginning else 0.0, accumulate, run_ahead)


def competing_steps(ranks: list[RecordedRank]) -> int:
    """How many of a program's steps show what workers cost a step that runs on several cores; 0 for any other step."""
    steps = steps_of([replay_of(ranks[0], [])]) if len(ranks) == 1 and not ranks[0].device else None
    if steps is None or steps.threads <= thresholds.PARALLEL_STEP or steps.step_s.mean() < thresholds.LEAST_PARALLEL_S:
        return 0
    return max(thresholds.COMPETING_STEPS, 2 * steps.accumulate + 1)


def _series(times_s: Floats) -> Cost:
    return Cost(mean=float(times_s.mean()), values=tuple(float(f"{time_s:.4g}") for time_s in times_s))


class Copying(NamedTuple):
    """What is known of the copy that the timed steps made."""

    batch_bytes: float
    was_pinned: bool
    # Of the step on a pinned batch, where the probe ran both
    pinned_run_ahead: RunAhead | None = None


def _overlaps_copies(run_ahead: RunAhead | None) -> bool:
    """A copy that blocks waits for all earlier steps, so it never leaves two in flight."""
    return run_ahead is not None and run_ahead.sync_every != 1 and run_ahead.steps_in_flight != 1


def _device_fields(steps: Steps, run_ahead: RunAhead, facts: CalibrationRow, copying: Copying) -> dict[str, Any]:
    """The model adds the copy at the price of each setting, so the one that was timed leaves the step."""
    step_time, fields = _series(steps.step_s), dict[str, Any]()
    rate = facts.pinned_copy_rate if copying.was_pinned else facts.copy_rate
    copy_s = copying.batch_bytes / rate if rate else math.inf
    if copy_s < thresholds.MOST_COPY_SHARE * step_time.mean and (copying.was_pinned or not _overlaps_copies(run_ahead)):
        step_time = step_time.but(mean=step_time.mean - copy_s)
        # With pageable batches the copy itself holds the host, so only pinned ones show what else does.
        run_ahead = copying.pinned_run_ahead or run_ahead
        fields = {"copy_rate": facts.copy_rate, "pinned_copy_rate": facts.pinned_copy_rate}
        fields["non_blocking"] = _overlaps_copies(run_ahead)
    # The time of a copy that blocks is among the host's.
    blocked_s = copy_s if fields and not fields["non_blocking"] and run_ahead is steps.run_ahead else 0.0
    launch_s = min(max(0.0, run_ahead.launch_s - blocked_s), step_time.mean)
    launch_cpu_s = min(run_ahead.launch_cpu_s, launch_s)
    return fields | {
        "step_time": step_time,
        "step_cpu": Cost(mean=launch_cpu_s),
        "launch_time": launch_s - launch_cpu_s,
        "sync_every": run_ahead.sync_every,
        "steps_in_flight": run_ahead.steps_in_flight,
        "sync_spin": round(run_ahead.spin, 3),
    }


def step_fields(
    steps: Steps, facts: CalibrationRow, copying: Copying, passes: list[Pass], cores: float
) -> dict[str, Any]:
    fields: dict[str, Any] = {"first_step_time": steps.warm_up_s, "accumulate": steps.accumulate}
    if steps.run_ahead is not None:
        return fields | _device_fields(steps, steps.run_ahead, facts, copying)
    threads = steps.threads
    if facts.device not in ("cpu", "host"):
        # The host's step is all that is known of this accelerator's, and its CPU time may be spinning.
        return fields | {"step_time": _series(steps.step_s), "sync_spin": round(min(1.0, threads), 3)}
    if threads < thresholds.COMPUTING_STEP:
        # Within a cycle some steps may be empty, and a mean would lengthen them.
        step_cpu = _series(steps.cpu_s) if steps.accumulate > 1 else Cost(mean=float(steps.cpu_s.mean()))
        return fields | {"step_time": _series(steps.step_s), "step_cpu": step_cpu}
    threads = min(max(1.0, round(threads, 2)), 4096)
    spins = threads > thresholds.PARALLEL_STEP
    return fields | {
        "step_cpu": _series(steps.step_s).times(threads),
        "step_threads": threads,
        "step_crowding": _spinning(passes, float(steps.step_s.mean()), threads, cores) if spins and passes else 0.0,
    }


def _spinning(passes: list[Pass], alone_s: float, threads: float, cores: float) -> float:
    """The step's extra work for each second that its threads queued behind workers."""
    extra_s = queued_s = 0.0
    quiet_next_cpu_s = fmean(turn.next_cpu_s for turn in passes[0].turns)
    for one in (one for one in passes if one.purpose == rows.COMPETE and len(one.turns) > 2):
        turns = one.turns[1:]  # The first step after a fork also copies each page that it writes to.
        from_s, to_s = np.array([(turn.delivered_s + later.free_s, later.asked_s) for turn, later in pairwise(turns)]).T
        wanting = threads + one.runnable_during(from_s, to_s)
        running_s = float(((to_s - from_s) * np.minimum(1.0, cores / wanting)).sum())
        queued_s += float((to_s - from_s).sum()) - running_s
        # The threads go on spinning for a while after the step, during the next hand-over.
        lingering_s = sum(max(0.0, turn.next_cpu_s - quiet_next_cpu_s) for turn in turns[1:]) / (threads - 1)
        extra_s += running_s + lingering_s - alone_s * len(from_s)
    return max(0.0, extra_s / queued_s) if queued_s > alone_s / 2 else 0.0
