"""Which samples a pass reads: in the pipeline's own manner, and spread over all of the data."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from typing import Any

import torch
from torch.utils.data import RandomSampler

from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.requests import RunPass
from simloader.errors import InputError

_LARGEST_PERMUTED = 2_000_000
_LEAST_TIMED_PERMUTATION = 10_000
_RUN_BATCHES = 16  # read in order, before an unshuffled pipeline jumps ahead
_GOLDEN = 0.618034  # jumps of this share of the data spread most evenly
_SMALL_BATCH_SHARE = 4  # a split pass's small batches are a quarter of the others


class Tasks:
    """An endless supply of a map-style pipeline's tasks, which repeats no sample before it must."""

    def __init__(self, pipeline: Pipeline, settings: dict[str, Any]) -> None:
        self._pipeline = pipeline
        self._settings = settings
        self._random = random.Random()
        self._supply = self._tasks()
        self._taken: dict[int, list[Any]] = {}  # by pass, so that a later one can repeat them
        self.samples_taken = 0

    def indices_for(self, request: RunPass) -> dict[str, Any]:
        """The DataLoader's `sampler` or `batch_sampler`."""
        if self._pipeline.is_iterable:
            return {}
        if request.epoch_samples is not None:
            return self._real_epoch(request.epoch_samples, request.seed)
        tasks: Iterable[Any]
        if request.repeats is None:
            tasks = self._take(self._taken.setdefault(request.number, []), request.most_samples)
            if request.in_program:  # Stopping would have to wait for what workers load in vain.
                tasks = islice(tasks, request.most_batches)
        else:
            earlier, length = request.repeats
            tasks = self._taken[earlier][:length]
        return {"batch_sampler" if self._pipeline.is_batched else "sampler": tasks}

    def some_indices(self, count: int) -> list[Any]:
        tasks = self._supply if self._pipeline.is_batched else ([task] for task in self._supply)
        return list(islice(chain.from_iterable(tasks), count))

    def _real_epoch(self, samples: int, seed: int) -> dict[str, Any]:
        for name, length in (("batch_sampler", -(-samples // self._settings["batch_size"])), ("sampler", samples)):
            if (own := getattr(self._pipeline, name)) is not None:
                return {name: _Cut(own, length)}
        # One seed, so that every repeat reads what the rehearsal read.
        order, generator = range(samples), torch.Generator().manual_seed(seed)
        return {"sampler": RandomSampler(order, generator=generator) if self._settings["shuffle"] else order}

    def _take(self, taken: list[Any], most_samples: float) -> Iterator[Any]:
        limit = self.samples_taken + most_samples
        while self.samples_taken < limit:
            taken.append(task := next(self._supply))
            self.samples_taken += len(task) if self._pipeline.is_batched else 1
            yield task

    def _tasks(self) -> Iterator[Any]:
        pipeline, size = self._pipeline, self._settings["batch_size"]
        if pipeline.batch_sampler is not None:
            yield from _endless(pipeline.batch_sampler)
        indices = self._indices() if pipeline.sampler is None else _endless(pipeline.sampler)
        size = min(size, pipeline.count_samples() or size)
        while True:
            yield list(islice(indices, size)) if pipeline.is_batched else next(indices)

    def _indices(self) -> Iterator[int]:
        samples = len(self._pipeline.dataset)
        while self._settings["shuffle"]:
            if samples <= _LARGEST_PERMUTED:
                generator = torch.Generator().manual_seed(self._random.getrandbits(32))
                for part in torch.randperm(samples, generator=generator).split(4096):
                    yield from part.tolist()
            else:
                yield self._random.randrange(samples)
        # The first samples of sorted data are not like the rest, but neighbours may share a chunk or a cache.
        length = _RUN_BATCHES * self._settings["batch_size"]
        runs = -(-samples // length)
        stride = next(step for step in count(max(1, round(runs * _GOLDEN))) if math.gcd(step, runs) == 1)
        for number in count():
            start = number * stride % runs * length
            yield from range(start, min(start + length, samples))


class _Cut:
    """A sampler that ends after so many items in each epoch, even if the user's never does."""

    def __init__(self, sampler: Iterable[Any], length: int) -> None:
        self._sampler = sampler
        self._length = length

    def __iter__(self) -> Iterator[Any]:
        return islice(self._sampler, self._length)


def _endless(sampler: Any) -> Iterator[Any]:
    while True:
        is_empty = True
        for item in sampler:
            is_empty = False
            yield item
        if is_empty:
            raise InputError("The DataLoader's sampler yields nothing. Give it one that can be iterated again.")


def every_other_small(tasks: Iterable[Any]) -> Iterator[Any]:
    for number, task in enumerate(tasks):
        yield task[: max(1, len(task) // _SMALL_BATCH_SHARE)] if number % 2 else task


def shuffle_cpu_s(pipeline: Pipeline, samples: int) -> float:
    """What preparing an epoch's order costs, for each sample."""
    own = pipeline.sampler if pipeline.batch_sampler is None else pipeline.batch_sampler
    began_s = time.thread_time()
    if own is not None:
        next(iter(own), None)
    else:
        samples = min(max(samples, _LEAST_TIMED_PERMUTATION), _LARGEST_PERMUTED)
        torch.randperm(samples).tolist()
    return (time.thread_time() - began_s) / samples
