"""Forks in mid-training, when the collector has not yet freed all of the last steps' tensors.

A child that frees a CUDA tensor, a pinned one, an event or a process group calls CUDA, which aborts after a fork.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_collector_was_on: list[bool] = []


@contextmanager
def sparing_garbage() -> Iterator[None]:
    """A child that is forked in this block never collects what it inherits. The parent's garbage stays its own."""
    if not torch.cuda.is_initialized():
        yield
        return
    _collector_was_on.append(was_on := gc.isenabled())
    gc.disable()  # Other libraries' hooks run in the child before ours.
    try:
        yield
    finally:
        _collector_was_on.pop()
        if was_on:
            gc.enable()


def _freeze_inherited() -> None:
    if _collector_was_on:
        gc.freeze()
        if _collector_was_on[0]:
            gc.enable()
        _collector_was_on.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_freeze_inherited)
