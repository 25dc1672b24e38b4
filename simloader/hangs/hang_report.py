"""The report of a hang: its cause, and what each process was doing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from simloader.scenario.units import format_bytes, format_seconds
from simloader.trace.findings import Finding, Note

# An idle worker has no task.
State = Literal["computing", "reading", "blocked", "idle", "dead"]
Call = Literal["read", "open", "lock", "shared lock", "sleep", "stopped", "unknown"]
_BLOCKED = {
    "lock": "blocked on a lock",
    "shared lock": "blocked on a lock between processes",
    "sleep": "blocked in a sleep",
}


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
class HangAfterFork(Note):
    """A cause that spawned workers would not meet."""

    CODE = "hang-after-fork"
    code: str = CODE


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
            lines.append(f"  {name_workers([each.worker for each in alike if each.worker is not None])}: {activity}")
        return "\n".join(lines)


@dataclass(frozen=True)
class WatchedHang(Finding):
    """A hang in a recorded program, and whose it is. The wait began at `since_s` on the monotonic clock."""

    hang: Finding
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


def name_workers(workers: Sequence[int]) -> str:
    if not workers:
        return "the loop"
    if len(workers) == 1:
        return f"worker {workers[0]}"
    is_range = len(workers) > 2 and workers[-1] - workers[0] == len(workers) - 1
    return f"workers {workers[0]} to {workers[-1]}" if is_range else f"workers {', '.join(map(str, workers))}"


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
