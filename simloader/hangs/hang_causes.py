"""Finds why no batch comes. Each cause is named only on its own evidence; without any, the report is the stacks."""

import json
import re
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from simloader.capture.system.vitals import read_text
from simloader.hangs.failure_causes import explain_failure
from simloader.hangs.hang_report import Frame, Hang, HangAfterFork, name_workers
from simloader.hangs.process_state import ProcessState, observe, read_card
from simloader.hangs.retry_loop import retry_loop
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, Note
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
_MOST_THREAD_NAMES = 3
_RAISE_THE_LIMIT = "If single batches really take this long, raise --hang-after."
_OUT_OF_ORDER = "in_order=False lets finished batches pass, and a larger prefetch_factor covers longer delays."
_UNKNOWN_CAUSE = Note(f"The cause cannot be told from outside; start from these lines. {_RAISE_THE_LIMIT}", code="hang")


def unsent_batch(folder: Path, loop_pid: int, loader: int = 0) -> Finding | None:
    for path in sorted(folder.glob(f"{loop_pid}-{loader}-*.failure")):
        if (text := read_text(str(path))).endswith("]"):
            return explain_failure(FailureRow(*json.loads(text)))
    return None


def explain_hang(
    folder: Path,
    loop_pid: int,
    waited_s: float,
    loader: int = 0,
    launch_s: float = 0.0,
    workers: int | None = None,
    is_overdue: bool = True,
) -> Hang:
    """Of the workers that were launched since `launch_s`, or of the loop where there are none."""
    paths = folder.glob(f"{loop_pid}-{loader}-*.card")
    cards = {path.with_suffix(""): card for path in paths if (card := read_card(path)) and card.started_s >= launch_s}
    unstarted = set(range(workers or 0)) - {card.worker for card in cards.values()}
    if not cards and (card := read_card(folder / f"{loop_pid}.card")):
        cards = {folder / str(loop_pid): card}
    processes = sorted(observe(cards), key=lambda process: process.card.worker)
    cause = unsent_batch(folder, loop_pid, loader)
    if cause is None and workers and unstarted:
        cause = Note(
            f"{plural(len(unstarted), 'worker')} of {workers} did not get as far as loading. Workers that "
            f"are not forked first import your script and unpickle the dataset. {_RAISE_THE_LIMIT}",
            code="hang",
        )
    cause = cause or _skipping(processes, _busy(processes)) or retry_loop(processes, waited_s, is_overdue)
    return Hang(waited_s, cause or cause_of_hang(processes), tuple(each.snapshot() for each in processes))


def _busy(processes: list[ProcessState]) -> list[ProcessState]:
    return [process for process in processes if process.state not in ("idle", "dead")]


def cause_of_hang(processes: list[ProcessState]) -> Finding:
    busy = _busy(processes)
    return _after_fork(busy) or _skipping(processes, busy) or _blocking_others(processes, busy) or _UNKNOWN_CAUSE


def _workers(processes: list[ProcessState]) -> tuple[int, ...]:
    return tuple(process.card.worker for process in processes if process.card.worker >= 0)


def _with_verb(workers: Sequence[int], singular: str, several: str) -> str:
    return f"{name_workers(workers)} {several if len(workers) > 1 else singular}"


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


def _stuck_after_fork(workers: Sequence[int], evidence: str) -> HangAfterFork:
    return HangAfterFork(
        f"It is stuck after the fork: {_with_verb(workers, 'waits', 'wait')}, using no CPU, {evidence}. "
        "Create pools, locks and event loops in the worker (in __iter__, or on first use in each process), or start "
        "workers with multiprocessing_context='spawn'."
    )


def _fork_evidence(process: ProcessState, workers: tuple[int, ...] = ()) -> HangAfterFork | None:
    card, frames, threads = process.card, process.frames, process.card.lost_threads
    if process.state != "blocked" or process.call not in ("lock", "unknown") or process.is_progressing:
        return None
    if not frames or _has_active_thread(process):
        return None
    if frames[0].is_in(*_WAITING_FILES):
        is_in_pool = any(frame.is_in(*_POOL_FILES) for frame in frames[:_POOL_DEPTH])
        if not (is_in_pool and threads) or _serves_itself(process):
            return None
        names = [*threads[:_MOST_THREAD_NAMES], "..."] if len(threads) > _MOST_THREAD_NAMES else threads
        return _stuck_after_fork(
            workers,
            f"on a thread pool or an event loop. The parent had {plural(len(threads), 'thread')} for such work at the "
            f"fork ({', '.join(names)}), and no thread survives a fork",
        )
    if locks := [name for name in card.held_locks if name in frames[0].source]:
        return _stuck_after_fork(
            workers, f"on the lock `{locks[0]}`. It was held at the fork, and nothing in the new process can release it"
        )
    if process.call == "lock" and threads and re.search(r"^with |acquire\(", frames[0].source):
        return _stuck_after_fork(
            workers,
            f"on a lock that none of its own threads is working under. The parent's thread {threads[0]} may "
            "have held it at the fork, and no thread survives a fork",
        )
    return _native_pool(process, workers) if process.call == "lock" and card.lost_native_threads > 0 else None


def _native_pool(process: ProcessState, workers: tuple[int, ...]) -> HangAfterFork | None:
    """A wait on a lock, in a line that takes none of Python's, is a native library's wait for its own threads."""
    top = process.frames[0]
    if _PYTHON_WAIT.search(top.source):
        return None
    library = found[1] if (found := _PACKAGE.search(top.file)) else ""
    pools = (*filter(None, [library.lower()]), *_POOL_NAMES)
    named = tuple(name for name in process.parents_threads if name.lower().startswith(pools))
    # Threads that the worker started itself may yet end the wait, unless the library's own pool is seen in the parent.
    if not named and process.native_threads > 0:
        return None
    names = list(dict.fromkeys(named))[:_MOST_THREAD_NAMES]
    threads = f"its threads ({', '.join(names)})" if names else "native threads"
    return HangAfterFork(
        f"It is stuck after the fork: {_with_verb(workers, 'waits', 'wait')} inside "
        f"{library or 'a native library'}, using no CPU. The parent had started {threads}, and no thread survives a "
        "fork. Start workers with multiprocessing_context='spawn', or do not use that library before the workers start."
    )


def _after_fork(busy: list[ProcessState]) -> HangAfterFork | None:
    stuck = [process for process in busy if _fork_evidence(process)]
    return _fork_evidence(stuck[0], _workers(stuck)) if stuck else None


def _skipping(processes: list[ProcessState], busy: list[ProcessState]) -> Finding | None:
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
    if not source_skips and (is_straggler or not rises):
        return None
    times = zip(_workers(early), times_s, strict=True)
    timed = ", ".join(f"worker {worker} took {format_seconds(time_s)}" for worker, time_s in times if time_s)
    delivered = timed or f"{name_workers(_workers(early))} delivered"
    return Note(
        f"It is busy, not stuck. The time to a first batch grows with the worker's number: {delivered}, and "
        f"{_with_verb(_workers(late), 'has', 'have')} none after {format_seconds(elapsed_s)}. That is "
        "what reading and discarding all samples before a worker's share looks like (islice does so). Seek to the "
        "share instead: index or slice the data from its start.",
        code="slow-start",
    )


def _blocking_others(processes: list[ProcessState], busy: list[ProcessState]) -> Finding | None:
    idle = _workers([process for process in processes if process.state == "idle"])
    held_up = f"Batches come in order, so that holds up the finished batches of {name_workers(idle)}."
    if busy and all(process.state == "reading" for process in busy):
        target = f" of {busy[0].read_target}" if len(busy) == 1 and busy[0].read_target else ""
        cause = f"It is not a deadlock: {_with_verb(_workers(busy), 'is', 'are')} in a slow read{target}."
        fix = "Move the data to faster storage or cache it, or read less at once (memory-map large files)."
        return Note(f"{cause} {held_up} {fix} {_OUT_OF_ORDER}" if idle else f"{cause} {fix}", code="slow-read")
    if not idle:
        return None
    if busy:
        late = name_workers(_workers(busy))
        return Note(f"The loop waits for {late}. {held_up} {_OUT_OF_ORDER} {_RAISE_THE_LIMIT}", code="hang")
    return Note(
        "No worker has anything to do, so the delay is in the main process: look at the sampler, and at pin_memory.",
        code="hang",
    )
