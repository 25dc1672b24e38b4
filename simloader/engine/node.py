"""A node's cores and storage, shared fairly among whoever uses them now."""

import math
from heapq import heappop, heappush

import simpy

from simloader.engine.rates import Mix, RateTable
from simloader.scenario.schema import Machine

_CPU, _STORAGE, _MIXED = range(3)


class Node:
    """Processor sharing: jobs of one kind advance together, so each kind needs one clock and one heap."""

    def __init__(self, env: simpy.Environment, machine: Machine, most_jobs: int, keep_usage: bool) -> None:
        self._env = env
        self._machine = machine
        self._most_jobs = most_jobs
        self._table = RateTable(machine, math.inf, Mix(1.0, 0.0, 0.0, 1.0), most_jobs)
        self._rates = self._table[0, 0, 0]
        self._clocks = [0.0, 0.0, 0.0]
        self._heaps: tuple[list[tuple[float, int, float, simpy.Event]], ...] = ([], [], [])
        self._threads = 0.0
        self._jobs_begun = 0
        self._updated_s = 0.0
        self._alarm: simpy.Event | None = None
        self._alarm_s = math.inf
        self._next_end_s = math.inf
        self._next_kind = _CPU
        # Running sums for one job of a kind; a job's own share is the difference over its life.
        self.cpu_running_s = self.mixed_running_s = self.mixed_queued_s = self.mixed_reading_s = 0.0
        self.usage: list[tuple[float, float, float]] | None = [] if keep_usage else None

    def set_workload(self, table: RateTable) -> None:
        self._advance()
        self._table = table
        self._reschedule()

    @property
    def excess(self) -> float:
        """The threads a core too many that there would be if one more woke up now."""
        cores = self._machine.cores
        if cores is None:
            return 0.0
        rates = self._rates
        mixed = len(self._heaps[_MIXED]) * (rates.mixed_running + rates.mixed_queued)
        return max(0.0, (self._threads + mixed * self._table.mix.threads + 1) / cores - 1)

    def compute(self, alone_s: float, threads: float = 1.0) -> simpy.Event:
        """Work on cores that would take `alone_s` on a quiet machine."""
        return self._begin(_CPU, alone_s, threads)

    def read(self, alone_s: float) -> simpy.Event:
        return self._begin(_STORAGE, alone_s, 0.0)

    def mix(self, alone_s: float) -> simpy.Event:
        """Work that alternates finely between cores, storage and delay, in the workload's proportions."""
        return self._begin(_MIXED, alone_s, 0.0)

    def _begin(self, kind: int, alone_s: float, threads: float) -> simpy.Event:
        self._advance()
        done = simpy.Event(self._env)
        self._jobs_begun += 1
        self._threads += threads
        heappush(self._heaps[kind], (self._clocks[kind] + alone_s, self._jobs_begun, threads, done))
        self._reschedule()
        return done

    def _advance(self) -> None:
        now_s = self._env.now
        elapsed_s = now_s - self._updated_s
        if elapsed_s:
            self._updated_s = now_s
            rates, clocks = self._rates, self._clocks
            clocks[_CPU] += rates.cpu * elapsed_s
            clocks[_STORAGE] += rates.storage * elapsed_s
            clocks[_MIXED] += rates.mixed * elapsed_s
            self.cpu_running_s += rates.cpu_running * elapsed_s
            self.mixed_running_s += rates.mixed_running * elapsed_s
            self.mixed_queued_s += rates.mixed_queued * elapsed_s
            self.mixed_reading_s += rates.mixed_reading * elapsed_s

    def _reschedule(self) -> None:
        heaps, now_s = self._heaps, self._updated_s
        self._threads = round(self._threads, 6)
        self._rates = rates = self._table[self._threads, len(heaps[_STORAGE]), len(heaps[_MIXED])]
        if self.usage is not None:
            self.usage.append((now_s, rates.busy_cores, rates.busy_storage))
        left_s = math.inf
        for kind, heap in enumerate(heaps):
            if heap and (kind_left_s := (heap[0][0] - self._clocks[kind]) / rates[kind]) < left_s:
                left_s, self._next_kind = kind_left_s, kind
        left_s = max(left_s, 0.0)
        self._next_end_s = now_s + left_s
        # SimPy cannot cancel a timeout. One that rings too early is simply set again.
        if self._next_end_s < self._alarm_s:
            self._alarm_s = self._next_end_s
            self._alarm = simpy.Timeout(self._env, left_s)
            self._alarm.callbacks.append(self._ring)

    def _ring(self, alarm: simpy.Event) -> None:
        if alarm is not self._alarm:
            return
        self._alarm_s = math.inf
        self._advance()
        if self._next_end_s <= self._updated_s:
            _, _, threads, done = heappop(self._heaps[self._next_kind])
            self._threads -= threads
            done.succeed()
        self._reschedule()
