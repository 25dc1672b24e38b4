"""Finds training jobs among the processes, and in each job the loops and their workers."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from simloader.capture.system.vitals import read_text
from simloader.errors import InputError
from simloader.probe.trial.processes import has_torch
from simloader.probe.watching.proc import Proc, Stat

_WORKER_NAME = "pt_data_worker"
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID")
_JOB_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_STEP_ID")


class Worker(NamedTuple):
    loop: int
    born_s: float
    start_method: str
    has_ended: bool = False  # and its loop has not yet noticed
    is_online: bool = False  # it was seen with a connection of its own


def command_of(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")


def environment_of(pid: int) -> dict[str, str]:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ()
    return {}


def _ranks_given(pid: int) -> tuple[str, ...]:
    environment = environment_of(pid)
    return tuple(value for name in _RANK_VARIABLES if (value := environment.get(name, "")).isdecimal())


def rank_of(pid: int) -> int | None:
    """As its launcher gave it. What a process sets for itself cannot be seen."""
    return int(given[0]) if (given := _ranks_given(pid)) else None


def _job_key(pid: int) -> tuple[str, ...]:
    """Equal among the ranks of one job."""
    environment = environment_of(pid)
    meeting = tuple(environment.get(name, "") for name in _JOB_VARIABLES)
    is_several = any(environment.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
    return meeting if is_several and any(meeting) else (str(pid),)


def _was_started_by(module: str, pid: int, stat: Stat) -> bool:
    """A fork has its parent's command, and so was not."""
    command = command_of(pid)
    return any(f"from multiprocessing.{module} import" in word for word in command) and (
        command != command_of(stat.parent)
    )


def _as_worker(proc: Proc, pid: int, stat: Stat) -> Worker | None:
    """Older releases of torch give a worker no name, but the same handlers: four in it, and one in its loop."""
    is_named = stat.name == _WORKER_NAME
    if not (is_named or stat.catches(signal.SIGBUS, signal.SIGSEGV, signal.SIGTERM, signal.SIGFPE)):
        return None
    loop, method = stat.parent, "spawn" if _was_started_by("spawn", pid, stat) else "fork"
    if (parent := proc.stat(loop)) and _was_started_by("forkserver", loop, parent):
        loop, method, parent = parent.parent, "forkserver", proc.stat(parent.parent)
    is_from_multiprocessing = method != "fork" or command_of(pid) == command_of(loop)
    if parent and (is_named or (is_from_multiprocessing and parent.catches(signal.SIGCHLD) and has_torch(loop))):
        return Worker(loop, stat.born_s, method)
    return None


def find_workers(proc: Proc, tree: dict[int, Stat], known: dict[int, Worker]) -> dict[int, Worker]:
    """Not the processes that a worker starts, which inherit its name, and not those whose loop has died."""
    workers, inside = {}, set()
    for pid, stat in tree.items():
        if stat.parent in inside:
            inside.add(pid)
        elif (worker := known.get(pid) or _as_worker(proc, pid, stat)) and worker.loop in tree:
            workers[pid] = worker._replace(has_ended=stat.state == "Z")
            inside.add(pid)
    return workers


def _ancestors(pid: int, tree: dict[int, Stat]) -> Iterator[int]:
    while (pid := tree[pid].parent) in tree:
        yield pid


def _outermost(pids: list[int], tree: dict[int, Stat]) -> list[int]:
    return [pid for pid in pids if not any(above in pids for above in _ancestors(pid, tree))]


def find_loops(tree: dict[int, Stat], workers: dict[int, Worker]) -> list[int]:
    """Those with workers and those that a launcher gave a rank, or else the outermost that have loaded torch."""
    with_torch = [pid for pid in tree if not workers.keys() & {pid, *_ancestors(pid, tree)} and has_torch(pid)]
    given = {pid: _ranks_given(pid) for pid in with_torch}
    ranks = [
        pid for pid in with_torch if given[pid] and given[pid] not in (given.get(up) for up in _ancestors(pid, tree))
    ]
    loops = {*ranks, *(worker.loop for worker in workers.values())}
    # Slurm gives a rank to the launcher too.
    launchers = {above for pid in loops for above in _ancestors(pid, tree)} - {each.loop for each in workers.values()}
    return sorted(loops - launchers) or _outermost(with_torch, tree)


def _own_processes(proc: Proc) -> dict[int, Stat]:
    found = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if psutil.Process(pid).uids().real == os.getuid() and (stat := proc.stat(pid)):
                found[pid] = stat
    return found


def _around(proc: Proc, pid: int) -> dict[int, Stat]:
    """A process with its descendants. A worker stands for its loop, and a rank for all that were started with it."""
    if (stat := proc.stat(pid)) is None or stat.state == "Z":
        raise InputError(f"There is no process {pid}. Without a PID, simloader top finds your training jobs.")
    if not read_text(f"/proc/{pid}/maps"):
        raise InputError(f"Process {pid} may not be read by this user. Run simloader top as the user who started it.")
    if (worker := _as_worker(proc, pid, stat)) and (loop := proc.stat(worker.loop)):
        pid, stat = worker.loop, loop
    key = _job_key(pid)
    siblings = [] if key == (str(pid),) else [each for each in proc.children(stat.parent) if _job_key(each) == key]
    return proc.tree(sorted({pid, *siblings}))


def find_jobs(proc: Proc, pid: int | None) -> list[list[int]]:
    """For each job, its outermost processes that have loaded torch."""
    tree = _own_processes(proc) if pid is None else _around(proc, pid)
    with_torch = [each for each in tree if (each != os.getpid() or each == pid) and has_torch(each)]
    jobs: dict[tuple[str, ...], list[int]] = {}
    for root in _outermost(with_torch, tree):
        jobs.setdefault(_job_key(root), []).append(root)
    if jobs:
        return list(jobs.values())
    if pid is None:
        raise InputError(
            "No process of yours on this machine has loaded PyTorch. Run simloader top where the job runs."
        )
    raise InputError(f"Neither process {pid} nor any that it started has loaded PyTorch. Is the job still starting?")
