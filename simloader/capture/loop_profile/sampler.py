"""The thread that samples the loop, and whatever may produce its batches. It calls nothing of torch."""

from __future__ import annotations

import _thread
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from simloader.capture.loop_profile.timesheet import Tick
from simloader.capture.system.counters import SAMPLER_THREAD, sampler_tasks, times_blocked

_ON_TIME_S = 2.5e-4
_FIRST_TICK_S = 0.01
_PATIENCE_S = 1.0  # for a tick that is under way as the sampler is stopped
_SWITCH_S = 3e-4
_usual_switch_s: list[float] = []  # while it is shortened


def hurry_switches(is_wanted: bool) -> None:
    """Python hands the GIL over after 5 ms, which would book a shorter run of Python code to the next call.

    It is wanted only while no other thread works, so the program's own threads take turns as before.
    """
    if is_wanted and not _usual_switch_s and sys.getswitchinterval() > 2 * _SWITCH_S:
        _usual_switch_s.append(sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
    elif not is_wanted and _usual_switch_s:
        usual_s = _usual_switch_s.pop()
        if sys.getswitchinterval() < 2 * _SWITCH_S:
            sys.setswitchinterval(usual_s)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: hurry_switches(False))


class Sampler:
    """The threading module does not list it, since a program may join every thread that it finds there."""

    def __init__(self, look: Callable[[Tick], float | None], on_fault: Callable[[Exception], None]) -> None:
        """`look` answers how long to sleep, or None to end."""
        self._look, self._on_fault = look, on_fault
        self.look_s = 0.0  # the usual CPU time of one, with waking up for it
        self._alarm, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self._alarm.acquire()
        self.cpu_s = 0.0

    def start(self) -> None:
        self._running.acquire()
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        """Once. It returns when the last look is over."""
        self._alarm.release()
        self._running.acquire(timeout=_PATIENCE_S)

    def _run(self) -> None:
        sampler_tasks.add(task := threading.get_native_id())
        with suppress(OSError, AttributeError):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the program's.
            Path("/proc/thread-self/comm").write_bytes(SAMPLER_THREAD.encode())
        try:
            self._sample()
        except Exception as fault:
            self._on_fault(fault)
        finally:
            hurry_switches(False)
            sampler_tasks.discard(task)
            self._running.release()

    def _sample(self) -> None:
        jitter = random.Random()  # The program's own random stream stays as it was.
        looked_s, most_s, is_stopped = time.monotonic(), _FIRST_TICK_S, False
        wanted_s: float | None = _FIRST_TICK_S
        while wanted_s is not None and not is_stopped:
            sleep_s, most_s = min(wanted_s, most_s) * jitter.uniform(0.5, 1.5), min(3 * most_s, 60.0)
            blocks, due_s = times_blocked(), time.monotonic() + sleep_s
            is_stopped = self._alarm.acquire(timeout=sleep_s)
            now_s = time.monotonic()
            late_s = max(0.0, now_s - due_s)
            # A thread that only lacked a core is late too, but it has not blocked a second time.
            awaited_gil = late_s > _ON_TIME_S and (not blocks or times_blocked() > blocks + 1)
            late_s *= awaited_gil
            tick = Tick(now_s, now_s - looked_s - late_s, late_s)
            wanted_s, looked_s = self._look(tick), now_s
            if tick.follows_long_call:
                # Ticks are now in step with that call, and usual ones might always miss what comes between two.
                most_s = late_s / 20
            before_s, self.cpu_s = self.cpu_s, time.thread_time()
            self.look_s += (min(self.cpu_s - before_s, 2 * self.look_s + _ON_TIME_S) - self.look_s) / 8
