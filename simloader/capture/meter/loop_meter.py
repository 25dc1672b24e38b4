"""The meter's side in the loop: a loader's epochs, waits and hand-overs."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, process_time, thread_time
from typing import Any

import torch

from simloader.capture.config import TIME, MeterConfig
from simloader.capture.inspection.contents import item_samples
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.loaders import optimizer_steps
from simloader.capture.meter import prefetch_thread
from simloader.capture.meter.fetch_meter import FetchMeter
from simloader.capture.meter.loader_log import EAGER_BATCHES, Control, LoaderLog
from simloader.capture.system import shared_files
from simloader.capture.system.checkpoint_writes import await_writers, note_logs
from simloader.capture.system.counters import children_cpu_s, own_clocks
from simloader.capture.system.failure_facts import death_of, failure_of
from simloader.capture.system.heartbeat import LOOP_SLOT
from simloader.trace.rows import (
    NOT_READ,
    BeginRow,
    EndRow,
    SharedFileRow,
    TurnRow,
)

EPOCH = "_simloader_epoch"  # the attribute of an iterator that holds it
_MOST_BUFFERED = 256
_NO_RECEIPT = (0.0, 0.0, NOT_READ)
# After a step, little of the meter is left in the core's caches, and every line costs ten times its usual. So a
# quick loop has a full row, with CPU clocks, at every so many batches. A prime keeps out of step with the workers.
_CLOCKED_EVERY = 31
_SLOW_TURN_S = 0.05


class Enough(SystemExit):
    """Ends the program, with status 0, once it has had the batches that were asked for."""


class Epoch:
    """Hangs on the iterator and never refers to it: dropping an iterator is what stops its workers."""

    def __init__(self, log: LoaderLog, earlier: Epoch | None) -> None:
        self.log = log
        self.number = log.epochs
        log.epochs += 1
        self.is_starting, self.is_over, self.is_waiting = True, False, False
        self.reason = ""  # for which it is over
        self.batches = 0  # since the program began an epoch, which it may do without a new iterator
        self.has_drawn = False  # indices from the sampler, whose first call prepares the whole epoch
        self.free_s = 0.0  # of the latest batch, if the loop says so
        self._owner = os.getpid()
        self._has_new_workers = earlier is None
        forks = log.workers and log.row.settings["start_method"] == "fork"
        self._open_files = shared_files.OpenFiles() if forks and not self.number else None
        shared_files.at_fork = self._open_files if log.workers > 1 else None
        self._children_cpu_s = children_cpu_s()
        self._start_s, self._start_cpu_s = monotonic(), process_time()
        self._launch_s: float = self._start_s if earlier is None else earlier._launch_s
        # When the latest message was seen in the pipe, and this thread's CPU time then if that is wanted
        self._arrival: list[float] = [0.0, NOT_READ] if earlier is None else earlier._arrival
        self._processes: list[Any] = []
        self._dismissed: list[Any] = []  # spawned workers that were alive when the loop left
        self._tasks: dict[int, tuple[int, int, float]] = {}
        self._receipts: dict[int, tuple[float, float, float]] = {}
        self._sent = [0] * log.workers
        self._batches, self._latest_task, self._receive_s = 0, -1, 0.0
        self._asked_s, self._has_gradients = self._start_s, True
        # CPU time and queueing, if they were read: as the latest batch was delivered, and as this one was asked for
        self._delivered_clocks: tuple[float, float] | None = None
        self._asked_clocks: tuple[float, float] | None = None
        self._delivered_s: float | None = None
        self._updates, self._begins_epoch, log.was_iterated = optimizer_steps.count, False, False
        self._consumer: prefetch_thread.Consumer | None = None
        self._quick_turns = 0  # that follow, and get no more than their moments
        self._device = log.new_device_clock(self.number)
        self._device.ask()  # the wait for an epoch's first batch begins with iter()
        log.first_s = log.first_s or self._start_s
        self._show_waiting(self._start_s)

    @property
    def meter_config(self) -> MeterConfig:
        config = self.log.meter_config
        return config._replace(epoch=self.number, compares_batches=config.compares_batches and not self.number)

    def _show_waiting(self, since_s: float) -> None:
        log = self.log
        LOOP_SLOT.pack_into(
            log.board, log.slot_offset, since_s, self._launch_s, log.workers, log.batches, log.ran_dry_at
        )

    def started(self, iterator: Any) -> None:
        log, now_s = self.log, monotonic()
        self.is_starting = False
        self._show_waiting(0.0)
        log.wait_s += now_s - self._start_s
        launch_cpu_s = process_time() - self._start_cpu_s
        is_pinned = bool(getattr(iterator, "_pin_memory", False))
        log.rows.append(
            BeginRow(self.number, self._start_s, now_s, launch_cpu_s, self._has_new_workers, is_pinned, log.change)
        )
        log.flush()
        if not log.row.sees_fetches:
            return
        if not log.workers:
            FetchMeter(self.meter_config, -1, log.rows.append).attach(iterator._dataset_fetcher, self.number)
        elif self._has_new_workers and iterator._worker_result_queue is iterator._data_queue:
            _time_arrivals(iterator._data_queue, self._arrival)

    def dispatched(self, iterator: Any, _: Any) -> None:
        task = iterator._send_idx - 1
        if task > self._latest_task:
            if self._latest_task < 0:  # A worker can die of its first task before iter() has returned.
                self._processes = list(iterator._workers)
            self._latest_task, worker = task, iterator._task_info[task][0]
            self._tasks[task] = (worker, self._sent[worker], monotonic())
            self._sent[worker] += 1

    def received(self, _: Any, answer: Any) -> None:
        if answer[0] and type(task := answer[1][0]) is int:
            self._received_task = task
            start_s, cpu_s = self._arrival
            if start_s:
                end_s = monotonic()
                self._receipts[task] = (start_s, end_s, NOT_READ if cpu_s == NOT_READ else thread_time() - cpu_s)
                self._receive_s += end_s - start_s

    def ask(self) -> None:
        log, earlier_s = self.log, self._asked_s
        self._asked_s = monotonic()
        if self._quick_turns and not log.was_iterated:
            self.is_waiting = True
            self._show_waiting(self._asked_s)
            if self._device.is_active:
                self._device.ask()
            return
        self._quick_turns = 0
        if self._batches:
            self._device.ask()
        if log.was_iterated:
            self._begins_epoch, self.batches, log.was_iterated = self._batches > 0, 0, False
        if self._consumer is not None:
            prefetch_thread.forget_put()
        if log.control is not None:
            self._tell_control(log.control, earlier_s)
        if log.config.stop_after is not None and not log.batches:
            note_logs()
        if log.config.stop_after is not None and log.batches >= log.config.stop_after:
            self.end("stopped", self._asked_s)
            await_writers(log.config.live_folder)
            raise Enough(0)
        self.is_waiting = True
        self._show_waiting(self._asked_s)
        is_clocked = self._delivered_clocks is not None or not self._batches
        self._asked_clocks = (process_time(), own_clocks().queued_s()) if is_clocked else None
        self._arrival[1] = 0.0 if is_clocked else NOT_READ

    def _tell_control(self, control: Control, earlier_ask_s: float) -> None:
        """The loop behind a prefetch thread steps while that thread waits, so only whole turns tell its pace."""
        began_s = self._delivered_s if self._consumer is None else earlier_ask_s
        control.asking(self, None if began_s is None else self._asked_s - began_s)

    def deliver(self, iterator: Any, delivered: Any) -> None:
        log, batch = self.log, self._batches
        task, worker, fetch, dispatched_s = batch, -1, batch, self._asked_s
        if log.workers:
            task = iterator._rcvd_idx - 1 if log.row.settings["in_order"] else self._received_task
            worker, fetch, dispatched_s = self._tasks.pop(task)
        if self._quick_turns:
            self._deliver_quickly(task, worker, fetch, dispatched_s)
            return
        next_cpu_s = step_cpu_s = step_queued_s = NOT_READ
        if (asked := self._asked_clocks) is not None:
            next_cpu_s, self._has_gradients = process_time() - asked[0], torch.is_grad_enabled()
            if (before := self._delivered_clocks) is not None:
                step_cpu_s, step_queued_s = asked[0] - before[0], asked[1] - before[1]
        self._device.deliver(batch)
        now_s = self._delivered_s = monotonic()
        updates, self._updates = optimizer_steps.count - self._updates, optimizer_steps.count
        in_thread = not log.is_in_loop()
        self._delivered_clocks = (process_time(), own_clocks().queued_s()) if self._is_clocked(now_s) else None
        receipt_start_s, receipt_end_s, receipt_cpu_s = self._receipts.pop(task, _NO_RECEIPT)
        turn = TurnRow(
            epoch=self.number,
            batch=batch,
            task=task,
            worker=worker,
            fetch=fetch,
            dispatched_s=dispatched_s,
            asked_s=self._asked_s,
            delivered_s=now_s,
            next_cpu_s=next_cpu_s,
            receive_s=self._receive_s,
            receipt_start_s=receipt_start_s,
            receipt_end_s=receipt_end_s,
            receipt_cpu_s=receipt_cpu_s,
            step_cpu_s=step_cpu_s,
            step_queued_s=step_queued_s,
            free_s=self.free_s,
            has_gradients=self._has_gradients,
            updates=updates,
            begins_epoch=self._begins_epoch,
            in_thread=in_thread,
            samples=0 if log.row.sees_fetches else item_samples(delivered),
        )
        log.rows.append(turn)
        self._note_shared_files()
        if in_thread:
            if self._consumer is None:
                self._consumer = prefetch_thread.Consumer(
                    self.number, self._start_s, log.rows.append, log.new_device_clock
                )
            self._consumer.expect_put()
        is_usual = (
            self._has_gradients and not (in_thread or log.control or log.config.stop_after) and log.row.sees_fetches
        )
        if is_usual and self._delivered_clocks is None:
            self._quick_turns = -log.batches % _CLOCKED_EVERY - 1
            self._arrival[1] = NOT_READ
        self._begins_epoch = False
        self._end_turn(now_s)

    def _note_shared_files(self) -> None:
        """Until its first batch the loop has only waited, so whatever moved an offset was a worker."""
        if self._open_files is not None and (names := self._open_files.moved()):
            self.log.rows.append(SharedFileRow(names))
        self._open_files = None

    def _deliver_quickly(self, task: int, worker: int, fetch: int, dispatched_s: float) -> None:
        if self._device.is_active:
            self._device.deliver(self._batches)
        now_s, updates = monotonic(), optimizer_steps.count
        row = (
            self.number,
            self._batches,
            task,
            worker,
            fetch,
            updates - self._updates,
            dispatched_s,
            self._asked_s,
            now_s,
        )
        if worker >= 0:
            row += (self._receive_s, *self._receipts.pop(task, _NO_RECEIPT)[:2])  # type: ignore[assignment]
        self.log.rows.append(row)
        self._updates = updates
        self._quick_turns -= 1
        self._end_turn(now_s)

    def _end_turn(self, now_s: float) -> None:
        log = self.log
        self._receive_s, self.is_waiting = 0.0, False
        self._batches += 1
        self.batches += 1
        log.batches += 1
        log.wait_s += now_s - self._asked_s
        self._show_waiting(0.0)
        if now_s >= log.flush_due_s or len(log.rows) >= _MOST_BUFFERED:
            log.flush()

    def _is_clocked(self, now_s: float) -> bool:
        batches, is_slow = self.log.batches, now_s - self._start_s > _SLOW_TURN_S * self._batches
        return is_slow or batches < EAGER_BATCHES or batches % _CLOCKED_EVERY == 0 or self.log.detail == TIME

    def stop(self) -> None:
        """The program is stopped, and with it a loop that takes this epoch's batches from a queue."""
        if self._consumer is not None:
            self._consumer.is_frozen = True
        self.end("stopped", self._asked_s if self._asked_s > (self._delivered_s or 0.0) else monotonic())

    def release_loop(self) -> None:
        if self._consumer is not None:
            self._consumer.is_frozen = False

    def leave(self) -> None:
        """The probe's loop has made its last step, and will not ask again."""
        if not self.is_over:
            self._device.ask()

    def forget_skipped(self, iterator: Any) -> None:
        """Drop what is kept of tasks that the loop will not get: they failed, or a resumed loader skips them."""
        for task in [task for task in self._tasks if task not in iterator._task_info]:
            del self._tasks[task]
            self._receipts.pop(task, None)

    def interrupted(self, iterator: Any, error: BaseException) -> None:
        """iter() or next() raised. After a dataset's exception the program may well go on."""
        self.is_waiting = False
        self._show_waiting(0.0)
        self._note_shared_files()
        if isinstance(error, StopIteration):
            self.log.ran_dry_at = self.log.batches
            self.end("exhausted", self._asked_s)
            return
        if self.is_starting:
            self._processes = list(getattr(iterator, "_workers", ()))
        else:
            self.forget_skipped(iterator)
        has_dead = self._note_deaths()
        is_from_fetch = "Original Traceback" in str(error) or not (self.log.workers or self.is_starting)
        if isinstance(error, Exception) and not has_dead and not is_from_fetch:
            self.log.rows.append(failure_of(error, -1))
        self.log.flush()

    def _note_deaths(self, expected: tuple[int, ...] = ()) -> bool:
        """Whether any of them cost the loop a batch. A worker that is a thread has no exit code."""
        deaths = []
        for worker, process in enumerate(self._processes):
            if (code := getattr(process, "exitcode", None)) and code not in expected:
                is_harmless = code == -signal.SIGABRT and process in self._dismissed
                deaths.append(death_of(worker, code, "aborted" if is_harmless else "died"))
        if deaths:
            self.log.rows += deaths
            self._processes = []
        return any(death.kind == "died" for death in deaths)

    def dismiss_workers(self) -> None:
        if self.log.row.settings["start_method"] not in ("fork", "forkserver") and os.getpid() == self._owner:
            self._dismissed = [process for process in self._processes if getattr(process, "exitcode", 0) is None]

    def end(self, reason: str, left_s: float) -> None:
        if self.is_over or os.getpid() != self._owner:
            return
        self.is_over = True
        self._show_waiting(0.0)
        # Torch itself terminates workers that are slow to stop, and Ctrl-C reaches them all.
        reason = "failed" if self._note_deaths(expected=(-signal.SIGTERM, -signal.SIGINT)) else reason
        self._processes, self._dismissed, self.reason = [], [], reason
        if reason != "unknown":
            workers_cpu_s = children_cpu_s() - self._children_cpu_s
            self.log.rows.append(EndRow(self.number, left_s, monotonic(), reason, workers_cpu_s))
        self.log.flush()
        if self.log.control is not None and reason in ("exhausted", "dropped"):
            self.log.control.left(self)

    def give_up(self, fault: Exception) -> None:
        absorb(fault, self.log.config.live_folder)
        self.is_over = True
        with suppress(Exception):
            self._show_waiting(0.0)


def tell(epoch: Epoch, event: Callable[..., Any], *arguments: Any) -> None:
    try:
        event(*arguments)
    except Exception as fault:
        epoch.give_up(fault)


def epoch_of(iterator: Any) -> Epoch | None:
    epoch: Epoch | None = iterator.__dict__.get(EPOCH)
    return None if epoch is None or epoch.is_over else epoch


def _time_arrivals(pipe: Any, arrival: list[float]) -> None:
    """Note when a message is there to be read: what follows is the hand-over, and no longer waiting."""
    poll = getattr(pipe, "_poll", None)
    if poll is None:  # Threads hand batches over through a plain queue.
        return

    def poll_and_note(*arguments: Any) -> Any:
        try:
            has_message = poll(*arguments)
        except BaseException as error:
            hide_frame(error)
            raise
        arrival[0] = monotonic()
        if arrival[1] != NOT_READ:
            arrival[1] = thread_time()
        return has_message

    pipe._poll = poll_and_note
