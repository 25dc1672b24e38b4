"""Stops a program in mid-training, and hands its process to the probe. The program never runs again."""

from __future__ import annotations

import os
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from simloader.capture import adapters, optimizer_steps
from simloader.capture.config import RecorderConfig
from simloader.capture.loader_log import LoaderLog
from simloader.capture.loader_settings import rank_and_ranks
from simloader.capture.loop_meter import Epoch
from simloader.capture.requests import Heartbeat, Hello, NoLoader, Stopped

_HEARTBEAT_S = 0.2
_WARM_UP_CYCLES = 3  # a cycle goes from one optimizer step to the next, or from batch to batch where there are none
_LEAST_CYCLES = 4  # with fewer no step can be fitted, so even the end of an epoch is passed
# The step is known after this many settled cycles and seconds, or after very many cycles, or at the latest.
_SETTLED_CYCLES = 5
_SETTLED_S = 2.0
_MANY_CYCLES = 200
_LATEST_S = 8.0
_RANKS_LEAD = 2  # cycles, by which one rank may be ahead of another
_PATIENCE_S = 30.0  # for the optimizer of a script that seems to have one
# So many optimizer steps without a batch, over so long, are training on something that is no DataLoader.
_UNFED_STEPS = 50
_UNFED_S = 10.0
_DEVICE_PATIENCE_S = 3.0


class _Progress:
    """Of one loader."""

    def __init__(self) -> None:
        self.loader: Any = None
        self.length: int | None = None  # batches in an epoch
        self.last_update: int | None = None  # the count of optimizer steps at which the framework ends training
        self.update_turns = self.cycles = 0
        self.began_s = time.monotonic()
        self._step_s = 0.0
        self._settled_s: list[float] = []
        self._settled_at_s = self._warm_at_s = 0.0

    def add(self, step_s: float, is_updated: bool) -> None:
        self.update_turns += is_updated
        self._step_s += step_s
        if is_updated and self.update_turns == 1:
            self.cycles = 0  # Until now they were counted in batches.
        if not is_updated and self.update_turns:
            return
        self.cycles += 1
        step_s, self._step_s, settled_s = self._step_s, 0.0, self._settled_s
        if self.cycles <= _WARM_UP_CYCLES:
            self._warm_at_s = time.monotonic()
        # A step that takes under half of all those before it shows that they were still warming up.
        if self.cycles <= _WARM_UP_CYCLES or step_s < min(settled_s, default=0.0) / 2:
            self._settled_s, self._settled_at_s = [], time.monotonic()
        else:
            settled_s.append(step_s)

    @property
    def is_step_known(self) -> bool:
        now_s, settled = time.monotonic(), len(self._settled_s)
        if settled >= _MANY_CYCLES or (settled >= _SETTLED_CYCLES and now_s - self._settled_at_s > _SETTLED_S):
            return True
        return self.cycles > _WARM_UP_CYCLES + 1 and now_s - self._warm_at_s > _LATEST_S


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _script_has_optimizer() -> bool:
    """Its first loader may only be computing statistics, long before an optimizer exists."""
    scripts = [frame.f_code for frame in adapters.calling_frames() if frame.f_globals.get("__name__") == "__main__"]
    return any({"backward", "optim", "Trainer"} & {*code.co_names} for each in scripts for code in _codes_in(each))


class ProgramControl:
    """One in each process that iterates a loader."""

    def __init__(self, config: RecorderConfig, hand_over: Any) -> None:
        """`hand_over(connection, loader, number)` answers the probe until it hangs up."""
        self.pid = os.getpid()
        self._config = config
        self._hand_over = hand_over
        self._connection: Any = None
        self._progress: dict[LoaderLog, _Progress] = {}
        self._iterators: list[weakref.ref[Any]] = []
        self._stop_file = Path(config.live_folder, "stop")
        self._stop_at_cycle: int | None = None
        self._beat_due_s = 0.0
        self._first_update_s: float | None = None
        self._patience_s = 0.0
        self._is_stopping = False

    def _send(self, message: Any) -> None:
        try:
            if self._connection is None:
                self._connection = Client(self._config.probe_address)  # type: ignore[arg-type]
                self._connection.send(Hello(self.pid))
            self._connection.send(message)
        except OSError:
            _die()

    def updated(self) -> None:
        if not self._progress and optimizer_steps.count and os.getpid() == self.pid:
            self._first_update_s = self._first_update_s or time.monotonic()
            is_long = optimizer_steps.count > _UNFED_STEPS and time.monotonic() - self._first_update_s > _UNFED_S
            if is_long and rank_and_ranks()[0] == 0:  # Rank 0 may load for all.
                self._send(NoLoader())
                time.sleep(_PATIENCE_S)

    def began(self, epoch: Epoch, loader: Any, iterator: Any) -> None:
        progress = self._progress.setdefault(epoch.log, _Progress())
        progress.loader = loader
        with suppress(Exception):
            progress.length = len(loader)
        if adapters.in_framework():
            self._patience_s = float("inf")
        elif _script_has_optimizer():
            self._patience_s = max(self._patience_s, _PATIENCE_S)
        self._iterators = [*(each for each in self._iterators if each() is not None), weakref.ref(iterator)]
        # A loop that breaks off drops its iterator, and may be about to end training.
        weakref.finalize(iterator, self.left, epoch).atexit = False
        self._send(Heartbeat())

    def _trains(self, log: LoaderLog) -> bool:
        progress = self._progress[log]
        if self._config.loader is not None:
            return log.row.number == self._config.loader
        if most := max(each.update_turns for each in self._progress.values()):
            return progress.update_turns == most
        return log.has_gradients and time.monotonic() - progress.began_s >= self._patience_s

    def asking(self, epoch: Epoch, step_s: float | None, is_updated: bool) -> None:
        log, progress = epoch.log, self._progress[epoch.log]
        if step_s is not None:
            progress.add(step_s, is_updated)
        elif (left := adapters.updates_left()) is not None:
            progress.last_update = optimizer_steps.count + left
        is_warming = progress.cycles < _WARM_UP_CYCLES
        if is_warming or time.monotonic() >= self._beat_due_s:
            self._beat_due_s = time.monotonic() + _HEARTBEAT_S
            self._send(Heartbeat(is_first_step=is_warming))
        if self._trains(log) and (self._is_enough(log, progress) or self._is_near_end(epoch, progress)):
            self._stop(epoch)

    def _is_near_end(self, epoch: Epoch, progress: _Progress) -> bool:
        """Whether the next step may be training's last, after which a framework saves the model."""
        if progress.last_update is not None and optimizer_steps.count >= progress.last_update - 1 > 0:
            return True
        return progress.cycles >= _LEAST_CYCLES and epoch.batches + 1 == progress.length

    def _is_enough(self, log: LoaderLog, progress: _Progress) -> bool:
        if self._config.stop_at_batches is not None:
            return log.batches >= self._config.stop_at_batches
        if log.row.ranks == 1:
            return progress.is_step_known
        # A rank that stopped alone would leave the others waiting for it in their next exchange.
        if self._stop_at_cycle is None:
            if progress.is_step_known:
                with suppress(FileExistsError), self._stop_file.open("x") as file:
                    file.write(str(progress.cycles + _RANKS_LEAD))
            with suppress(OSError, ValueError):
                self._stop_at_cycle = int(self._stop_file.read_text())
        return self._stop_at_cycle is not None and progress.cycles >= self._stop_at_cycle

    def left(self, epoch: Epoch) -> None:
        """Whether another epoch follows cannot be known, so one that was long enough is the last."""
        if (
            os.getpid() == self.pid
            and not self._is_stopping
            and sys.exc_info()[0] in (None, StopIteration, GeneratorExit)
        ):
            is_failed = epoch.reason == "failed"
            if not is_failed and self._progress[epoch.log].cycles >= _LEAST_CYCLES and self._trains(epoch.log):
                self._stop(epoch)

    def _stop(self, epoch: Epoch) -> None:
        self._is_stopping = True
        try:
            epoch.stop()
            deadline_s = time.monotonic() + _DEVICE_PATIENCE_S
            while any(clock.is_worth_waiting for clock in epoch.log.device_clocks) and time.monotonic() < deadline_s:
                time.sleep(_HEARTBEAT_S / 10)
                epoch.log.flush()
            for log in self._progress:
                log.flush()
            self._send(Stopped(epoch.log.row.number, epoch.log.row.family))
            # The program's own workers would take cores and memory from the probe's.
            for iterator in (reference() for reference in self._iterators):
                with suppress(Exception):
                    iterator._shutdown_workers()  # type: ignore[union-attr]
            with torch.enable_grad():
                self._hand_over(self._connection, self._progress[epoch.log].loader, epoch.log.row.number)
        finally:
            _die()


def _die() -> None:
    """No `finally`, exit handler or signal handler of the program may run."""
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
