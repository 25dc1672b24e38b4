"""A recording as a scenario: its epochs become the passes of the probe's own fit."""

import math
from itertools import pairwise
from statistics import fmean, median
from typing import Any

import numpy as np

from simloader.errors import InputError
from simloader.fit.fetches import runnable_during
from simloader.fit.scenario import fit_scenario
from simloader.fit.startup import fit_startup
from simloader.scenario.checking import check
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.readings import FetchReading, Host, Pass, Readings, Receipt, StepReading, Turn
from simloader.trace.recording import RecordedEpoch, RecordedRank
from simloader.trace.replay import Delivery, Replay, waiting_s
from simloader.trace.rows import NOT_READ, FetchRow

_MOST_PASSES = 12
_MOST_FETCHES = 3000  # of a pass
_MOST_STEPS = 2000
_LEAST_BATCHES = 3


def host_of(rank: RecordedRank) -> Host:
    """The limits that the `record` command saw, unless it ran on another machine than this rank."""
    launch, row = rank.launch, rank.row
    if launch is not None and launch.host == row.host:
        return Host(launch.cores, launch.memory_bytes, launch.shm_bytes, row.system)
    memory_bytes = max((look.free_bytes + look.anonymous_bytes for look in rank.vitals), default=0)
    return Host(len(row.cores) or 1, memory_bytes or 2**40, None, row.system)


def _reading(fetch: FetchRow) -> FetchReading:
    unseen: dict[str, Any] = {"opens": 0, "sharer_cpu_s": 0.0, "sample_wall_s": [], "sample_cpu_s": []}
    seen = {name: getattr(fetch, name) for name in FetchReading._fields if name in FetchRow._fields}
    return FetchReading(**seen, **unseen, digest="", files=[], problems=[])


def _filled(times_s: list[float]) -> list[float]:
    """What was not read is taken to be like what was. An epoch's first batch is like no other."""
    usual_s = fmean([time_s for time_s in times_s[1:] if time_s != NOT_READ] or [0.0])
    return [usual_s if time_s == NOT_READ else time_s for time_s in times_s]


def _pass_of(rank: RecordedRank, epoch: RecordedEpoch, end: tuple[float, float] | None, number: int) -> Pass:
    fetches, turns = epoch.fetches[:_MOST_FETCHES], epoch.turns[:_MOST_FETCHES]
    disk_bytes, read_bytes = (sum(getattr(fetch, part) for fetch in fetches) for part in ("disk_bytes", "read_bytes"))
    is_cold = sum(fetch.disk_bytes > 0 for fetch in fetches) > len(fetches) / 20 and disk_bytes > 0.2 * read_bytes
    next_cpu_s = _filled([turn.next_cpu_s for turn in turns])
    receipt_cpu_s = _filled([turn.receipt_cpu_s for turn in turns])
    left_s, end_s = end or (epoch.last_s, epoch.last_s)
    return Pass(
        loader=rank.loader,
        purpose="load",
        cache="cold" if is_cold else "warm",
        round=number,
        start_s=epoch.start_s,
        launched_s=epoch.begin.launched_s if epoch.begin else epoch.start_s,
        launch_cpu_s=epoch.begin.launch_cpu_s if epoch.begin else 0.0,
        left_s=left_s,
        end_s=max(end_s, fetches[-1].end_s),
        reached_end=rank.is_whole(epoch) and len(fetches) == len(epoch.fetches),
        worker_memory_bytes=median([look.private_bytes for look in rank.vitals if look.worker >= 0] or [0]),
        fetches=list(map(_reading, fetches)),
        receipts=sorted(
            (
                Receipt(turn.worker, turn.receipt_start_s, turn.receipt_end_s, cpu_s)
                for turn, cpu_s in zip(turns, receipt_cpu_s, strict=True)
                if turn.receipt_start_s
            ),
            key=lambda receipt: receipt.start_s,
        ),
        # Freeing the previous batch happens in the program's own step, and is priced there.
        turns=[
            Turn(turn.asked_s, turn.delivered_s, cpu_s, 0.0, 0.0, 0.0)
            for turn, cpu_s in zip(turns, next_cpu_s, strict=True)
        ],
    )


def _steps(replay: Replay) -> dict[tuple[int, int], tuple[float, float, float]]:
    """By epoch and batch: a step's length had it never queued for a core, its CPU time, and its queueing."""
    seen = {
        (number, batch): (delivery.step_s, following.turn.step_cpu_s, following.turn.step_queued_s)
        for number, epoch in enumerate(replay.epochs)
        for batch, (delivery, following) in enumerate(pairwise(epoch))
        if not delivery.elsewhere_s
    }
    # Steps whose clocks were not read divide their time as the others did.
    clocked = [step for step in list(seen.values())[1:] if step[1] != NOT_READ]
    wall_s, *parts_s = np.sum(clocked, axis=0).tolist() if clocked else (1.0, 0.0, 0.0)
    steps = {}
    for place, (step_s, cpu_s, queued_s) in seen.items():
        if cpu_s == NOT_READ:
            cpu_s, queued_s = (step_s * part_s / max(wall_s, 1e-9) for part_s in parts_s)
        queued_s = min(max(0.0, queued_s), step_s)
        steps[place] = (step_s - queued_s, max(0.0, cpu_s), queued_s)
    return steps


def _step_reading(replays: list[Replay]) -> StepReading | None:
    """A rank's step includes waiting for the others, so the shortest of them is the step itself."""
    by_rank = [_steps(replay) for replay in replays]
    steps = [min(steps[place] for steps in by_rank if place in steps) for place in by_rank[0]]
    if len(steps) < _LEAST_BATCHES:
        return None
    # Means over runs of steps, where there are too many to keep: a rare long step still counts in full.
    parts = np.array_split(np.array(steps[1:]), min(len(steps) - 1, _MOST_STEPS))
    host_s, cpu_s, _ = np.maximum(np.array([part.mean(axis=0) for part in parts]), 1e-7).T.tolist()
    uses_cuda = any(replay.rank.totals and replay.rank.totals.uses_cuda for replay in replays)
    first_s = steps[0][0] if replays[0].rank.epochs[0].begin else 0.0
    return StepReading("cuda" if uses_cuda else "host", first_s, host_s, cpu_s, host_s if uses_cuda else [])


def _wake_s(replay: Replay, passes: list[Pass], cores: float) -> float:
    """How late a loop that mostly sleeps woke, for each thread a core too many."""
    late_s = excess = 0.0
    steps = _steps(replay)
    for record in passes:
        seen = [
            (turn.delivered_s, steps[at])
            for batch, turn in enumerate(record.turns)
            if (at := (record.round, batch)) in steps
        ]
        if waking := [(start_s + step[0], step[2]) for start_s, step in seen if step[1] < 0.5 * step[0]]:
            from_s, queued_s = np.array(waking).T
            too_many = np.maximum(0.0, (runnable_during(record, from_s, from_s + queued_s + 1e-4) + 1) / cores - 1)
            late_s, excess = late_s + float(queued_s[too_many > 0].sum()), excess + float(too_many.sum())
    return late_s / excess if excess > 3 else 0.0


def _rank_samples(rank: RecordedRank, ranks: int) -> int | None:
    """A stream's length is left to the fit, which knows whether its workers repeat each other."""
    whole = [sum(fetch.samples for fetch in epoch.fetches) for epoch in rank.epochs if rank.is_whole(epoch)]
    shared = rank.row.dataset_samples and -(-rank.row.dataset_samples // ranks)
    return rank.row.samples or max(whole, default=0) or shared


def _blind_spots(replay: Replay) -> str:
    rank, workers = replay.rank, replay.rank.loader.num_workers
    fetches = [fetch for epoch in rank.epochs for fetch in epoch.fetches]
    spots = ["how much slower CPU work gets when more workers crowd the cores"]
    if sum(map(waiting_s, fetches)) > 0.1 * sum(fetch.end_s - fetch.start_s for fetch in fetches):
        spots.insert(0, "whether the storage has a ceiling (its waiting is taken not to grow with more readers)")
    if not workers:
        spots.append("what starting workers and handing batches over cost (typical prices stand in)")
    if rank.row.is_iterable:
        spots.append(
            "how many shards there are, and whether each worker reads the others' samples only to discard them"
        )
    spots.append("which part of a batch's cost does not depend on its size")
    listed = "; ".join(spots)
    return f"One setting ({plural(workers, 'worker')}) cannot reveal: {listed}. `simloader calibrate` measures these."


def _time_elsewhere_s(replay: Replay) -> float:
    gaps_s = sum(
        max(0.0, epoch.start_s - end_s) for epoch, end_s in zip(replay.rank.epochs[1:], replay.ends_s, strict=False)
    )
    return gaps_s + sum(delivery.elsewhere_s for epoch in replay.epochs for delivery in epoch)


def covered_s(replay: Replay) -> float:
    """The part of the recorded time that a scenario describes."""
    return replay.total_s - _time_elsewhere_s(replay)


def _breaks_off_at(replay: Replay) -> int | None:
    """The batches after which the program itself leaves each epoch."""
    rank = replay.rank
    left = [epoch for epoch in rank.epochs if epoch.begin and not rank.is_whole(epoch)]
    was_ended = rank.status != 0 or any(epoch.end and epoch.end.reason in ("stopped", "failed") for epoch in left)
    left = left[:-1] if was_ended else left
    return max(len(epoch.turns) for epoch in left) if left and not any(map(rank.is_whole, rank.epochs)) else None


def fit_recording(
    replay: Replay, replays: list[Replay], findings: list[tuple[str, str]], repeated_share: float | None
) -> Scenario:
    """The costs are those of one `replay`, among the `replays` of all recorded ranks."""
    rank, host = replay.rank, host_of(replay.rank)
    usable = [number for number, epoch in enumerate(rank.epochs) if epoch.fetches]
    deliveries: list[Delivery] = [each for epoch in replay.epochs for each in epoch if each.fetch]
    if len(deliveries) < _LEAST_BATCHES:
        raise InputError(
            f"The recording has the costs of {plural(len(deliveries), 'batch')}, too few to fit. Record a longer run."
        )
    chosen = usable[:: math.ceil(len(usable) / _MOST_PASSES)]
    passes = [_pass_of(rank, rank.epochs[number], replay.ends[number], number) for number in chosen]
    ranks = max(rank.row.ranks, len(replays))
    per_node = sum(other.rank.row.host == rank.row.host for other in replays)
    samples = _rank_samples(rank, ranks)
    readings = Readings(
        source=rank.row.dataset,
        host=host,
        loader=rank.loader,
        is_iterable=rank.row.is_iterable,
        samples=samples,
        found_cache=passes[0].cache,
        distinct_samples=max(1, *(sum(fetch.samples for fetch in epoch.fetches) for epoch in rank.epochs)),
        process_memory_bytes=max((look.anonymous_bytes for look in rank.vitals if look.worker < 0), default=0),
        measured_s=replay.total_s,
        passes=passes,
        step=_step_reading([replay, *replays]),
        repeated_share=repeated_share,
        findings=findings,
        notes=[_blind_spots(replay)],
    )
    if samples and rank.row.is_iterable and repeated_share == 1 and any(map(rank.is_whole, rank.epochs)):
        readings.samples = max(1, samples // rank.loader.num_workers)
    if readings.step is None:
        readings.notes.append("Too few steps were recorded to time them. Give the step time (--step-time).")
    if (elsewhere_s := _time_elsewhere_s(replay)) > 0.02 * replay.total_s:
        readings.notes.append(
            f"The program spent {format_seconds(elsewhere_s)} outside this loader's epochs (validating, saving), "
            "which predictions leave out."
        )
    fitted = fit_scenario(readings)
    trainer = {"epochs": min(len(rank.epochs), 100_000), "max_batches": _breaks_off_at(replay), "ranks": ranks}
    fitted = fitted.edit(
        data={"samples": fitted.data.samples * ranks},
        trainer=trainer | {"nodes": ranks // per_node if ranks % per_node == 0 else 1},
        machine={"startup": _startup(readings, rank), "wake_time": _wake_s(replay, passes, host.cores)},
    )
    return check(Scenario, fitted.model_dump())


def _startup(readings: Readings, rank: RecordedRank) -> Any:
    """From the epochs that started workers: persistent ones start once."""
    fresh = [
        record for record in readings.passes if (begin := rank.epochs[record.round].begin) and begin.has_new_workers
    ]
    starting = Readings(readings.source, readings.host, readings.loader, readings.is_iterable, passes=fresh)
    if fresh and rank.loader.num_workers > 1:
        # iter() returns at once unless a large pickle makes it wait for each worker's imports in turn.
        launch_s = fmean(record.launched_s - record.start_s - record.launch_cpu_s for record in fresh)
        boot_s = fmean(record.fetches[0].process_cpu_s - record.fetches[0].cpu_s for record in fresh)
        starting.pickle_bytes = 2**20 if launch_s > 0.7 * boot_s * rank.loader.num_workers else None
    return fit_startup(starting)
