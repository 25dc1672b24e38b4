"""A run in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from simloader.scenario.units import format_seconds
from simloader.trace.activity import STATES, activity_of, queue_depth, with_moments
from simloader.trace.tables import TRAINER, Columns
from simloader.trace.thinning import rows_between, steps_between
from simloader.views.palette import LOOKS
from simloader.views.playback.scenes import Showing

MOST_BATCHES = 4000
_MOST_RANKS = 64
_MOST_STEPS = 4000
_Event = dict[str, Any]


def perfetto_trace(showing: Showing) -> tuple[bytes, list[str]]:
    """The file's content, and what it leaves out. Each rank is a process; the trainer and workers are threads."""
    trace, notes = showing.trace, list(showing.shortening_notes)
    ranks = np.unique(trace.batches["rank"]).tolist()
    if len(ranks) > _MOST_RANKS:
        notes.append(f"Thinned: the first {_MOST_RANKS} of {len(ranks):,} ranks are kept.")
    timed = {rank: batches for rank in ranks[:_MOST_RANKS] if (batches := with_moments(trace.rank(rank)))}
    asked_s, kept = timed[0]["asked_s"], MOST_BATCHES // len(timed)
    end_s = float(asked_s[kept]) if kept < len(asked_s) else np.inf
    if kept < len(asked_s):
        notes.append(f"Thinned: the first {format_seconds(end_s)} are kept, {kept:,} of {len(asked_s):,} batches.")

    events: list[_Event] = []
    for rank, batches in timed.items():
        rows = rows_between(batches, -np.inf, end_s)
        events += _rank_events(showing, rank, {name: values[rows] for name, values in batches.items()}, end_s)
    if trace.usage:
        usage = steps_between(trace.usage, 0.0, min(end_s, trace.epoch_ends_s[-1]), _MOST_STEPS)
        events += _counter_events(1, "Busy", usage)
    events += [{"ph": "i", "s": "g", "name": note, "pid": 1, "tid": 1, "ts": 0} for note in notes]
    about = {"title": showing.title, "kind": trace.kind, "notes": " ".join(notes)}
    document = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode(), notes


def _rank_events(showing: Showing, rank: int, batches: Columns, end_s: float) -> Iterator[_Event]:
    process = rank + 1  # 0 is the system's idle process
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": f"{showing.kind}: rank {rank}"}}
    activity = activity_of(batches, [span for span in showing.trace.spans if span.rank == rank])
    # Whole microseconds, because slices that overlap by a rounding error are dropped.
    starts_us, ends_us = (
        np.round(np.minimum(activity[name], end_s) * 1e6).astype(int) for name in ("start_s", "end_s")
    )
    for lane in np.unique(activity["lane"]).tolist():
        thread = {"pid": process, "tid": process * 10_000 + lane + 1}
        name = "Trainer" if lane == TRAINER else "Loading in the loop" if showing.is_inline else f"Worker {lane}"
        yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": name}}
        free_from_us = -np.inf
        for span in np.flatnonzero(activity["lane"] == lane):
            start_us, end_us, row = int(max(starts_us[span], free_from_us)), int(ends_us[span]), activity["row"][span]
            if end_us > start_us:
                free_from_us = end_us
                details = {key: int(batches[key][row]) for key in ("epoch", "batch")} if row >= 0 else {}
                label = LOOKS[STATES[activity["state"][span]]].label
                yield {"ph": "X", "name": label, **thread, "ts": start_us, "dur": end_us - start_us, "args": details}
    if queue := queue_depth(batches):
        yield from _counter_events(
            process, "Queue", {key: each[queue["time_s"] <= end_s] for key, each in queue.items()}
        )


def _counter_events(process: int, name: str, steps: Columns) -> Iterator[_Event]:
    for index, time_s in enumerate(steps["time_s"].tolist()):
        levels = {key: round(float(values[index]), 4) for key, values in steps.items() if key != "time_s"}
        yield {"ph": "C", "name": name, "pid": process, "ts": round(time_s * 1e6), "args": levels}
