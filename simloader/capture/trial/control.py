"""Stops a program in mid-training, and hands its process to the probe. It goes on only if the probe asks for that."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from contextlib import suppress
from multiprocessing.connection import Client
from statistics import median
from typing import Any

import torch

from simloader.capture.journal import absorb
from simloader.capture.live import switch
from simloader.capture.loaders import adapters, optimizer_steps
from simloader.capture.loaders.overrides import may_train_later
from simloader.capture.meter import fetch_meter
from simloader.capture.meter.loader_log import LoaderLog
from simloader.capture.meter.loop_meter import Epoch
from simloader.capture.recorder import Recorder
from simloader.capture.requests import Heartbeat, Hello, Stopped
from simloader.capture.trial import guard
from simloader.capture.trial.stopping_point import StoppingPoint
from simloader.capture.trial.unfed import UnfedWatch

_HEARTBEAT_S = 0.2
_WARM_UP_CYCLES = 3  # a cycle goes from one optimizer step to the next, or from batch to batch where there are none
_LEAST_CYCLES = 4  # with fewer no step can be fitted, so even the end of an epoch is passed
# The step is known after this many settled cycles and seconds, or after very many cycles, or at the latest.
_SETTLED_CYCLES = 5
_SETTLED_S = 2.0
_MANY_CYCLES = 200
_LATEST_S = 8.0
# So many cycles that take this many usual ones do not count towards those times: they may be compiling again.
_MOST_PAUSES = 2
_PAUSE_FACTOR = 5
_RECOUNTED_UPDATES = 32  # before the framework's last, from which on it is asked at each batch
_DEVICE_PATIENCE_S = 3.0
_LOADER_UNSEEN = (
    "The program was stopped: it took batches for {:.0f} s, and none from loader {}. Loaders count from 0, in the "
    "order of their first use. If that one comes later, raise --hang-after."
)


class Progress:
    """Of one loader."""

    def __init__(self) -> None:
        self.loader: Any = None
        self.length: int | None = None  # batches in an epoch
        self.last_update: int | None = None  # the count of optimizer steps at which the framework ends training
        self.stop: StoppingPoint | None = None  # where there are other ranks
        self.update_turns = self.cycles = self._pauses = 0
        self.told_updates = optimizer_steps.count
        self.asked_s = time.monotonic()
        self.epoch_batches = 0  # that the latest epoch had given at its latest ask
        self._step_s = 0.0
        self._settled_s: list[float] = []
        self._settled_at_s = self._warm_at_s = self._updated_s = 0.0
        self._turns_since_update = self._longest_cycle_turns = 0

    def add(self, step_s: float, is_updated: bool) -> None:
        self.update_turns += is_updated
        self._step_s += step_s
        self._turns_since_update += 1
        if is_updated:
            self._longest_cycle_turns = max(self._longest_cycle_turns, self._turns_since_update)
            self._turns_since_update, self._updated_s = 0, time.monotonic()
            self.cycles *= self.update_turns > 1  # Until now they were counted in batches.
        elif self.update_turns and not self._have_updates_ceased:
            return
        self.cycles += 1
        step_s, self._step_s, settled_s = self._step_s, 0.0, self._settled_s
        if self.cycles <= _WARM_UP_CYCLES:
            self._warm_at_s = time.monotonic()
        # A step that takes under half of all those before it shows that they were still warming up.
        if self.cycles <= _WARM_UP_CYCLES or step_s < min(settled_s, default=0.0) / 2:
            self._settled_s, self._settled_at_s = [], time.monotonic()
            self._warm_at_s += sum(settled_s) if len(settled_s) <= _MOST_PAUSES and self._pauses < _MOST_PAUSES else 0.0
            self._pauses += bool(settled_s)
        elif (
            settled_s
            and self._pauses < _MOST_PAUSES
            and step_s > max(_SETTLED_S / 4, _PAUSE_FACTOR * median(settled_s))
        ):
            self._pauses += 1
            self._settled_at_s += step_s
            self._warm_at_s += step_s
        else:
            settled_s.append(step_s)

    @property
    def _have_updates_ceased(self) -> bool:
        """As they seem to once a CUDA graph has been captured, and is only replayed."""
        is_overdue = self._turns_since_update > _LEAST_CYCLES * self._longest_cycle_turns
        return is_overdue and time.monotonic() - self._updated_s > _SETTLED_S

    def count_updates_left(self) -> None:
        if (left := adapters.updates_left()) is not None:
            self.last_update = optimizer_steps.count + left

    @property
    def is_last_step_near(self) -> bool:
        """The framework's own count decides, as ours may run ahead of it or behind."""
        if self.last_update is not None and optimizer_steps.count >= self.last_update - _RECOUNTED_UPDATES:
            self.count_updates_left()
        return self.last_update is not None and optimizer_steps.count >= self.last_update - 1 > 0

    @property
    def is_step_known(self) -> bool:
        now_s, settled = time.monotonic(), len(self._settled_s)
        if settled >= _MANY_CYCLES or (settled >= _SETTLED_CYCLES and now_s - self._settled_at_s > _SETTLED_S):
            return True
        return self.cycles > _WARM_UP_CYCLES + 1 and now_s - self._warm_at_s > _LATEST_S


class ProgramControl:
    """One in each process that iterates a loader."""

    def __init__(self, recorder: Recorder, files: guard.Guard) -> None:
        self.pid = os.getpid()
        self._recorder, self._config = recorder, recorder.config
        self._files = files
        self._connection: Any = None
        self._progress: dict[LoaderLog, Progress] = {}
        self._iterators: list[tuple[LoaderLog, weakref.ref[Any]]] = []
        self._beat_due_s = self._patience_s = 0.0
        self._first_step_s: float | None = None  # when the first one ended
        self.has_stopped = False

    def _send(self, message: Any) -> None:
        try:
            if self._connection is None:
                self._connection = Client(self._config.probe_address)  # type: ignore[arg-type]
                self._connection.send(Hello(self.pid))
            self._connection.send(message)
        except OSError:
            guard.die()

    def began(self, epoch: Epoch, loader: Any, iterator: Any) -> None:
        if self.has_stopped:
            return
        self._files.begin_training()
        progress = self._progress.setdefault(epoch.log, Progress())
        progress.loader, row = loader, epoch.log.row
        if row.ranks > 1 and progress.stop is None:
            # Its number may differ, where one rank alone has validated.
            twins = sum(log.row.site == row.site for log in self._progress)
            progress.stop = StoppingPoint(self._config.live_folder, f"{row.site} {twins}")
        with suppress(Exception):
            progress.length = len(loader)
        if not self._patience_s and may_train_later():
            self._patience_s = max(self._config.budget_s, _LATEST_S)
        self._iterators = [each for each in self._iterators if each[1]() is not None]
        self._iterators.append((epoch.log, weakref.ref(iterator)))
        # A loop that breaks off drops its iterator, and may be about to end training.
        weakref.finalize(iterator, self._dropped, epoch).atexit = False
        self._send(Heartbeat())

    @property
    def _stepped_s(self) -> float:
        return 0.0 if self._first_step_s is None else time.monotonic() - self._first_step_s

    def _trains(self, log: LoaderLog) -> bool:
        if self._config.loader is not None:
            return log.row.number == self._config.loader
        if not (most := max(each.update_turns for each in self._progress.values())):
            return self._stepped_s >= self._patience_s
        # Of several that feed each step, the one that is waited for. Ranks must agree, so they take the first.
        feeders = [other for other, each in self._progress.items() if each.update_turns >= max(1, most - 1)]
        return log is max(feeders, key=lambda other: other.wait_s if log.row.ranks == 1 else 0.0)

    def asking(self, epoch: Epoch, step_s: float | None) -> None:
        self._files.settle()
        if self.has_stopped:  # A resumed program validates.
            self._beat(is_warming=False)
            return
        log, progress, now_s = epoch.log, self._progress[epoch.log], time.monotonic()
        optimizer_steps.count_unheard_step()
        if step_s is None and log.batches and not progress.epoch_batches:
            step_s = now_s - progress.asked_s  # The program takes one batch from each iterator.
        if step_s is not None:
            self._first_step_s = self._first_step_s or now_s
            progress.add(step_s, optimizer_steps.count > progress.told_updates)
        else:
            progress.count_updates_left()
        progress.told_updates, progress.asked_s, progress.epoch_batches = optimizer_steps.count, now_s, epoch.batches
        self._beat(is_warming=progress.cycles < _WARM_UP_CYCLES)
        if self._is_time_to_stop(epoch, progress):
            self._stop(epoch)
            raise switch.Switched
        if self._stepped_s > self._config.hang_after_s and not self._is_named_loader_at_work:
            guard.refuse(_LOADER_UNSEEN.format(self._stepped_s, self._config.loader), self._config.live_folder)

    def _beat(self, is_warming: bool) -> None:
        if is_warming or time.monotonic() >= self._beat_due_s:
            self._beat_due_s = time.monotonic() + _HEARTBEAT_S
            self._send(Heartbeat(is_first_step=is_warming))

    @property
    def _is_named_loader_at_work(self) -> bool:
        named = [each for log, each in self._progress.items() if self._config.loader in (None, log.row.number)]
        return any(time.monotonic() - each.asked_s < self._config.hang_after_s for each in named)

    def _is_near_end(self, epoch: Epoch, progress: Progress) -> bool:
        """Whether the next step may be training's last, after which a framework saves the model."""
        return progress.is_last_step_near or (progress.cycles >= _LEAST_CYCLES and epoch.batches + 1 == progress.length)

    def _is_time_to_stop(self, epoch: Epoch, progress: Progress) -> bool:
        wants_to = self._trains(epoch.log) and (progress.is_step_known or self._is_near_end(epoch, progress))
        return wants_to if progress.stop is None else progress.stop.is_reached(epoch.log.batches, wants_to)

    def _dropped(self, epoch: Epoch) -> None:
        try:
            self.left(epoch)
        except Exception as fault:
            absorb(fault, self._config.live_folder)

    def left(self, epoch: Epoch) -> None:
        """Whether another epoch follows cannot be known, so one that was long enough is the last."""
        if self.has_stopped:
            return
        is_orderly = sys.exc_info()[0] in (None, StopIteration, GeneratorExit) and epoch.reason != "failed"
        is_long = self._progress[epoch.log].cycles >= _LEAST_CYCLES and epoch.batches > 1
        if os.getpid() == self.pid and is_orderly and is_long and self._trains(epoch.log):
            self._stop(epoch)

    def _stop(self, epoch: Epoch) -> None:
        """It returns only if the program is to go on."""
        self.has_stopped, goes_on = True, False
        try:
            epoch.stop()
            self._recorder.profile.stop()
            self._files.settle(is_urgent=True)
            deadline_s = time.monotonic() + _DEVICE_PATIENCE_S
            while any(clock.is_worth_waiting for clock in epoch.log.device_clocks) and time.monotonic() < deadline_s:
                time.sleep(_HEARTBEAT_S / 10)
                epoch.log.flush()
            for log in self._progress:
                log.flush()
            self._send(Stopped(epoch.log.row.number, epoch.log.row.is_probed))
            goes_on = self._hand_over(epoch)
        except Exception as fault:
            absorb(fault, self._config.live_folder)
        finally:
            if not goes_on:
                guard.die()

    def _hand_over(self, epoch: Epoch) -> bool:
        """Answers the probe until it hangs up, or wants the program to go on."""
        from simloader.capture.meter.device_clock import device_kind
        from simloader.capture.passes.pipeline import pipeline_of
        from simloader.capture.passes.probe_server import ProbeServer
        from simloader.capture.trial.resumed import Resumed

        own, number, recorder = self._progress[epoch.log], epoch.log.row.number, self._recorder
        # Of the loaders that feed its steps. Their workers would take cores and memory from the probe's.
        loaders = {
            log.row.number: each.loader
            for log, each in self._progress.items()
            if each is own or (log.row.is_probed and each.update_turns > 1)
        }
        for iterator in (reference() for log, reference in self._iterators if log.row.number in loaders):
            with suppress(Exception):
                iterator._shutdown_workers()  # type: ignore[union-attr]
        recorder.passes_only, recorder.loop_thread = True, threading.get_ident()
        server = ProbeServer(self._connection, lambda: (pipeline_of(own.loader), None), probes=number)
        server.facts["device"] = device_kind() or "host"
        with torch.enable_grad():
            request = server.serve()
        if request is None:
            return False
        switch.director = resumed = Resumed(server, request, loaders, number, lambda: not own.is_last_step_near)
        for log, reference in self._iterators:
            if log.row.number in loaders and (iterator := reference()) is not None:
                resumed.attach(iterator, log.row.number)
        recorder.passes_only = False  # Time that goes to validation must not be taken for a step's.
        epoch.release_loop()
        return True


def take_control(recorder: Recorder) -> bool:
    """Once torch has been imported. False in a service's process, if the trial is over by then."""
    files, controls = guard.active, dict[int, ProgramControl]()
    assert files is not None
    files.meet_torch()
    if files.is_over:
        return False

    def own_control() -> ProgramControl:
        """A rank that is forked from another process needs one of its own."""
        if os.getpid() not in controls:
            controls[os.getpid()] = ProgramControl(recorder, files)
        return controls[os.getpid()]

    switch.director = switch.Director()
    UnfedWatch(recorder, files)
    recorder.control_of, fetch_meter.after_fetch = own_control, files.settle
    optimizer_steps.on_first_optimizer = lambda: setattr(files, "has_model", True)
    return True
