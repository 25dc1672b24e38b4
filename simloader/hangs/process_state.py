"""What a process is doing, seen from outside: its stacks, its counters and the call that it is in."""

import json
import linecache
import os
import platform
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from simloader.capture.system import heartbeat, sample_at_hand
from simloader.capture.system.failure_facts import is_users_file
from simloader.capture.system.vitals import read_text
from simloader.hangs.hang_report import Call, Frame, ProcessSnapshot, State
from simloader.hangs.process_counters import is_computing_between, is_ours, read_counters, thread_state
from simloader.hangs.wait_channels import Wait, wait_in

_WATCH_S = 0.6  # many ticks of the kernel's CPU accounting
_STACK_POLL_S = 0.05
_STACK_POLLS = 20
_IDLE_WAKEUPS = 5  # the timeouts of a process that only waits wake it no more often while it is watched
_IDLE_READ_BYTES = 512  # a worker that looks for its next task reads a few bytes too
_MOST_FRAMES = 4
_MOST_SOURCE_CHARACTERS = 160
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_SYSCALL_NUMBERS: dict[str, dict[Call, tuple[int, ...]]] = {
    "x86_64": {"read": (0, 17, 19, 295, 45, 47), "open": (2, 4, 257, 262), "lock": (202,), "sleep": (35, 230)},
    "aarch64": {"read": (63, 67, 65, 69, 207, 212), "open": (56, 79), "lock": (98,), "sleep": (101, 115)},
}
_CALLS = _SYSCALL_NUMBERS.get(platform.machine(), {})
_EPOLL_NUMBERS = {"x86_64": ("232", "281"), "aarch64": ("22",)}.get(platform.machine(), ())
_NO_TIMEOUT = "ffffffff"  # how -1 ends
_CALL_OF_WAIT: dict[Wait, Call] = {"lock": "lock", "sleep": "sleep", "pipe": "read", "open": "open"}
_FUTEX_PRIVATE = 128


@dataclass
class ProcessState:
    card: heartbeat.Card
    state: State = "dead"
    # The fetching thread's frames, innermost first, and those of the other threads
    frames: list[Frame] = field(default_factory=list)
    other_stacks: list[list[Frame]] = field(default_factory=list)
    call: Call = "unknown"
    read_target: str = ""
    read_bytes_per_s: float = 0.0
    read_bytes: int = 0
    wakeups: int = 0
    # None where nothing counted them
    fetches: int | None = None
    first_fetch_s: float = 0.0
    indices: str = ""
    sample: str = ""  # among those, in words
    error: str = ""  # that it is handling
    native_threads: int = 0  # that Python did not start
    parents_threads: list[str] = field(default_factory=list)  # by the names that the kernel has for them

    @property
    def own_frames(self) -> list[Frame]:
        return [frame for frame in self.frames if is_users_file(frame.file, tuple(self.card.libraries))]

    @property
    def is_progressing(self) -> bool:
        return self.state == "computing" or self.read_bytes_per_s > 0 or self.wakeups > _IDLE_WAKEUPS

    @property
    def has_delivered(self) -> bool:
        """A worker's feeder thread starts with its first batch."""
        has_feeder = any(frame.function == "_feed" for stack in self.other_stacks for frame in stack)
        return has_feeder if self.fetches is None else self.fetches > 0

    def snapshot(self) -> ProcessSnapshot:
        return ProcessSnapshot(
            worker=self.card.worker if self.card.worker >= 0 else None,
            state=self.state,
            call=self.call,
            is_in_event_loop=any(frame.is_in("asyncio/base_events.py") for frame in self.frames),
            read_target=self.read_target,
            read_bytes_per_s=self.read_bytes_per_s,
            indices=self.indices.strip('[]"'),
            has_more_indices=bool(self.indices) and not self.indices.endswith(("]", '"')),
            frames=tuple(self.own_frames[:_MOST_FRAMES][::-1] or self.frames[:1]),
        )


def read_card(path: Path) -> heartbeat.Card | None:
    try:
        return heartbeat.Card(*json.loads(path.read_text()))
    except (OSError, ValueError):
        return None


def _call_of(pid: int, task: int) -> tuple[Call, str]:
    """The kind of system call that a thread waits in, and the file that it reads."""
    state = thread_state(f"/proc/{pid}/task/{task}")
    if state in ("T", "t"):
        return "stopped", ""
    words = read_text(f"/proc/{pid}/task/{task}/syscall").split()
    call = next((kind for kind, numbers in _CALLS.items() if words and words[0] in map(str, numbers)), None)
    if call == "read":
        with suppress(OSError):
            return call, str(Path(f"/proc/{pid}/fd/{int(words[1], 16)}").readlink())
    if call == "lock" and not int(words[2], 16) & _FUTEX_PRIVATE:
        return "shared lock", ""
    if call:
        return call, ""
    if words and words[0] in _EPOLL_NUMBERS and not words[4].endswith(_NO_TIMEOUT):
        return "sleep", ""  # an event loop with a timer, such as a pause before a retry
    if state == "D":
        return "read", ""
    return _CALL_OF_WAIT.get(wait_in(read_text(f"/proc/{pid}/task/{task}/wchan")), "unknown"), ""


def _find_call(process: ProcessState) -> None:
    """A read by any thread counts: the fetching one may be waiting for it."""
    pid = process.card.pid
    process.call, process.read_target = _call_of(pid, pid)
    # The loop's process also has threads that always listen to a socket, such as a logger's.
    unrelated = ("pipe:",) if process.card.worker >= 0 else ("pipe:", "socket:")
    with suppress(psutil.Error):
        for thread in psutil.Process(pid).threads():
            if process.call not in ("read", "open") and not is_ours(thread.id, f"/proc/{pid}/task/{thread.id}"):
                call, target = _call_of(pid, thread.id)
                if call in ("read", "open") and not target.startswith(unrelated):
                    process.call, process.read_target = call, target


def _find_threads(process: ProcessState) -> None:
    with suppress(psutil.Error):
        own = psutil.Process(process.card.pid)
        process.native_threads = own.num_threads() - len(process.other_stacks) - 1
        if process.card.lost_native_threads:
            tasks = Path(f"/proc/{own.ppid()}/task").glob("*/comm")
            process.parents_threads = sorted(read_text(str(task)).strip() for task in tasks)


def connection_of(pid: int) -> str:
    """The peer of a connection that the process opened. A fork also hands on those of DDP and of loggers."""
    with suppress(psutil.Error, AttributeError):
        process = psutil.Process(pid)
        inherited = {(each.laddr, each.raddr) for each in psutil.Process(process.ppid()).net_connections("tcp")}
        for connection in process.net_connections("tcp"):
            if connection.raddr and (connection.laddr, connection.raddr) not in inherited:
                return f"{connection.raddr[0]}:{connection.raddr[1]}"
    return ""


def _frame(file: str, line: int, function: str) -> Frame:
    return Frame(file, line, function, linecache.getline(file, line).strip()[:_MOST_SOURCE_CHARACTERS])


def _read_stacks(process: ProcessState, text: str) -> None:
    with suppress(ValueError):
        process.sample, process.error = json.loads(text.partition(sample_at_hand.MARK)[2].partition("\n")[0])
    text = _ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), text)
    stacks = [
        [_frame(file, int(line), function) for file, line, function in _FRAME.findall(part)]
        for part in re.split(r"(?m)^(?:Current thread|Thread) 0x", text)[1:]
    ]
    loading = [stack for stack in stacks if any(frame.is_in("/worker.py", "/dataloader.py") for frame in stack)]
    if stacks:
        fetching = (loading or stacks)[-1]
        process.other_stacks = [stack for stack in stacks if stack is not fetching]
        # Below a forked worker's own frames lie those that its parent had.
        ends = [number for number, frame in enumerate(fetching) if frame.function == "_worker_loop"]
        process.frames = fetching[: ends[0] + 1] if ends else fetching


def _read_progress(process: ProcessState, stem: Path) -> None:
    with suppress(OSError):
        content = stem.with_suffix(".board").read_bytes()
        process.fetches, process.first_fetch_s, indices = heartbeat.WORKER_SLOT.unpack_from(content)
        process.indices = indices.rstrip(b"\0").decode(errors="replace")


def _state_of(process: ProcessState, is_computing: bool) -> State:
    frames = process.frames
    if len(frames) > 1 and frames[-1].function == "_worker_loop" and frames[-2].is_in("multiprocessing/queues.py"):
        return "idle"
    if is_computing:
        return "computing"
    if frames and frames[0].is_in("/socket.py", "/ssl.py", "/selectors.py") and process.card.worker >= 0:
        if peer := connection_of(process.card.pid):
            process.call, process.read_target = "read", peer
    elif process.read_target.startswith("socket:"):
        process.read_target = connection_of(process.card.pid) or "a socket"
    return "reading" if process.call in ("read", "open") or process.read_bytes_per_s > 0 else "blocked"


def observe(cards: dict[Path, heartbeat.Card]) -> list[ProcessState]:
    """Watch the processes for a moment, then ask for their stacks. `cards` has each one's stem."""
    processes = {stem: ProcessState(card) for stem, card in cards.items()}
    before = {stem: read_counters(card.pid) for stem, card in cards.items()}
    began_s = time.monotonic()
    time.sleep(_WATCH_S)
    alive: dict[Path, tuple[int, bool]] = {}
    for stem, process in processes.items():
        if process.card.worker >= 0:  # The loop's board has another layout.
            _read_progress(process, stem)
        if (first := before[stem]) and (last := read_counters(process.card.pid)):
            elapsed_s = time.monotonic() - began_s
            read_bytes = last.read_bytes - first.read_bytes
            process.read_bytes_per_s = read_bytes / elapsed_s if read_bytes > _IDLE_READ_BYTES else 0.0
            process.read_bytes, process.wakeups = last.read_bytes, last.wakeups - first.wakeups
            _find_call(process)
            with suppress(OSError):
                alive[stem] = (stem.with_suffix(".stack").stat().st_size, is_computing_between(first, last, elapsed_s))
                if heartbeat.STACK_SIGNAL is not None:
                    os.kill(process.card.pid, heartbeat.STACK_SIGNAL)
    for _ in range(_STACK_POLLS):
        time.sleep(_STACK_POLL_S)
        texts = {stem: read_text(f"{stem}.stack")[old_bytes:] for stem, (old_bytes, _) in alive.items()}
        if all(texts.values()):
            break
    time.sleep(_STACK_POLL_S)  # for the last stack to be written whole
    for stem, (old_bytes, is_computing) in alive.items():
        _read_stacks(processes[stem], read_text(f"{stem}.stack")[old_bytes:])
        _find_threads(processes[stem])
        processes[stem].state = _state_of(processes[stem], is_computing)
    return list(processes.values())
