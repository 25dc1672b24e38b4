"""The profile of one process. The sampler's thread books the time, and the loop's own thread writes it down."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from simloader.capture.config import RecorderConfig
from simloader.capture.journal import Journal, absorb
from simloader.capture.loaders import optimizer_steps
from simloader.capture.loop_profile.producers import Producers
from simloader.capture.loop_profile.sampler import Sampler, hurry_switches
from simloader.capture.loop_profile.stacks import Stack, read_stack
from simloader.capture.loop_profile.statements import NamedFeed, Statements
from simloader.capture.loop_profile.summary import Summary, usual_model_stacks
from simloader.capture.loop_profile.timesheet import ThreadClock, Tick, Timesheet
from simloader.capture.loop_profile.turns import Turns
from simloader.capture.meter import worker_start
from simloader.capture.system import gc_clock
from simloader.capture.system.thread_stacks import other_tops
from simloader.trace import loop_rows
from simloader.trace.loop_rows import DATA, NO_LOADER, PROFILE_FILE, STEP, LoopLine, LoopRow
from simloader.trace.row_lines import line_of

_SHORTEST_TICK_S = 0.004
_LONGEST_TICK_S = 0.1
_SAMPLES_IN_A_RUN = 3000  # are enough, so ticks grow rarer with its age
_TELLING_SHARE = 0.1  # Far fewer are, where less than this share of the loop lies outside its largest part.
_LEAST_SAMPLES = 50  # Half a tick is then a hundredth of the run, by which a first pause may be off at each end.
# The share of the loop's computing that samples may take: in a real run, and in a trial
_LOOKING_SHARES = {False: 0.006, True: 0.04}
_LEAST_BUSY = 0.15  # a loop that mostly waits counts as computing this much
_WRITING_SHARE = 0.001
_EAGER_WRITES = 3  # The first ones read the source, and say little about the cost of later ones.
_IDLE_TICK_S = 0.05
_SAMPLES_IN_A_TURN = 100  # are enough, however long it lasts
_STRETCH_S = 0.5  # between two rows of a producer, and at first between two of the loop
_WRITES = 20  # Later these are at most so many times as frequent as the run is long.
_LONGEST_STRETCH_S = 30.0
_MOST_PRODUCER_FILES = 256


def _folder_of(config: RecorderConfig, pid: int | None) -> Path:
    return Path(config.folder, f"{socket.gethostname()}-{pid}")


def enough_samples(lines: Iterable[LoopLine], samples: int, age_s: float, are_waits_timed: bool) -> float:
    """In the whole run. While the loop's `samples` nearly all fall in one part, further ones tell little."""
    parts_s: dict[Any, float] = defaultdict(float)
    for line in (line for line in lines if line.phase != loop_rows.START_UP):
        parts_s[line.kind if line.kind in (DATA, STEP) else line[:4], line.loader] += line.time_s
    looping_s, worked_s = sum(parts_s.values()), [time_s for (kind, _), time_s in parts_s.items() if kind != DATA]
    if not any(worked_s):
        return _SAMPLES_IN_A_RUN
    sampled_s = sum(worked_s) if are_waits_timed else looping_s
    # The next sample may be the first of another part.
    rest_share = 1 - max(worked_s) / sampled_s + looping_s / sampled_s / (samples + 1)
    in_loop = max(_LEAST_SAMPLES, _SAMPLES_IN_A_RUN * (rest_share / _TELLING_SHARE) ** 2)
    return min(_SAMPLES_IN_A_RUN, in_loop * age_s / looping_s)


class Profile:
    def __init__(self, config: RecorderConfig, loop_thread: int | None) -> None:
        self.pid, self._config, self._loop_thread = os.getpid(), config, loop_thread
        self.turns = Turns()
        self.epoch: Any = None  # of the loader that was asked last
        self.is_due = self.is_closed = self._is_stopped = False
        self._first_s = self._due_s = now_s = time.monotonic()
        self._sheet, self._restarts, self._writes = Timesheet(now_s), 0, 0
        self._clocks: dict[int | None, ThreadClock] = {}
        self._garbage_s = gc_clock.total_s()
        self._threads = Producers(False, now_s)
        self._as_producer: Producers | None = None
        self._producer_rows: list[Any] = []
        self._asks: set[Stack] = set()
        self._queued_loaders: set[int] = set()
        self._known: tuple[Any, Statements] | None = None
        self._named = NamedFeed(config.feed) if config.feed else None
        self._journal = Journal(_folder_of(config, self.pid) / PROFILE_FILE, config.limit_bytes, config.live_folder)
        self._parents_journal: Journal | None = None
        self._looking_share, self._busy_share = _LOOKING_SHARES[bool(config.trial_folder)], 0.5
        self._loop_samples, self._enough_samples = 0, float(_SAMPLES_IN_A_RUN)
        gc_clock.start()
        self._sampler = Sampler(self._look, lambda fault: absorb(fault, config.live_folder))
        self._sampler.start()
        # Unlike atexit, this also runs in processes that multiprocessing started.
        self.close = multiprocessing.util.Finalize(None, self._close, exitpriority=101)

    def began(self, epoch: Any, path: Stack) -> None:
        """A loader's epoch, with the stack that asked for it."""
        self.epoch = epoch
        self._asks.add(path._replace(is_in_loader=True))

    def _look(self, tick: Tick) -> float | None:
        """In the sampler's thread."""
        if worker_start.is_worker():
            return None
        tops, sheet, turns, epoch = other_tops(), self._sheet, self.turns, self.epoch
        thread = turns.thread or optimizer_steps.thread or self._loop_thread
        if thread not in self._clocks:
            tasks = (each.native_id for each in threading.enumerate() if each.ident == thread)
            self._clocks[thread] = ThreadClock(next(tasks, None))
        if turns.restarts != self._restarts:
            self._restarts = turns.restarts
            self._loop_samples, self._enough_samples = 0, _SAMPLES_IN_A_RUN
            sheet.restart(tick.now_s)
        before_s, self._garbage_s = self._garbage_s, gc_clock.total_s()
        sheet.timeline = turns.timeline if turns.is_counting else None
        cpu_s = (clock := self._clocks[thread]).total_s
        sheet.add(read_stack(tops.get(thread or 0)), tick, self._garbage_s - before_s, clock)
        if epoch is not None and not (turns.is_counting and epoch.is_over):
            is_between = epoch.is_over and epoch.batches > 1  # One batch from each iterator is a way of taking turns.
            sheet.note_turns(
                NO_LOADER if is_between else epoch.log.row.number, epoch.log.batches, tick.now_s, is_between
            )
        else:
            sheet.note_turns(NO_LOADER, turns.count if turns.is_counting else None, tick.now_s)
        has_loop = epoch is not None or turns.is_counting
        self._loop_samples += has_loop
        if has_loop and (turns.is_counting or not epoch.log.workers):
            self._threads.add({ident: tops[ident] for ident in tops if ident != thread}, tick.slept_s + tick.late_s)
            if tick.now_s > self._threads.start_s + self._stretch_s(tick.now_s):
                self._producer_rows += self._threads.take_rows(tick.now_s)
        has_thread = epoch is not None and (epoch._consumer is not None or epoch.log.row.settings.get("pin_memory"))
        hurry_switches(has_loop and not (has_thread or self._threads.are_busy or self._config.samples_stages))
        # A write lengthens its step by milliseconds, and a trial has few steps. Only an own feed's turns need them.
        is_wanted = turns.is_counting if self._config.trial_folder else has_loop
        self.is_due = is_wanted and tick.now_s >= self._due_s
        if not has_loop and not self._look_as_producer(tops, tick):
            return _IDLE_TICK_S
        return self._tick_s(tick, turn_s=(tick.now_s - sheet.booked_s) * has_loop, busy_s=clock.total_s - cpu_s)

    def _tick_s(self, tick: Tick, turn_s: float, busy_s: float) -> float:
        # Over the last second or so: a pace that followed each sample would favour some statements.
        elapsed_s = tick.slept_s + tick.late_s
        self._busy_share += (busy_s - self._busy_share * elapsed_s) / max(1.0, elapsed_s)
        affordable_s = self._sampler.look_s * max(_LEAST_BUSY, self._busy_share) / self._looking_share
        enough_s = max((tick.now_s - self._first_s) / self._enough_samples, turn_s / _SAMPLES_IN_A_TURN)
        return max(_SHORTEST_TICK_S, affordable_s, min(enough_s, _LONGEST_TICK_S))

    def _weigh_evidence(self, lines: tuple[LoopLine, ...], now_s: float) -> None:
        row = None if self.epoch is None or self.turns.is_counting else self.epoch.log.row
        # Elsewhere the samples also have to time the feed, or what produces its batches.
        is_timed = row is not None and row.sees_fetches and bool(row.settings["num_workers"] or not row.is_iterable)
        if self._config.trial_folder or self._threads.are_busy:
            self._enough_samples = _SAMPLES_IN_A_RUN
        else:
            self._enough_samples = enough_samples(lines, self._loop_samples, now_s - self._first_s, is_timed)

    def _stretch_s(self, now_s: float) -> float:
        return min(max(_STRETCH_S, (now_s - self._first_s) / _WRITES), _LONGEST_STRETCH_S)

    def _look_as_producer(self, tops: dict[int, Any], tick: Tick) -> bool:
        """A child process has no loop of its own. Its rows go to its parent's folder, once the parent has one."""
        if (parent := multiprocessing.parent_process()) is None:
            return False
        own = self._as_producer = self._as_producer or Producers(True, tick.now_s - tick.slept_s - tick.late_s)
        own.add(tops, tick.slept_s + tick.late_s)
        if tick.now_s > own.start_s + self._stretch_s(tick.now_s):
            folder = _folder_of(self._config, parent.pid)
            self._producer_rows = [*self._producer_rows[-_WRITES:], *own.take_rows(tick.now_s)]
            is_wanted = self._producer_rows and self._parents_journal is None and folder.is_dir()
            if is_wanted and len(list(folder.iterdir())) < _MOST_PRODUCER_FILES:
                limit_bytes = self._config.limit_bytes / _MOST_PRODUCER_FILES * 4
                self._parents_journal = Journal(folder / f"producer-{self.pid}.jsonl", limit_bytes, "")
            while self._parents_journal is not None and self._producer_rows:
                self._parents_journal.add(self._producer_rows.pop(0))
        return True

    def _statements(self, totals: dict[Any, Any]) -> tuple[Statements, bool]:
        """Also whether a model was seen. Hooks tell the paths to it exactly; where there are none, samples do."""
        worked = self.turns.usual_paths()
        if not (self.turns.is_counting and self.turns.sees_forward):
            worked |= usual_model_stacks(totals)
        key = frozenset(worked), len(self._asks), self.turns.is_counting
        if self._known is None or self._known[0] != key:
            sees_forward = self.turns.sees_forward or not self.turns.is_counting
            self._known = key, Statements(worked | self._asks, self.turns.is_counting, sees_forward, self._named)
        return self._known[1], bool(worked)

    def write(self, is_final: bool = False) -> None:
        """In the loop's thread: parsing source beside another thread that does so can fail in either."""
        now_s, cpu_s, sheet = time.monotonic(), time.thread_time(), self._sheet
        self.is_due, self._due_s = False, now_s + self._stretch_s(now_s)
        if self.epoch is not None and self.epoch._consumer is not None:
            self._queued_loaders.add(self.epoch.log.row.number)
        moment_s, totals = sheet.booked_s, sheet.totals.copy()
        statements, saw_model = self._statements(totals)
        summary, rows = Summary(totals, statements, self._queued_loaders), self._producer_rows[:]
        del self._producer_rows[: len(rows)]
        while sheet.long_turns:
            rows += summary.pauses(sheet.long_turns.popleft())
        feeds = summary.feeds(has_own=self.turns.is_counting)
        self.turns.has_feed = any(feed.loader == NO_LOADER for feed in feeds)
        if self.turns.is_counting:
            rows += self.turns.take_rows(summary, self._threads.threads_cpu_s + self._sampler.cpu_s, is_final)
        self._weigh_evidence(lines := summary.lines(), now_s)
        rows.append(LoopRow(self._first_s, moment_s, lines, feeds, saw_model, is_final, self._is_stopped))
        self._journal.write("".join(map(line_of, rows)))
        self._writes += 1
        if not self._config.trial_folder and self._writes > _EAGER_WRITES:
            self._due_s = max(
                self._due_s, now_s + min((time.thread_time() - cpu_s) / _WRITING_SHARE, _LONGEST_STRETCH_S)
            )

    def write_safely(self) -> None:
        try:
            self.write()
        except Exception as fault:
            self._due_s = float("inf")
            absorb(fault, self._config.live_folder)

    def stop(self) -> None:
        """The trial is over."""
        self._is_stopped = True
        self.close()

    def _close(self) -> None:
        try:
            self.is_closed = True
            self._sampler.stop()
            if self.epoch is not None or self.turns.is_counting:
                self._sheet.end_turn(loop_rows.LAST, time.monotonic())
                self._producer_rows += self._threads.take_rows(time.monotonic())
                self.write(is_final=True)
            self._journal.close()
        except Exception as fault:
            absorb(fault, self._config.live_folder)
