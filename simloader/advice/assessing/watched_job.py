"""The assessment of a running job that was watched from outside."""

from dataclasses import replace
from typing import NamedTuple

from simloader.advice.diagnosis.assessment import Assessment, Figures, speedup_without
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT, Bottleneck, Diagnosis, Evidence, diagnose
from simloader.advice.diagnosis.verdict import UpperBound, percent, two_limits, verdict_of
from simloader.advice.experiments.quick_runs import find_tie, quick_totals, relief_gains
from simloader.advice.findings.in_watch import find_in_watch, is_at_rest, is_stalled, why_no_batch
from simloader.advice.tuning.worker_count import more_workers
from simloader.errors import InputError
from simloader.fit.from_watch import fit_watched
from simloader.scenario.schema import Scenario
from simloader.scenario.storage import Storage
from simloader.scenario.units import format_seconds, format_speedup
from simloader.trace.findings import Finding, Note
from simloader.trace.watched import Unseen, Waiting, WatchedJob, WatchedRank

_MEASURE = "simloader tune -- COMMAND measures it from inside."
_CANNOT_TELL: dict[Unseen, str] = {
    "no workers": "no DataLoader workers were seen, and loading in the loop's own process looks like the step",
    "hidden": "this system hides what a thread waits for (wchan), as some sandboxes do",
    "other thread": "the loop does not run in the process's main thread",
    "unclear": "the loop wakes as each batch comes, yet the workers seem idle, so either may be waiting for the other",
    "no counters": "this system keeps no counters for each thread (schedstat and io)",
}
_LEAST_ROUNDS = 2  # of the workers. Within one, a starved loop may get a batch from each without a wait.
_MUCH_READING = 0.3  # of the workers' time
_MUCH_IDLING = 0.2
_SOME = 0.02


class Answer(NamedTuple):
    assessment: Assessment
    suggested_workers: int | None = None  # on each rank


def scenario_of(job: WatchedJob) -> Scenario:
    rank = job.slowest
    if not isinstance(rank.waiting, Waiting):
        raise InputError(f"No scenario can be fitted: {_CANNOT_TELL[rank.waiting]}. {_MEASURE}")
    if not _can_be_fitted(rank):
        raise InputError("No scenario can be fitted: too few batches came. Watch for longer, with --seconds.")
    return fit_watched(job, rank.waiting, job.lost_share(rank.waiting) >= NOTICEABLE_WAIT, quick_totals)


def _can_be_fitted(rank: WatchedRank) -> bool:
    return rank.steady_usage.batches >= rank.busy_workers > 0 and not is_stalled(rank)


def _has_rounds(rank: WatchedRank) -> bool:
    return rank.usage.batches >= _LEAST_ROUNDS * len(rank.workers)


def _figures(job: WatchedJob, rank: WatchedRank) -> Figures:
    return Figures(
        kind="measured",
        batches=round(rank.usage.batches),
        epoch_s=[],
        stall_period=None,
        shows_periods=False,
        total_s=job.span_s,
        wait_s=None if rank.wait_share is None else rank.wait_share * job.span_s,
        peak_memory_bytes=max(look.private_bytes for look in job.memory),
        ranks=len(job.ranks),
    )


def _evidence(job: WatchedJob, rank: WatchedRank, waiting: Waiting, scenario: Scenario | None) -> Evidence:
    usage, idle_share = rank.usage, rank.steady_shares.get("idle", 0.0)
    loading_s = (1 - idle_share) * rank.busy_workers * usage.span_s
    steady_waits = waiting.share - waiting.startup_share
    # Workers that never rest set the pace. If the loop then seems not to wait, something was missed.
    has_seen_enough = idle_share > _SOME or (waiting.share > _SOME and _has_rounds(rank))
    evidence = Evidence(
        steady_wait_share=job.lost_share(waiting),
        startup_share=waiting.startup_share,
        startup_recurs=rank.launches > 1,
        is_complete=has_seen_enough and all(each.wait_share is not None for each in job.ranks if each.workers),
        # A worker that never rests may hold up the handshake only by being busy.
        receive_share=waiting.receive_share / steady_waits if steady_waits > 0 and idle_share > _MUCH_IDLING else 0.0,
        core_wait_share=usage.worker_queued_s / loading_s if loading_s > 0 else 0.0,
    )
    # The scenario holds no start-up. Like every relief, this one halves the cost.
    startup: dict[Bottleneck, float] = {"startup": waiting.startup_share / 2 if evidence.startup_recurs else 0.0}
    if scenario is None or not scenario.can_promise_gains:
        is_mostly_startup = evidence.is_starved and evidence.startup_recurs and waiting.startup_share > steady_waits
        return replace(evidence, gains=startup) if is_mostly_startup else evidence
    base = quick_totals(scenario)
    gains = {name: gain * (1 - waiting.startup_share) for name, gain in relief_gains(scenario, base).items()}
    evidence = replace(evidence, gains=gains | startup)
    return replace(evidence, tie=find_tie(scenario, base)) if evidence.may_be_tied else evidence


def _limit(rank: WatchedRank, diagnosis: Diagnosis, evidence: Evidence) -> Finding | None:
    """Where the bottleneck's usual sentence says too little, or more than is known."""
    if diagnosis.tie:
        return two_limits(*diagnosis.tie)
    if diagnosis.bottleneck == "storage":
        return Note(
            f"Storage is the limit: the workers wait for reads {percent(rank.steady_shares.get('reading', 0))} of "
            "their time. More workers help only if it can serve more readers, which cannot be seen from outside."
        )
    if diagnosis.bottleneck == "workers" and rank.busy_workers < len(rank.workers):
        return Note(
            f"Only {rank.busy_workers} of the {len(rank.workers)} workers had anything to do, so more will not help. "
            "A stream may have too few shards, or the idle workers may be another loader's.",
            code="idle-workers",
        )
    if diagnosis.bottleneck != "unknown":
        return None
    if evidence.is_starved and _can_be_fitted(rank):
        return Note(f"The cause cannot be told from outside. {_MEASURE}")
    if not evidence.is_starved and _has_rounds(rank):
        return Note(f"That may be too little: the workers never rest, or a rank could not be read. {_MEASURE}")
    return Note("Too few batches were seen for a verdict. Watch for longer, with --seconds.")


def _suggestion(job: WatchedJob, scenario: Scenario) -> tuple[int | None, list[Finding]]:
    if not (settings := more_workers(scenario)):
        return None, []
    workers, shares = int(settings["num_workers"]), job.slowest.steady_shares
    speedup = quick_totals(scenario).total_s / quick_totals(scenario.edit(loader=settings)).total_s
    where = " on each rank" if len(job.ranks) > 1 else ""
    if not job.slowest.began_together:
        where += " (in all, if these are the workers of several loaders)"
    condition = ""
    if shares.get("reading", 0.0) > _MUCH_READING:
        condition = ", if the storage keeps up"
    elif shares.get("blocked", 0.0) > _MUCH_READING:
        condition = ", unless the workers wait for one another"
    return workers, [
        Note(f"Try num_workers={workers}{where}: by a rough prediction that is {format_speedup(speedup)}{condition}."),
        Note("An IterableDataset that does not split its samples among workers would repeat them."),
    ]


def _answer(job: WatchedJob, rank: WatchedRank, waiting: Waiting, figures: Figures, findings: list[Finding]) -> Answer:
    is_starved = job.lost_share(waiting) >= NOTICEABLE_WAIT
    scenario = scenario_of(job) if is_starved and _can_be_fitted(rank) else None
    evidence = _evidence(job, rank, waiting, scenario)
    diagnosis = diagnose(evidence)
    limit, keeps_up = _limit(rank, diagnosis, evidence), diagnosis.bottleneck == "trainer"
    verdict = verdict_of(figures, diagnosis.bottleneck, limit=limit)
    if keeps_up and waiting.steady_share >= NOTICEABLE_WAIT:
        why = "but the GPU has work queued meanwhile" if not is_starved else "but no change to it would gain much"
        verdict = [Note(f"The loader keeps up. The loop waits {percent(waiting.share)} of the time, {why}.")]
    workers = len(rank.workers) if keeps_up or diagnosis.bottleneck in ("cpu", "transfer") else None
    if limit and limit.code != Finding.CODE:
        findings = [limit, *findings]
    elif scenario and diagnosis.bottleneck == "workers":
        workers, advice = _suggestion(job, scenario)
        verdict += advice
    elif scenario and diagnosis.bottleneck == "storage" and not diagnosis.tie:
        verdict += _suggestion(job, scenario.edit(machine={"storage": Storage()}))[1]
    if diagnosis.bottleneck == "startup":
        verdict.append(Note("persistent_workers=True would start them only once."))
    elif waiting.startup_share >= NOTICEABLE_WAIT:
        starting = format_seconds(waiting.startup_share * job.span_s)
        findings = [*findings, Note(f"{starting} of the waiting was for new workers, as at the start of an epoch.")]
    if job.uses_cuda and job.gpu_busy_share is None and not keeps_up:
        findings = [*findings, UpperBound("cuda")]
    speedup = speedup_without(job.lost_share(waiting))
    return Answer(Assessment(figures, diagnosis, verdict, findings, max_speedup=speedup), workers)


def assess_watched(job: WatchedJob) -> Answer:
    rank, findings = job.slowest, find_in_watch(job)
    figures, unknown = _figures(job, rank), Diagnosis("unknown")
    # A rank without a loader may rest while the others train.
    if not job.has_ended and (is_stalled(rank) or all(not each.workers and is_at_rest(each) for each in job.ranks)):
        cause = why_no_batch(rank)
        verdict = [Note(f"Rank {rank.rank}: {cause.sentence}") if len(job.ranks) > 1 else cause]
        return Answer(Assessment(figures, unknown, verdict, [cause, *findings] if cause.code == "hang" else findings))
    if isinstance(rank.waiting, Waiting):
        return _answer(job, rank, rank.waiting, figures, findings)
    cannot = Note(f"The wait for data cannot be told from outside: {_CANNOT_TELL[rank.waiting]}. {_MEASURE}")
    return Answer(Assessment(figures, unknown, [cannot], findings))
