"""A rough scenario from a job that was watched from outside. A batch's size is not seen, so it stands as one sample."""

from collections.abc import Callable

from simloader.scenario.fields import Cost, Price
from simloader.scenario.schema import Handover, Origin, Scenario
from simloader.scenario.storage import Storage
from simloader.scenario.units import format_seconds
from simloader.trace.totals import Totals
from simloader.trace.watched import Waiting, WatchedJob, WatchedRank

Simulate = Callable[[Scenario], Totals]

_LEAST_BATCHES = 400
_ROUNDS = 25  # of the workers, in the scenario's epoch
_SPREADS = (0.25, 0.5, 1.0, 2.0)  # of a batch's cost
_NOTABLE_IDLING = 0.05  # with even costs, a worker of a starved loop never idles
_NOTABLE_READING = 0.05
_ALIKE = 0.5  # a rank that waits this much of the slowest one's waiting is taken to be like it
_LEAST_CORES = 0.5  # that the scheduler gives a job beside others
_LEAST_STREAMS = 2  # one reader alone seldom fills a storage
_MOST_CORRECTION = 2.0  # of a worker's costs. A model that is further off lacks the real limit.


def _cores_left(job: WatchedJob, alike: list[WatchedRank]) -> float:
    """For these ranks, beside other programs and the job's other ranks."""
    found, cores = job.interference, job.host.cores
    if found.is_crowded(cores):
        cores = min(cores, max(found.usable_cores - found.foreign_cores, found.own_cores))
    others = [rank.usage for rank in job.ranks if rank not in alike]
    cores -= sum((usage.process_cpu_s + usage.worker_cpu_s) / usage.span_s for usage in others)
    return round(max(cores, min(_LEAST_CORES, job.host.cores)), 2)


def _as_seen(job: WatchedJob, rank: WatchedRank, waiting: Waiting) -> Scenario:
    usage, shares, workers = rank.steady_usage, rank.steady_shares, rank.busy_workers
    period_s = usage.span_s / usage.batches
    alike = [each for each in job.ranks if (each.wait_share or 0.0) >= _ALIKE * waiting.share]
    receive_cpu_s = waiting.receive_cpu_share * period_s
    step_s = period_s * (1 - job.lost_share(waiting))
    step_cpu_s = max(0.0, usage.process_cpu_s / usage.batches - receive_cpu_s)
    readers = max(_LEAST_STREAMS, workers * len(alike))
    storage = Storage(name="as watched", streams=readers) if shares.get("reading", 0) > _NOTABLE_READING else Storage()
    # The worker's side of the handshake holds the receiver up too. It also waits for the GIL while the worker loads.
    answer_cpu_s = usage.sharer_cpu_s / usage.batches
    busy_s = 0.0 if rank.has_receiver else max(0.0, waiting.receive_share * period_s - receive_cpu_s - answer_cpu_s)
    cpu_s = max(0.0, usage.worker_cpu_s / usage.batches - answer_cpu_s)
    computing_s = shares.get("computing", 0.0) * workers * period_s
    return Scenario(name=f"process {job.pid}").edit(
        data={
            "samples": max(_LEAST_BATCHES, _ROUNDS * workers) * len(alike),
            "sample_cpu": Cost(mean=cpu_s),
            "sample_wait": Cost(mean=shares.get("reading", 0.0) * workers * period_s),
            "sample_time": Cost(mean=shares.get("blocked", 0.0) * workers * period_s),
            "threads": max(1.0, float(round(cpu_s / computing_s))) if computing_s > period_s / 2 else 1.0,
            "worker_memory": float(rank.worker_bytes),
        },
        loader={"num_workers": workers, "pin_memory": rank.has_receiver, "start_method": rank.start_method},
        trainer={
            "step_time": Cost(mean=step_s),
            "step_cpu": Cost(mean=step_cpu_s),
            "step_threads": min(max(1.0, step_cpu_s / step_s), max(1.0, job.host.cores)) if step_s else 1.0,
            "ranks": len(alike),
            "process_memory": float(rank.loop_bytes),
        },
        machine={
            "cores": _cores_left(job, alike),
            "threads_per_core": job.host.threads_per_core,
            "memory": float(job.host.memory_bytes),
            "cache": "warm",
            "storage": storage,
            "handover": Handover(receive=Price(batch=receive_cpu_s + answer_cpu_s), busy=Price(batch=busy_s)),
        },
    )


def _with_costs(scenario: Scenario, factor: float, spread: float) -> Scenario:
    costs = {name: getattr(scenario.data, name) for name in ("sample_cpu", "sample_wait", "sample_time")}
    return scenario.edit(
        data={name: Cost(mean=cost.mean * factor, spread=spread) for name, cost in costs.items() if cost.mean}
    )


def _assumptions(job: WatchedJob, scenario: Scenario) -> list[str]:
    notes = [
        f"Rough: fitted to {format_seconds(job.span_s)} of a job that was seen from outside. Assumed: a batch is one "
        "sample, the epoch's length, prefetch_factor=2, and a dataset that splits its samples among the workers."
    ]
    if streams := scenario.machine.storage.streams:
        notes.append(f"Assumed: the storage serves {streams:g} readers at full speed, and no more.")
    if scenario.machine.cores != round(job.host.cores, 2):
        notes.append(f"Its cores are those of the job's {job.host.cores:g} that other processes left free.")
    return notes


def fit_watched(job: WatchedJob, waiting: Waiting, is_starved: bool, simulate: Simulate) -> Scenario:
    """Of the rank that waits most. It must have had batches while its workers stayed the same."""
    rank = job.slowest
    seen, observed_s = _as_seen(job, rank, waiting), rank.steady_usage.span_s / rank.steady_usage.batches

    def period_s(scenario: Scenario) -> float:
        totals = simulate(scenario)
        return float((totals.total_s - totals.first_lost_s.sum()) / totals.batches.sum())

    scenario, spread = seen, 0.0
    do_workers_idle = rank.steady_shares.get("idle", 0.0) > _NOTABLE_IDLING
    # Otherwise the waiting tells nothing about their costs.
    are_workers_late = is_starved and not (do_workers_idle and waiting.receive_share > waiting.steady_share / 2)
    if are_workers_late and do_workers_idle:
        spread = min((0.0, *_SPREADS), key=lambda each: abs(period_s(_with_costs(seen, 1.0, each)) - observed_s))
        scenario = _with_costs(seen, 1.0, spread)
    # What the counters miss, such as a late wake-up, makes each batch dearer.
    if are_workers_late and (factor := observed_s / period_s(scenario)) < _MOST_CORRECTION:
        scenario = _with_costs(seen, factor, spread)
    origin = Origin(
        source=f"simloader top {job.pid}",
        device="host",
        ranks=scenario.trainer.ranks,
        workers=(rank.busy_workers * scenario.trainer.ranks,),
        start_methods=(rank.start_method,),
        observed_s=observed_s * rank.steady_usage.batches,
        replayed_s=period_s(scenario) * rank.steady_usage.batches,
        notes=tuple(_assumptions(job, scenario)),
    )
    return scenario.but(origin=origin)
