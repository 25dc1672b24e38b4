"""Samples the stack of the thread that loads, from a thread of its own. It needs no signal, timer or privilege."""

from __future__ import annotations

import os
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.capture.stages.names import Frame, StackReader, describe_stack
from simloader.capture.system import gc_clock
from simloader.capture.system.counters import SAMPLER_THREAD, own_clocks
from simloader.capture.system.thread_stacks import other_tops

# Python hands the GIL over after 5 ms. Waiting so long would book Python code to the next call that lets it go.
_SWITCH_S = 1e-4
_IDLE_S = 0.25  # without a fetch, after which the thread ends
_LATE_TICKS = 3  # a tick that is later was held up by one long call, whose time the clocks divide better
_STAT_BYTES = 128
_REPEAT_NAMES_EVERY = 200  # fetches, so that a file whose older half was dropped still has them


class StageSampler:
    """Of the thread that made it."""

    def __init__(self, interval_s: float, keep: Callable[[Any], None], has_process: bool) -> None:
        """Without `has_process`, other threads load too, and their CPU time is no library's help to this one."""
        self._interval_s = interval_s
        self._keep = keep
        self._has_process = has_process
        self._ident, self._task = threading.get_ident(), f"/proc/self/task/{threading.get_native_id()}/stat"
        self._clock = time.pthread_getcpuclockid(self._ident) if hasattr(time, "pthread_getcpuclockid") else None
        self._clocks = own_clocks()
        self._reader = StackReader()
        self._lock = threading.Lock()
        self._is_running = self._is_fetching = False
        self._stacks: dict[tuple[Frame, ...], list[float]] = {}
        self._numbers: dict[tuple[Frame, ...], int] = {}
        self._named: set[int] = set()
        self._fetches = 0
        self._usual_switch_s = sys.getswitchinterval()
        self.cpu_s = 0.0  # its own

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

    def take(self) -> tuple[tuple[int, float, float], ...]:
        """Of the latest fetch: each stack's number, its CPU time and its waiting."""
        stacks, self._stacks, totals_s = self._stacks, {}, dict[int, list[float]]()
        self._fetches += 1
        if self._fetches % _REPEAT_NAMES_EVERY == 0:
            self._numbers.clear()
            self._named.clear()
        for frames, (cpu_s, wait_s) in list(stacks.items()):
            if frames not in self._numbers:
                row = describe_stack(frames)
                self._numbers[frames] = row.number
                if row.number not in self._named:
                    self._named.add(row.number)
                    self._keep(row)
            total_s = totals_s.setdefault(self._numbers[frames], [0.0, 0.0])
            total_s[:] = total_s[0] + cpu_s, total_s[1] + wait_s
        return tuple((number, round(cpu_s, 6), round(wait_s, 6)) for number, (cpu_s, wait_s) in totals_s.items())

    def _read_clocks(self) -> tuple[float, float, float, float]:
        """The moment, the loading thread's time on or queued for a core, its helpers' CPU time, the collector's."""
        own_s = time.thread_time()
        thread_s = time.clock_gettime(self._clock) if self._clock is not None else time.process_time() - own_s
        others_s = time.process_time() - thread_s - own_s - sum(self._clocks.transport_cpu_s())
        return time.monotonic(), thread_s + self._clocks.queued_s(), others_s * self._has_process, gc_clock.total_s()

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
        jitter, earlier_cpu_s = random.Random(), self.cpu_s  # The program's own random stream stays as it was.
        before = self._read_clocks()
        fetched_s = before[0]
        while True:
            time.sleep(self._interval_s * jitter.uniform(0.5, 1.5))
            now, stacks = self._read_clocks(), self._stacks
            if self._is_fetching:
                fetched_s, frames = now[0], self._reader.read(other_tops().get(self._ident))
                if frames is not None:
                    total_s = stacks.setdefault(frames, [0.0, 0.0])
                    cpu_s, wait_s = self._divide(stat, *(later - earlier for earlier, later in zip(before, now)))
                    total_s[:] = total_s[0] + cpu_s, total_s[1] + wait_s
            self._reader.selves.forget_returned()
            before, self.cpu_s = now, earlier_cpu_s + time.thread_time()
            with self._lock:
                if not self._is_fetching and now[0] - fetched_s > _IDLE_S:
                    self._is_running = False
                    return

    def _divide(
        self, stat: int | None, wall_s: float, busy_s: float, helpers_s: float, gc_s: float
    ) -> tuple[float, float]:
        """The time since the tick before, as CPU time and waiting. Collections are booked apart."""
        wall_s, helpers_s = max(0.0, wall_s - gc_s), max(0.0, helpers_s)
        if stat is None or wall_s > _LATE_TICKS * self._interval_s:
            running_s = min(wall_s, max(0.0, busy_s - gc_s))
        else:
            # Reading lets the GIL go, so a thread that only waited for that is runnable again.
            running_s = wall_s if os.pread(stat, _STAT_BYTES, 0).rpartition(b") ")[2].startswith(b"R") else 0.0
        return running_s + helpers_s, max(0.0, wall_s - running_s - helpers_s)
