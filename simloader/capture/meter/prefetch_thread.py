"""Where a thread iterates the loader and fills a queue, the loop's own wait is the one at that queue."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from simloader.capture import patches
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.loaders import optimizer_steps
from simloader.capture.meter.device_clock import DeviceClock
from simloader.trace.rows import NOT_READ, ConsumerRow


class _Producing(threading.local):
    """The consumer that awaits the queue into which this thread puts its next item."""

    consumer: Consumer | None = None


_producing = _Producing()
_CONSUMER = "_simloader_consumer"


class Consumer:
    """The loop's side of one epoch."""

    def __init__(
        self, epoch: int, start_s: float, keep: Callable[[Any], None], new_clock: Callable[[int], DeviceClock]
    ) -> None:
        self._new_clock = new_clock
        self._clock: DeviceClock | None = None
        self._epoch = epoch
        self._keep = keep
        self._produced = self._taken = 0
        self._asked_s: float | None = start_s
        self._delivered_cpu_s: float | None = None
        self._step_cpu_s = NOT_READ
        self._updates = optimizer_steps.count
        self._queue_id: int | None = None
        self.is_frozen = False

    def expect_put(self) -> None:
        """In the prefetch thread, which has just been given a batch."""
        self._produced += 1
        if self._queue_id is None:
            _hook_puts()
            _producing.consumer = self

    def attach(self, buffer: Any) -> None:
        """Both are looked up at each call, so this also reaches a `get` that the loop has bound already."""
        self._queue_id = id(buffer)
        if _CONSUMER not in vars(buffer):
            holder: list[Consumer] = vars(buffer).setdefault(_CONSUMER, [self])
            buffer.not_empty.wait = _told(buffer.not_empty.wait, lambda: holder[0].waiting())
            capacity = buffer.maxsize
            buffer._get = _told(buffer._get, lambda: holder[0].taking(capacity))
        vars(buffer)[_CONSUMER][0] = self

    def waiting(self) -> None:
        while self.is_frozen:  # The program is being stopped, and a time-out must not let it go on.
            time.sleep(0.05)
        if self._asked_s is None:
            self._asked_s = time.monotonic()
            self._mark_device(None)
            if self._delivered_cpu_s is not None:
                self._step_cpu_s = time.thread_time() - self._delivered_cpu_s

    def taking(self, capacity: int) -> None:
        self.waiting()
        if self._taken == self._produced:  # It is the marker that ends the epoch.
            return
        self._mark_device(self._taken)
        updates, self._updates = optimizer_steps.count - self._updates, optimizer_steps.count
        now_s = time.monotonic()
        self._keep(
            ConsumerRow(self._epoch, self._taken, self._asked_s or now_s, now_s, capacity, self._step_cpu_s, updates)
        )
        self._taken += 1
        self._asked_s, self._delivered_cpu_s = None, time.thread_time()

    def _mark_device(self, delivered_batch: int | None) -> None:
        """The queue was not known at the first ask, so the device's times begin with the second batch."""
        with suppress(Exception):
            clock = self._clock = self._clock or self._new_clock(self._epoch)
            if delivered_batch is None:
                clock.ask()
            else:
                clock.deliver(delivered_batch)
                for row in clock.finished_rows():
                    self._keep(row)


def _told(original: Callable[..., Any], event: Callable[[], None]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            event()
        except Exception as fault:
            absorb(fault, "")
        try:
            return original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    return call


def forget_put() -> None:
    """The thread asks for another batch, so a queue that it uses from now on is the dataset's or torch's."""
    _producing.consumer = None


def _hook_puts() -> None:
    if patches.is_replaced(queue.Queue, "_put"):
        return
    original = queue.Queue._put

    def put(buffer: Any, item: Any) -> None:
        if (consumer := _producing.consumer) is not None:
            _producing.consumer = None
            with suppress(Exception):  # The loop then counts as unseen.
                consumer.attach(buffer)
        original(buffer, item)

    patches.replace(queue.Queue, "_put", put)
