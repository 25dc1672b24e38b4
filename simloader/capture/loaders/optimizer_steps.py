"""Counts the optimizer's steps, which tell the loader that trains from one that only validates.

The count tells only whether there was a step: DeepSpeed steps once for each group of parameters, a wrapper such as
ZeroRedundancyOptimizer counts beside what it wraps, and GradScaler skips some.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from simloader.capture import patches
from simloader.capture.import_hooks import after_import

count = 0
thread: int | None = None  # that made the latest: the training loop's
device: torch.device | None = None  # of the first parameter that an optimizer stepped on an accelerator
stream: tuple[int, Any] | None = None  # the CUDA device of the latest step, and the stream that it was launched on
has_optimizer = False
listener: Callable[[], None] | None = None
on_first_optimizer: Callable[[], None] | None = None
_latest: Callable[[], Any] = lambda: None  # noqa: E731
_is_hook_heard = False
_weights_version: int | None = None


def _compiling_test() -> Callable[[], bool]:
    """It has moved since torch 2.0."""
    owners = (getattr(torch, name, None) for name in ("compiler", "_utils"))
    return next((owner.is_compiling for owner in owners if hasattr(owner, "is_compiling")), bool)  # type: ignore[union-attr]


is_compiling: Callable[[], bool] = bool


def _note_step(optimizer: Any, *_: Any) -> None:
    global _is_hook_heard
    # A compiled optimizer step would be compiled again for each new value of the count.
    if not is_compiling():
        _is_hook_heard = True
        _count_step(optimizer)
        _note_stream()


def _note_stream() -> None:
    global stream
    with suppress(Exception):
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            index = torch.cuda.current_device() if device is None else device.index
            stream = index, torch.cuda.current_stream(index)


def parameters() -> list[Any]:
    """Of the optimizer that was built last."""
    return [each for group in getattr(_latest(), "param_groups", ()) for each in group["params"]]


def _count_step(optimizer: Any) -> None:
    global count, thread, device
    count += 1
    # An optimizer that steps within the backward pass does so in the device's autograd thread.
    if torch._C._current_graph_task_id() < 0:
        thread = threading.get_ident()
    if device is None:
        with suppress(Exception), torch._C.DisableTorchFunction():
            found = optimizer.param_groups[0]["params"][0].device
            device = found if found.type != "cpu" else None
    if listener is not None:
        listener()


def count_unheard_step() -> None:
    """A compiled step runs no hook, but it still changes the weights in place, which torch counts."""
    global _weights_version
    if _is_hook_heard or (optimizer := _latest()) is None:
        return
    with suppress(Exception), torch._C.DisableTorchFunction():
        before, _weights_version = _weights_version, optimizer.param_groups[0]["params"][-1]._version
        if before not in (None, _weights_version):
            _count_step(optimizer)


def _note_building(arguments: tuple[Any, ...], _: Any) -> None:
    global has_optimizer, _latest, _weights_version
    with suppress(Exception):
        has_optimizer, _latest, _weights_version = True, weakref.ref(arguments[0]), None
        if on_first_optimizer is not None:
            on_first_optimizer()


def _note_compiler(_: Any) -> None:
    global is_compiling
    is_compiling = _compiling_test()


def watch() -> None:
    global device, stream, has_optimizer, is_compiling
    device, stream, has_optimizer, is_compiling = None, None, False, bool

    def hook(module: Any) -> None:
        patches.on_restore(module.register_optimizer_step_post_hook(_note_step).remove)
        patches.on_restore(patches.precede(module.Optimizer, "__init__", _note_building))

    after_import("torch.optim.optimizer", hook)
    after_import("torch._dynamo", _note_compiler)
