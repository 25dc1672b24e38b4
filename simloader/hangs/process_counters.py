"""How much a process has worked and read, seen from outside and without simloader's own threads."""

import threading
from contextlib import suppress
from typing import NamedTuple

import psutil

from simloader.capture.system.counters import SAMPLER_THREAD
from simloader.capture.system.vitals import read_text

_COMPUTING_CPU_SHARE = 0.1  # polling a queue or a lock takes less
_STARVED_SHARE = 0.5  # of the time on or queued for a core: crowded cores give a busy worker little CPU


class ProcessCounters(NamedTuple):
    cpu_s: float
    read_bytes: int
    wakeups: int  # of the main thread
    queued_s: dict[int, float]  # that each thread has waited for a core
    running_threads: set[int]  # on a core, or queued for one


def thread_state(folder: str) -> str:
    """The kernel's letter for the thread that has this folder in /proc, or nothing where there is none."""
    return read_text(f"{folder}/stat").rpartition(")")[2][1:2]


def _scheduled_s(folder: str) -> tuple[float, float]:
    """A thread's time on a core, and its time in the queue for one."""
    on_core_ns, queued_ns = map(int, read_text(f"{folder}/schedstat").split()[:2] or ("0", "0"))
    return on_core_ns / 1e9, queued_ns / 1e9


def _read_bytes(folder: str) -> int:
    io = dict(line.split(": ") for line in read_text(f"{folder}/io").splitlines())
    return int(io.get("rchar", 0)) + int(io.get("read_bytes", 0))


def _threads(processes: list[psutil.Process]) -> list[tuple[int, int]]:
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [(process.pid, thread.id) for thread in process.threads()]
    return found


def is_ours(task: int, folder: str) -> bool:
    """The stage sampler, or the watchdog itself where it lives in the process that it watches."""
    return task == threading.get_native_id() or read_text(f"{folder}/comm").strip() == SAMPLER_THREAD


def read_counters(pid: int) -> ProcessCounters | None:
    """Of the process and of the programs that it runs, such as a video decoder. A dead one has none."""
    try:
        process = psutil.Process(pid)
        if (status := process.status()) == psutil.STATUS_ZOMBIE:
            return None
        cpu_s, children = sum(process.cpu_times()[:4]), process.children(recursive=True)
        wakeups = process.num_ctx_switches().voluntary
    except psutil.Error:
        return None
    for child in children:
        with suppress(psutil.Error):
            cpu_s += sum(child.cpu_times()[:4])
    folders = {task: f"/proc/{owner}/task/{task}" for owner, task in _threads([process, *children])}
    ours = [task for task, folder in folders.items() if is_ours(task, folder)]
    cpu_s -= sum(_scheduled_s(folders.pop(task))[0] for task in ours)
    # The process's own total is better, since it keeps what ended threads read, but our threads add to it.
    read_bytes = sum(map(_read_bytes, folders.values() if ours else [f"/proc/{pid}"]))
    queued_s = {task: _scheduled_s(folder)[1] for task, folder in folders.items()}
    running = {task for task, folder in folders.items() if thread_state(folder) == "R"}
    if status == psutil.STATUS_RUNNING:
        running.add(pid)
    return ProcessCounters(cpu_s, read_bytes, wakeups, queued_s, running)


def is_computing_between(first: ProcessCounters, last: ProcessCounters, elapsed_s: float) -> bool:
    """Whether any of its threads works, or would if it were given a core."""
    cpu_share = (last.cpu_s - first.cpu_s) / elapsed_s
    queued_s = sum(total_s - first.queued_s.get(task, 0.0) for task, total_s in last.queued_s.items())
    if cpu_share > _COMPUTING_CPU_SHARE or cpu_share + queued_s / elapsed_s > _STARVED_SHARE:
        return True
    # Time in the queue is booked only when it ends.
    was_running, is_running = bool(first.running_threads), bool(last.running_threads)
    return (was_running and is_running) or ((was_running or is_running) and cpu_share > 0)
