"""Fits a scenario to the latest seconds of a running loader, and lets the simulator choose what to try next."""

import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from simloader.capture.live.orders import SETTINGS, SPARE_BUFFERS, STREAM, STREAM_CURES, Order, Pace
from simloader.capture.system.vitals import shm_bytes
from simloader.probe.machine import free_memory_bytes
from simloader.scenario.schema import Scenario
from simloader.trace.recording import RecordedLoader, RecordedRank, Recording
from simloader.trace.recording_reader import read_recording
from simloader.trace.rows import CAP_THREADS, PACK_BATCHES, REPAIR_AFFINITY

CORES_FULL = "the cores are the limit"
STEP_FILLS_CORES = "the step itself uses the cores"
NO_GAIN = "no other setting is predicted to be faster"
NO_ROOM = "there is too little free memory for more workers"
_WORTH_TRYING = 1.03  # predicted
_HEADROOM = 0.88  # The loader is chosen for a step that is so much shorter, since a few seconds were all that was seen.
_FULL_SHARE = 0.85  # of the cores, that loading keeps busy
# A step's threads wait for each other, so one that loses its core to a worker costs more than the model knows.
_WORTH_TRYING_BESIDE_FULL_STEP = 1.3
_POOL_THREADS = 1.5  # Fewer are torch's own, which spin after collating in the loop and not in a worker.
_ROOM_SHARE = 0.5  # of what is free, that added workers may take
_POOLED_SHARE = 2 / 3  # A worker that packs keeps a buffer beside those of its prefetch.
_COPIED_SHARE = 0.1  # of the loop's memory, that a forked worker is assumed to copy until it has been seen
_LOCAL_TASKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE")


class Limits(NamedTuple):
    max_workers: int | None
    fixed: dict[str, Any]  # by the user's flags, which mean the training loader


class Choice(NamedTuple):
    order: Order | None
    reason: str = ""  # why there is none


def _since(rank: RecordedRank, from_s: float) -> RecordedRank:
    epochs = []
    for epoch in rank.epochs:
        if epoch.start_s >= from_s:
            epochs.append(epoch)
        elif turns := [turn for turn in epoch.turns if turn.asked_s >= from_s]:
            fetches = [fetch for fetch in epoch.fetches if fetch.end_s >= turns[0].dispatched_s]
            epochs.append(replace(epoch, begin=None, turns=turns, fetches=fetches, taken=epoch.taken[-len(turns) :]))
    return replace(rank, epochs=epochs)


def _read(path: Path, paces: dict[int, Pace], from_s: float) -> tuple[Recording, RecordedLoader]:
    recording, places = read_recording(path), {(pid, pace.number) for pid, pace in paces.items()}
    host = os.uname().nodename
    ranks = [rank for loader in recording.loaders for rank in loader.ranks if rank.row.host == host]
    own = [rank for rank in ranks if (rank.row.pid, rank.row.number) in places]
    shown = RecordedLoader([_since(rank, from_s) for rank in own])
    # The loaders that it has taken over from are no other work of the loop's.
    family = {(pid, pace.own_number) for pid, pace in paces.items()}
    recording.loaders = [shown] + [
        loader
        for loader in recording.loaders
        if not any((rank.row.pid, _own_number(rank)) in family for rank in loader.ranks)
    ]
    return recording, shown


def _own_number(rank: RecordedRank) -> int:
    return rank.row.number if rank.row.continues is None else rank.row.continues


def _codes(loader: RecordedLoader) -> set[str]:
    from simloader.advice.findings.batch_faults import batch_faults
    from simloader.advice.findings.silent_faults import silent_faults

    rank = loader.ranks[0]
    codes = {each.code for each in (*batch_faults(rank), *silent_faults(rank, rank.host, len(loader.ranks)))}
    # Workers that are yet to be forked would inherit this.
    is_bound = any(look.worker < 0 and 0 < len(look.cores) < len(rank.row.cores) for look in rank.vitals[-1:])
    codes |= {"cpu-affinity"} if is_bound and not rank.loader.num_workers else set()
    # One pool alone may fill the cores, mostly by spinning, and each further worker would start another.
    has_pool = median([look.busy_threads for look in rank.vitals if look.busy_threads] or [1]) > 1
    return codes | ({"thread-oversubscription"} if has_pool else set())


def _are_cores_full(loader: RecordedLoader) -> bool:
    fetches = [fetch for rank in loader.ranks for fetch in rank.fetches]
    span_s = max(fetch.end_s for fetch in fetches) - min(fetch.start_s for fetch in fetches)
    is_parallel = loader.ranks[0].loader.num_workers > 0
    return is_parallel and sum(fetch.cpu_s for fetch in fetches) > _FULL_SHARE * loader.ranks[0].host.cores * span_s


def _does_step_fill_cores(loader: RecordedLoader) -> bool:
    """So far that sharing all work evenly among the cores would gain little."""
    rank, cores = loader.ranks[0], loader.ranks[0].host.cores / len(loader.ranks)
    pairs = [pair for epoch in rank.epochs for pair in pairwise(epoch.turns) if pair[1].step_cpu_s > 0]
    if not pairs or not rank.fetches:
        return False
    step_s = median(now.asked_s - then.delivered_s for then, now in pairs)
    turn_s = median(now.delivered_s - then.delivered_s for then, now in pairs)
    step_cpu_s = median(now.step_cpu_s for _, now in pairs)
    even_s = (step_cpu_s + median(min(fetch.cpu_s, fetch.wall_s) for fetch in rank.fetches)) / cores
    return step_cpu_s > _FULL_SHARE * max(cores, 2) * step_s and turn_s < _WORTH_TRYING_BESIDE_FULL_STEP * even_s


def _share_batches(loader: RecordedLoader) -> bool:
    """As the ranks of one tensor-parallel group do."""
    tasks = [{str(fetch.indices) for fetch in rank.fetches} for rank in loader.ranks]
    return any(2 * len(tasks[0] & others) > len(tasks[0]) for others in tasks[1:])


def _sharers(ranks: int) -> float:
    """The commands on this node, where each task of a job has its own."""
    counts = [os.environ.get(name, "").partition("(")[0].partition(",")[0] for name in _LOCAL_TASKS]
    return max([1.0, *(int(count) / ranks for count in counts if count.isdecimal())])


def _within_room(scenario: Scenario, loader: RecordedLoader) -> tuple[Scenario, int]:
    """With a share of what is free as its machine, and the most workers of a rank that fit into that."""
    data, machine, present, ranks = scenario.data, scenario.machine, scenario.loader, len(loader.ranks)
    share = _ROOM_SHARE / (sharers := _sharers(ranks))
    is_bound = machine.cores is not None and machine.cores < (psutil.cpu_count() or 1) / sharers + 1
    batch_bytes = (data.tensor_bytes + data.pipe_bytes) * present.batch_size
    seen_bytes = median([look.private_bytes for look in loader.ranks[0].vitals if look.worker >= 0] or [0])
    worker_bytes = (seen_bytes or _COPIED_SHARE * scenario.trainer.process_memory) + 4 * batch_bytes + 1
    room = {
        "cores": machine.cores and machine.cores / (1 if is_bound else sharers),
        "shm": max(1, round(_POOLED_SHARE * share * (shm_bytes()[0] or 0))),
        "open_files": machine.open_files and max(1, round(_ROOM_SHARE * machine.open_files)),
    }
    return scenario.edit(machine=room), int(share * free_memory_bytes() / ranks / worker_bytes)


def _for_stream(now: Scenario, ranks: int, present: Order, called_for: tuple[str, ...]) -> Choice:
    """Its own workers have no others to take over from them, so their buffers must fit for certain."""
    own, data = now.loader, now.data
    buffers = ranks * _sharers(ranks) * own.num_workers * ((own.prefetch_factor or 0) + SPARE_BUFFERS)
    fits = buffers * (data.tensor_bytes + data.pipe_bytes) * own.batch_size < _ROOM_SHARE * (shm_bytes()[0] or 0)
    cures = tuple(cure for cure in called_for if cure in STREAM_CURES and (fits or cure != PACK_BATCHES))
    order = Order(0, own.model_dump(include=set(SETTINGS)), (*present.cures, *cures))
    return Choice(order) if cures else Choice(None, STREAM)


def choose(path: Path, paces: dict[int, Pace], from_s: float, present: Order, limits: Limits) -> Choice:
    recording, loader = _read(path, paces, from_s)
    if _does_step_fill_cores(loader):
        return Choice(None, STEP_FILLS_CORES)
    codes, row = _codes(loader), loader.ranks[0].row
    if not codes - {"float64"} and _are_cores_full(loader):
        return Choice(None, CORES_FULL)
    # Imported late: a run that is limited by its cores has none to spare.
    from simloader.advice.experiments.quick_runs import quick_totals
    from simloader.advice.experiments.variants import scale_step
    from simloader.advice.tuning.limits import worker_cap
    from simloader.advice.tuning.live_cures import cures_for, with_cures
    from simloader.advice.tuning.search import Search
    from simloader.fit.scenario_fit import fit

    now = fit(recording, loader).scenario.edit(trainer={"first_step_time": 0.0, "epochs": 1, "max_batches": None})
    if quick_totals(now).total_s <= 0:
        return Choice(None, NO_GAIN)
    if now.data.threads > (1 if now.loader.num_workers else _POOL_THREADS):
        codes.add("thread-oversubscription")
    known = {*present.cures, *(cure for pace in paces.values() for cure in pace.harmful_cures)}
    cures = tuple(cure for cure in cures_for(now, codes) if cure not in known)
    if row.is_iterable:
        return _for_stream(now, len(loader.ranks), present, cures)
    cured, fitting = _within_room(
        with_cures(now, (*cures, *(() if now.loader.num_workers else [PACK_BATCHES]))), loader
    )
    if not fitting:
        return Choice(None, NO_ROOM)
    best = Search(scale_step(cured, _HEADROOM), min(fitting, worker_cap(cured, limits.max_workers))).best()
    best = best and best.but(pin_memory=now.loader.pin_memory, **({} if row.is_passed_over else limits.fixed))
    if best is None or not best.num_workers:
        return Choice(None, NO_GAIN)
    speedup = quick_totals(now).total_s / quick_totals(cured.but(loader=best)).total_s
    # The model knows no affinity, and cannot tell a pool's spinning from its work.
    if speedup < _WORTH_TRYING and not {REPAIR_AFFINITY, CAP_THREADS} & {*cures}:
        return Choice(None, CORES_FULL if _are_cores_full(loader) else NO_GAIN)
    settings = best.model_dump(include=set(SETTINGS))
    return Choice(Order(0, settings, (*present.cures, *cures), may_draw=not _share_batches(loader)))
