"""What each actor was doing at each moment, and how many batches stood where: derived from one rank's batches."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simloader.trace.tables import TRAINER, UNKNOWN, Columns, Floats, Span

# A fetch gives only totals, so its parts are laid out in this order. "loading" is whatever they leave open.
FETCH_PARTS = {
    "reading": "read_s",
    "delay": "delay_s",
    "core_wait": "core_wait_s",
    "computing": "cpu_s",
    "handing_over": "send_s",
}
STATES: tuple[str, ...] = (
    *FETCH_PARTS,
    "loading",
    "slots_full",
    "starting",
    "stopping",
    "training",
    "starving",
    "validating",
)
PAUSES = ("evaluating", "saving", "pausing")  # of the loop, within a step
STATES += PAUSES
NO_ROW = -1
_ROUNDING_S = 1e-9


def with_moments(batches: Columns) -> Columns | None:
    """Batches on a clock. Durations alone are laid end to end; without the steps there is no clock."""
    if np.isfinite(batches["asked_s"] + batches["delivered_s"]).all():
        return batches
    lengths_s = batches["wait_s"] + batches["step_s"]
    if not np.isfinite(lengths_s).all():
        return None
    asked_s = np.cumsum(lengths_s) - lengths_s
    return batches | {"asked_s": asked_s, "delivered_s": asked_s + batches["wait_s"]}


def lanes_of(batches: Columns) -> NDArray[np.int64]:
    """The lane in which each batch was loaded. A loop that loads for itself does so in lane 0."""
    lanes = np.where(batches["worker"] == TRAINER, 0, batches["worker"])
    return np.where(np.isfinite(batches["started_s"] + batches["ready_s"]), lanes, UNKNOWN)


def unblocked_s(batches: Columns) -> Floats:
    """When each batch and all that go before it were ready. Until then a ready batch is held back for order."""
    return np.where(np.isfinite(batches["ready_s"]), np.fmax.accumulate(batches["ready_s"]), np.nan)


def fetch_parts_s(batches: Columns) -> dict[str, Floats]:
    """How each fetch's time divides among the states."""
    fetch_s = np.nan_to_num(batches["ready_s"] - batches["started_s"]).clip(min=0)
    parts_s = {state: np.nan_to_num(batches[column]).clip(min=0) for state, column in FETCH_PARTS.items()}
    known_s = np.sum(list(parts_s.values()), axis=0)
    # Threads can spend more seconds than pass.
    shrink = np.divide(fetch_s, known_s, out=np.ones_like(fetch_s), where=known_s > fetch_s)
    return {state: part_s * shrink for state, part_s in parts_s.items()} | {"loading": (fetch_s - known_s).clip(min=0)}


def activity_of(batches: Columns, spans: Iterable[Span] = ()) -> Columns:
    """Spans by lane and time: `lane`, `state` (a place in STATES), `start_s`, `end_s` and the batch's `row`."""
    pieces: list[tuple[NDArray[np.generic], ...]] = []

    def add(lane: ArrayLike, state: str, start_s: ArrayLike, end_s: ArrayLike, row: ArrayLike) -> None:
        pieces.append(tuple(np.broadcast_arrays(lane, STATES.index(state), np.atleast_1d(start_s), end_s, row)))

    rows, lanes = np.arange(len(batches["wait_s"])), lanes_of(batches)
    delivered_s = batches["delivered_s"]
    receiving_from_s = np.maximum(delivered_s - np.nan_to_num(batches["receive_s"]), batches["asked_s"])
    # Until the awaited batch is finished the loop is starving, whatever others it takes over meanwhile.
    receiving_from_s = np.minimum(np.fmax(receiving_from_s, batches["ready_s"]), delivered_s)
    add(TRAINER, "starving", batches["asked_s"], receiving_from_s, rows)
    add(TRAINER, "handing_over", receiving_from_s, delivered_s, rows)
    add(TRAINER, "training", delivered_s, delivered_s + batches["step_s"], rows)

    cursor_s = batches["started_s"]
    for state, part_s in fetch_parts_s(batches).items():
        add(lanes, state, cursor_s, cursor_s + part_s, rows)
        cursor_s = cursor_s + part_s

    # Between two fetches a worker rests until the loop frees a slot, which sends it the next task.
    order = np.lexsort((batches["started_s"], batches["worker"]))
    earlier, later = order[:-1], order[1:]
    follows = (batches["worker"][earlier] == batches["worker"][later]) & (batches["worker"][later] >= 0)
    follows &= batches["epoch"][earlier] == batches["epoch"][later]
    earlier, later = earlier[follows], later[follows]
    woken_s = np.minimum(batches["dispatched_s"][later], batches["started_s"][later])
    add(lanes[later], "slots_full", batches["ready_s"][earlier], woken_s, NO_ROW)

    for span in spans:
        # The loop's own start-up is part of its first wait.
        if span.state in STATES and (span.worker, span.state) != (TRAINER, "starting"):
            add(span.worker, span.state, span.start_s, span.end_s, NO_ROW)
        if span.state in PAUSES:  # The step goes on after it.
            within = (delivered_s <= span.end_s) & (span.end_s < delivered_s + batches["step_s"])
            add(TRAINER, "training", span.end_s, (delivered_s + batches["step_s"])[within], rows[within])

    names = ("lane", "state", "start_s", "end_s", "row")
    table: Columns = dict(zip(names, map(np.concatenate, zip(*pieces, strict=True)), strict=True))
    kept = np.flatnonzero((table["end_s"] - table["start_s"] > _ROUNDING_S) & (table["lane"] != UNKNOWN))
    kept = kept[np.lexsort((table["start_s"][kept], table["lane"][kept]))]
    return {name: values[kept] for name, values in table.items()}


def queue_depth(batches: Columns) -> Columns:
    """Steps over `time_s`: finished batches that the loop can take (`ready`) or not yet (`held`). Empty if unknown."""
    known = np.isfinite(batches["ready_s"])
    if not known.any():
        return {}
    moments_s = (batches["ready_s"], unblocked_s(batches), batches["delivered_s"])
    sorted_s = [np.sort(np.minimum(moment_s, batches["delivered_s"])[known].round(9)) for moment_s in moments_s]
    time_s = np.unique(np.concatenate(sorted_s))
    finished, unblocked, delivered = (np.searchsorted(moment_s, time_s, side="right") for moment_s in sorted_s)
    return {"time_s": time_s, "ready": unblocked - delivered, "held": finished - unblocked}
