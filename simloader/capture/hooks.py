"""Hooks the recorder into torch's iterator classes, and into any that a library derives from them.

The user's loader, dataset and batches are never touched, and the program gets torch's own iterator. Every
wrapper calls the original exactly once, whatever goes wrong around it.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from simloader.capture import optimizer_steps, patches, torchdata_nodes, worker_start
from simloader.capture.config import PASS_MARK, RecorderConfig
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.loader_hooks import history_of, hook_loaders
from simloader.capture.loader_settings import users_line
from simloader.capture.loop_meter import Epoch
from simloader.capture.overrides import fixed_workers, may_train_later, replace_settings
from simloader.capture.process_log import ProcessLog, kind_of

_EPOCH = "_simloader_epoch"
_MISSING = object()
Method = Callable[..., Any]


def _tell(epoch: Epoch, event: Method, *arguments: Any) -> None:
    try:
        event(*arguments)
    except Exception as fault:
        epoch.give_up(fault)


def epoch_of(iterator: Any) -> Epoch | None:
    epoch: Epoch | None = iterator.__dict__.get(_EPOCH)
    return None if epoch is None or epoch.is_over else epoch


def _around_next(original: Method) -> Method:
    def next_data(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        epoch = iterator.__dict__.get(_EPOCH)
        if epoch is None or epoch.is_over or epoch.is_waiting or epoch.is_starting:
            epoch = None
        else:
            try:
                epoch.ask()
            except Exception as fault:
                epoch.give_up(fault)
        try:
            batch = original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if epoch is not None:
                _tell(epoch, epoch.interrupted, iterator, error)
            raise
        if epoch is not None and not epoch.is_over:
            try:
                epoch.deliver(iterator, batch)
            except Exception as fault:
                epoch.give_up(fault)
        return batch

    return next_data


def _after(event: Callable[[Epoch, Any, Any], None]) -> Callable[[Method], Method]:
    def wrap(original: Method) -> Method:
        def call(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
            try:
                answer = original(iterator, *arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise
            if (epoch := iterator.__dict__.get(_EPOCH)) is not None and not epoch.is_over:
                try:
                    event(epoch, iterator, answer)
                except Exception as fault:
                    epoch.give_up(fault)
            return answer

        return call

    return wrap


def _around_sampler(original: Method) -> Method:
    def next_index(iterator: Any) -> Any:
        epoch = iterator.__dict__.get(_EPOCH)
        began_s, began_cpu_s = time.monotonic(), epoch and epoch.log.sampler_cpu_s()
        try:
            task = original(iterator)
        except BaseException as error:
            hide_frame(error)
            raise
        if epoch is not None:
            try:
                if epoch.has_drawn:
                    epoch.log.note_sampler(time.monotonic() - began_s, began_cpu_s)
                epoch.has_drawn = True
            except Exception as fault:
                epoch.give_up(fault)
        return task

    return next_index


def _around_shutdown(original: Method, now_s: Callable[[], float] = time.monotonic) -> Method:
    # This also runs as the interpreter ends, when the module's globals may be gone.
    key, hide, tell = _EPOCH, hide_frame, _tell

    def shut_down(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        left_s, epoch = now_s(), iterator.__dict__.get(key)
        is_dropped = epoch is not None and not (epoch.is_over or epoch.is_waiting)
        if is_dropped:
            tell(epoch, epoch.dismiss_workers)
        try:
            return original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide(error)
            raise
        finally:
            if is_dropped:
                tell(epoch, epoch.end, "dropped", left_s)

    return shut_down


def _get_worker_init(iterator: Any) -> Any:
    try:
        inner = iterator.__dict__["_worker_init_fn"]
    except KeyError:
        raise AttributeError("_worker_init_fn") from None
    epoch = epoch_of(iterator)
    return worker_start.WorkerStart(inner, epoch.meter_config) if epoch and epoch.is_starting else inner


def _set_worker_init(iterator: Any, function: Any) -> None:
    iterator.__dict__["_worker_init_fn"] = function


def _first_argument(_: Any, loader: Any, *arguments: Any, **keywords: Any) -> Any:
    return loader


def _around_start(original: Method, loader_of: Method = _first_argument) -> Method:
    def start(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        epoch, recorder = None, Recorder.active
        try:
            if recorder is not None:
                epoch = recorder.begin(iterator, loader_of(iterator, *arguments, **keywords))
        except Exception as fault:
            absorb(fault, recorder.config.live_folder if recorder else "")
            iterator.__dict__[_EPOCH] = None
        try:
            answer = original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if epoch is not None:
                _tell(epoch, epoch.interrupted, iterator, error)
                _tell(epoch, epoch.end, "failed", time.monotonic())
            raise
        if epoch is not None:
            _tell(epoch, epoch.started, iterator)
            _tell(epoch, epoch.forget_skipped, iterator)
        return answer

    return start


_WRAPPERS: dict[str, Callable[[Method], Method]] = {
    "__init__": _around_start,
    "_reset": _around_start,
    "_next_data": _around_next,
    "_try_put_index": _after(Epoch.dispatched),
    "_try_get_data": _after(Epoch.received),
    "_shutdown_workers": _around_shutdown,
}


def _hook_class(kind: type) -> None:
    for name, wrap in _WRAPPERS.items():
        if callable(original := vars(kind).get(name)):
            patches.replace(kind, name, wraps(original)(wrap(original)))


def _iterating(loader: Any) -> None:
    if (recorder := Recorder.active) is not None and not recorder.passes_only and not worker_start.is_worker():
        try:
            recorder.iterating(loader)
        except Exception as fault:
            absorb(fault, recorder.config.live_folder)


def _hook_torch() -> None:
    from torch.utils.data.dataloader import _BaseDataLoaderIter as base

    if not any("_next_data" in vars(kind) for kind in base.__subclasses__()):
        raise NotImplementedError("this torch's DataLoader is built in a way that the recorder does not know")
    worker_start.hook_fetchers()
    patches.replace(base, "_worker_init_fn", property(_get_worker_init, _set_worker_init))
    patches.replace(base, "_next_index", wraps(base._next_index)(_around_sampler(base._next_index)))
    # The rest of the base class is left alone: its warnings name their caller, which must not become us.
    patches.in_every_subclass(base, _hook_class)
    hook_loaders(_iterating)
    optimizer_steps.watch()
    torchdata_nodes.hook_nodes(lambda reset: _around_start(reset, lambda nodes, *_, **__: nodes.loader), _around_next)


class Recorder:
    """One is active in a process, and hides an earlier one meanwhile. A forked rank inherits it, with a new log."""

    active: Recorder | None = None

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

    def install(self) -> None:
        """Raises, and leaves torch as it was, if this torch lacks what the recorder relies on."""
        if Recorder.active is None:
            try:
                _hook_torch()
            except BaseException:
                patches.restore_all()
                raise
        self._hidden, Recorder.active = Recorder.active, self

    def uninstall(self) -> None:
        if Recorder.active is self:
            Recorder.active = self._hidden
            if self._hidden is None:
                patches.restore_all()
        if self._log is not None:
            self._log.close()

    @property
    def log(self) -> ProcessLog:
        if self._log is None or self._log.pid != os.getpid():
            self._log = ProcessLog(self.config, self._cores)
        return self._log

    def iterating(self, loader: Any) -> None:
        history, config = history_of(loader), self.config
        if not history.is_settled:
            history.is_settled, history.fixed_workers = True, fixed_workers(loader)
            others = config.replace_in_others or {}
            wanted = others.get(str(self.log.number_for(loader))) if others else None
            if wanted is None and config.replace:
                history.is_passed_over = not self._is_meant(loader)
                wanted = None if history.is_passed_over else config.replace
            if wanted:
                history.replaced, history.unreplaced = replace_settings(loader, wanted)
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

    def begin(self, iterator: Any, loader: Any) -> Epoch | None:
        earlier = iterator.__dict__.get(_EPOCH, _MISSING)
        if worker_start.is_worker() or earlier is None or (earlier is not _MISSING and earlier.is_starting):
            return None
        if self.passes_only and PASS_MARK not in vars(loader):
            return None
        if earlier is _MISSING and "_workers" in iterator.__dict__:
            raise RuntimeError("a loader's persistent workers began before the recording did")
        if earlier is not _MISSING and earlier.log.config is not self.config:
            raise RuntimeError("a loader's persistent workers belong to an earlier recording")
        earlier = None if earlier is _MISSING else earlier
        epoch = iterator.__dict__[_EPOCH] = self.log.begin(loader, earlier, self.loop_thread)
        if self.control_of is not None and not self.passes_only:
            epoch.log.control = control = self.control_of()
            control.began(epoch, loader, iterator)
        return epoch
