"""Faults that raise no error, found in what the recorder saw of one loader."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

from simloader.advice.findings.duplicate_data import duplicate_data
from simloader.advice.findings.memory_growth import RankVitals, loop_growth, worker_growth
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import Host, RecordedEpoch, RecordedRank
from simloader.trace.rows import VitalsRow

# The last worker's first batch, against the first worker's
_SLOW_START_FACTOR = 3
_SLOW_START_MARGIN_S = 0.1  # less may be a start-up's noise
_SLOW_START_CORRELATION = 0.9  # of a first batch's cost with the worker's number
_UNORDERED_TURNS = 30  # of one worker, in which another that is merely slow to start would have had one


@dataclass(frozen=True)
class IdleWorkers(Finding):
    CODE = "idle-workers"
    workers: int
    busy: int
    # What an epoch has too few of, where that is known
    epoch_batches: int | None = None
    epoch_shards: int | None = None

    @property
    def sentence(self) -> str:
        reason, fewer = "the dataset has fewer shards than workers", f"at most {plural(self.busy, 'worker')}"
        cure = f"Split the data into more shards (simulate --shards N tries that), or use {fewer}."
        if self.epoch_batches is not None:
            reason, cure = f"an epoch has only {plural(self.epoch_batches, 'batch')}", f"Use {fewer}."
        elif self.epoch_shards is not None:
            reason = f"an epoch has only {plural(self.epoch_shards, 'shard')}"
        idle = self.workers - self.busy
        return f"{idle} of {self.workers} workers never get{'s' if idle == 1 else ''} a batch: {reason}. {cure}"


def _slow_start(seen: RankVitals) -> Iterator[Finding]:
    firsts_s: dict[int, list[float]] = defaultdict(list)
    later_s = [0.0]
    for fetch in (fetch for epoch in seen.rank.epochs for fetch in epoch.fetches):
        cost_s = max(fetch.end_s - fetch.start_s - fetch.queued_s, min(fetch.cpu_s, fetch.end_s - fetch.start_s))
        (later_s if fetch.number else firsts_s[fetch.worker]).append(cost_s)
    if not seen.rank.row.is_iterable or len(firsts_s) < 2:
        return
    numbers = sorted(firsts_s)
    costs_s = [min(firsts_s[number]) for number in numbers]
    # A first fetch that is no dearer than a later refill is only a refill.
    is_slow = costs_s[-1] > _SLOW_START_FACTOR * max(costs_s[0], max(later_s) / 2) + _SLOW_START_MARGIN_S
    if is_slow and np.corrcoef(numbers, costs_s)[0, 1] > _SLOW_START_CORRELATION:
        yield Note(
            f"The time to a first batch grows with the worker's number, from {format_seconds(costs_s[0])} for worker "
            f"{numbers[0]} to {format_seconds(costs_s[-1])} for worker {numbers[-1]}, as it does when "
            "each reads and discards all samples before its share (islice does so). On more data that looks like a "
            "hang. Seek to the share instead.",
            code="slow-start",
        )


def _affinity(seen: RankVitals) -> Iterator[Finding]:
    used = sorted({core for looks in seen.worker_vitals for core in looks[-1].cores})
    workers, job_cores = len({looks[-1].worker for looks in seen.worker_vitals}), len(seen.rank.row.cores)
    if used and len(used) < min(workers, job_cores):
        yield Note(
            f"Every worker is bound to {plural(len(used), 'core')} (number "
            f"{', '.join(map(str, used))}), though the job began with {job_cores}. Unset "
            "OMP_PROC_BIND, KMP_AFFINITY and GOMP_CPU_AFFINITY, or call os.sched_setaffinity in worker_init_fn.",
            code="cpu-affinity",
        )


def _oversubscription(seen: RankVitals) -> Iterator[Finding]:
    counts = [look.busy_threads for looks in seen.worker_vitals for look in looks if look.busy_threads]
    threads = int(median(counts or [1]))
    if threads > 1 and threads * seen.node_workers > seen.host.cores:
        yield Note(
            f"Each worker keeps {threads} threads of a C library busy, so "
            f"with {plural(seen.node_workers, 'worker')} there are {threads * seen.node_workers} on "
            f"{plural(seen.host.cores, 'core')}. Limit the threads before adding workers: set OMP_NUM_THREADS=1 and "
            "OPENBLAS_NUM_THREADS=1, and call cv2.setNumThreads(0) in worker_init_fn.",
            code="thread-oversubscription",
        )


def _duplicates(seen: RankVitals) -> Iterator[Finding]:
    return duplicate_data(seen.rank)


# Weightiest first. These faults belong to the pipeline, so a scenario that is fitted to it keeps them.
_DETECTORS = (_duplicates, loop_growth, worker_growth, _slow_start, _affinity, _oversubscription)


def silent_faults(rank: RecordedRank, host: Host, ranks_per_node: int = 1, samples: int | None = None) -> list[Finding]:
    """`samples` is the length of an epoch, where the recording does not have it."""
    by_process: dict[int, list[VitalsRow]] = defaultdict(list)
    for look in sorted(rank.vitals, key=lambda look: look.moment_s):
        by_process[look.pid].append(look)
    loop = by_process.pop(rank.row.pid, [])
    seen = RankVitals(rank, host, ranks_per_node, samples or rank.row.samples, loop, list(by_process.values()))
    return [finding for detect in _DETECTORS for finding in detect(seen)]


def idle_workers(rank: RecordedRank) -> Iterator[Finding]:
    """Apart from the others, since it belongs to one setting and not to the pipeline."""
    loader, is_iterable = rank.loader, rank.row.is_iterable
    workers, telling = loader.num_workers, [epoch for epoch in rank.epochs if _shows_all_workers(rank, epoch)]
    busy = max((len({turn.worker for turn in epoch.turns}) for epoch in telling), default=workers)
    if busy < workers:
        yield IdleWorkers(workers, busy, None if is_iterable else max(len(epoch.turns) for epoch in telling))


def _shows_all_workers(rank: RecordedRank, epoch: RecordedEpoch) -> bool:
    """In order, no worker has a second turn before all have had one or have run dry."""
    if rank.is_whole(epoch):
        return True
    turns_each = 2 if rank.loader.in_order else _UNORDERED_TURNS
    return (
        rank.row.is_iterable and epoch.begin is not None and any(turn.fetch + 1 >= turns_each for turn in epoch.turns)
    )
