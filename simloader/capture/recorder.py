"""The recorder: it hooks each kind of feed, and begins an epoch whenever the loop iterates one.

The user's loader, dataset and batches are never touched, and the program gets its library's own iterator. Every
wrapper calls the original exactly once, whatever goes wrong around it.
"""

from __future__ import annotations

import multiprocessing.util
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from simloader.capture import patches
from simloader.capture.config import PASS_MARK, RecorderConfig
from simloader.capture.feeds.own_feed import OwnFeed
from simloader.capture.feeds.torch_loader import TorchLoader
from simloader.capture.feeds.torchdata_nodes import TorchdataNodes
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.loaders import optimizer_steps
from simloader.capture.loaders.history import history_of
from simloader.capture.loaders.overrides import fixed_workers, may_train_later, replace_settings
from simloader.capture.loaders.settings import users_line
from simloader.capture.loop_profile.profile import Profile
from simloader.capture.loop_profile.stacks import read_stack
from simloader.capture.meter import worker_start
from simloader.capture.meter.feed import Feed, Method, Wrappers
from simloader.capture.meter.loop_meter import EPOCH, Epoch, tell
from simloader.capture.meter.process_log import ProcessLog, kind_of

_FEEDS: tuple[Feed, ...] = (TorchLoader(), TorchdataNodes())
_MISSING = object()


def _around_next(original: Method) -> Method:
    def next_data(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        epoch = iterator.__dict__.get(EPOCH)
        if epoch is None or epoch.is_over or epoch.is_waiting or epoch.is_starting:
            epoch = None
        else:
            try:
                if (profile := Recorder.profiling) is not None:
                    profile.epoch = epoch
                epoch.ask()
            except Exception as fault:
                epoch.give_up(fault)
        try:
            batch = original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if epoch is not None:
                tell(epoch, epoch.interrupted, iterator, error)
            raise
        if epoch is not None and not epoch.is_over:
            try:
                epoch.deliver(iterator, batch)
                if profile is not None and profile.is_due and epoch.log.is_in_loop():
                    profile.write_safely()
            except Exception as fault:
                epoch.give_up(fault)
        return batch

    return next_data


def _around_start(feed: Feed, original: Method) -> Method:
    def start(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        epoch, recorder = None, Recorder.active
        try:
            if recorder is not None:
                epoch = recorder.begin(feed, iterator, feed.loader_of(iterator, *arguments, **keywords))
        except Exception as fault:
            absorb(fault, recorder.config.live_folder if recorder else "")
            iterator.__dict__[EPOCH] = None
        try:
            answer = original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if epoch is not None:
                tell(epoch, epoch.interrupted, iterator, error)
                tell(epoch, epoch.end, "failed", time.monotonic())
            raise
        if epoch is not None:
            tell(epoch, epoch.started, iterator)
            tell(epoch, epoch.forget_skipped, iterator)
        return answer

    return start


def _iterating(loader: Any) -> None:
    recorder = Recorder.active
    if recorder and not (recorder.passes_only or worker_start.is_worker() or PASS_MARK in vars(loader)):
        try:
            recorder.iterating(loader)
        except Exception as fault:
            absorb(fault, recorder.config.live_folder)


class Recorder:
    """One is active in a process, and hides an earlier one meanwhile. A forked rank inherits it, with a new log."""

    active: Recorder | None = None
    profiling: Profile | None = None  # of this process, once it has begun

    def __init__(self, config: RecorderConfig, cores: list[int], passes_only: bool = False) -> None:
        """With `passes_only` it records the probe's loaders, and not those that a dataset runs itself."""
        self.config = config
        self.passes_only = passes_only
        self._cores = cores
        self._log: ProcessLog | None = None
        self._hidden: Recorder | None = None
        self._meant: set[tuple[Any, ...]] = set()  # the kinds of loader that got the settings
        self._meant_updates = 0
        self.loop_thread: int | None = threading.get_ident()
        # Told of each epoch, where the program is to be stopped
        self.control_of: Callable[[], Any] | None = None
        self.own_feed = OwnFeed(config, lambda: self.profile)

    @property
    def _profiles_loop(self) -> bool:
        """Under `simloader run` a loop that keeps up must lose nothing."""
        return not self.passes_only and not self.config.is_steered

    def install(self) -> None:
        """Raises, and leaves torch as it was, if this torch lacks what the recorder relies on."""
        if Recorder.active is None:
            try:
                optimizer_steps.watch()
                for feed in _FEEDS:
                    feed.hook(Wrappers(partial(_around_start, feed), _around_next, _iterating))
                if self._profiles_loop:
                    self.own_feed.watch()
                    self._begin_profile()
                    multiprocessing.util.register_after_fork(self, Recorder._profile_child)
            except BaseException:
                patches.restore_all()
                raise
        self._hidden, Recorder.active = Recorder.active, self

    def uninstall(self) -> None:
        if Recorder.active is self:
            Recorder.active = self._hidden
            if self._hidden is None:
                patches.restore_all()
        if not self.passes_only and (profile := Recorder.profiling) is not None:
            Recorder.profiling = None
            profile.close()
        if self._log is not None:
            self._log.close()

    def _begin_profile(self) -> Profile:
        Recorder.profiling = Profile(self.config, self.loop_thread)
        return Recorder.profiling

    @property
    def profile(self) -> Profile:
        profile = Recorder.profiling
        return profile if profile is not None and profile.pid == os.getpid() else self._begin_profile()

    def _profile_child(self) -> None:
        """It may produce batches, or be a rank. A DataLoader's workers have a meter of their own."""
        target = getattr(multiprocessing.current_process(), "_target", None)
        is_worker = worker_start.is_worker() or getattr(target, "__name__", "") == "_worker_loop"
        if Recorder.active is self and not self.passes_only and not is_worker:
            self.loop_thread = threading.get_ident()
            with suppress(RuntimeError):  # No thread can be started.
                self._begin_profile()

    @property
    def log(self) -> ProcessLog:
        if self._log is None or self._log.pid != os.getpid():
            self._log = ProcessLog(self.config, self._cores)
        return self._log

    def iterating(self, loader: Any) -> None:
        history, config = history_of(loader), self.config
        if not history.is_settled:
            history.is_settled, history.fixed_workers = True, fixed_workers(loader)
            history.is_passed_over = bool(config.replace) and not self._is_meant(loader)
            if config.replace and not history.is_passed_over:
                history.replaced, history.unreplaced = replace_settings(loader, config.replace)
        self.log.note_iteration(loader)

    def _is_meant(self, loader: Any) -> bool:
        """As a loader is first iterated, before an optimizer step can tell whether it trains."""
        if self.config.loader is not None:
            return self.log.number_for(loader) == self.config.loader
        kind = (*kind_of(loader), users_line())
        # Once training is under way, a new loader validates, unless it is the training loader built anew.
        has_trained = self._meant and optimizer_steps.count > self._meant_updates
        if kind not in self._meant and (has_trained or (not torch.is_grad_enabled() and may_train_later())):
            return False
        if not self._meant:
            self._meant_updates = optimizer_steps.count
        self._meant.add(kind)
        return True

    def begin(self, feed: Feed, iterator: Any, loader: Any) -> Epoch | None:
        earlier = iterator.__dict__.get(EPOCH, _MISSING)
        if worker_start.is_worker() or earlier is None or (earlier is not _MISSING and earlier.is_starting):
            return None
        if self.passes_only and PASS_MARK not in vars(loader):
            return None
        if self.config.feed:
            return None  # The user's feed may well iterate a loader.
        if earlier is _MISSING and "_workers" in iterator.__dict__:
            raise RuntimeError("a loader's persistent workers began before the recording did")
        if earlier is not _MISSING and earlier.log.config is not self.config:
            raise RuntimeError("a loader's persistent workers belong to an earlier recording")
        earlier = None if earlier is _MISSING else earlier
        epoch = iterator.__dict__[EPOCH] = self.log.begin(feed, loader, earlier, self.loop_thread)
        if not self._profiles_loop or PASS_MARK in vars(loader):
            return epoch
        self.profile.began(epoch, read_stack(sys._getframe(1)))
        if self.own_feed.gives_way(epoch.log) and self.control_of is not None:
            epoch.log.control = control = self.control_of()
            control.began(epoch, loader, iterator)
        return epoch
