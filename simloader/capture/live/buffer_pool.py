"""Shared memory that a worker fills again and again.

A new segment for each batch costs the worker a page fault for every page, and the loop a descriptor's handshake, the
same faults, and the freeing. A buffer of the pool is sent once, and after that only its number.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Any

import torch

from simloader.capture.system.vitals import shm_bytes

HEADER_BYTES = 64  # The first of them holds the buffer's state.
_FREE, _LENT, _RETIRED = range(3)
_GROWTH = 1.25  # once batches have been seen to differ in size
_MOST_FREE_SHARE = 0.25  # of the shared memory, for one buffer
Ticket = tuple[bytes, int, int, Any]  # the pool, the worker's process, its slot, and the buffer if that is new

_pools: weakref.WeakValueDictionary[bytes, BufferPool] = weakref.WeakValueDictionary()
_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


def _state_of(buffer: torch.Tensor) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(buffer.data_ptr())


class BufferPool:
    """Made in the loop's process. Each worker has a copy of it, and lends its own buffers."""

    def __init__(self, slots: int) -> None:
        self._name, self._slots, self._turn = os.urandom(8), slots, 0
        self._own: dict[int, torch.Tensor] = {}
        self.received: dict[tuple[int, int], torch.Tensor] = {}
        _pools[self._name] = self

    def lend(self, size_bytes: int) -> tuple[torch.Tensor, Ticket]:
        states = {slot: _state_of(buffer).value for slot, buffer in self._own.items()}
        idle = sorted((slot for slot in states if states[slot] != _LENT), key=states.__getitem__)
        fitting = [slot for slot in idle if states[slot] == _FREE and self._own[slot].numel() >= size_bytes]
        if fitting:
            slot = fitting[0]
        else:  # One that the loop keeps can be replaced too: it then lives on as the loop's alone.
            if size_bytes > _MOST_FREE_SHARE * (shm_bytes()[0] or 0):
                raise MemoryError
            slot, self._turn = idle[0] if idle else self._turn % self._slots, self._turn + (not idle)
            storage = torch.UntypedStorage._new_shared(int(size_bytes * (_GROWTH if idle else 1)))
            self._own[slot] = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        _state_of(buffer := self._own[slot]).value = _LENT
        return buffer, (self._name, os.getpid(), slot, None if fitting else buffer)


def _give_back(buffer: torch.Tensor, forks: int) -> None:
    """A process that was forked meanwhile may still read it."""
    _state_of(buffer).value = _FREE if forks == _forks[0] else _RETIRED


def borrow(ticket: Ticket) -> Any:
    """The buffer's memory. Its worker may fill it again once nothing refers to this."""
    name, pid, slot, new = ticket
    received = _pools[name].received
    buffer = received[pid, slot] = received[pid, slot] if new is None else new
    memory = (ctypes.c_char * buffer.numel()).from_address(buffer.data_ptr())
    weakref.finalize(memory, _give_back, buffer, _forks[0]).atexit = False
    return memory
