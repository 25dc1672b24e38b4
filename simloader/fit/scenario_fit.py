"""The one fit of a recording: of the probe's passes where it made any, and otherwise of the program's own epochs."""

import datetime
from statistics import median
from typing import Any, NamedTuple

from simloader.errors import InputError
from simloader.fit import thresholds
from simloader.fit.caveats import Fitted, find_caveats, may_hide_queueing
from simloader.fit.handover import fit_dispatch_s, fit_handover, fit_wake_s, shape_fields
from simloader.fit.loading import Loading
from simloader.fit.loop_facts import loop_fields, without_feeders
from simloader.fit.own_feed import Reading, costs_of, with_queueing
from simloader.fit.passes import Pass, add_other_ranks, own_passes, probe_passes
from simloader.fit.sample_cache import cache_epochs, fit_cache
from simloader.fit.sharding import count_stream, sharding_fields
from simloader.fit.shared_cores import with_hyper_threads
from simloader.fit.stages import fit_causes, fit_stages, sampler_fields
from simloader.fit.startup import fit_startup
from simloader.fit.step import Copying, Steps, step_fields, steps_of
from simloader.fit.undecoded import fit_undecoded
from simloader.scenario.checking import check
from simloader.scenario.nodes import with_measured_node
from simloader.scenario.schema import MAX_WORKERS, Data, Handover, Origin, Scenario
from simloader.scenario.setting_source import read_sources
from simloader.scenario.typical import FAULT_S_PER_BYTE
from simloader.scenario.units import plural
from simloader.trace import rows
from simloader.trace.findings import Finding, Note
from simloader.trace.overlap import repeats_itself
from simloader.trace.recording import RecordedLoader, RecordedRank, Recording
from simloader.trace.replay import Replay, replay_of, replays_of, slowest_of
from simloader.trace.rows import CalibrationRow
from simloader.trace.stage_times import sampled_rank

_UNKNOWN_LENGTH = 5000  # batches, beside which the wait for the first does not count
_MOST_EPOCHS = 100_000  # as far as a scenario goes


class Fit(NamedTuple):
    scenario: Scenario
    caveats: list[Finding]  # about the measurement; the scenario holds them once they are worded


def _fit_own_feed(replays: list[Replay], loader: RecordedLoader, reading: Reading) -> Fit:
    replays = replays if reading == "quiet" else list(map(with_queueing, replays))
    replay = slowest_of(replays)
    if replay is None or (batches := sum(map(len, replay.epochs))) < thresholds.LEAST_BATCHES:
        raise InputError("The recording has too few batches to fit. Record a longer run.")
    rank, costs, steps = replay.rank, costs_of(replay, reading), steps_of(replays)
    host, size, ranks = rank.host, rank.loader.batch_size, max(rank.row.ranks, len(replays))
    facts = CalibrationRow(device=rank.device or "host")
    is_stopped = rank.profile is not None and rank.profile.totals.is_stopped
    length = max(*map(len, replay.epochs), _UNKNOWN_LENGTH * is_stopped)
    trainer = _run_fields(rank, loader, ranks) | {"max_batches": None}
    if steps is not None:
        trainer |= step_fields(steps, facts, Copying(0.0, False), [], host.cores)
    if costs.producers:
        trainer["first_step_time"] = 0.0  # They worked on during the warm-up, which so cost the run little.
    origin = Origin(
        source=costs.feed.library or rank.row.dataset,
        date=datetime.date.fromtimestamp(rank.row.clock_offset_s + replay.start_s).isoformat(),
        system=rank.row.system,
        device=facts.device if steps else "",
        is_device_untimed=bool(rank.device) and not replay.device,
        cores=host.cores,
        batch_size=size,
        workers=(min(costs.producers * _ranks_on_node(rank, loader), MAX_WORKERS),),
        start_methods=("fork",),
        samples_seen=batches * size,
        measured_s=round(replay.total_s, 2),
        step_error=round(steps.error, 4) if steps else 0.0,
        ranks=ranks,
        feed=costs.feed,
    )
    tables = {
        "data": costs.data | {"samples": length * size * ranks},
        "loader": {"batch_size": size, "num_workers": costs.producers},
        "trainer": trainer,
        "machine": {"cores": host.cores, "memory": host.memory_bytes, "cache": "warm", "handover": costs.handover},
    }
    scenario = check(Scenario, {"name": origin.source, **tables, "origin": origin})
    caveats: list[Finding] = [
        Note(
            f"Only the program's own {plural(costs.producers, 'producer')} could be measured, so a limit that more "
            "would meet, such as the storage's, is not known. Batches are taken to cost the same."
        )
    ]
    if is_stopped:
        caveats.append(Note(f"The run's length is not known, so times are for {plural(length, 'batch')}."))
    return Fit(with_measured_node(with_hyper_threads(scenario, host.threads_per_core, [])), caveats)


def fit(recording: Recording, loader: RecordedLoader, reading: Reading = "quiet") -> Fit:
    """`reading` matters only for a feed of the program's own."""
    if all(rank.has_own_feed for rank in loader.ranks):
        return _fit_own_feed(replays_of(recording, loader), loader, reading)
    if not (row := loader.ranks[0].row).sees_fetches:
        raise InputError(
            f"No scenario can be fitted to a {row.feed} loader: only the loop's waits were recorded, not the loading. "
            "`simloader explain` shows those waits."
        )
    replays = replays_of(recording, loader)
    replay = slowest_of(replays)
    rank = loader.ranks[0] if loader.is_calibrated or replay is None else replay.rank
    passes = probe_passes(rank) if loader.is_calibrated else _recorded_passes(replay)
    add_other_ranks(passes, rank, loader)
    facts = rank.calibration or _facts_of(rank, passes, replay)
    ranks = max(rank.row.ranks, len(replays))
    fault_s = facts.fresh_gigabyte_s / 1e9 or FAULT_S_PER_BYTE
    loading = Loading(rank, passes, facts.found_cache, fault_s, fit_cache(rank))
    samples = _rank_samples(rank, passes, facts, ranks)
    data = _data(rank, passes, loading, facts, samples or facts.distinct_samples)
    host = rank.host
    handover = fit_handover(passes, data, host.cores, facts.pin_rate)
    # A plain recording's scenario must replay its run as it was.
    stepping = [without_feeders(recording, each) for each in replays] if loader.is_calibrated else replays
    steps, copying = _steps(rank, stepping, data, handover)
    machine = {
        "cores": host.cores,
        "memory": host.memory_bytes,
        "shm": host.shm_bytes,
        "open_files": facts.open_files or host.open_files,
        "cache": facts.found_cache,
        "storage": loading.storage(),
        # Where workers discard each other's samples, that is what made them dearer together.
        "crowding": () if data.sharding in ("skip", "stride") else loading.crowding(),
        "startup": fit_startup(passes, facts, (data.sampler_cpu + data.sampler_time) * rank.loader.batch_size),
        "fault_time": fault_s,
        "handover": handover,
        "dispatch_time": fit_dispatch_s(passes, host.cores),
        "wake_time": fit_wake_s(passes, host.cores),
    }
    trainer = {"process_memory": facts.process_memory_bytes, **_run_fields(rank, loader, ranks)}
    trainer |= cache_epochs(rank, loading.own_cache)
    if steps is not None:
        trainer |= step_fields(steps, facts, copying, passes, host.cores)
    origin = Origin(
        source=rank.row.dataset,
        flags=facts.flags,
        date=datetime.date.fromtimestamp(rank.row.clock_offset_s + passes[0].epoch.start_s).isoformat(),
        system=rank.row.system,
        device=facts.device if steps else "",
        is_device_untimed=steps is not None and steps.run_ahead is None and facts.device not in ("cpu", "host"),
        cores=host.cores,
        batch_size=rank.loader.batch_size,
        workers=tuple(sorted({min(one.workers * _ranks_on_node(rank, loader), MAX_WORKERS) for one in passes})),
        most_workers=facts.most_workers,
        start_methods=(rank.loader.start_method,),
        caches=tuple(loading.states),
        samples_seen=min(facts.distinct_samples, data.samples),
        measured_s=round(facts.measured_s, 2),
        reference_s=round(facts.reference_s, 6) or None,
        cpu_error=round(loading.error("cpu_s"), 4),
        wait_error=round(loading.error("wait_s"), 4),
        step_error=round(steps.error, 4) if steps else 0.0,
        framework=rank.row.framework,
        built_at=rank.row.built_at,
        dataset_at=rank.row.dataset_at,
        is_cut_short=rank.row.pass_number is None and (loader.is_calibrated or _was_ended(rank)),
        planned_epochs=rank.row.planned_epochs,
        guessed_samples=None if samples else data.samples * ranks,
        was_crowded=any(
            each.interference.is_crowded(host.cores) or each.interference.is_stolen_from for each in loader.ranks
        ),
        sources=read_sources(loader.ranks[0].row.sources),
        ranks=ranks,
        batch_sharers=rank.row.batch_sharers,
        restarts_iterator=rank.restarts_iterator,
        may_hide_queueing=may_hide_queueing(rank),
        batch_fields=rank.batch_fields,
        undecoded=fit_undecoded(facts, loading, data),
        causes=fit_causes(facts),
        max_batches=trainer["max_batches"],
        **loop_fields(recording, rank, facts),
    )
    # A dataset that fails with more workers has a shard for each of those that it takes.
    shards = data.shards or (facts.most_workers if data.kind == "iterable" else None) or None
    data = data.but(samples=data.samples * ranks, shards=shards and shards * ranks)
    tables = {"data": data, "loader": rank.loader, "trainer": trainer}
    scenario = check(Scenario, {"name": rank.row.dataset, **tables, "machine": machine, "origin": origin})
    caveats = find_caveats(Fitted(scenario, rank, facts, loading, replay, samples is not None, steps is not None))
    scenario = with_measured_node(
        with_hyper_threads(scenario, host.threads_per_core, [] if loader.is_calibrated else passes)
    )
    return Fit(scenario.replace(**facts.given or {}), caveats)


def _steps(rank: RecordedRank, replays: list[Replay], data: Data, handover: Handover) -> tuple[Steps | None, Copying]:
    """As the probe timed them alone, or else as the program made them."""
    loader, shape = rank.loader, data.shape(rank.loader.batch_size)
    alone = [steps_of([replay_of(each, [])]) for each in rank.passes_for(rows.STEP)]
    if not alone or replays:
        frees = loader.num_workers and not loader.pin_memory
        steps = steps_of(replays, handover.free.of(*shape) if frees else 0.0)
        # A program's own steps hold what its workers cost them, which the model adds by itself.
        steps = steps.scaled_to(alone[0]) if steps and alone and alone[0] else steps
        return steps, Copying(shape[1], loader.pin_memory)
    first, steps = alone[0], alone[-1]
    if first and steps:
        steps = steps._replace(warm_up_s=first.warm_up_s)
    pinned = [steps_of([replay_of(each, [])]) for each in rank.passes_for(rows.PINNED_STEP)]
    return steps, Copying(shape[1], False, pinned[0].run_ahead if pinned and pinned[0] else None)


def _recorded_passes(replay: Replay | None) -> list[Pass]:
    if replay is None:
        raise InputError("No batch was recorded, so there is nothing to fit. Fix what the findings name first.")
    batches = sum(delivery.fetch is not None for epoch in replay.epochs for delivery in epoch)
    if batches < thresholds.LEAST_BATCHES:
        raise InputError(
            f"The recording has the costs of {plural(batches, 'batch')}, too few to fit. Record a longer run."
        )
    return own_passes(replay)


def _facts_of(rank: RecordedRank, passes: list[Pass], replay: Replay | None) -> CalibrationRow:
    """What a plain recording tells of the things that the probe would have looked into."""
    return CalibrationRow(
        samples=rank.row.samples,
        found_cache=passes[0].cache,
        distinct_samples=max(1, *(sum(fetch.samples for fetch in epoch.fetches) for epoch in rank.epochs)),
        measured_s=replay.total_s if replay else 0.0,
        process_memory_bytes=max((look.anonymous_bytes for look in rank.vitals if look.worker < 0), default=0),
        device=rank.device or "host",
    )


def _repeats_itself(rank: RecordedRank) -> bool:
    return any(map(repeats_itself, (rank, *rank.passes_for(rows.INSPECT))))


def _rank_samples(rank: RecordedRank, passes: list[Pass], facts: CalibrationRow, ranks: int) -> int | None:
    """The length of an epoch on one rank, if anything tells it."""
    if given := (facts.given or {}).get("samples"):
        return -(-int(given) // ranks)
    whole = [sum(fetch.samples for fetch in epoch.fetches) for epoch in rank.epochs if rank.is_whole(epoch)]
    shared = rank.row.dataset_samples and -(-rank.row.dataset_samples // ranks)
    if not rank.row.is_iterable:
        return facts.samples or max(whole, default=0) or shared
    copies = max(1, rank.loader.num_workers) if (repeats := _repeats_itself(rank)) else 1
    return max(whole, default=0) // copies or count_stream(passes, repeats) or facts.samples or shared


def _data(rank: RecordedRank, passes: list[Pass], loading: Loading, facts: CalibrationRow, samples: int) -> Data:
    fields: dict[str, Any] = {"samples": samples, "shuffle_cpu": facts.shuffle_cpu_s}
    fields |= loading.data_fields() | shape_fields(passes) | sampler_fields(rank)
    if facts.stored_sample_bytes:
        fields |= {"sample_bytes": facts.stored_sample_bytes, "sample_reads": float(not rank.row.is_iterable)}
    fields["stages"] = fit_stages(sampled_rank(rank), loading.own_cache, rank.row.built_at)
    if rank.row.is_iterable:
        sample_s = fields["sample_cpu"].mean / fields["threads"] + fields["sample_wait"].mean
        fields |= sharding_fields(passes, loading, facts.shard_samples, _repeats_itself(rank), samples, sample_s)
        # With several workers already, their own seeds may give each other samples, as in a stream that resamples.
        if facts.split == rows.REPEATS and rank.loader.num_workers <= 1:
            fields["sharding"] = "none"
    looks = [look for each in rank.passes_for(rows.LOAD) or [rank] for look in each.vitals if look.worker >= 0]
    return check(Data, fields | {"worker_memory": median([look.private_bytes for look in looks] or [0])})


def _ranks_on_node(rank: RecordedRank, loader: RecordedLoader) -> int:
    return sum(other.row.host == rank.row.host for other in loader.ranks)


def _run_fields(rank: RecordedRank, loader: RecordedLoader, ranks: int) -> dict[str, Any]:
    per_node = _ranks_on_node(rank, loader)
    return {
        "epochs": min(max(len(rank.epochs), 1), _MOST_EPOCHS),
        "max_batches": _breaks_off_at(rank),
        "thread_buffer": _thread_buffer(rank),
        "ranks": ranks,
        "nodes": ranks // per_node if ranks % per_node == 0 else 1,
    }


def _thread_buffer(rank: RecordedRank) -> int:
    """A prefetch thread whose queue was not seen holds at least one batch ready."""
    if not rank.has_prefetch_thread:
        return 0
    taken = rank.epochs[0].taken
    return min(taken[0].capacity or thresholds.UNBOUNDED_BUFFER, thresholds.UNBOUNDED_BUFFER) if taken else 1


def _was_ended(rank: RecordedRank) -> bool:
    return rank.status != 0 or any(epoch.end and epoch.end.reason in ("stopped", "failed") for epoch in rank.epochs)


def _breaks_off_at(rank: RecordedRank) -> int | None:
    """The batches after which the program itself leaves each epoch."""
    left = [epoch for epoch in rank.epochs if epoch.begin and not rank.is_whole(epoch)]
    left = left[:-1] if _was_ended(rank) else left
    return max(len(epoch.loop_turns) for epoch in left) if left and not any(map(rank.is_whole, rank.epochs)) else None
