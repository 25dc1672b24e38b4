"""Fetches chosen samples as a worker would, as often as an experiment likes, and times them."""

from __future__ import annotations

import random
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from simloader.capture.inspection.generators import Generators
from simloader.capture.passes.pipeline import Pipeline
from simloader.capture.passes.played_worker import become_worker, digest_of
from simloader.capture.system.counters import own_clocks

MOST_SAMPLES = 64
_PASSED_OVER = 1000  # of a sampler's first indices, which the program itself may have cached
_SAMPLING_S = 0.05
_NOTABLE_PART = 0.1  # of a sample's time; a smaller part is mostly the clocks' noise


class OutOfTime(BaseException):
    """No handler of the dataset's is likely to catch it."""


def own_time_s() -> float:
    """A clock that stands still while this process waits for a core."""
    return time.perf_counter() - own_clocks().queued_s()


class Cost(NamedTuple):
    """Of one sample, on average."""

    cpu_s: float
    wait_s: float

    @property
    def total_s(self) -> float:
        return self.cpu_s + self.wait_s

    def saved_share(self, after: Cost) -> float:
        return max(0.0, 1 - after.total_s / max(self.total_s, 1e-9))

    def saved_shares(self, after: Cost) -> dict[str, Any]:
        """As fields of a CauseRow."""
        return {
            name: max(0.0, 1 - new_s / old_s) if old_s > _NOTABLE_PART * self.total_s else self.saved_share(after)
            for name, old_s, new_s in zip(("cpu_share", "wait_share"), self, after)
        }


class Fetched(NamedTuple):
    samples: list[Any]
    cost: Cost
    read_bytes: float  # for one sample

    @property
    def digests(self) -> list[int]:
        return list(map(digest_of, self.samples))


def some_indices(pipeline: Pipeline) -> list[Any]:
    """In the pipeline's own manner. Only a child calls this, since a sampler has a state."""
    own, chance = pipeline.sampler, random.Random(0)
    if pipeline.batch_sampler is not None:
        own = chain.from_iterable(pipeline.batch_sampler)
    if own is not None:
        found: deque[Any] = deque(maxlen=MOST_SAMPLES)
        until_s = time.monotonic() + _SAMPLING_S
        for index in islice(own, _PASSED_OVER):
            found.append(index)
            if len(found) == MOST_SAMPLES and time.monotonic() > until_s:
                break
        return list(found)
    length = len(pipeline.dataset)
    count = min(length, MOST_SAMPLES)
    start = (length - count) * 3 // 5
    return chance.sample(range(length), count) if pipeline.settings["shuffle"] else list(range(start, start + count))


def _seed_entropy() -> None:
    """A generator that is made without a seed takes one from Python's, so that a sample can be made again."""
    seed = random.Random.seed
    random.Random.seed = lambda self, a=None, *_, **__: seed(self, random.getrandbits(32) if a is None else a)  # type: ignore[method-assign]
    if numpy := sys.modules.get("numpy.random.bit_generator"):
        vars(numpy)["randbits"] = random.getrandbits


class Player:
    """Samples are known by their numbers: places in `indices`, or in a stream."""

    def __init__(self, pipeline: Pipeline, until_s: float, worker: int = 0, workers: int = 1, seed: int = 1) -> None:
        self.pipeline, self.dataset, self._until_s = pipeline, pipeline.dataset, until_s
        torch.manual_seed(0)
        random.seed(0)
        self.indices = [] if pipeline.is_iterable else some_indices(pipeline)
        self.most_samples = MOST_SAMPLES if pipeline.is_iterable else len(self.indices)
        # As torch seeds a worker
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)
        become_worker(self.dataset, pipeline.worker_init, worker, workers, seed)
        self.generators: Generators | None = None
        self.batch_size = 0  # With one, a number stands for a collated batch of so many samples.

    def fix_draws(self) -> Generators:
        """From now on a sample's draws depend on its number and on the `seed` of a fetch alone."""
        self.generators = Generators(self.dataset)
        _seed_entropy()
        return self.generators

    @property
    def _left_s(self) -> float:
        """Waiting for a core does not count, or a busy machine would find nothing."""
        return self._until_s + own_clocks().queued_s() - time.monotonic()

    def affords(self, sample_s: float, share: float, least: int) -> int:
        """How many samples take this share of the time that is left."""
        return min(self.most_samples, max(least, int(share * self._left_s / sample_s)))

    def _load(self, number: int, stream: Any) -> Any:
        if not (size := self.batch_size):
            return self.dataset[self.indices[number]] if stream is None else next(stream)
        collate: Any = self.pipeline.collate
        if stream is not None:
            return collate([next(stream) for _ in range(size)])
        indices = [self.indices[(number * size + place) % len(self.indices)] for place in range(size)]
        return _MapDatasetFetcher(self.dataset, True, collate, False).fetch(indices)

    def fetch(self, numbers: Sequence[int], begin: Callable[[int], None] = lambda _: None, seed: int = 0) -> Fetched:
        """`begin` is told of each sample, also of those that a stream must pass on the way."""
        stream, clocks = None, own_clocks()
        samples, cpu_s, wall_s, read_bytes = [], 0.0, 0.0, 0
        for number in range(numbers[-1] + 1) if self.pipeline.is_iterable else numbers:
            if self._left_s < 0:
                raise OutOfTime
            if self.generators is not None:
                self.generators.seed(seed * MOST_SAMPLES + number)
            begin(number)
            before = clocks.read()
            began_s, began_cpu_s = time.perf_counter(), time.process_time()
            if self.pipeline.is_iterable and stream is None:
                stream = iter(self.dataset)
            sample = self._load(number, stream)
            used_cpu_s, used_s = time.process_time() - began_cpu_s, time.perf_counter() - began_s
            after = clocks.read()
            if number in numbers:
                samples.append(sample)
                cpu_s += used_cpu_s
                wall_s += used_s - (after.queued_s - before.queued_s)
                read_bytes += after.read_bytes - before.read_bytes
        count = len(samples)
        return Fetched(samples, Cost(cpu_s / count, max(0.0, wall_s - cpu_s) / count), read_bytes / count)
