"""What is shown of a recording beside its summary."""

import heapq
from statistics import fmean, median

from simloader.scenario.stages import NOT_PLACED
from simloader.scenario.units import format_seconds, plural
from simloader.trace.recording import RecordedLoader, RecordedRank, Recording
from simloader.trace.replay import Replay
from simloader.trace.rows import FetchRow
from simloader.trace.stage_times import GARBAGE_STACK, times_by_stage_s
from simloader.views.screens.stages import batch_rows

_SLOWEST = 5
_MOST_RANKS = 8
_MOST_COMPARED = 500
_MOST_INDICES = 64
Rows = list[tuple[str, str]]


def _ranks(loader: RecordedLoader) -> str:
    if (fed_ranks := loader.ranks[0].row.fed_ranks) > 1:
        return f", one loader for {fed_ranks} ranks"
    return f", {plural(len(loader.ranks), 'rank')}" if len(loader.ranks) > 1 else ""


def describe_subject(loader: RecordedLoader) -> str:
    rank = loader.ranks[0]
    workers = plural(rank.loader.num_workers, "worker") if rank.row.sees_fetches else rank.row.feed
    return f"{rank.row.dataset}, {workers}, batch {rank.loader.batch_size:,}{_ranks(loader)}"


def describe_loader(loader: RecordedLoader) -> str:
    rank = loader.ranks[0]
    start_method = f" by {rank.loader.start_method}" if rank.loader.num_workers else ""
    if rank.has_thread_workers:
        start_method = " as threads"
    validation = "validation (no optimizer steps)" if loader.most_updates else "validation (no gradients)"
    parts = [
        "training" if loader.is_training else validation,
        plural(rank.loader.num_workers, "worker") + start_method if rank.row.sees_fetches else rank.row.feed,
        f"batch {rank.loader.batch_size:,}{_ranks(loader)}",
        plural(loader.batches, "batch"),
    ]
    if rank.has_prefetch_thread:
        parts.append("behind a prefetch thread")
    elif rank.totals:
        parts.append(f"{format_seconds(rank.totals.wait_s)} of waiting")
    if rank.row.site:
        parts.append(f"at {rank.row.site}")
    return f"{rank.row.dataset}: {', '.join(parts)}"


def _samples(fetch: FetchRow) -> str:
    if not fetch.indices:
        return f"its batch number {fetch.number} (an iterable dataset has no indices)"
    if isinstance(fetch.indices, str):
        return f"samples {fetch.indices.replace('..', ' to ')}"
    shown = fetch.indices[:_MOST_INDICES]
    more = max(fetch.samples, len(fetch.indices)) - len(shown)
    return f"samples {', '.join(map(str, shown))}" + (f" and {more:,} more" if more > 0 else "")


def _slow_stage(rank: RecordedRank, fetch: FetchRow, usual_s: dict[str, float]) -> str:
    """The stage in which this fetch took longest beyond the usual."""
    extras_s = {key: time_s - usual_s.get(key, 0.0) for key, time_s in times_by_stage_s(rank, fetch).items()}
    key = max(extras_s, key=extras_s.__getitem__)
    name = next((each.name for each in (GARBAGE_STACK, *rank.stacks.values()) if each.stage == key), "") or NOT_PLACED
    return f"{format_seconds(extras_s[key])} more than usual in {name}" if extras_s[key] > 0 else "no stage stands out"


def _usual_stages_s(rank: RecordedRank) -> dict[str, float]:
    timed = [times_by_stage_s(rank, fetch) for fetch in rank.fetches[-_MOST_COMPARED:]]
    return {key: median(each.get(key, 0.0) for each in timed) for key in {key for each in timed for key in each}}


def _slowest_batches(replays: list[Replay]) -> Rows:
    fetched = (
        (replay.rank, delivery.turn, delivery.fetch)
        for replay in replays
        for epoch in replay.epochs
        for delivery in epoch
        if delivery.fetch
    )
    rows, usual_s = [], _usual_stages_s(replays[0].rank) if replays and replays[0].rank.stacks else {}
    for rank, turn, fetch in heapq.nlargest(_SLOWEST, fetched, key=lambda found: found[2].end_s - found[2].start_s):
        who = f"worker {fetch.worker}" if fetch.worker >= 0 else "the loop"
        of_rank = f"rank {rank.row.rank}, " if len(replays) > 1 else ""
        took = f"{format_seconds(fetch.end_s - fetch.start_s)} ({format_seconds(fetch.wait_s)} waiting)"
        why = _slow_stage(rank, fetch, usual_s) if usual_s else _samples(fetch)
        rows.append((f"{of_rank}epoch {turn.epoch}, batch {turn.batch}", f"{took} in {who}: {why}"))
    return rows


def _usual_batch(replays: list[Replay]) -> Rows:
    deliveries = [delivery for replay in replays for epoch in replay.epochs for delivery in epoch]
    fetches = [delivery.fetch for delivery in deliveries if delivery.fetch]
    steps_s = [delivery.step_s - delivery.elsewhere_s for delivery in deliveries if delivery.step_s >= 0]
    means_s = {
        "Computing": [fetch.cpu_s for fetch in fetches],
        "Waiting for storage" if any(replay.rank.has_reads for replay in replays) else "Waiting, with no read": [
            fetch.wait_s for fetch in fetches
        ],
        "Waiting for a core": [fetch.queued_s for fetch in fetches],
        "Receiving the batch in the main process": [
            delivery.turn.receive_s for delivery in deliveries if delivery.turn.receipt_start_s
        ],
        "The step, with waiting for other ranks" if len(replays) > 1 else "The step": steps_s,
    }
    return [(label, format_seconds(fmean(times_s))) for label, times_s in means_s.items() if times_s]


def recording_sections(recording: Recording, shown: RecordedLoader, replays: list[Replay]) -> dict[str, Rows]:
    ranks = [
        (f"rank {replay.rank.row.rank}", f"waited {format_seconds(replay.wait_s)} on {replay.rank.row.host}")
        for replay in heapq.nlargest(_MOST_RANKS, replays, key=lambda replay: replay.wait_s)
        if not replay.rank.is_loop_unseen
    ]
    sections = {
        "Loaders": [
            (f"{number} (shown)" if loader is shown else str(number), describe_loader(loader))
            for number, loader in enumerate(recording.loaders)
        ],
        "A batch, on average": _usual_batch(replays),
        "In a batch": batch_rows(shown.ranks[0].batch_fields),
        "Ranks that waited most": ranks if len(ranks) > 1 else [],
        "Slowest batches": _slowest_batches(replays),
    }
    return {title: rows for title, rows in sections.items() if rows}
