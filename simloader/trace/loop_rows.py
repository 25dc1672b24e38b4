"""The rows of the loop's own profile. The meter imports this, so it needs the standard library alone."""

from __future__ import annotations

from typing import NamedTuple

PROFILE_FILE = "profile.jsonl"
OWN_FEED = "own feed"  # the `feed` of a LoaderRow whose waits were sampled, as nothing of it could be hooked
NO_LOADER = -1

# What a statement of the loop does
DATA = "data"
STEP = "step"
VALIDATION = "validation"
SAVING = "saving"
LOGGING = "logging"
GARBAGE = "garbage collection"
OTHER = "other"

# When it ran
START_UP = "start-up"
FIRST = "first"  # in the first turns, which warm up
USUAL = "usual"
LONG = "long"  # in a turn that took several usual ones
LAST = "last"  # after the last batch
SLOW_VALIDATION = "slow-validation"  # a finding's code


class LoopLine(NamedTuple):
    """A statement's time in one phase."""

    kind: str
    call: str
    file: str
    line: int
    phase: str
    loader: int  # whose epoch was under way
    time_s: float
    gil_s: float  # in which Python code or a call that keeps the GIL ran, so no device was waited for


class StageTime(NamedTuple):
    name: str
    file: str
    line: int
    time_s: float
    cpu_s: float


class FeedTime(NamedTuple):
    """The loop's time inside one feed."""

    loader: int
    call: str
    file: str
    line: int
    time_s: float
    queue_s: float  # blocked until another thread or process had a batch
    gil_s: float
    libraries: tuple[str, ...]  # the known ones that it ran through
    stages: tuple[StageTime, ...]


class LoopRow(NamedTuple):
    """Sums since sampling began, so only the latest counts."""

    first_s: float
    moment_s: float
    lines: tuple[LoopLine, ...]
    feeds: tuple[FeedTime, ...] = ()
    saw_model: bool = False
    is_final: bool = False
    is_stopped: bool = False  # by simloader, in a trial


class PauseRow(NamedTuple):
    """A stretch of a long turn that was neither loading nor the step."""

    start_s: float
    end_s: float
    kind: str
    file: str
    line: int


class ProducerRow(NamedTuple):
    """Threads that run one function and put their results in a queue, or one such process, over a stretch of time."""

    start_s: float
    end_s: float
    function: str
    is_thread: bool
    alive_s: float  # summed over them, as the rest is
    queued_s: float  # for a core
    cpu_s: float
    stages: tuple[StageTime, ...]  # of the time in which they were not blocked at a queue
