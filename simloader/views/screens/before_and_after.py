"""What `simloader run` did to a program's speed, across its own loader and those that continued it."""

from collections.abc import Iterator
from itertools import chain, pairwise
from statistics import fmean

import numpy as np

from simloader.advice.findings.live_changes import gain_of, what_changed
from simloader.scenario.units import format_rate, format_seconds, format_speedup
from simloader.trace import rows
from simloader.trace.recording import RecordedRank, Recording, own_rank
from simloader.trace.rows import ChangeRow
from simloader.trace.tables import Floats
from simloader.views.layout.pace_chart import Mark, PaceChart
from simloader.views.places import short_place

ONE_LOADER = "What follows is only the part of the run in which one of its loaders gave the batches."
_STRETCHES = 60
_COLUMNS = ("Change", "At", "Samples a second", "Waiting for data", "Outcome")


def _edges(moments_s: Floats, changes_s: list[float], workers: int) -> list[int]:
    """Batches come in bursts, so a stretch holds whole rounds of the workers. One ends at each change."""
    size = workers * -(-len(moments_s) // (_STRETCHES * workers))
    cuts = sorted({0, *np.searchsorted(moments_s, changes_s).clip(0, len(moments_s) - 1).tolist(), len(moments_s) - 1})
    starts = (range(first, max(first + 1, last - size + 1), size) for first, last in pairwise(cuts))
    return [*chain.from_iterable(starts), cuts[-1]]


def _outcome(row: ChangeRow) -> str:
    if row.outcome == rows.TAKEN_BACK:
        return f"taken back: {row.reason}"
    return format_speedup(gain) if (gain := gain_of([row])) else "the run ended before it was measured"


def _figures(row: ChangeRow, samples: float) -> list[str]:
    turns = ((row.before_s, row.before_wait_s), (row.after_s, row.after_wait_s))
    rates = (format_rate(samples / turn_s) if turn_s else "?" for turn_s, _ in turns)
    waits = (f"{wait_s / turn_s:.0%}" if turn_s else "?" for turn_s, wait_s in turns)
    return [" → ".join(rates), " → ".join(waits)]


def _chart(parts: list[RecordedRank], own: RecordedRank, ranks: int, is_only: bool) -> PaceChart | None:
    changes = [row for row in own.changes if row.outcome != rows.LEFT_ALONE]
    turns = [turn for part in parts for epoch in part.epochs for turn in epoch.loop_turns]
    if not (changes and turns):
        return None
    moments_s = np.sort([min(turn.asked_s for turn in turns), *(turn.delivered_s for turn in turns)])
    sizes = [fetch.samples for part in parts for fetch in part.fetches if fetch.samples]
    samples = ranks * fmean(sizes or [own.loader.batch_size])
    edges = _edges(moments_s, [row.moment_s for row in changes], max(1, *(part.loader.num_workers for part in parts)))
    # Where the oldest rows were dropped, the clock still counts from the run's beginning.
    start_s = min([moments_s[0], *([own.totals.first_s] if own.totals and own.is_cut else [])])
    marks = [Mark(max(0.0, row.moment_s - start_s), what_changed(own.row, row)) for row in changes]
    table = [
        (mark.label, f"{format_seconds(mark.moment_s)}, batch {row.batch:,}", *_figures(row, samples), _outcome(row))
        for mark, row in zip(marks, changes, strict=True)
    ]
    place = short_place(*own.row.built_at.rsplit(":", 1)) if ":" in own.row.built_at else own.row.dataset
    title = f"Before and after each change{'' if is_only else f' to the loader at {place}'}, measured"
    speeds = samples * np.diff(edges) / np.diff(moments_s[edges]).clip(1e-9)
    return PaceChart(table, _COLUMNS, title, (moments_s[edges] - start_s).tolist(), speeds.tolist(), marks)


def pace_charts(recording: Recording) -> Iterator[PaceChart]:
    """One for each loader that was changed, timed on its first rank."""
    everyone = [rank for loader in recording.loaders for rank in loader.ranks]
    changed = [loader for loader in recording.loaders if any(rank.changes for rank in loader.ranks)]
    for loader in changed:
        own = next(rank for rank in loader.ranks if rank.changes)
        parts = [rank for rank in everyone if own_rank(recording, rank) is own]
        if chart := _chart(parts, own, len(loader.ranks), len(changed) == 1):
            yield chart
