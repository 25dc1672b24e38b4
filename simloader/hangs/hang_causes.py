"""Finds why no batch comes. Each cause is named only on its own evidence; without any, the report is the stacks."""

import json
import re
import time
from itertools import pairwise
from pathlib import Path

from simloader.capture.system.vitals import read_text
from simloader.hangs import hang_kinds as kinds
from simloader.hangs.failure_causes import explain_failure
from simloader.hangs.hang_kinds import Frame
from simloader.hangs.process_state import ProcessState, observe, read_card
from simloader.trace.findings import Finding
from simloader.trace.rows import FailureRow

_POOL_FILES = ("concurrent/futures/_base.py", "multiprocessing/pool.py", "asyncio/base_events.py", "/queue.py")
_POOL_DEPTH = 8  # a wait on a pool has the pool's own code within so many frames
_WAITING_FILES = ("/threading.py", "/selectors.py")
# Threads of multiprocessing and of simloader, which never end a dataset's wait
_SERVICE_FUNCTIONS = ("_feed", "_serve", "_die_with_supervisor", "serve_forked")
_SAMPLER_FILE = "capture/stages/sampler.py"
_SERVING_FILES = ("asyncio/base_events.py", "concurrent/futures/thread.py")
_SKIPPING = re.compile(r"islice|skip", re.IGNORECASE)
_PYTHON_WAIT = re.compile(r"^with |\.(?:acquire|wait|get|join|result)\(")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
_POOL_NAMES = ("rayon", "tokio")  # the thread pools of libraries that are written in Rust
_LATE_RATIO = 3  # to the first worker's first batch: less could be chance
_GROWTH_RATIO = 2  # a worker that skips a share does at least twice the work of one that does not
_JITTER_S = 0.02  # first batches differ by so much through scheduling alone


def unsent_batch(folder: Path, loop_pid: int, loader: int = 0) -> Finding | None:
    for path in sorted(folder.glob(f"{loop_pid}-{loader}-*.failure")):
        if (text := read_text(str(path))).endswith("]"):
            return explain_failure(FailureRow(*json.loads(text)))
    return None


def explain_hang(
    folder: Path, loop_pid: int, waited_s: float, loader: int = 0, launch_s: float = 0.0, workers: int | None = None
) -> kinds.Hang:
    """Of the workers that were launched since `launch_s`, or of the loop where there are none."""
    paths = folder.glob(f"{loop_pid}-{loader}-*.card")
    cards = {path.with_suffix(""): card for path in paths if (card := read_card(path)) and card.started_s >= launch_s}
    unstarted = set(range(workers or 0)) - {card.worker for card in cards.values()}
    if not cards and (card := read_card(folder / f"{loop_pid}.card")):
        cards = {folder / str(loop_pid): card}
    processes = sorted(observe(cards), key=lambda process: process.card.worker)
    cause = unsent_batch(folder, loop_pid, loader)
    if cause is None and workers and unstarted:
        cause = kinds.WorkersNotStarted(len(unstarted), workers)
    return kinds.Hang(waited_s, cause or cause_of_hang(processes), tuple(each.snapshot() for each in processes))


def cause_of_hang(processes: list[ProcessState]) -> Finding:
    busy = [process for process in processes if process.state not in ("idle", "dead")]
    return _after_fork(busy) or _skipping(processes, busy) or _blocking_others(processes, busy) or kinds.UnknownCause()


def _workers(processes: list[ProcessState]) -> tuple[int, ...]:
    return tuple(process.card.worker for process in processes if process.card.worker >= 0)


def _helper_stacks(process: ProcessState) -> list[list[Frame]]:
    """Of the other threads that the dataset or its libraries started in this process."""
    return [
        stack
        for stack in process.other_stacks
        if stack and not any(frame.function in _SERVICE_FUNCTIONS or frame.is_in(_SAMPLER_FILE) for frame in stack)
    ]


def _has_active_thread(process: ProcessState) -> bool:
    """Whether another of its threads is at work, and so may yet end the wait."""
    tops = [stack[0] for stack in _helper_stacks(process)]
    return any(top.function != "_worker" and not top.is_in(*_WAITING_FILES) for top in tops)


def _serves_itself(process: ProcessState) -> bool:
    """Whether it has an event loop's thread or a pool's task under way. Zarr and fsspec restart theirs after a fork."""
    frames = [frame for stack in _helper_stacks(process) for frame in stack]
    return any(frame.function in ("run_forever", "run") and frame.is_in(*_SERVING_FILES) for frame in frames)


def _fork_evidence(process: ProcessState, workers: tuple[int, ...] = ()) -> kinds.HangAfterFork | None:
    card, frames = process.card, process.frames
    if process.state != "blocked" or process.call not in ("lock", "unknown") or process.is_progressing:
        return None
    if not frames or _has_active_thread(process):
        return None
    if frames[0].is_in(*_WAITING_FILES):
        is_in_pool = any(frame.is_in(*_POOL_FILES) for frame in frames[:_POOL_DEPTH])
        is_lost = is_in_pool and card.lost_threads and not _serves_itself(process)
        return kinds.PoolLostAtFork(workers, tuple(card.lost_threads)) if is_lost else None
    if locks := [name for name in card.held_locks if name in frames[0].source]:
        return kinds.LockHeldAtFork(workers, locks[0])
    if process.call == "lock" and card.lost_threads and re.search(r"^with |acquire\(", frames[0].source):
        return kinds.LockOwnerLostAtFork(workers, card.lost_threads[0])
    return _native_pool(process, workers) if process.call == "lock" and card.lost_native_threads > 0 else None


def _native_pool(process: ProcessState, workers: tuple[int, ...]) -> kinds.HangAfterFork | None:
    """A wait on a lock, in a line that takes none of Python's, is a native library's wait for its own threads."""
    top = process.frames[0]
    if _PYTHON_WAIT.search(top.source):
        return None
    library = found[1] if (found := _PACKAGE.search(top.file)) else ""
    pools = (*filter(None, [library.lower()]), *_POOL_NAMES)
    named = tuple(name for name in process.parents_threads if name.lower().startswith(pools))
    # Threads that the worker started itself may yet end the wait, unless the library's own pool is seen in the parent.
    return kinds.NativePoolLostAtFork(workers, library, named) if named or process.native_threads <= 0 else None


def _after_fork(busy: list[ProcessState]) -> kinds.HangAfterFork | None:
    stuck = [process for process in busy if _fork_evidence(process)]
    return _fork_evidence(stuck[0], _workers(stuck)) if stuck else None


def _skipping(processes: list[ProcessState], busy: list[ProcessState]) -> kinds.SkippingToShard | None:
    """The first workers have delivered, and all later ones are still hard at work on their first batch."""
    late = [process for process in busy if not process.has_delivered]
    early = processes[: len(processes) - len(late)]
    if not late or not early or not late[0].card.is_iterable or late != processes[len(early) :]:
        return None
    if not all(process.is_progressing for process in late):
        return None
    elapsed_s = time.monotonic() - late[0].card.started_s
    times_s = tuple(process.first_fetch_s for process in early)
    is_sorted = all(earlier_s <= later_s for earlier_s, later_s in pairwise(times_s))
    rises = is_sorted and elapsed_s > _LATE_RATIO * times_s[0]
    source_skips = any(_SKIPPING.search(frame.source) for frame in late[0].own_frames)
    # One worker that reads no more than the others did is only reading slowly.
    is_slow_read = late[0].state == "reading" and late[0].read_bytes < _GROWTH_RATIO * early[0].read_bytes
    # One late worker after several prompt ones is no progression.
    are_others_prompt = len(early) > 1 and times_s[-1] < _GROWTH_RATIO * times_s[0] + _JITTER_S
    is_straggler = len(late) == 1 and (is_slow_read or are_others_prompt)
    if source_skips or (rises and not is_straggler):
        return kinds.SkippingToShard(_workers(early), times_s, _workers(late), elapsed_s)
    return None


def _blocking_others(processes: list[ProcessState], busy: list[ProcessState]) -> Finding | None:
    idle = _workers([process for process in processes if process.state == "idle"])
    if busy and all(process.state == "reading" for process in busy):
        return kinds.SlowRead(_workers(busy), busy[0].read_target if len(busy) == 1 else "", idle)
    if not idle:
        return None
    return kinds.LateWorkers(_workers(busy), idle) if busy else kinds.MainProcessStuck()
