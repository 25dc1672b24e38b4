"""The rows of a recording. The recorder imports this, so it needs the standard library alone.

    recording.json                              the format and its version
    LAUNCH/launch.jsonl                         one for each `record` command: LaunchRow, ReportRow, ExitRow
    LAUNCH/HOST-PID/loaders.jsonl               one for each training process: LoaderRow
    LAUNCH/HOST-PID/N-loop[.old].jsonl          the loop's side of its Nth loader
    LAUNCH/HOST-PID/N-workerK[.old].jsonl       a worker's side, over all epochs

A line is a JSON array: the row's tag, then its fields. Moments are on the writing host's monotonic clock.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

FORMAT = "simloader-recording"
VERSION = 1
MANIFEST = "recording.json"
LAUNCH_FILE = "launch.jsonl"
LOADERS_FILE = "loaders.jsonl"
NOT_READ = -1.0  # the CPU times and queueing of a TurnRow, at most batches of a quick loop


class LaunchRow(NamedTuple):
    command: str
    host: str
    pid: int
    job: str
    cores: float
    memory_bytes: int
    shm_bytes: int | None


class ReportRow(NamedTuple):
    """What the watchdog found. `since_s` is when the wait began, if it is about a wait."""

    code: str
    message: str
    pid: int = 0
    loader: int = -1
    since_s: float = 0.0


class ExitRow(NamedTuple):
    status: int


class LoaderRow(NamedTuple):
    number: int
    dataset: str
    site: str  # the user's line that first iterated it
    settings: dict[str, Any]
    is_iterable: bool
    samples: int | None  # in an epoch on this rank
    dataset_samples: int | None
    rank: int
    ranks: int
    host: str
    pid: int
    clock_offset_s: float  # the calendar's time less the monotonic clock's
    cores: list[int]  # that the process could use as it began
    system: str


class BeginRow(NamedTuple):
    """iter(loader)"""

    epoch: int
    start_s: float
    launched_s: float
    launch_cpu_s: float
    has_new_workers: bool


class TurnRow(NamedTuple):
    """One batch reaching the loop. It was the `fetch`th of its `worker` in this epoch."""

    epoch: int
    batch: int
    task: int
    worker: int
    fetch: int
    dispatched_s: float
    asked_s: float
    delivered_s: float
    next_cpu_s: float
    receive_s: float  # taking over any batch, during this wait
    # Taking over this batch, perhaps in an earlier wait; zeros where a pin thread did it
    receipt_start_s: float
    receipt_end_s: float
    receipt_cpu_s: float
    # Of the step before this wait
    step_cpu_s: float
    step_queued_s: float
    has_gradients: int


class EndRow(NamedTuple):
    epoch: int
    left_s: float
    end_s: float
    reason: str  # "exhausted", "dropped", "failed" or "stopped"


class TotalsRow(NamedTuple):
    """Sums since the loader's first epoch, which outlast the rows that they count."""

    first_s: float
    moment_s: float
    batches: int
    wait_s: float
    uses_cuda: bool


class FetchRow(NamedTuple):
    """The fields are those of a FetchReading."""

    epoch: int
    worker: int
    number: int
    samples: int
    start_s: float
    end_s: float
    cpu_s: float
    queued_s: float
    transport_s: float
    read_bytes: int
    disk_bytes: int
    process_cpu_s: float
    feeder_cpu_s: float
    between_cpu_s: float
    indices: list[int | str] | str  # text is a range, "FIRST..LAST"
    shape: tuple[int, int, int] | None
    digests: list[int]  # of an iterable dataset's samples, in some fetches


class VitalsRow(NamedTuple):
    """A look at one process. Its memory is zero where the system does not tell."""

    worker: int
    pid: int
    moment_s: float
    anonymous_bytes: int
    private_bytes: int  # of the anonymous memory, what it does not share with its parent
    batch_bytes: int  # batches in shared memory that it holds
    free_bytes: int
    shm_free_bytes: int
    busy_threads: int  # the fetching thread and those of C libraries; 0 if too little ran to tell
    cores: list[int]


class FailureRow(NamedTuple):
    """An exception ("raised"), a batch that could not be sent ("unsent") or a worker's death ("died").

    A spawned worker's SIGABRT after the loop had left its loader ("aborted") cost no batch.
    """

    kind: str
    worker: int
    cause: str  # for a death, the exit code
    lines: str  # the user's own frames
    sample: str
    shm_free_bytes: int | None
    shm_bytes: int | None
    open_files_limit: int | None
    oom_kills: int | None  # by the kernel, since the process began


class CutRow(NamedTuple):
    """Begins a file that continues an older one."""

    moment_s: float


TAGS: dict[Any, str] = {
    LaunchRow: "launch",
    ReportRow: "report",
    ExitRow: "exit",
    LoaderRow: "loader",
    BeginRow: "begin",
    TurnRow: "turn",
    EndRow: "end",
    TotalsRow: "totals",
    FetchRow: "fetch",
    VitalsRow: "vitals",
    FailureRow: "failure",
    CutRow: "cut",
}
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def line_of(row: tuple[Any, ...]) -> str:
    return encode([TAGS[type(row)], *row]) + "\n"
