"""Watches jobs at a pace that costs them next to nothing."""

import os
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import count

from simloader.capture.system.vitals import memory_of_worker
from simloader.errors import InputError
from simloader.hangs.process_state import connection_of
from simloader.probe.machine import describe_host
from simloader.probe.machine_watch import machine_row
from simloader.probe.watching.gpus import GpuWatch, uses_cuda
from simloader.probe.watching.jobs import (
    Worker,
    command_of,
    environment_of,
    find_jobs,
    find_loops,
    find_workers,
    rank_of,
)
from simloader.probe.watching.proc import Proc
from simloader.probe.watching.rank_shares import read_rank
from simloader.probe.watching.sampler import RankSampler
from simloader.trace.interference import interference_between
from simloader.trace.rows import MachineRow, VitalsRow
from simloader.trace.watched import WatchedJob

# Each task's least gap, and the share of the job's cores that it may take
_TICKS = (0.005, 0.007)
_SURVEYS = (0.25, 0.001)
_GPU_LOOKS = (0.25, 0.0005)
_INSPECTIONS = (1.0, 0.0003)
_IDLE_CORE_WEIGHT = 20  # time on an idle core is taken from nobody
_NEARLY_BUSY_CORES = 0.2  # so little idling is only gaps in the work
_RUN_S = 0.04
_LOOKS_FOR_WORKERS = 3  # at a loop, for each at its workers, where time is short
_MOST_CORES = 50  # a larger machine gets no more looks
_MOST_TICKS = 20_000  # in a window, which bounds our own memory
_RECENT_SURVEYS = 5
_HURRY = 8  # while workers start or end, surveys come so much sooner
_MOST_MEMORY_LOOKS = 400


class Pace:
    """Spaces a task out, so that it takes at most a share of the job's cores, and more of those that are idle."""

    def __init__(self, least_gap_s: float, share: float, cores: float) -> None:
        self._least_gap_s, self._share, self._cores = least_gap_s, share, cores
        self._cost_s: float | None = None
        self.done_s = self.gap_s = 0.0

    def is_due(self, hurry: float = 1.0) -> bool:
        return time.monotonic() >= self.done_s + self.gap_s / hurry

    def book(self, cost_s: float, idle_cores: float) -> None:
        self._cost_s = cost_s if self._cost_s is None else (self._cost_s + cost_s) / 2
        cores = min(self._cores + _IDLE_CORE_WEIGHT * max(0.0, idle_cores - _NEARLY_BUSY_CORES), _MOST_CORES)
        self.done_s, self.gap_s = time.monotonic(), max(self._least_gap_s, self._cost_s / (self._share * cores))

    @contextmanager
    def timing(self, idle_cores: float) -> Iterator[None]:
        began_s = time.thread_time()
        yield
        self.book(time.thread_time() - began_s, idle_cores)


class JobWatch:
    def __init__(self, proc: Proc, roots: list[int]) -> None:
        self._proc, self._roots = proc, roots
        self._tree = proc.tree(roots)
        self._workers: dict[int, Worker] = find_workers(proc, self._tree, {})
        loops = find_loops(self._tree, self._workers) or roots
        self._samplers = {pid: RankSampler(proc, pid) for pid in loops}
        self._ranks = {pid: rank_of(pid) for pid in loops}
        self._command = command_of(roots[0])
        self._affinity: set[int] = set()
        for pid in self._tree:
            with suppress(OSError):
                self._affinity |= os.sched_getaffinity(pid)
        self.host = describe_host(environment=environment_of(loops[0]), pid=loops[0], affinity=self._affinity)
        self._gpus = GpuWatch() if any(map(uses_cuda, loops)) else None
        self._surveys, self._gpu_looks, self._inspections = (
            Pace(*task, self.host.cores) for task in (_SURVEYS, _GPU_LOOKS, _INSPECTIONS)
        )
        self._machine: deque[MachineRow] = deque()
        self._alive_s = self._own_s = 0.0
        self._memory: list[VitalsRow] = []
        self._sizes_bytes: dict[int, tuple[int, int]] = {}  # of each loop, and of one of its workers
        self._shared_bytes: dict[int, int] = {}  # between the two
        self.has_ended = False
        self.idle_cores = 0.0

    @property
    def samplers(self) -> list[RankSampler]:
        return list(self._samplers.values())

    def survey_if_due(self) -> None:
        if self._surveys.is_due(_HURRY if any(each.is_outdated for each in self._samplers.values()) else 1):
            self.survey()
        if self._gpus and self._gpu_looks.is_due():
            with self._gpu_looks.timing(self.idle_cores):
                self._gpus.look(time.monotonic(), self._tree)

    def survey(self) -> None:
        with self._surveys.timing(self.idle_cores):
            tree = self._proc.tree(self._roots)
            if self._tree.keys() - tree.keys():
                self._proc.close()  # the files of those that have ended
            self.has_ended = all(stat.state == "Z" for stat in tree.values())
            if self.has_ended:
                return
            self._tree, self._workers = tree, find_workers(self._proc, tree, self._workers)
            for pid in {worker.loop for worker in self._workers.values()} - self._samplers.keys():
                self._samplers[pid], self._ranks[pid] = RankSampler(self._proc, pid), rank_of(pid)
            for sampler in self._samplers.values():
                sampler.survey(time.monotonic(), tree, self._workers)
            alive_s = sum(stat.cpu_s for stat in tree.values())
            self._own_s, self._alive_s = self._own_s + max(0.0, alive_s - self._alive_s), alive_s
            self._machine.append(machine_row(self._affinity, self._own_s, next(iter(self._samplers))))
            first, last = self._machine[-min(len(self._machine), _RECENT_SURVEYS)], self._machine[-1]
            if span_s := last.moment_s - first.moment_s:
                free = len(self._affinity) - (last.busy_s - first.busy_s) / span_s
                self.idle_cores = max(0.0, min(free, self.host.cores - (last.own_s - first.own_s) / span_s))
        if self._inspections.is_due() and any(map(self._workers_of, self._samplers)):
            with self._inspections.timing(0.0):
                self._inspect_workers()
        self._look_at_memory()

    def _workers_of(self, loop: int) -> list[int]:
        return [pid for pid, worker in self._workers.items() if worker.loop == loop and not worker.has_ended]

    def _inspect_workers(self) -> None:
        """This walks page tables and the machine's connections, so a rank's youngest worker stands for the others."""
        for loop in self._samplers:
            if pids := self._workers_of(loop):
                anonymous_bytes, private_bytes = memory_of_worker(pids[-1])
                self._shared_bytes[loop] = anonymous_bytes - private_bytes
                if connection_of(pids[-1]):
                    self._workers |= {pid: self._workers[pid]._replace(is_online=True) for pid in pids}

    def _anonymous_bytes(self, pid: int) -> int:
        pages = list(map(int, self._proc.read(pid, "statm").split()[1:3])) or [0, 0]
        return (pages[0] - pages[1]) * os.sysconf("SC_PAGE_SIZE")

    def _look_at_memory(self) -> None:
        """What forked workers share with their loop counts once."""
        total_bytes = 0
        for loop in self._samplers:
            pids = self._workers_of(loop)
            own = [max(0, self._anonymous_bytes(pid) - self._shared_bytes.get(loop, 0)) for pid in pids]
            self._sizes_bytes[loop] = (self._anonymous_bytes(loop), max(own, default=0))
            total_bytes += self._sizes_bytes[loop][0] + sum(own)
        if len(self._memory) >= _MOST_MEMORY_LOOKS:
            del self._memory[1::2]
        self._memory.append(VitalsRow(-1, self._roots[0], time.monotonic(), total_bytes, total_bytes, 0, 0, 0, 0, []))

    def forget(self, before_s: float) -> None:
        for sampler in self._samplers.values():
            sampler.forget(before_s)
        while len(self._machine) > 2 and self._machine[1].moment_s <= before_s:
            self._machine.popleft()
        if self._gpus:
            self._gpus.forget(before_s)

    def watched(self) -> WatchedJob | None:
        """None if it ended before anything was seen."""
        samplers = [
            each for each in self._samplers.values() if each.spans and any(t.loop.wait != "gone" for t in each.ticks)
        ]
        # A launcher that was taken for the loop gives way to the processes that have turned out to have workers.
        if any(each.workers for each in samplers):
            samplers = [each for each in samplers if each.workers or self._ranks[each.pid] is not None]
        if not samplers:
            return None
        free = (number for number in count() if number not in self._ranks.values())
        ranks = []
        for sampler in samplers:
            given, (loop_bytes, worker_bytes) = self._ranks[sampler.pid], self._sizes_bytes[sampler.pid]
            rank = read_rank(sampler, next(free) if given is None else given)
            ranks.append(replace(rank, loop_bytes=loop_bytes, worker_bytes=worker_bytes))
        return WatchedJob(
            pid=self._roots[0],
            command=self._command,
            span_s=max(rank.usage.span_s for rank in ranks),
            ranks=sorted(ranks, key=lambda rank: rank.rank),
            host=self.host,
            interference=interference_between(self._machine[0], self._machine[-1], len(self._affinity)),
            memory=list(self._memory),
            uses_cuda=self._gpus is not None,
            gpus=self._gpus.uses() if self._gpus else [],
            has_ended=self.has_ended,
        )

    def close(self) -> None:
        if self._gpus:
            self._gpus.close()


class Watch:
    """Of one or more jobs. It keeps the latest `window_s`."""

    def __init__(self, proc: Proc, jobs: list[JobWatch], window_s: float, effort: float) -> None:
        self._proc, self._jobs, self._window_s = proc, jobs, window_s
        self.cores = max(job.host.cores for job in jobs)
        self._least_gap_s = max(_TICKS[0], window_s / _MOST_TICKS)
        self._ticks, self._numbers = Pace(self._least_gap_s, effort * _TICKS[1], self.cores), count()
        self._random = random.Random()
        for job in jobs:
            job.survey()

    @property
    def has_ended(self) -> bool:
        return all(job.has_ended for job in self._jobs)

    @property
    def idle_cores(self) -> float:
        return min(job.idle_cores for job in self._jobs)

    def _for_each(self, task: Callable[[JobWatch], None]) -> None:
        for job in self._jobs:
            if not job.has_ended:
                task(job)

    def go_on(self, seconds: float) -> None:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s and not self.has_ended:
            # In runs, since keeping the pace costs as much as a look
            gap_s, began_s, looks = self._ticks.gap_s or self._least_gap_s, time.thread_time(), 0
            samplers = [sampler for job in self._jobs if not job.has_ended for sampler in job.samplers]
            while not looks or (looks * gap_s < _RUN_S and time.monotonic() < end_s):
                # Uneven gaps, so that the looks cannot fall in step with the loop
                time.sleep(gap_s * (0.5 + self._random.random()))
                moment_s, looks = time.monotonic(), looks + 1
                with_workers = next(self._numbers) % _LOOKS_FOR_WORKERS == 0 or gap_s == self._least_gap_s
                for sampler in samplers:
                    sampler.tick(moment_s, with_workers)
            self._ticks.book((time.thread_time() - began_s) / looks, self.idle_cores)
            self._for_each(JobWatch.survey_if_due)

    def watched(self) -> list[WatchedJob]:
        self._for_each(JobWatch.survey)
        self._for_each(lambda job: job.forget(time.monotonic() - self._window_s))
        return [watched for job in self._jobs if (watched := job.watched())]


@contextmanager
def watch_jobs(pid: int | None, window_s: float, effort: float = 1.0) -> Iterator[Watch]:
    """The job that a process belongs to or has started, or else all of the user's.

    A caller that has work of its own to do meanwhile lowers `effort`, for fewer looks.
    """
    if sys.platform != "linux":
        raise InputError("simloader top reads /proc, which only Linux has. Use simloader record -- COMMAND.")
    with ExitStack() as stack:
        proc = stack.enter_context(closing(Proc()))
        found = find_jobs(proc, pid)
        proc.close()
        yield Watch(proc, [stack.enter_context(closing(JobWatch(proc, roots))) for roots in found], window_s, effort)
