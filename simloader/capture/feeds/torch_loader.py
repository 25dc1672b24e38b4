"""torch's DataLoader, and any that a library derives from it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from simloader.capture import patches
from simloader.capture.journal import hide_frame
from simloader.capture.live import switch
from simloader.capture.loaders.history import history_of, hook_loaders
from simloader.capture.loaders.settings import count_samples, sampler_name, settings_of
from simloader.capture.meter import worker_start
from simloader.capture.meter.feed import Feed, Method, Wrappers
from simloader.capture.meter.loop_meter import EPOCH, Epoch, epoch_of, tell
from simloader.trace.rows import DATALOADER, FETCHES_SEEN, PROBED


class TorchLoader(Feed):
    name, abilities = DATALOADER, (FETCHES_SEEN, PROBED)

    def hook(self, wrappers: Wrappers) -> None:
        base = _BaseDataLoaderIter
        if not any("_next_data" in vars(kind) for kind in base.__subclasses__()):
            raise NotImplementedError("this torch's DataLoader is built in a way that the recorder does not know")
        methods: dict[str, Callable[[Method], Method]] = {
            "__init__": wrappers.around_start,
            "_reset": wrappers.around_start,
            "_next_data": wrappers.around_next,
            "_try_put_index": _after(Epoch.dispatched),
            "_try_get_data": _after(Epoch.received),
            "_shutdown_workers": _around_shutdown,
        }
        switches = {"__init__": switch.around_start, "_reset": switch.around_start, "_next_data": switch.around_next}

        def iterating(loader: Any) -> None:
            wrappers.iterating(loader)
            switch.iterating(loader)

        def hook_class(kind: type) -> None:
            for name, wrap in (*methods.items(), *(switches.items() if switch.director else ())):
                if callable(original := vars(kind).get(name)):
                    patches.replace(kind, name, wraps(original)(wrap(original)))

        worker_start.hook_fetchers()
        patches.replace(base, "_worker_init_fn", property(_get_worker_init, _set_worker_init))
        patches.replace(base, "_next_index", wraps(base._next_index)(_around_sampler(base._next_index)))
        # The rest of the base class is left alone: its warnings name their caller, which must not become us.
        patches.in_every_subclass(base, hook_class)
        hook_loaders(iterating)

    def loader_of(self, iterator: Any, loader: Any = None, *arguments: Any, **keywords: Any) -> Any:
        return loader

    def fields(self, loader: Any) -> dict[str, Any]:
        (samples, dataset_samples), history = count_samples(loader), history_of(loader)
        return {
            "dataset": type(loader.dataset).__name__,
            "settings": settings_of(loader),
            "is_iterable": isinstance(loader.dataset, torch.utils.data.IterableDataset),
            "is_batched": loader.batch_sampler is not None,
            "samples": samples,
            "dataset_samples": dataset_samples,
            "sampler": sampler_name(loader),
            "built_at": history.built_at,
            "sources": history.sources,
            "framework": history.framework,
            "fixed_workers": history.fixed_workers,
            "replaced": history.replaced,
            "unreplaced": history.unreplaced,
            "is_passed_over": history.is_passed_over,
        }


def _after(event: Callable[[Epoch, Any, Any], None]) -> Callable[[Method], Method]:
    def wrap(original: Method) -> Method:
        def call(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
            try:
                answer = original(iterator, *arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise
            if (epoch := iterator.__dict__.get(EPOCH)) is not None and not epoch.is_over:
                try:
                    event(epoch, iterator, answer)
                except Exception as fault:
                    epoch.give_up(fault)
            return answer

        return call

    return wrap


def _around_sampler(original: Method) -> Method:
    def next_index(iterator: Any) -> Any:
        epoch = iterator.__dict__.get(EPOCH)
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
    key, hide, inform = EPOCH, hide_frame, tell

    def shut_down(iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        left_s, epoch = now_s(), iterator.__dict__.get(key)
        is_dropped = epoch is not None and not (epoch.is_over or epoch.is_waiting)
        if is_dropped:
            inform(epoch, epoch.dismiss_workers)
        try:
            return original(iterator, *arguments, **keywords)
        except BaseException as error:
            hide(error)
            raise
        finally:
            if is_dropped:
                inform(epoch, epoch.end, "dropped", left_s)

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
