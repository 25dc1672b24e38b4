"""Cures for a stream, which must keep its workers: they are told through shared memory, and draw as they would have."""

from __future__ import annotations

import gc
import mmap
import multiprocessing.util
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from simloader.capture.journal import hide_frame
from simloader.capture.live.buffer_pool import BufferPool
from simloader.capture.live.orders import SPARE_BUFFERS, STREAM_CURES
from simloader.capture.live.packing import Packed
from simloader.capture.live.proof import checksum, checksum_if_packed
from simloader.capture.live.steered import Steered
from simloader.capture.meter.feed import Method
from simloader.trace.rows import FREEZE_OBJECTS, PACK_BATCHES


class _Sender:
    """In a worker, in place of the `put` of its queue. A batch that cannot be packed travels as it always did."""

    def __init__(self, put: Callable[[Any], None], wanted: mmap.mmap, pool: BufferPool) -> None:
        self._put, self._wanted, self._pool = put, wanted, pool
        self._is_frozen = False
        self._packs_alike: bool | None = None

    def __call__(self, message: tuple[Any, Any]) -> None:
        cures = [cure for cure, is_wanted in zip(STREAM_CURES, self._wanted[:]) if is_wanted]
        if FREEZE_OBJECTS in cures and not self._is_frozen:
            self._is_frozen = True
            gc.freeze()
        task, batch = message
        if PACK_BATCHES in cures and batch is not None and self._packs_alike is not False:
            with suppress(Exception):
                if self._packs_alike is None:
                    self._packs_alike = False
                    self._packs_alike = checksum(batch) == checksum_if_packed(batch)
                message = (task, Packed(batch, self._pool)) if self._packs_alike else message
        self._put(message)


class OwnWorkers:
    """It hangs on the program's iterator, as a relay does. Its workers are forked."""

    def __init__(self, steered: Steered, iterator: Any, prefetch: int) -> None:
        self._steered, self._iterator = steered, weakref.ref(iterator)
        self._wanted, self._pool = mmap.mmap(-1, len(STREAM_CURES)), BufferPool(prefetch + SPARE_BUFFERS)
        self._serial, self._is_forking = -1, True
        self._delivered_s: float | None = None
        multiprocessing.util.register_after_fork(self, OwnWorkers._in_child)

    def _in_child(self) -> None:
        if self._is_forking and (results := getattr(self._iterator(), "_worker_result_queue", None)) is not None:
            results.put = _Sender(results.put, self._wanted, self._pool)

    def starting(self, iterator: Any) -> None:
        self._delivered_s = None
        self._follow_order(0)

    def started(self, iterator: Any) -> None:
        self._is_forking = False

    def _follow_order(self, owed: int) -> None:
        self._serial = self._steered.order.serial
        self._wanted[:] = bytes(cure in self._steered.cures for cure in STREAM_CURES)
        self._steered.note_change(None, owed)

    def __call__(self, iterator: Any, own_next: Method) -> Any:
        asked_s, steered = monotonic(), self._steered
        step_s, batches = asked_s - (self._delivered_s or asked_s), 0
        try:
            if asked_s >= steered.look_due_s:
                steered.look(asked_s)
            if steered.order.serial != self._serial:
                self._follow_order(iterator._send_idx - iterator._rcvd_idx)
            batch, batches = own_next(iterator), 1
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            self._delivered_s = monotonic()
            steered.note_turn(batches, self._delivered_s - asked_s, step_s)
        return batch
