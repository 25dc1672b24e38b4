"""Times the program's own threads and processes that may make the loop's batches."""

from __future__ import annotations

import threading
import time
from types import FrameType

from simloader.capture.loop_profile.stacks import PLAIN, Site, Stack, is_at_queue, names_of, read_stack, role_of
from simloader.capture.loop_profile.timesheet import Tally, ThreadClock, stage_times
from simloader.capture.system.counters import task_queued_s
from simloader.trace.loop_rows import ProducerRow

# A thread is a producer if its code hands something over. One that only watches or logs does not.
_HANDING_OVER = frozenset(("put", "put_nowait", "set_result", "send", "send_bytes"))
_STARTING = ("_bootstrap", "_bootstrap_inner")


def _own_sites(stack: Stack) -> tuple[Site, ...]:
    """From the function that the thread or process was started with. A fork keeps its parent's frames above that."""
    starts = [at for at, (_, function, _) in enumerate(stack.sites) if function.endswith(_STARTING)]
    sites = stack.sites[starts[-1] + 1 :] if starts else stack.sites
    return sites[1:] if sites and role_of(sites[0][0]) != PLAIN and sites[0][1].endswith("run") else sites


class _Thread:
    def __init__(self, task: int | None) -> None:
        self.task, self.clock = task, ThreadClock(task)
        self.function, self.hands_over = "", False
        self.queued_s = task_queued_s(task)
        self.begin_stretch()

    def begin_stretch(self) -> None:
        self.alive_s = self.clock.total_s = 0.0
        self.busy: dict[tuple[Site, ...], Tally] = {}

    def add(self, stack: Stack, elapsed_s: float) -> bool:
        """Whether it was at work."""
        self.alive_s += elapsed_s
        if sites := _own_sites(stack):
            self.function = f"{sites[0][0]}:{sites[0][1]}"
            self.hands_over = self.hands_over or any(_HANDING_OVER.intersection(names_of[each[:2]]) for each in sites)
        is_busy = bool(sites) and not is_at_queue(stack)
        tally = self.busy.setdefault(sites, Tally()) if is_busy else Tally()
        tally.time_s += elapsed_s
        self.clock.charge(tally, stack, elapsed_s, self.clock.used_s())
        return is_busy

    def newly_queued_s(self) -> float:
        before_s, self.queued_s = self.queued_s, max(self.queued_s, task_queued_s(self.task))
        return self.queued_s - before_s


class Producers:
    """In the loop's process, its other threads. In a child process, that process as one."""

    def __init__(self, is_process: bool, now_s: float) -> None:
        self._is_process = is_process
        self._threads: dict[int, _Thread] = {}
        self._ended: list[_Thread] = []
        self.start_s = now_s
        self._cpu_s = time.process_time() - time.thread_time()
        self.are_busy = False  # in the latest stretch
        self.threads_cpu_s = 0.0  # of all stretches

    def add(self, tops: dict[int, FrameType], elapsed_s: float) -> None:
        tasks = {thread.ident: thread.native_id for thread in threading.enumerate()}
        for ident in [each for each, thread in self._threads.items() if tasks.get(each) != thread.task]:
            self._ended.append(self._threads.pop(ident))
        main = threading.main_thread().ident
        for ident in sorted(tops.keys() & tasks.keys(), key=lambda each: each != main):
            thread = self._threads.get(ident) or self._threads.setdefault(ident, _Thread(tasks[ident]))
            is_busy = thread.add(read_stack(tops[ident]), elapsed_s)
            if self._is_process and is_busy and (thread.hands_over or ident == main):
                return  # A process counts once, however many of its threads work.

    def take_rows(self, now_s: float) -> list[ProducerRow]:
        """In the sampler's thread."""
        threads, self._ended = [*self._threads.values(), *self._ended], []
        groups: dict[str, list[_Thread]] = {}
        for thread in threads:
            if thread.hands_over and thread.alive_s:
                groups.setdefault(thread.function, []).append(thread)
        if self._is_process and groups:
            groups = {threads[0].function: [each for each in threads if each.hands_over or each is threads[0]]}
        rows = [self._row(function, members, now_s) for function, members in groups.items()]
        rows = [row for row in rows if row.stages]
        self.are_busy, self.start_s = bool(rows), now_s
        self.threads_cpu_s += sum(row.cpu_s for row in rows)
        for thread in threads:
            thread.begin_stretch()
        return rows

    def _row(self, function: str, members: list[_Thread], now_s: float) -> ProducerRow:
        alive_s, cpu_s = sum(each.alive_s for each in members), sum(each.clock.total_s for each in members)
        if self._is_process:
            before_s, self._cpu_s = self._cpu_s, time.process_time() - time.thread_time()
            alive_s, cpu_s = now_s - self.start_s, self._cpu_s - before_s
        stages = stage_times(pair for each in members for pair in each.busy.items())
        queued_s = sum(each.newly_queued_s() for each in members)
        return ProducerRow(self.start_s, now_s, function, not self._is_process, alive_s, queued_s, cpu_s, stages)
