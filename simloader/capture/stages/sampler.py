"""Samples the stack of the thread that loads, from a thread of its own. It needs no signal, timer or privilege."""

from __future__ import annotations

import operator
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.capture.stages.names import SeenStack, StackReader
from simloader.capture.system import gc_clock
from simloader.capture.system.counters import SAMPLER_THREAD, own_clocks, times_blocked
from simloader.capture.system.thread_stacks import other_tops

# Python asks for the GIL only after 5 ms in which nobody let it go, however briefly, and pandas does so many times a
# millisecond. Waiting longer than this would book such code to the next call that lets it go for long.
_SWITCH_S = 8e-6
_IDLE_S = 0.25  # without a fetch, after which the thread ends
_LATE_TICKS = 3  # a tick that is later was held up by one long call, whose time the clocks divide better
_STAT_BYTES = 128
_ALONE = 0.05  # Other threads that ran for less than this share of the time are unlikely to have held the GIL.
# In a program's own run the interval grows by its first length with every so many ticks. It stays so short that
# rounding to ticks does not make even batches look uneven: at most twice that length, or a part of a usual fetch.
_ENOUGH_TICKS = 300
_TICKS_IN_A_FETCH = 5
_LONGEST_INTERVAL_S = 0.05
_REPEAT_NAMES_EVERY = 200  # fetches, so that a file whose older half was dropped still has them


class StageSampler:
    """Of the thread that made it."""

    def __init__(
        self, interval_s: float, keep: Callable[[Any], None], has_process: bool, epoch: int | None = None
    ) -> None:
        """Without `has_process`, other threads load too, and their CPU time is no library's help to this one.

        With the number of an `epoch` of the program's own, ticks grow rarer as the stages become known.
        """
        self._first_interval_s = self.interval_s = interval_s
        self._slows_down, self._ticks, self._fetch_s = epoch is not None, (epoch or 0) * _ENOUGH_TICKS, 0.0
        self._keep = keep
        self._has_process = has_process
        self._ident, self._task = threading.get_ident(), f"/proc/self/task/{threading.get_native_id()}/stat"
        self._clock = time.pthread_getcpuclockid(self._ident) if hasattr(time, "pthread_getcpuclockid") else None
        self._clocks = own_clocks()
        self._reader = StackReader()
        self._lock = threading.Lock()
        self._is_running = self._is_fetching = False
        self._stacks: dict[SeenStack, list[float]] = {}
        self._named: set[int] = set()
        self._fetches = 0
        self._usual_switch_s = sys.getswitchinterval()
        self.cpu_s = self._ended_cpu_s = 0.0  # its own, and that of its earlier threads

    def begin(self) -> None:
        self._stacks = {}
        if self._has_process:
            self._usual_switch_s = sys.getswitchinterval()
            sys.setswitchinterval(_SWITCH_S)
        with self._lock:
            self._is_fetching, was_running, self._is_running = True, self._is_running, True
        if not was_running:
            threading.Thread(target=self._run, name=SAMPLER_THREAD, daemon=True).start()

    def stop(self) -> None:
        if self._is_fetching and self._has_process and sys.getswitchinterval() < 2 * _SWITCH_S:
            sys.setswitchinterval(self._usual_switch_s)
        self._is_fetching = False

    def take(self, fetch_s: float = 0.0) -> tuple[tuple[int, float, float], ...]:
        """Of the latest fetch, which took `fetch_s`: each stack's number, its CPU time and its waiting."""
        stacks, self._stacks, totals_s = self._stacks, {}, dict[int, tuple[float, float]]()
        self._fetches += 1
        if self._fetches % _REPEAT_NAMES_EVERY == 0:
            self._named.clear()
        if self._slows_down:
            self._slow_down(fetch_s)
        for stack, (cpu_s, wait_s) in list(stacks.items()):
            if (number := stack.row.number) not in self._named:
                self._named.add(number)
                self._keep(stack.row)
            earlier_cpu_s, earlier_wait_s = totals_s.get(number, (0.0, 0.0))
            totals_s[number] = earlier_cpu_s + cpu_s, earlier_wait_s + wait_s
        return tuple([(number, round(cpu_s, 6), round(wait_s, 6)) for number, (cpu_s, wait_s) in totals_s.items()])

    def _slow_down(self, fetch_s: float) -> None:
        # One slow fetch must not thin out the samples of those that follow.
        self._fetch_s += (min(fetch_s, 2 * self._fetch_s + self._first_interval_s) - self._fetch_s) / 8
        longest_s = min(max(2 * self._first_interval_s, self._fetch_s / _TICKS_IN_A_FETCH), _LONGEST_INTERVAL_S)
        self.interval_s = min(self._first_interval_s * (1 + self._ticks / _ENOUGH_TICKS), longest_s)

    def _read_clocks(self) -> tuple[float, float, float, float, float]:
        """The moment, the loading thread's time on or queued for a core, and the CPU time of the collector, of all
        other threads but this one, and of those among them that hand batches over."""
        own_s = time.thread_time()
        self.cpu_s = self._ended_cpu_s + own_s
        thread_s = time.clock_gettime(self._clock) if self._clock is not None else time.process_time() - own_s
        others_s, transport_s = time.process_time() - thread_s - own_s, sum(self._clocks.transport_cpu_s())
        return time.monotonic(), thread_s + self._clocks.queued_s(), gc_clock.total_s(), others_s, transport_s

    def _run(self) -> None:
        stat = None
        with suppress(OSError):
            stat = os.open(self._task, os.O_RDONLY)
            # By this name the watchdog tells our work and our reads from those of a worker that hangs.
            Path("/proc/thread-self/comm").write_bytes(SAMPLER_THREAD.encode())
        try:
            self._sample(stat)
        except Exception:
            # A stack can change while it is read. The stages lack the rest of this fetch, and the next starts afresh.
            self._is_running = False
        finally:
            if stat is not None:
                os.close(stat)

    def _sample(self, stat: int | None) -> None:
        jitter, self._ended_cpu_s = random.Random(), self.cpu_s  # The program's own random stream stays as it was.
        before = self._read_clocks()
        fetched_s = before[0]
        while True:
            blocks = times_blocked()
            time.sleep(self.interval_s * (0.5 + jitter.random()))
            awaited_gil = times_blocked() > blocks + 1
            now, stacks = self._read_clocks(), self._stacks
            if self._is_fetching:
                fetched_s, stack = now[0], self._reader.read(other_tops().get(self._ident))
                if stack is not None:
                    total_s = stacks.setdefault(stack, [0.0, 0.0])
                    cpu_s, wait_s = self._divide(stat, awaited_gil, *map(operator.sub, now, before))
                    total_s[:] = total_s[0] + cpu_s, total_s[1] + wait_s
            self._reader.selves.forget_returned()
            before, self._ticks = now, self._ticks + 1
            if now[0] - fetched_s > _IDLE_S:
                with self._lock:
                    if not self._is_fetching:
                        self._is_running = False
                        return

    def _divide(self, stat: int | None, awaited_gil: bool, *elapsed_s: float) -> tuple[float, float]:
        """The time since the tick before, as CPU time and waiting. Collections are booked apart."""
        wall_s, busy_s, gc_s, others_s, transport_s = elapsed_s
        wall_s, helpers_s = max(0.0, wall_s - gc_s), max(0.0, others_s - transport_s) * self._has_process
        if stat is None or wall_s > _LATE_TICKS * self.interval_s:
            running_s = min(wall_s, max(0.0, busy_s - gc_s))
        elif awaited_gil and others_s < _ALONE * wall_s:
            running_s = wall_s  # It held the GIL. Asking the system would take that from it a second time.
        else:
            # Reading lets the GIL go, so a thread that only waited for that is runnable again.
            running_s = wall_s if os.pread(stat, _STAT_BYTES, 0).rpartition(b") ")[2].startswith(b"R") else 0.0
        return running_s + helpers_s, max(0.0, wall_s - running_s - helpers_s)
