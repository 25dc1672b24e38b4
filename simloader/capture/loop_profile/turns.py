"""The turns of a loop that no loader feeds. Calls of the model mark them, and samples tell how long each waited."""

from __future__ import annotations

import os
import platform
import socket
import threading
import time
from collections import deque
from typing import Any

import torch

from simloader.capture.loaders import optimizer_steps
from simloader.capture.loaders.settings import rank_and_ranks
from simloader.capture.loop_profile.stacks import Stack
from simloader.capture.loop_profile.summary import Summary
from simloader.capture.loop_profile.timesheet import Entry
from simloader.capture.meter.device_clock import device_kind, mark_own_device
from simloader.capture.system.counters import own_clocks
from simloader.capture.system.vitals import own_cores
from simloader.trace.loop_rows import OWN_FEED
from simloader.trace.rows import BeginRow, DeviceRow, LoaderRow, TotalsRow, TurnRow

FORWARD, OPTIMIZER, BACKWARD = 1, 2, 3  # the later of these marks a turn better
LEAST_TURNS = 4  # make a loop
_MOST_MISSES = 32  # calls from elsewhere, after which the call that marked the turns is taken to be over
_MOST_PATHS = 1000
_SAMPLES_IN_A_TURN = 6  # With fewer, single waits cannot be told, and each turn gets the mean share.


def _read_clocks(others_cpu_s: float, summary: Summary) -> tuple[float, ...]:
    return time.monotonic(), time.process_time() - others_cpu_s, own_clocks().queued_s(), summary.feed_cpu_s()


class Turns:
    def __init__(self) -> None:
        self.restarts = 0
        self.thread: int | None = None
        self.timeline: deque[tuple[float, float, Stack]] = deque(maxlen=100_000)
        self.batch_size = 0
        self.has_feed = False
        self._epoch = -1
        self._paths: dict[Stack, list[int]] = {}  # its latest turn, its number of turns, whether it trains
        self.sees_forward = False
        self._begin(None, 0)

    def _begin(self, path: Stack | None, rank: int) -> None:
        self._marker, self._rank = path, rank
        self._misses: dict[Stack, int] = {}  # calls from elsewhere, since the latest turn began
        self._epoch += 1
        self.count = self._written = 0
        self._marks: list[tuple[float, int, bool]] = []  # the moment, optimizer steps, whether the device was behind
        self._clocks: tuple[float, ...] | None = None
        self._first_s = self._wait_s = 0.0
        self._event: Any = None

    @property
    def is_counting(self) -> bool:
        return self._marker is not None

    @property
    def trains(self) -> bool:
        return self._rank > FORWARD

    def stop_counting(self, was_start_up: bool) -> None:
        """A loader feeds the loop."""
        self.restarts += was_start_up and self.is_counting
        self.thread = None
        self._begin(None, 0)

    def lose_backward(self) -> None:
        """Its hook has gone, so the optimizer must mark the turns from now on."""
        if self.count < _MOST_MISSES:
            self.stop_counting(was_start_up=True)
        self._rank = min(self._rank, OPTIMIZER)

    def note_path(self, path: Stack, trains: bool) -> None:
        if path in self._paths or len(self._paths) < _MOST_PATHS:
            seen = self._paths.setdefault(path, [-1, 0, 0])
            seen[:] = self.count, seen[1] + (seen[0] != self.count), seen[2] or trains

    def usual_paths(self) -> set[Stack]:
        return {path for path, (_, turns, trains) in self._paths.copy().items() if trains or 2 * turns > self.count}

    def note_call(self, rank: int, path: Stack) -> bool:
        """Whether it began a turn. One place marks them, so that a second model or loss in the step does not."""
        misses = 0
        if rank == self._rank and path != self._marker:
            misses = self._misses[path] = self._misses.get(path, 0) + 1
        was_set_up = (misses > 2 and self.count < LEAST_TURNS) or misses > _MOST_MISSES > self.count
        if rank > self._rank or was_set_up:
            self.restarts += self.is_counting
            self._paths = {each: [-1, 0, 1] for each, seen in self._paths.items() if seen[2]}
            self._begin(path, rank)
        elif misses > _MOST_MISSES:
            self._marker = path
        self.sees_forward |= rank == FORWARD
        is_turn = rank == self._rank and path == self._marker
        if is_turn:
            self.thread = threading.get_ident()
            self._misses.clear()
            self.count += 1
            self._marks.append((time.monotonic(), optimizer_steps.count, self._is_device_behind()))
        self.note_path(path, rank > FORWARD or (torch.is_grad_enabled() and optimizer_steps.has_optimizer))
        return is_turn

    def _is_device_behind(self) -> bool:
        """By more than a turn, so that it had work all through this one."""
        earlier, self._event = self._event, mark_own_device()
        return earlier is not None and self._event is not None and not earlier.query()

    def take_rows(self, summary: Summary, others_cpu_s: float, is_final: bool) -> list[Any]:
        """Of the turns since the last call. `others_cpu_s` is the CPU time of the threads that are not the step's."""
        # The sampler has not yet booked the moments just before the latest mark.
        booked_s = float("inf") if is_final else self.timeline[-1][1] if self.timeline else 0.0
        marks = [mark for mark in self._marks if mark[0] <= booked_s]
        if len(marks) < 2 or self.count < LEAST_TURNS:
            self._clocks = self._clocks or _read_clocks(others_cpu_s, summary)
            return []
        del self._marks[: len(marks) - 1]
        waits_s = self._waits_s([mark[0] for mark in marks], summary)
        cpu_share, queued_share = self._step_shares(sum(waits_s) / (marks[-1][0] - marks[0][0]), others_cpu_s, summary)
        rows: list[Any] = []
        for (before_s, updates, _), (now_s, later_updates, is_behind), wait_s in zip(marks, marks[1:], waits_s):
            batch, asked_s, step_s = self._written, now_s - wait_s, now_s - wait_s - before_s
            if not batch:
                self._first_s = asked_s
                rows.append(BeginRow(self._epoch, asked_s, asked_s, 0.0, False))
            turn = TurnRow(self._epoch, batch, batch, -1, batch, asked_s, asked_s, now_s, samples=self.batch_size)
            clocks: dict[str, Any] = (
                {"step_cpu_s": cpu_share * step_s, "step_queued_s": queued_share * step_s} if cpu_share else {}
            )
            rows.append(turn._replace(has_gradients=self.trains, updates=later_updates - updates, **clocks))
            if is_behind and batch:
                rows.append(DeviceRow(self._epoch, batch - 1, 0.0, now_s - before_s))
            self._written += 1
            self._wait_s += wait_s
        kind = device_kind()
        totals = TotalsRow(self._first_s, marks[-1][0], self._written, self._wait_s, kind == "cuda", kind)
        return [*rows, totals, self._loader_row()]

    def _waits_s(self, marks_s: list[float], summary: Summary) -> list[float]:
        waits_s, turn, pieces, is_data = [0.0] * (len(marks_s) - 1), 0, 0, dict[Stack, bool]()
        while self.timeline and self.timeline[0][0] < marks_s[-1]:
            start_s, end_s, stack = self.timeline.popleft()
            pieces += end_s > marks_s[0]
            if stack not in is_data:
                is_data[stack] = summary.is_own_feed(Entry(stack, False))
            while is_data[stack] and turn < len(waits_s):
                waits_s[turn] += max(0.0, min(end_s, marks_s[turn + 1]) - max(start_s, marks_s[turn]))
                if end_s <= marks_s[turn + 1]:
                    break
                turn += 1
            if end_s > marks_s[-1]:
                self.timeline.appendleft((marks_s[-1], end_s, stack))
                break
        if pieces >= _SAMPLES_IN_A_TURN * len(waits_s):
            return waits_s
        # A pause among the turns takes no more of the waiting than a slow turn does.
        turns_s = [later_s - before_s for before_s, later_s in zip(marks_s, marks_s[1:])]
        usual_s = sorted(turns_s)[len(turns_s) // 2]
        rooms_s = [min(turn_s, 2 * usual_s + wait_s) for turn_s, wait_s in zip(turns_s, waits_s)]
        return [room_s * min(1.0, sum(waits_s) / sum(rooms_s)) for room_s in rooms_s]

    def _step_shares(self, wait_share: float, others_cpu_s: float, summary: Summary) -> tuple[float, float]:
        """Of the steps' time since the call before: CPU time, and queueing for a core."""
        now = _read_clocks(others_cpu_s, summary)
        if self._clocks is None or threading.get_ident() != self.thread:
            self._clocks = now
            return 0.0, 0.0
        wall_s, cpu_s, queued_s, feed_cpu_s = (later - first for first, later in zip(self._clocks, now))
        self._clocks = now
        step_cpu_s, steps_s = max(1e-9, cpu_s - feed_cpu_s), max(1e-9, wall_s * (1 - wait_share))
        queued_share = queued_s * min(1.0, step_cpu_s / max(cpu_s, 1e-9)) / steps_s
        return min(step_cpu_s / steps_s, len(own_cores()) or 1), min(max(0.0, queued_share), 0.9)

    def _loader_row(self) -> LoaderRow:
        rank, ranks = rank_and_ranks()
        system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
        return LoaderRow(
            number=-1,
            dataset="",
            site="",
            settings={},
            is_iterable=True,
            samples=None,
            dataset_samples=None,
            rank=rank,
            ranks=ranks,
            host=socket.gethostname(),
            pid=os.getpid(),
            clock_offset_s=time.time() - time.monotonic(),
            cores=own_cores(),
            system=f"{system}, torch {torch.__version__}",
            feed=OWN_FEED,
            abilities=(),
        )
