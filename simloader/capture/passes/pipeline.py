"""A user's Dataset or DataLoader, taken apart so that it can be run at any setting."""

from __future__ import annotations

import copy
import inspect
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, SequentialSampler

from simloader.capture.loaders.adapters import adapter_of
from simloader.capture.loaders.overrides import replace_settings
from simloader.capture.loaders.settings import settings_of
from simloader.errors import InputError, own_batches_error

_DEEPEST_WRAPPING = 4
_MOST_STAGES = 32  # of a pipeline that is a list
_SIZED_BATCHES = 200  # of a batch sampler, to learn its usual batch size
_SIZING_S = 0.3


@dataclass
class Pipeline:
    dataset: Any
    settings: dict[str, Any]
    name: str = ""
    collate: Callable[[Any], Any] | None = None
    worker_init: Callable[[int], None] | None = None
    is_batched: bool = True
    # The user's own, where they are not plain order or plain shuffling
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Any] | None = None
    reader: Any = None  # the built-in one that made the dataset
    wrapper: str = ""  # the class of what was named, if the loader was taken out of it
    batches: int | None = None  # in an epoch, where no sampler tells its samples
    # A library's own loader, where its dataset works with no other
    template: DataLoader[Any] | None = None

    @property
    def is_iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def count_samples(self) -> int | None:
        """Samples in an epoch, where the pipeline can tell without running one."""
        if self.batches is not None:
            return self.batches * int(self.settings["batch_size"])
        try:
            return len(self.dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return None

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse what this pipeline or the installed torch cannot do."""
        size, method = settings["batch_size"], settings["start_method"]
        if not settings["in_order"] and "in_order" not in inspect.signature(DataLoader).parameters:
            raise InputError(
                f"in_order=False needs torch 2.6 or newer; this is {torch.__version__}. Drop it, or upgrade."
            )
        if method not in multiprocessing.get_all_start_methods():
            raise InputError(f"The start method {method!r} does not exist on {sys.platform}. Use spawn.")
        if size != self.settings["batch_size"] and self.batch_sampler is not None:
            raise own_batches_error(size)
        if settings["shuffle"] and self.is_iterable and self.reader is None:
            raise InputError(
                "shuffle cannot be used with an iterable dataset. Drop it: the dataset sets its own order."
            )

    def loader(self, settings: dict[str, Any], **indices: Any) -> DataLoader[Any]:
        """A real DataLoader. `indices` is a `sampler` or a `batch_sampler`, or nothing for an iterable."""
        if self.template is not None:
            loader = copy.copy(self.template)
            vars(loader).update(_iterator=None, batch_sampler=copy.copy(loader.batch_sampler))
            replace_settings(loader, settings)
            return loader
        arguments = {"num_workers": settings["num_workers"], "pin_memory": settings["pin_memory"], **indices}
        if "batch_sampler" not in indices:
            arguments["batch_size"] = settings["batch_size"] if self.is_batched else None
            arguments["drop_last"] = settings["drop_last"] and self.is_batched
        if settings["num_workers"]:
            arguments.update(
                prefetch_factor=settings["prefetch_factor"],
                persistent_workers=settings["persistent_workers"],
                multiprocessing_context=settings["start_method"],
                worker_init_fn=self.worker_init,
            )
            if not settings["in_order"]:  # Before 2.6 torch does not know this keyword.
                arguments["in_order"] = False
        return DataLoader(self.dataset, collate_fn=self.collate, **arguments)


def pipeline_of(loader: DataLoader[Any]) -> Pipeline:
    settings, sampler, batch_sampler = settings_of(loader), loader.sampler, loader.batch_sampler
    pipeline = Pipeline(loader.dataset, settings, type(loader.dataset).__name__, loader.collate_fn)
    pipeline.worker_init, pipeline.is_batched = loader.worker_init_fn, batch_sampler is not None
    if settings["start_method"] not in multiprocessing.get_all_start_methods():
        settings["start_method"] = "spawn"  # loky's workers, like spawned ones, are new interpreters
    settings["batch_size"] = settings["batch_size"] or 1
    if pipeline.is_iterable:
        pipeline.template = loader if adapter_of(loader) else None
        return pipeline
    # A loader that keeps its workers by never ending, as timm's and Ultralytics' do, repeats a plain batch sampler.
    if "Repeat" in type(batch_sampler).__name__ and type(getattr(batch_sampler, "sampler", None)) is BatchSampler:
        batch_sampler = batch_sampler.sampler  # type: ignore[union-attr]
    if type(batch_sampler) is BatchSampler:
        sampler, settings["drop_last"] = batch_sampler.sampler, batch_sampler.drop_last
    elif batch_sampler is not None:
        pipeline.batch_sampler = batch_sampler
        sizes, deadline_s = [], time.monotonic() + _SIZING_S
        for batch in islice(batch_sampler, _SIZED_BATCHES):
            sizes.append(len(batch))
            if time.monotonic() > deadline_s:
                break
        settings["batch_size"] = max(1, round(sum(sizes) / max(len(sizes), 1)))
        with suppress(TypeError, NotImplementedError):
            pipeline.batches = len(loader)
        return pipeline
    is_whole = isinstance(sampler, Sized) and isinstance(loader.dataset, Sized) and len(sampler) == len(loader.dataset)
    if not is_whole or type(sampler) not in (SequentialSampler, RandomSampler):
        pipeline.sampler = sampler
    if not isinstance(sampler, Sized):  # A loader over an endless sampler often says itself what an epoch is.
        with suppress(TypeError, NotImplementedError):
            pipeline.batches = len(loader)
    return pipeline


def loader_within(wrapper: Any) -> DataLoader[Any] | None:
    """The one DataLoader that something like WebLoader, timm's PrefetchLoader or Accelerate's loader holds."""
    found = [wrapper]
    for _ in range(_DEEPEST_WRAPPING):
        if loaders := {id(each): each for each in found if issubclass(type(each), DataLoader)}:
            return loaders.popitem()[1] if len(loaders) == 1 else None
        values = [
            value for each in found if hasattr(each, "__iter__") for value in getattr(each, "__dict__", {}).values()
        ]
        found = [*values, *(part for value in values if type(value) is list for part in value[:_MOST_STAGES])]
    return None
