"""How much a process has worked and read, seen from outside and without simloader's own threads."""

import threading
from collections import Counter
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


class Scheduled(NamedTuple):
    """A thread's totals. All are 0 where the kernel keeps none."""

    cpu_s: float = 0.0
    queued_s: float = 0.0  # for a core
    turns: int = 0  # on a core


def parse_schedstat(text: str) -> Scheduled:
    words = text.split()
    return Scheduled(int(words[0]) / 1e9, int(words[1]) / 1e9, int(words[2])) if words else Scheduled()


def parse_io(text: str) -> Counter[str]:
    return Counter({name: int(count) for name, count in (line.split(": ") for line in text.splitlines())})


def thread_state(folder: str) -> str:
    """The kernel's letter for the thread that has this folder in /proc, or nothing where there is none."""
    return read_text(f"{folder}/stat").rpartition(")")[2][1:2]


def _scheduled(folder: str) -> Scheduled:
    return parse_schedstat(read_text(f"{folder}/schedstat"))


def _read_bytes(folder: str) -> int:
    io = parse_io(read_text(f"{folder}/io"))
    return io["rchar"] + io["read_bytes"]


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
    cpu_s -= sum(_scheduled(folders.pop(task)).cpu_s for task in ours)
    # The process's own total is better, since it keeps what ended threads read, but our threads add to it.
    read_bytes = sum(map(_read_bytes, folders.values() if ours else [f"/proc/{pid}"]))
    queued_s = {task: _scheduled(folder).queued_s for task, folder in folders.items()}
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
