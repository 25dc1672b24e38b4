"""A recorded run as one side of a comparison. Nothing here is simulated, so the model need not fit."""

import signal
from dataclasses import replace
from statistics import fmean

import numpy as np

from simloader.advice.assessing.recording import RecordingAnalysis
from simloader.advice.comparison import side
from simloader.advice.comparison.same_batches import delivered_by
from simloader.advice.comparison.side import SampleCost, Side, Steady
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.diagnosis.verdict import Unfinished
from simloader.advice.findings.undecoded import NotDecoded
from simloader.fit.stages import stages_by_key
from simloader.scenario.stages import NOT_PLACED, SAMPLER
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedRank
from simloader.trace.replay import slowest_of
from simloader.trace.rows import NOT_READ, FetchRow
from simloader.trace.stage_times import sampled_in, steady_fetches

# A run that someone ended has not failed. A shell adds 128 to the signal's number.
_ENDED_BY_HAND = {status for number in (signal.SIGINT, signal.SIGTERM) for status in (-number, 128 + number)}


def _unusable(rank_statuses: list[int | None], assessment: Assessment) -> Finding | None:
    if any(isinstance(each, Unfinished) for each in assessment.verdict):
        return Note("Its loader failed or hung. `simloader explain` says why.")
    if failed := [status for status in rank_statuses if status and status not in _ENDED_BY_HAND]:
        return Note(f"Its program failed, with exit status {failed[0]}. Record a run that succeeds.")
    return next((each for each in assessment.findings if isinstance(each, NotDecoded)), None)


def _cost(cpu_s: np.ndarray, wait_s: np.ndarray, samples: np.ndarray) -> SampleCost:
    total = side.ratio_by_blocks(cpu_s + wait_s, samples)
    return SampleCost(total.value, float(cpu_s.sum() / samples.sum()), total.error)


def _stages(rank: RecordedRank, fetches: list[FetchRow]) -> dict[str, SampleCost]:
    """Sampled times hold queueing for a core, so they only divide the times that the fetches' clocks gave."""
    if not rank.stacks:
        return {}
    stages = stages_by_key(rank)
    names = list(dict.fromkeys([*(stage.name for stage in stages.values()), NOT_PLACED]))
    columns = {key: names.index(stage.name) for key, stage in stages.items()}
    times_s = np.zeros((2, len(fetches), len(names)))
    for row, fetch in enumerate(fetches):
        for stack, *sampled_s in sampled_in(rank, fetch):
            times_s[:, row, columns.get(stack.stage, names.index(NOT_PLACED))] += sampled_s
    clocked_s = np.array([(fetch.cpu_s, fetch.wait_s) for fetch in fetches]).T
    for part_s, clock_s in zip(times_s, clocked_s, strict=True):
        if part_s.any():
            part_s *= clock_s.sum() / part_s.sum()
        else:
            part_s[:, names.index(NOT_PLACED)] = clock_s
    samples = np.array([fetch.samples for fetch in fetches])
    places = {stage.name: {"file": stage.file, "line": stage.line} for stage in stages.values()}
    return {
        name: _cost(times_s[0, :, column], times_s[1, :, column], samples)._replace(**places.get(name, {}))  # type: ignore[arg-type]
        for column, name in enumerate(names)
    }


def _parts(rank: RecordedRank, fetches: list[FetchRow], steady: Steady | None) -> dict[str, SampleCost]:
    parts, size = {}, fmean([fetch.samples for fetch in fetches] or [rank.loader.batch_size])
    if fetches:
        samples, cpu_s, wait_s = np.array([(fetch.samples, fetch.cpu_s, fetch.wait_s) for fetch in fetches]).T
        parts = {
            side.LOADING_CPU: _cost(cpu_s, 0 * cpu_s, samples),
            side.LOADING_WAIT: _cost(0 * cpu_s, wait_s, samples),
        }
        parts[SAMPLER] = SampleCost(rank.sampler_s / size)
    if fetches and (turns := [turn for turn in rank.turns if turn.batch]):
        receive_s = np.array([turn.receive_s for turn in turns])
        parts[side.RECEIVING] = _cost(receive_s, 0 * receive_s, np.full(len(turns), size))
    if steady and steady.step_s:
        # Beside an accelerator, the host's CPU time may be spinning on it.
        read_s = [
            turn.step_cpu_s for epoch in rank.epochs for turn in epoch.loop_turns[2:] if turn.step_cpu_s != NOT_READ
        ]
        step_cpu_s = 0.0 if rank.device or not read_s else min(fmean(read_s) / size, steady.step_s.value)
        parts[side.STEP] = SampleCost(steady.step_s.value, step_cpu_s, steady.step_s.error)
    return parts


def _lost_to_others(rank: RecordedRank, fetches: list[FetchRow], loading_weight: float) -> float:
    """Its queueing for a core, as far as other programs or other machines can have caused it."""
    found = rank.interference
    if not (found.is_crowded(rank.host.cores) or found.is_stolen_from):
        return 0.0
    loading = sum(fetch.queued_s for fetch in fetches) / (sum(fetch.wall_s for fetch in fetches) or 1.0)
    steps = [
        (turn.step_queued_s, turn.asked_s - previous.delivered_s)
        for epoch in rank.epochs
        for previous, turn in zip(epoch.turns, epoch.turns[1:], strict=False)
        if turn.step_queued_s != NOT_READ
    ]
    stepping = sum(queued_s for queued_s, _ in steps) / (sum(step_s for _, step_s in steps) or 1.0)
    most = found.foreign_cores / max(found.foreign_cores + found.own_cores, 1.0)
    return min(1 - (1 - most) * (1 - found.stolen_share), loading_weight * loading + (1 - loading_weight) * stepping)


def _batch_fields(rank: RecordedRank) -> dict[str, tuple[str, str, float]]:
    fetch = next((fetch for fetch in rank.fetches if fetch.fields and fetch.samples), None)
    return side.fields_by_name(fetch.fields, fetch.samples) if fetch else {}


def measured_side(analysis: RecordingAnalysis, assessment: Assessment) -> Side:
    ranks, slowest = analysis.loader.ranks, slowest_of(analysis.replays)
    rank, recorded = slowest.rank if slowest else ranks[0], len(analysis.replays)
    all_ranks = max(rank.row.ranks, recorded) if analysis.loader.is_training else recorded
    steady, obstacle = None, _unusable([each.status for each in ranks], assessment)
    if obstacle is None:
        rounds = side.rounds_of(analysis.unhindered, rank.loader, rank.accumulate, rank.restarts_iterator)
        if (obstacle := side.too_short(rounds, rank.loader)) is None:
            # Ranks meet at each step, so those that went unrecorded had the same pace.
            rounds = rounds._replace(samples=rounds.samples * all_ranks / recorded)
            steady = side.steady_of(rounds, all_ranks, assessment.figures.accelerator_idle_s is not None)
    fetches = sorted((fetch for fetch in steady_fetches(rank) if fetch.samples), key=lambda fetch: fetch.start_s)
    machine, software = side.system_facts(rank.row.system)
    machine |= {"host": rank.row.host, "cores": rank.host.cores, "memory": rank.host.memory_bytes}
    machine |= {"shm": rank.host.shm_bytes, "device": rank.device or "none"}
    machine["threads_per_core"] = rank.host.threads_per_core
    settings = {"dataset": rank.row.dataset, "ranks": all_ranks, "accumulate": rank.accumulate, **software}
    measured = Side(
        assessment,
        rank.loader,
        steady,
        obstacle,
        None if rank.is_cut or rank.restarts_iterator else side.epoch_start_s(analysis.trace, rank.loader),
        _parts(rank, fetches, steady),
        _stages(rank, fetches) if fetches else {},
        settings,
        machine,
        _batch_fields(rank),
        is_cold=any(epoch.came_from_disk for epoch in rank.epochs) if rank.has_reads and rank.sees_queueing else None,
        delivered=delivered_by(ranks[0]),
    )
    return replace(measured, lost_to_others=_lost_to_others(rank, fetches, measured.loading_weight))
