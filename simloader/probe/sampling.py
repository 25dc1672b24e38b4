"""Which samples the probe reads: in the pipeline's own manner, and spread over all of the data."""

import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch

from simloader.errors import InputError
from simloader.probe.pipeline import Pipeline
from simloader.scenario.schema import Loader

_LARGEST_PERMUTED = 2_000_000
_RUN_BATCHES = 16  # read in order, before an unshuffled pipeline jumps ahead
_GOLDEN = 0.618034


class Tasks:
    """An endless supply of a map-style pipeline's tasks, which repeats no sample before it must."""

    def __init__(self, pipeline: Pipeline, settings: Loader) -> None:
        self._pipeline = pipeline
        self._settings = settings
        self._samples = pipeline.count_samples()
        self._random = np.random.default_rng()
        self._supply = self._tasks()
        self.samples_taken = 0

    @property
    def has_wrapped(self) -> bool:
        return self._samples is not None and self.samples_taken >= self._samples

    def take(self, taken: list[Any], most_samples: float) -> Iterator[Any]:
        """Tasks for one pass. They are added to `taken`, so that a later pass can repeat them."""
        limit = self.samples_taken + most_samples
        while self.samples_taken < limit:
            taken.append(task := next(self._supply))
            self.samples_taken += len(task) if self._pipeline.is_batched else 1
            yield task

    def _tasks(self) -> Iterator[Any]:
        pipeline = self._pipeline
        if pipeline.batch_sampler is not None:
            yield from _endless(pipeline.batch_sampler)
        indices = self._indices() if pipeline.sampler is None else _endless(pipeline.sampler)
        size = min(self._settings.batch_size, self._samples or self._settings.batch_size)
        while True:
            yield list(islice(indices, size)) if pipeline.is_batched else next(indices)

    def _indices(self) -> Iterator[int]:
        samples = len(self._pipeline.dataset)
        while self._settings.shuffle:
            if samples <= _LARGEST_PERMUTED:
                yield from map(int, self._random.permutation(samples))
            else:
                yield from self._random.integers(samples, size=4096).tolist()
        # The first samples of sorted data are not like the rest, but neighbours may share a chunk or a cache.
        length = _RUN_BATCHES * self._settings.batch_size
        runs = -(-samples // length)
        stride = next(step for step in count(max(1, round(runs * _GOLDEN))) if np.gcd(step, runs) == 1)
        for number in count():
            start = number * stride % runs * length
            yield from range(start, min(start + length, samples))


def _endless(sampler: Any) -> Iterator[Any]:
    while True:
        is_empty = True
        for item in sampler:
            is_empty = False
            yield item
        if is_empty:
            raise InputError("The DataLoader's sampler yields nothing. Give it one that can be iterated again.")


def shuffle_cpu_s(pipeline: Pipeline, samples: int) -> float:
    """What preparing an epoch's order costs, for each sample."""
    own = pipeline.batch_sampler or pipeline.sampler
    began_s = time.thread_time()
    if own is not None:
        next(iter(own), None)
    else:
        samples = min(max(samples, 10_000), _LARGEST_PERMUTED)
        torch.randperm(samples).tolist()
    return (time.thread_time() - began_s) / samples
