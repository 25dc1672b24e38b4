"""What was seen of a running job from outside, over a few seconds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from simloader.trace.interference import Interference
from simloader.trace.recording import Host
from simloader.trace.rows import VitalsRow

# A worker is computing (or queueing for a core), reading, blocked (on a lock or in a sleep) or idle. A loop is
# computing, waiting for data or blocked. Either is `asleep` where the reason cannot be seen.
State = Literal["computing", "reading", "blocked", "idle", "waiting", "asleep", "stopped", "absent"]


class Lane(NamedTuple):
    """A loop or a worker over time. A worker that replaces one of an earlier epoch goes on in its lane."""

    pid: int
    states: list[State]  # at each look
    shares: dict[State, float]  # of the time in which it was there


class Usage(NamedTuple):
    """What a rank used in a span of time. The feeders send batches, and the sharers pass on their shared memory."""

    span_s: float = 0.0
    tasks: float = 0.0  # writes by which the loop's process sent indices
    results: float = 0.0  # writes by which the workers sent batches: one or two for each
    process_cpu_s: float = 0.0  # of the loop's process
    loop_cpu_s: float = 0.0  # of its main thread, as are the next five
    loop_queued_s: float = 0.0
    loop_turns: float = 0.0
    loop_sleeps: float = 0.0
    loop_reads: float = 0.0
    loop_read_bytes: float = 0.0
    receiver_cpu_s: float = 0.0  # of the pin thread, or another that takes the batches in the loop's place
    receiver_reads: float = 0.0
    worker_cpu_s: float = 0.0  # with the programs that they run
    worker_queued_s: float = 0.0
    worker_turns: float = 0.0
    feeder_cpu_s: float = 0.0
    sharer_cpu_s: float = 0.0
    read_bytes: float = 0.0  # from files, by the workers or else by the loop
    disk_bytes: float = 0.0  # that were not in the page cache

    @property
    def batches(self) -> float:
        """Either count may be too high, but seldom both."""
        return min(self.tasks, self.results) or self.results


class Waiting(NamedTuple):
    """Shares of the time. Start-up and receiving are separate parts of `share`."""

    share: float
    startup_share: float = 0.0
    receive_share: float = 0.0
    receive_cpu_share: float = 0.0  # the part of receiving that was on a core

    @property
    def steady_share(self) -> float:
        """Of the time after start-up."""
        return (self.share - self.startup_share) / (1 - self.startup_share) if self.startup_share < 1 else 0.0


# Why the waiting cannot be told
Unseen = Literal["no workers", "hidden", "other thread", "no counters", "unclear"]


@dataclass(frozen=True)
class WatchedRank:
    rank: int
    loop: Lane
    workers: list[Lane]  # of the loaders that were at work
    waiting: Waiting | Unseen
    usage: Usage
    # Over the part of the time in which no worker started or ended
    steady_usage: Usage = field(default_factory=Usage)
    steady_shares: dict[State, float] = field(default_factory=dict)  # of the busy workers' time
    busy_workers: int = 0  # those of `workers` that had anything to do
    resting_workers: int = 0  # of other loaders
    began_together: bool = True  # or else `workers` may be those of several loaders
    launches: int = 0  # of new workers
    since_batch_s: float | None = None  # None where batches cannot be counted
    has_receiver: bool = False
    start_method: str = "fork"
    loop_bytes: int = 0
    worker_bytes: int = 0  # that one worker does not share

    @property
    def are_batches_counted(self) -> bool:
        """A worker that ends takes its last counts along."""
        return self.steady_usage.span_s == self.usage.span_s

    @property
    def wait_share(self) -> float | None:
        return self.waiting.share if isinstance(self.waiting, Waiting) else None


class GpuUse(NamedTuple):
    number: int
    busy_share: float | None  # of the time in which any kernel ran. A partitioned GPU does not tell.
    memory_bytes: int
    is_jobs: bool  # in a container, the driver's process ids are not the job's


@dataclass(frozen=True)
class WatchedJob:
    pid: int
    command: list[str]
    span_s: float
    ranks: list[WatchedRank]
    host: Host
    interference: Interference
    # Of the whole job since the watch began, in `private_bytes`
    memory: list[VitalsRow] = field(default_factory=list)
    uses_cuda: bool = False
    gpus: list[GpuUse] = field(default_factory=list)
    has_ended: bool = False

    @property
    def slowest(self) -> WatchedRank:
        """The rank that waits most, since the others wait for it."""
        return max(self.ranks, key=lambda rank: -1.0 if rank.wait_share is None else rank.wait_share)

    @property
    def gpu_busy_share(self) -> float | None:
        """Of the least busy of the job's own GPUs."""
        return min((gpu.busy_share for gpu in self.gpus if gpu.is_jobs and gpu.busy_share is not None), default=None)

    def lost_share(self, waiting: Waiting) -> float:
        """A wait costs nothing while the GPU has queued work."""
        return min(waiting.steady_share, 1 - (self.gpu_busy_share or 0.0))
