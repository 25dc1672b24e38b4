"""Times a loop on the accelerator's own clock.

An event is recorded when the loop asks for a batch, and another when it gets it. The device reaches the first once
it has done all that was launched, so the time between the two is idle time that the loader caused. Events are read
later, when they say that they are ready: nothing here synchronizes, or initializes CUDA.

A loop may ask from within a stream that only copies. So the events go to each stream that may be the one that trains,
and the busiest counts. In most programs these are all one.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from typing import Any

import torch

from simloader.capture.loaders import optimizer_steps
from simloader.trace.rows import DeviceRow

_MOST_PENDING = 4096  # a launch queue holds about a thousand entries
_GLANCE_S = 2e-5


def own_device() -> int | None:
    """The CUDA device that this process trains on. A program may use cuda:1 without ever making it current."""
    if optimizer_steps.device is not None:
        return optimizer_steps.device.index if optimizer_steps.device.type == "cuda" else None
    current = torch.cuda.current_device()
    if not torch.cuda._initialized:  # A stand-in has no contexts.
        return current
    # An event on a device that has no context would make one, and take memory from the rank that owns the device.
    native: Any = torch._C
    return next(filter(native._cuda_hasPrimaryContext, (current, *range(native._cuda_getDeviceCount()))), None)


def device_kind() -> str:
    """Such as "cuda", "mps" or "xla". Empty where no accelerator is seen to be in use."""
    if optimizer_steps.device is not None:
        return optimizer_steps.device.type
    if torch.cuda.is_initialized():
        return "cuda"
    if "torch_xla" in sys.modules:
        return "xla"
    return "mps" if torch.backends.mps.is_available() and torch.mps.current_allocated_memory() else ""


def _new_event(stream: Any) -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream)
    return event


def mark_own_device() -> Any:
    """An event behind all that was launched. None without a device, or where it would become part of a graph."""
    if not torch.cuda.is_initialized() or torch.cuda.is_current_stream_capturing():
        return None
    return None if (device := own_device()) is None else _new_event(torch.cuda.current_stream(device))


def wait_for_device(device: int) -> None:
    """For the probe's own loop: until the device has done all that was launched."""
    event = _new_event(torch.cuda.current_stream(device))
    while not event.query():
        time.sleep(_GLANCE_S)


class DeviceClock:
    """Of one epoch. Only the thread that made it calls CUDA: another might do so while that one captures a graph."""

    def __init__(self, epoch: int, is_on: bool = True, named_device: int | None = None) -> None:
        self._epoch = epoch
        self._owner = (os.getpid(), threading.get_ident()) if is_on else None
        self._named_device = named_device
        # For each batch: its number, and the marks of asking for it, of getting it, and of asking again
        self._pending: deque[tuple[int, Any, Any, Any]] = deque(maxlen=_MOST_PENDING)
        self._asked: Any = None
        self._delivered: tuple[int, Any, Any] | None = None
        self._device: int | None = None
        self._first_stream: Any = None
        self._busy_ms = [0.0, 0.0, 0.0]  # beside the events of a mark
        self.is_active = False  # the program has been seen to use CUDA

    @property
    def _is_usable(self) -> bool:
        return self._owner == (os.getpid(), threading.get_ident())

    def _mark(self) -> Any:
        """Events on the optimizer's stream, on the one that the epoch began in, and on the present one.

        None where there is no device, or where an event would become part of the program's graph.
        """
        self.is_active = self._is_usable and torch.cuda.is_initialized()
        if not self.is_active or torch.cuda.is_current_stream_capturing():
            return None
        device = own_device() if self._named_device is None else self._named_device
        if device != self._device:
            # Events of two devices cannot be compared.
            self._device, self._asked, self._delivered, self._first_stream = device, None, None, None
        if device is None:
            return None
        present, stepped = torch.cuda.current_stream(device), optimizer_steps.stream
        if self._first_stream is None:
            self._first_stream = present
        event = _new_event(present)
        first = event if self._first_stream == present else _new_event(self._first_stream)
        if stepped is None or stepped[0] != device or stepped[1] == self._first_stream:
            return first, first, event
        return event if stepped[1] == present else _new_event(stepped[1]), first, event

    def ask(self) -> None:
        self._asked = asked = self._mark()
        if asked is not None and self._delivered is not None:
            self._pending.append((*self._delivered, asked))
        self._delivered = None

    def deliver(self, batch: int) -> None:
        if self._asked is not None and (delivered := self._mark()) is not None and self._asked is not None:
            self._delivered = batch, self._asked, delivered

    @property
    def is_pending(self) -> bool:
        return bool(self._pending)

    @property
    def is_worth_waiting(self) -> bool:
        return self.is_pending and self._is_usable

    def finished_rows(self) -> list[DeviceRow]:
        """Of the batches that the device has got through since the last call."""
        rows: list[DeviceRow] = []
        if not self.is_worth_waiting or torch.cuda.is_current_stream_capturing():
            return rows
        while self._pending and all(event.query() for mark in self._pending[0][:0:-1] for event in set(mark)):
            batch, *marks = self._pending.popleft()
            by_stream = list(zip(*marks))
            steps_ms = {events: events[1].elapsed_time(events[2]) for events in set(by_stream)}
            self._busy_ms = [busy_ms + steps_ms[events] for busy_ms, events in zip(self._busy_ms, by_stream)]
            busiest = by_stream[self._busy_ms.index(max(self._busy_ms))]
            idle_ms, step_ms = busiest[0].elapsed_time(busiest[1]), steps_ms[busiest]
            rows.append(DeviceRow(self._epoch, batch, max(0.0, idle_ms / 1000), max(0.0, step_ms / 1000)))
        return rows
