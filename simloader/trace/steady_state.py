"""A run past its warm-up: the first steps, which compile, tune and allocate, and rare long pauses after them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.scenario.schema import Loader
from simloader.trace.idle import across_ranks, has_device
from simloader.trace.tables import Floats, Trace

_WARM_UP_FACTOR = 2  # leading steps that take this many usual ones are still warming up
# A pause takes this many usual steps, and this much longer than one.
_PAUSE_FACTOR = 5
_LEAST_PAUSE_S = 0.5
_FEW_PAUSES = 2  # show no rhythm
_LEAST_BATCHES = 2  # that a steady speed is taken from


class WarmUp(NamedTuple):
    cycles: int  # the leading ones
    extra_s: float  # what they and the pauses took beyond usual ones
    pauses_s: dict[int, float]  # of later cycles, by their numbers


def is_pause(cycle_s: float | Floats, usual_s: float) -> bool | NDArray[np.bool_]:
    return cycle_s > max(_PAUSE_FACTOR * usual_s, usual_s + _LEAST_PAUSE_S)


def _rare_pauses(cycles_s: Floats, first: int, usual_s: float) -> list[int]:
    """Those that keep coming are part of the step. A few are not, nor are many that have ceased."""
    long = first + np.flatnonzero(is_pause(cycles_s[first:], usual_s))
    keep_coming = len(long) > _FEW_PAUSES and len(cycles_s) - long[-1] <= 2 * np.diff(long).max()
    return [] if keep_coming else list(map(int, long))


def find_warm_up(cycles_s: Floats, finds_pauses: bool = True) -> WarmUp:
    """From the time of each cycle of steps, from one optimizer step to the next. The first always counts."""
    if len(cycles_s) < 2:
        return WarmUp(len(cycles_s), 0.0, {})
    usual_s, warming = float(np.median(cycles_s[1:])), 1
    while warming < len(cycles_s) // 2 and cycles_s[warming] > _WARM_UP_FACTOR * usual_s:
        warming += 1
    paused = _rare_pauses(cycles_s, warming, usual_s) if finds_pauses else []
    mean_s = float(np.delete(cycles_s, paused)[warming:].mean())
    pauses_s = {cycle: float(cycles_s[cycle]) - mean_s for cycle in paused}
    leading_s = max(0.0, float(cycles_s[:warming].sum()) - warming * mean_s)
    return WarmUp(warming, leading_s + sum(pauses_s.values()), pauses_s)


class Rounds(NamedTuple):
    """The steady part of a run, in rounds of `batches` in which every worker delivers. Times are rank 0's."""

    batches: int
    epoch: Floats
    samples: Floats  # over all ranks
    time_s: Floats
    wait_s: Floats
    step_s: Floats  # the accelerator's work, where one was seen


def steady_rounds(trace: Trace, loader: Loader, accumulate: int = 1) -> Rounds:
    """Without warm-up, rare pauses, each epoch's start and validation."""
    own, everyone = trace.rank(0), trace.batches
    timed = np.flatnonzero(np.isfinite(own["step_s"]))
    cycles = timed[: len(timed) - len(timed) % accumulate].reshape(-1, accumulate)
    warm_row = find_warm_up(own["step_s"][cycles].sum(axis=1)).cycles * accumulate
    # Workers deliver in rounds, and the loop may take a whole cycle's batches at once.
    round_batches = math.lcm(max(1, loader.num_workers), accumulate)
    parts = []
    for rows in np.split(np.arange(len(own["epoch"])), np.flatnonzero(np.diff(own["epoch"])) + 1):
        # What the workers loaded ahead during the warm-up comes faster than they can keep up.
        steady = rows[rows >= warm_row][loader.num_workers * loader.prefetch_factor :]
        parts.append(steady[1 : 1 + max(0, len(steady) - 1) // round_batches * round_batches])
    # A batch's time runs from the delivery before its own: that batch's step, then its own wait.
    rounds = np.concatenate(parts).reshape(-1, round_batches)
    # The host's step may only be waiting, for its device or for another rank's loader.
    work_s = across_ranks(everyone, everyone["device_s" if has_device(own) else "step_s"], np.fmin)
    ahead = loader.num_workers * loader.prefetch_factor
    for cycle in find_warm_up(work_s[everyone["rank"] == 0][cycles].sum(axis=1)).pauses_s:
        is_clear = (rounds[:, -1] <= cycles[cycle, 0]) | (rounds[:, 0] > cycles[cycle, -1] + 1 + ahead)
        rounds = rounds[is_clear] if is_clear.any() else rounds
    rows = rounds.ravel()
    from_s, to_s = own["delivered_s"][rows - 1], own["delivered_s"][rows]
    paused_s = np.zeros(len(rows))
    for span in (span for span in trace.spans if span.rank == 0 and span.state == "validating"):
        paused_s += np.maximum(0.0, np.minimum(span.end_s, to_s) - np.maximum(span.start_s, from_s))
    sizes = np.where(everyone["samples"] < 0, loader.batch_size, everyone["samples"])
    samples = across_ranks(everyone, sizes, np.add, start=0.0)[everyone["rank"] == 0][rows]
    step_s = own["device_s"][rows - 1] if has_device(own) else own["step_s"][rows - 1] - paused_s
    by_batch = (samples, to_s - from_s - paused_s, own["wait_s"][rows], step_s)
    by_round = (values.reshape(-1, round_batches).sum(axis=1) for values in by_batch)
    return Rounds(round_batches, own["epoch"][rows[::round_batches]], *by_round)


def steady_samples_per_s(trace: Trace, loader: Loader, accumulate: int = 1) -> float | None:
    """Over all ranks. None if too few batches are left."""
    rounds = steady_rounds(trace, loader, accumulate)
    batches, time_s = len(rounds.time_s) * rounds.batches, rounds.time_s.sum()
    return float(rounds.samples.sum() / time_s) if batches >= _LEAST_BATCHES and time_s > 0 else None
