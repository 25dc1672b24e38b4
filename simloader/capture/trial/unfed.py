"""Notices a model that is at work while no DataLoader feeds it. Such a program would otherwise run to its end."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from simloader.capture.import_hooks import after_import
from simloader.capture.patches import precede

# Seconds in each of which it worked. Setting up may run a model too, to size a batch or to check its precision.
_TRAINING_SECONDS = 6
_FORWARD_SECONDS = 15


class UnfedWatch:
    def __init__(self, stop: Callable[[bool], None], on_work: Callable[[bool], None]) -> None:
        """Both are told whether the model trains."""
        self._stop, self._on_work = stop, on_work
        self._seconds: dict[bool, set[int]] = {False: set(), True: set()}
        self._least_seconds = {False: float(_FORWARD_SECONDS), True: float(_TRAINING_SECONDS)}
        self._undoings: list[Callable[[], None]] = []

    def watch_models(self) -> None:
        """For loops without a torch optimizer. Compiled code must not meet these hooks, and a timed step need not."""

        def hook_modules(module: Any) -> None:
            self._undoings.append(module.register_module_forward_pre_hook(lambda *_: self.worked(False)).remove)

        def hook_autograd(module: Any) -> None:
            self._undoings += [precede(module, name, lambda *_: self.worked(True)) for name in ("backward", "grad")]

        def hook_compiler(module: Any) -> None:
            precede(module, "optimize", lambda *_: self._unhook())

        after_import("torch.nn.modules.module", hook_modules)
        after_import("torch.autograd", hook_autograd)
        after_import("torch._dynamo", hook_compiler)

    def _unhook(self) -> None:
        while self._undoings:
            self._undoings.pop()()

    def worked(self, trains: bool) -> None:
        with suppress(Exception):
            seconds = self._seconds[trains]
            if not seconds:
                self._on_work(trains)
            seconds.add(int(time.monotonic()))
            if len(seconds) > self._least_seconds[trains]:
                self._stop(trains)

    def fed(self, patience_s: float) -> None:
        """A loader was asked for a batch. From now on many steps on one batch are possible."""
        self._unhook()
        self._seconds[True].clear()
        self._least_seconds[True] = patience_s
