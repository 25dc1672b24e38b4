"""What the probe reads off a real pipeline: plain data, so that fitting needs no torch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from simloader.scenario.schema import Loader
from simloader.trace.recording import RecordedRank

NAP_S = 2e-4  # the step of a "load" pass with several workers


class FetchReading(NamedTuple):
    """One fetch in a worker, or in the loop itself. Moments are on the system's monotonic clock."""

    worker: int
    number: int  # among this worker's fetches
    samples: int
    start_s: float
    end_s: float
    cpu_s: float  # of all threads and child processes, less the hand-over's threads
    queued_s: float  # runnable, but without a core
    transport_s: float  # the hand-over's threads ran or queued meanwhile
    read_bytes: int
    disk_bytes: int
    opens: int
    # CPU that the process had used when the fetch ended
    process_cpu_s: float
    feeder_cpu_s: float
    sharer_cpu_s: float
    between_cpu_s: float  # since the previous fetch, taking the task and posting the result
    # Empty when samples are too quick to time, or are not loaded one by one
    sample_wall_s: list[float]
    sample_cpu_s: list[float]
    # Only on some fetches: tensors, their bytes, and bytes through the pipe
    shape: tuple[int, int, int] | None
    digest: str
    files: list[str]
    problems: list[str]
    yardstick_s: float = 0.0  # what a fixed piece of work took just after it: the core's speed at the time


class Receipt(NamedTuple):
    """The receiver taking one batch over from a worker."""

    worker: int
    start_s: float
    end_s: float
    cpu_s: float


class Turn(NamedTuple):
    """One round of the loop."""

    asked_s: float
    delivered_s: float
    next_cpu_s: float
    free_s: float
    step_s: float
    step_cpu_s: float


@dataclass
class Pass:
    """One short run of a real loader at one setting."""

    loader: Loader
    purpose: str  # "load", "split" (batches of two sizes) or "step" (a step between batches)
    cache: str = "warm"
    round: int = 0
    start_s: float = 0.0
    launched_s: float = 0.0
    launch_cpu_s: float = 0.0
    left_s: float = 0.0  # when the loop was done with it
    end_s: float = 0.0
    workers_cpu_s: float = 0.0
    reached_end: bool = False
    worker_memory_bytes: float = 0.0
    fetches: list[FetchReading] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)


@dataclass(frozen=True)
class StepReading:
    """Timed training steps, after warm-up. On the CPU there is no `device_s`."""

    device: str
    first_s: float
    host_s: list[float]
    host_cpu_s: list[float]
    device_s: list[float]
    synchronizes: bool = True
    copy_rate: float | None = None
    pinned_copy_rate: float | None = None
    pin_rate: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Host:
    """The machine as this job really has it."""

    cores: float
    memory_bytes: int
    shm_bytes: int | None
    system: str
    open_files: int | None = None


@dataclass
class Readings:
    source: str
    host: Host
    loader: Loader
    is_iterable: bool
    samples: int | None = None
    shard_samples: int | None = None
    found_cache: str = "warm"
    distinct_samples: int = 0
    shuffle_cpu_s: float = 0.0  # for each sample
    process_memory_bytes: float = 0.0
    # What a worker that is not forked must repeat, and whether its pickle outgrows the pipe
    import_cpu_s: float | None = None
    import_yardstick_s: float = 0.0
    import_memory_bytes: float = 0.0
    pickle_bytes: int | None = None
    server_preloads: bool = False  # this Python's fork server imports the script once, for all workers
    tracked_objects: int = 0  # by the garbage collector
    fault_times_s: list[float] = field(default_factory=list)  # for a byte of fresh memory, once a round
    measured_s: float = 0.0
    passes: list[Pass] = field(default_factory=list)
    step: StepReading | None = None
    # A short recording of the probe's own, in which silent faults show
    inspection: RecordedRank | None = None
    # The share of their samples that workers were seen to have in common; None if none were compared
    repeated_share: float | None = None
    findings: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
