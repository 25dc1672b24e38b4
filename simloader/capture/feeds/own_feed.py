"""A loop that gets its batches from a function or a queue of the program's own. Only its model can be hooked."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from simloader.capture import patches
from simloader.capture.config import RecorderConfig
from simloader.capture.import_hooks import after_import
from simloader.capture.inspection.contents import item_samples
from simloader.capture.journal import absorb
from simloader.capture.loaders import optimizer_steps
from simloader.capture.loop_profile.profile import Profile
from simloader.capture.loop_profile.stacks import MODEL, read_stack, role_of
from simloader.capture.loop_profile.turns import BACKWARD, FORWARD, LEAST_TURNS, OPTIMIZER
from simloader.capture.meter import worker_start
from simloader.capture.meter.loop_meter import Enough
from simloader.capture.system.checkpoint_writes import await_writers, note_logs

# A loader is over once so many optimizer steps, and so many seconds, have passed without it.
_UNFED_STEPS = 8
_UNFED_S = 5.0
_PATH_STEPS = 8  # the first optimizer steps show where the loop is


class _ForwardHook:
    """Unregistered within a model, so that its parts are called as fast as ever.

    Torch's call of the model then holds the last reference, and its return registers the next hook.
    """

    def __init__(self, feed: OwnFeed) -> None:
        self._feed, self._has_fired = feed, False
        self.handle = sys.modules["torch.nn.modules.module"].register_module_forward_pre_hook(self)

    def __call__(self, module: Any, arguments: Any) -> None:
        # One without weights is a transform or a loss.
        if not optimizer_steps.is_compiling() and not self._has_fired and _has_weights(module):
            self._has_fired = True
            self.handle.remove()
            self._feed.note_call(FORWARD, arguments)

    def __del__(self) -> None:
        if self._has_fired:
            self._feed.hook_forward()


def _has_weights(module: Any) -> bool:
    with suppress(Exception):
        return next(torch.nn.Module.parameters(module), None) is not None
    return False


def _is_within_module() -> bool:
    """Another library's hook can make ours return early. One of these frames is the call that it was told of."""
    frame: Any = sys._getframe(1)
    calls = 0
    while frame is not None and calls < 2:
        calls += frame.f_code.co_name == "_call_impl" and role_of(frame.f_code.co_filename) == MODEL
        frame = frame.f_back
    return calls > 1


class OwnFeed:
    """Marks the loop's turns until a loader feeds it. Compiled code must not meet these hooks."""

    def __init__(self, config: RecorderConfig, profile: Callable[[], Profile]) -> None:
        self._config, self._profile = config, profile
        self.on_call: Callable[[bool], None] | None = None  # is told whether the model trains
        self.fed_s = 0.0  # when a loader last gave a batch
        self._fed_batches: tuple[Any, int] | None = None
        self._log: Any = None  # of that loader
        self._unfed_steps = 0
        self._is_hooked = self._may_compile = False
        self._forward_handle: Any = None
        self._undoings: list[Callable[[], None]] = []

    def watch(self) -> None:
        def hook_compiler(module: Any) -> None:
            patches.on_restore(patches.precede(module, "optimize", lambda *_: self._note_compiling()))

        self._hook()
        after_import("torch._dynamo", hook_compiler)
        optimizer_steps.listener = self._note_step
        patches.on_restore(self.unhook)
        patches.on_restore(lambda: setattr(optimizer_steps, "listener", None))

    def _hook(self) -> None:
        def hook_autograd(module: Any) -> None:
            if self._is_hooked and not self._may_compile:
                for name in ("backward", "grad"):
                    self._undoings.append(patches.precede(module, name, lambda *_: self.note_call(BACKWARD)))

        self._is_hooked = True
        # The meter is loaded while torch is still importing the module that has the hooks.
        after_import("torch.nn.modules.container", lambda _: self.hook_forward())
        after_import("torch.autograd", hook_autograd)
        if self._may_compile:
            self._hook_compiled()

    def _hook_compiled(self) -> None:
        """The call of a compiled model lies outside what is compiled."""

        def note(arguments: tuple[Any, ...], _: Any) -> None:
            if not optimizer_steps.is_compiling():
                self.note_call(FORWARD, arguments[1:])

        with suppress(Exception):
            compiled = sys.modules["torch._dynamo.eval_frame"].OptimizedModule
            self._undoings.append(patches.precede(compiled, "__call__", note))

    def hook_forward(self) -> None:
        if self._is_hooked and not self._may_compile:
            with suppress(Exception):  # The interpreter may be ending.
                self._forward_handle = _ForwardHook(self).handle

    def _remove_hooks(self) -> None:
        if self._forward_handle is not None:
            self._forward_handle.remove()
        while self._undoings:
            self._undoings.pop()()

    def unhook(self) -> None:
        self._is_hooked = False
        self._remove_hooks()

    def _note_compiling(self) -> None:
        if not self._may_compile:
            self._may_compile = True
            self._remove_hooks()
            if self._is_hooked:
                with suppress(Exception):
                    self._profile().turns.lose_backward()
                self._hook_compiled()

    def gives_way(self, log: Any) -> bool:
        """To a loader that begins an epoch, unless that only validates what this feed trains."""
        turns = self._profile().turns
        if turns.has_feed and turns.trains and not torch.is_grad_enabled():
            return False
        turns.stop_counting(was_start_up=not self.fed_s)
        self.fed_s, self._unfed_steps, self._log = time.monotonic(), 0, log
        self.unhook()
        return True

    def _note_step(self) -> None:
        with suppress(Exception):
            if self._log is not None:
                self._follow_loader(self._profile())
        if self._is_hooked:
            self.note_call(OPTIMIZER)

    def _follow_loader(self, profile: Profile) -> None:
        """It may have been only part of the set-up, or give many steps one batch."""
        if optimizer_steps.count <= _PATH_STEPS:
            profile.turns.note_path(read_stack(sys._getframe(1)), trains=True)
        if (epoch := profile.epoch) is not None and (epoch.log.has_gradients or not self._is_hooked):
            self._log = epoch.log
        if (batches := (self._log, self._log.batches)) != self._fed_batches:
            self._fed_batches, self._unfed_steps, self.fed_s = batches, 0, time.monotonic()
            if self._is_hooked:
                profile.turns.stop_counting(was_start_up=False)
                self.unhook()
        if profile.is_due and not self._is_hooked:  # Behind a prefetch thread nothing else runs in the loop's.
            profile.write_safely()
        self._unfed_steps += 1
        if self._unfed_steps > _UNFED_STEPS and not self._is_hooked and time.monotonic() > self.fed_s + _UNFED_S:
            self._hook()

    def note_call(self, rank: int, arguments: Any = ()) -> None:
        try:
            if worker_start.is_worker() or (profile := self._profile()).is_closed:
                return
            path = read_stack(sys._getframe(1))
            # Activation checkpointing calls both again from within a backward pass.
            is_inner = _is_within_module() if rank == FORWARD else rank == BACKWARD and path.runs_model
            if is_inner or torch._C._get_tracing_state():
                return
            turns = profile.turns
            if (epoch := profile.epoch) is not None and not epoch.is_over and rank == FORWARD and turns.trains:
                return  # It validates.
            if arguments and turns.count < LEAST_TURNS:
                turns.batch_size = item_samples(arguments[0])
            is_turn = turns.note_call(rank, path)
            if is_turn and rank > FORWARD:
                profile.epoch = None
            if is_turn and profile.is_due:
                profile.write_safely()
            if self.on_call is not None:
                self.on_call(rank > FORWARD)
        except Exception as fault:
            self.unhook()
            absorb(fault, self._config.live_folder)
            return
        if is_turn and (most := self._config.stop_after) is not None and turns.has_feed:
            self._stop_after(most, turns.count)

    def _stop_after(self, most: int, turns: int) -> None:
        if turns <= LEAST_TURNS:
            note_logs()
        if turns > most:
            await_writers(self._config.live_folder)
            raise Enough(0)
