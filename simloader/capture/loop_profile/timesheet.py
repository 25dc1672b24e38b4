"""Turns samples of one thread into time."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from simloader.capture.loop_profile.stacks import Site, Stack, stage_of
from simloader.trace import loop_rows
from simloader.trace.loop_rows import StageTime

_LONG_CALL_S = 0.01
_MIXED_WEIGHT = 0.01  # of CPU time that was spent between two different stacks
_WARM_UP_TURNS = 2
_LONG_TURN = 3  # usual ones
_LEAST_PAUSE_S = 0.03
_MOST_STACKS = 20_000
_KEPT_FRAMES = 24  # of further stacks
_MOST_STAGES = 12


class Tick(NamedTuple):
    now_s: float
    slept_s: float
    late_s: float  # beyond that, waiting for the GIL

    @property
    def awaited_gil(self) -> bool:
        return self.late_s > 0

    @property
    def follows_long_call(self) -> bool:
        return self.late_s > sys.getswitchinterval() + _LONG_CALL_S


class Tally:
    __slots__ = ("clocked_cpu_s", "clocked_s", "first_s", "gil_s", "last_s", "time_s")

    def __init__(self) -> None:
        self.time_s = self.gil_s = self.clocked_s = self.clocked_cpu_s = self.first_s = self.last_s = 0.0

    def add(self, other: Tally) -> None:
        self.time_s += other.time_s
        self.gil_s += other.gil_s
        self.clocked_s += other.clocked_s
        self.clocked_cpu_s += other.clocked_cpu_s

    @property
    def cpu_s(self) -> float:
        """Without a clock all counts as CPU time, which promises least."""
        return self.time_s * (min(1.0, self.clocked_cpu_s / self.clocked_s) if self.clocked_s else 1.0)


class ThreadClock:
    """Another thread's CPU time. Unlike pthread_getcpuclockid it is safe once that thread has ended."""

    def __init__(self, task: int | None) -> None:
        self._clock = ~task << 3 | 6 if task and sys.platform == "linux" else None  # as the kernel numbers them
        self._read_s: float | None = None
        self._stack: Stack | None = None
        self.total_s = 0.0
        self.used_s()

    def used_s(self) -> float | None:
        """Since the call before."""
        with suppress(OSError):
            if self._clock is not None:
                before_s, self._read_s = self._read_s, time.clock_gettime(self._clock)
                self.total_s += (used_s := 0.0 if before_s is None else self._read_s - before_s)
                return used_s
        return None

    def charge(self, tally: Tally, stack: Stack, elapsed_s: float, used_s: float | None) -> None:
        weight, self._stack = 1.0 if stack == self._stack else _MIXED_WEIGHT, stack
        if used_s is not None:
            tally.clocked_s += weight * elapsed_s
            tally.clocked_cpu_s += weight * used_s


def stage_times(tallies: Iterable[tuple[tuple[Site, ...], Tally]]) -> tuple[StageTime, ...]:
    """The dearest stages, and the rest as one without a name."""
    times_s: dict[Site, tuple[float, float]] = {}
    for sites, tally in tallies:
        time_s, cpu_s = times_s.get(stage := stage_of(sites), (0.0, 0.0))
        times_s[stage] = time_s + tally.time_s, cpu_s + tally.cpu_s
    stages = [StageTime(name, file, line, round(a, 6), round(b, 6)) for (file, name, line), (a, b) in times_s.items()]
    stages.sort(key=lambda stage: -stage.time_s)
    if rest := stages[_MOST_STAGES:]:
        stages[_MOST_STAGES:] = [StageTime("", "", 0, *(sum(each[at] for each in rest) for at in (3, 4)))]  # type: ignore[misc]
    return tuple(stages)


class Entry(NamedTuple):
    stack: Stack
    is_garbage: bool
    loader: int = loop_rows.NO_LOADER
    phase: str = ""


class Timesheet:
    """Of the loop's thread. A turn is booked once it is over, when it is known whether it was a long one.

    The sampler writes. The loop's thread reads copies of `totals`, and takes from the two queues.
    """

    def __init__(self, now_s: float) -> None:
        self.totals: dict[Entry, Tally] = {}
        self.long_turns: deque[dict[Entry, Tally]] = deque(maxlen=1000)
        self.timeline: deque[tuple[float, float, Stack]] | None = None  # while a feed's waits are taken from it
        self.booked_s = now_s
        self._turn: dict[Entry, Tally] = {}
        self._loader, self._seen_turns = loop_rows.NO_LOADER, 0
        self._turns: int | None = None
        self._recent_s: dict[int, deque[float]] = {}
        self._previous: Stack | None = None
        self._was_forced = self._had_gil = self._is_between_epochs = False

    def add(self, stack: Stack, tick: Tick, garbage_s: float, clock: ThreadClock) -> None:
        """Half of the sleep goes to each of the two samples around it, and the delay to what held the GIL."""
        elapsed_s, switch_s = tick.slept_s + tick.late_s, sys.getswitchinterval()
        is_forced = tick.late_s >= 0.9 * switch_s
        garbage_s = 0.0 if stack.is_in_loader else min(garbage_s, elapsed_s)
        is_collecting = tick.awaited_gil and garbage_s > tick.late_s / 2
        start_s, rest_s = tick.now_s - elapsed_s, elapsed_s - garbage_s
        earlier_s = rest_s if is_collecting else min(tick.slept_s / 2, rest_s)
        previous = self._previous or stack
        # This stack had hardly begun if Python code ran on until it let the GIL go, or another thread had the GIL.
        is_others = (used_s := clock.used_s()) is not None and 2 * used_s < tick.late_s
        holder = previous if is_others or (self._was_forced and tick.awaited_gil and not is_forced) else stack
        self._book(Entry(previous, False), start_s, earlier_s, self._had_gil)
        tally = self._book(Entry(holder, False), tick.now_s - rest_s + earlier_s, rest_s - earlier_s, tick.awaited_gil)
        clock.charge(tally, stack, elapsed_s, used_s)
        if garbage_s:
            self._book(Entry(stack, True), start_s + earlier_s, garbage_s, True)
        self._had_gil = tick.awaited_gil and not is_collecting
        # One long call keeps the GIL until it returns, so none of the next sleep is its own.
        has_returned = is_collecting or (tick.follows_long_call and not is_others)
        self._previous, self._was_forced = (
            None if has_returned else stack,
            is_forced and not (has_returned or is_others),
        )

    def _book(self, entry: Entry, start_s: float, time_s: float, has_gil: bool) -> Tally:
        if (tally := self._turn.get(entry)) is None:
            tally = self._turn[entry] = Tally()
            tally.first_s = start_s
        tally.time_s += time_s
        tally.gil_s += time_s * has_gil
        tally.last_s = start_s + time_s
        if self.timeline is not None:
            self.timeline.append((start_s, start_s + time_s, entry.stack))
        return tally

    def note_turns(self, loader: int, turns: int | None, now_s: float, is_between_epochs: bool = False) -> None:
        """`turns` counts the batches of the feed that was asked last. It is None until there is a loop."""
        if (loader, turns) == (self._loader, self._turns):
            return
        phase = loop_rows.START_UP
        if self._turns is not None:
            recent_s = self._recent_s.setdefault(self._loader, deque(maxlen=9))
            turn_s, usual_s = now_s - self.booked_s, median(recent_s) if recent_s else float("inf")
            usual_s = 0.0 if self._is_between_epochs else usual_s
            recent_s.append(turn_s)
            self._seen_turns += 1
            phase = loop_rows.LONG if turn_s > max(_LONG_TURN * usual_s, _LEAST_PAUSE_S) else loop_rows.USUAL
            phase = loop_rows.FIRST if self._seen_turns <= _WARM_UP_TURNS else phase
        self.end_turn(phase, now_s)
        self._loader, self._turns, self._is_between_epochs = loader, turns, is_between_epochs

    def end_turn(self, phase: str, now_s: float) -> None:
        turn, self._turn, self.booked_s = self._turn, {}, now_s
        phase = loop_rows.START_UP if self._turns is None else phase
        for (stack, is_garbage, *_), tally in turn.items():
            if len(self.totals) > _MOST_STACKS:
                stack = stack._replace(sites=stack.sites[:_KEPT_FRAMES])
            self._total(Entry(stack, is_garbage, self._loader, phase)).add(tally)
        if phase == loop_rows.LONG:
            self.long_turns.append({each._replace(loader=self._loader, phase=phase): turn[each] for each in turn})

    def _total(self, entry: Entry) -> Tally:
        return self.totals.get(entry) or self.totals.setdefault(entry, Tally())

    def restart(self, now_s: float) -> None:
        """What looked like the loop was only part of the start-up."""
        self.end_turn(loop_rows.START_UP, now_s)
        earlier, self.totals, self._turns, self._seen_turns, self._recent_s = self.totals, {}, None, 0, {}
        self.long_turns.clear()
        for entry, tally in earlier.items():
            self._total(Entry(entry.stack, entry.is_garbage, phase=loop_rows.START_UP)).add(tally)
