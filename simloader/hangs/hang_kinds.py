"""A hang as a finding: what each process was doing, and the cause that this shows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.findings import Finding

# An idle worker has no task.
State = Literal["computing", "reading", "blocked", "idle", "dead"]
Call = Literal["read", "open", "lock", "shared lock", "sleep", "stopped", "unknown"]
_MOST_THREAD_NAMES = 3
_BLOCKED = {
    "lock": "blocked on a lock",
    "shared lock": "blocked on a lock between processes",
    "sleep": "blocked in a sleep",
}
_RAISE_THE_LIMIT = "If single batches really take this long, raise --hang-after."
_OUT_OF_ORDER = "in_order=False lets finished batches pass, and a larger prefetch_factor covers longer delays."


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str

    def is_in(self, *endings: str) -> bool:
        return self.file.replace(os.sep, "/").endswith(endings)


@dataclass(frozen=True)
class ProcessSnapshot:
    worker: int | None  # None for the loop's own process
    state: State
    call: Call
    is_in_event_loop: bool
    read_target: str
    read_bytes_per_s: float
    indices: str  # of the samples under way
    has_more_indices: bool
    frames: tuple[Frame, ...]  # the user's own, outermost first


@dataclass(frozen=True)
class UnknownCause(Finding):
    CODE = "hang"

    @property
    def sentence(self) -> str:
        return f"The cause cannot be told from outside; start from these lines. {_RAISE_THE_LIMIT}"


@dataclass(frozen=True)
class WorkersNotStarted(Finding):
    CODE = "hang"
    unstarted: int
    num_workers: int

    @property
    def sentence(self) -> str:
        return (
            f"{plural(self.unstarted, 'worker')} of {self.num_workers} did not get as far as loading. Workers that "
            f"are not forked first import your script and unpickle the dataset. {_RAISE_THE_LIMIT}"
        )


@dataclass(frozen=True)
class LateWorkers(Finding):
    CODE = "hang"
    workers: tuple[int, ...]
    idle_workers: tuple[int, ...]

    @property
    def sentence(self) -> str:
        held_up = _held_up(self.idle_workers)
        return f"The loop waits for {_name(self.workers)}. {held_up} {_OUT_OF_ORDER} {_RAISE_THE_LIMIT}"


@dataclass(frozen=True)
class MainProcessStuck(Finding):
    CODE = "hang"

    @property
    def sentence(self) -> str:
        return (
            "No worker has anything to do, so the delay is in the main process: look at the sampler, and at pin_memory."
        )


@dataclass(frozen=True)
class HangAfterFork(Finding):
    CODE = "hang-after-fork"
    workers: tuple[int, ...]  # empty where the loop itself was forked


@dataclass(frozen=True)
class PoolLostAtFork(HangAfterFork):
    lost_threads: tuple[str, ...]

    @property
    def sentence(self) -> str:
        threads = self.lost_threads
        names = [*threads[:_MOST_THREAD_NAMES], "..."] if len(threads) > _MOST_THREAD_NAMES else threads
        return _after_fork(
            self,
            f"on a thread pool or an event loop. The parent had {plural(len(threads), 'thread')} for such work at the "
            f"fork ({', '.join(names)}), and no thread survives a fork",
        )


@dataclass(frozen=True)
class NativePoolLostAtFork(HangAfterFork):
    library: str  # that the workers wait in, if it can be told
    lost_threads: tuple[str, ...]

    @property
    def sentence(self) -> str:
        names = list(dict.fromkeys(self.lost_threads))[:_MOST_THREAD_NAMES]
        threads = f"its threads ({', '.join(names)})" if names else "native threads"
        return (
            f"It is stuck after the fork: {_with_verb(self.workers, 'waits', 'wait')} inside "
            f"{self.library or 'a native library'}, using no CPU. The parent had started {threads}, and no thread "
            "survives a fork. Start workers with multiprocessing_context='spawn', or do not use that library before "
            "the workers start."
        )


@dataclass(frozen=True)
class LockHeldAtFork(HangAfterFork):
    lock: str

    @property
    def sentence(self) -> str:
        return _after_fork(
            self, f"on the lock `{self.lock}`. It was held at the fork, and nothing in the new process can release it"
        )


@dataclass(frozen=True)
class LockOwnerLostAtFork(HangAfterFork):
    lost_thread: str

    @property
    def sentence(self) -> str:
        return _after_fork(
            self,
            f"on a lock that none of its own threads is working under. The parent's thread {self.lost_thread} may "
            "have held it at the fork, and no thread survives a fork",
        )


@dataclass(frozen=True)
class SkippingToShard(Finding):
    """Each worker reads and discards the samples that come before its own."""

    CODE = "slow-start"
    early_workers: tuple[int, ...]
    first_batch_s: tuple[float, ...]  # of each early worker; 0 where it is unknown
    late_workers: tuple[int, ...]
    elapsed_s: float

    @property
    def sentence(self) -> str:
        times = zip(self.early_workers, self.first_batch_s, strict=True)
        timed = ", ".join(f"worker {worker} took {format_seconds(time_s)}" for worker, time_s in times if time_s)
        early = timed or f"{_name(self.early_workers)} delivered"
        return (
            f"It is busy, not stuck. The time to a first batch grows with the worker's number: {early}, and "
            f"{_with_verb(self.late_workers, 'has', 'have')} none after {format_seconds(self.elapsed_s)}. That is "
            "what reading and discarding all samples before a worker's share looks like (islice does so). Seek to the "
            "share instead: index or slice the data from its start."
        )


@dataclass(frozen=True)
class SlowRead(Finding):
    CODE = "slow-read"
    workers: tuple[int, ...]  # empty where the loop itself reads
    target: str  # empty unless there is one reader, and its file or peer is known
    idle_workers: tuple[int, ...]

    @property
    def sentence(self) -> str:
        read = f"a slow read of {self.target}" if self.target else "a slow read"
        cause = f"It is not a deadlock: {_with_verb(self.workers, 'is', 'are')} in {read}."
        fix = "Move the data to faster storage or cache it, or read less at once (memory-map large files)."
        if self.idle_workers:
            return f"{cause} {_held_up(self.idle_workers)} {fix} {_OUT_OF_ORDER}"
        return f"{cause} {fix}"


@dataclass(frozen=True)
class Hang(Finding):
    waited_s: float
    cause: Finding
    processes: tuple[ProcessSnapshot, ...]

    @property
    def code(self) -> str:
        return self.cause.code

    @property
    def sentence(self) -> str:
        lines = [f"No batch came for {format_seconds(self.waited_s)}. {self.cause.sentence}"]
        # Neighbours that do the same share a row.
        for activity, alike in groupby(self.processes, _activity):
            lines.append(f"  {_name([each.worker for each in alike if each.worker is not None])}: {activity}")
        return "\n".join(lines)


@dataclass(frozen=True)
class UnevenRanks(Finding):
    CODE = "uneven-ranks"
    short_rank: int
    short_batches: int
    long_rank: int
    long_batches: int  # so far
    stuck_s: float | None = None  # for which no rank has asked for a batch, where that was seen

    @property
    def sentence(self) -> str:
        long, still_s = f"rank {self.long_rank}", self.stuck_s
        effect = f"Unless the loop runs under DDP's join(), {long} then waits for good in its next all-reduce."
        if still_s is not None:
            effect = (
                f"No rank has asked for a batch for {format_seconds(still_s)}: {long} most likely waits in an "
                f"all-reduce that rank {self.short_rank} will never join."
            )
        return (
            f"Rank {self.short_rank} ran out after {plural(self.short_batches, 'batch')}, while {long} went on to "
            f"{self.long_batches:,}. {effect} Give all ranks the same number of batches: shards that divide evenly, or "
            "a fixed number of steps from a stream that repeats."
        )


@dataclass(frozen=True)
class WatchedHang(Finding):
    """A hang in a recorded program, and whose it is. The wait began at `since_s` on the monotonic clock."""

    hang: Hang | UnevenRanks
    pid: int
    loader: int
    rank: int
    since_s: float

    @property
    def code(self) -> str:
        return self.hang.code

    @property
    def sentence(self) -> str:
        names_rank = self.rank and isinstance(self.hang, Hang)
        return f"Rank {self.rank}: {self.hang.sentence}" if names_rank else self.hang.sentence


def _name(workers: Sequence[int]) -> str:
    if not workers:
        return "the loop"
    if len(workers) == 1:
        return f"worker {workers[0]}"
    is_range = len(workers) > 2 and workers[-1] - workers[0] == len(workers) - 1
    return f"workers {workers[0]} to {workers[-1]}" if is_range else f"workers {', '.join(map(str, workers))}"


def _with_verb(workers: Sequence[int], singular: str, several: str) -> str:
    return f"{_name(workers)} {several if len(workers) > 1 else singular}"


def _state(process: ProcessSnapshot) -> str:
    if process.call == "stopped":
        return "blocked, stopped by a signal"
    if process.state == "blocked":
        return "blocked in an event loop" if process.is_in_event_loop else _BLOCKED.get(process.call, "blocked")
    if process.state == "reading":
        reading = f"reading {process.read_target}".rstrip()
        if process.read_bytes_per_s:
            return f"{reading} at {format_bytes(process.read_bytes_per_s)}/s"
        return f"{reading}, and no data arrives"
    return process.state


def _activity(process: ProcessSnapshot) -> str:
    if process.state == "idle":
        return "idle, all its batches finished"
    if process.state == "dead":
        return "dead, or ended with its data"
    text = _state(process)
    if process.indices:
        text += f", on samples {process.indices}{'...' if process.has_more_indices else ''}"
    for frame in process.frames:
        text += f'\n    File "{frame.file}", line {frame.line}, in {frame.function}'
        if frame.source:
            text += f"\n      {frame.source}"
    return text


def _held_up(idle_workers: Sequence[int]) -> str:
    return f"Batches come in order, so that holds up the finished batches of {_name(idle_workers)}."


def _after_fork(finding: HangAfterFork, evidence: str) -> str:
    return (
        f"It is stuck after the fork: {_with_verb(finding.workers, 'waits', 'wait')}, using no CPU, {evidence}. "
        "Create pools, locks and event loops in the worker (in __iter__, or on first use in each process), or start "
        "workers with multiprocessing_context='spawn'."
    )
