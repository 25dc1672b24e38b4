"""The iterable dataset: each worker streams its own share of the shards."""

import random
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, get_worker_info

from simloader.capture.meter import skipped
from simloader.readers.contents import find_undecoded, to_sample
from simloader.readers.decoders import Sample
from simloader.readers.listing import Paths
from simloader.readers.opened import (
    EXAMINED_FILES,
    Opened,
    describe_bad_rows,
    describe_unreadable,
    examine,
    unreadable_data,
)
from simloader.readers.samples import MOST_FAILURES_IN_A_ROW

_ENOUGH_SHARDS = 64  # for the most workers that the probe tries


class Shard(NamedTuple):
    """A file, or one of the equal parts that it is cut into."""

    path: str
    part: int = 0
    parts: int = 1

    def share_of(self, total: int) -> range:
        return range(total * self.part // self.parts, total * (self.part + 1) // self.parts)


class Survey(NamedTuple):
    """What a look at one file shows."""

    samples: float
    records: Iterable[Any] = ()  # a few of them
    is_estimate: bool = False
    most_parts: int = 1


class Shards(IterableDataset[Sample]):
    """A shard that cannot be read is reported and passed over, and so is a record that cannot be decoded."""

    def __init__(
        self,
        paths: list[str],
        read: Callable[[Shard], Iterator[Any]],
        decode: Callable[[Any], Sample],
        parts: dict[str, int],
    ) -> None:
        self._paths = Paths(paths)
        self._read = read
        self._decode = decode
        self._parts = parts  # of the files that have several
        self.shards_per_file = 1 + sum(count - 1 for count in parts.values()) / len(paths)

    def __iter__(self) -> Iterator[Sample]:
        worker = get_worker_info()
        order = [(number, 0) for number in range(len(self._paths))]
        if self._parts:
            order += [(number, part) for number, _ in order for part in range(1, self._shard(number, 0).parts)]
        # All workers must shuffle alike, or their shares would overlap.
        random.Random(worker.seed - worker.id if worker else None).shuffle(order)
        failures = 0
        for number, part in order[worker.id :: worker.num_workers] if worker else order:
            try:
                yield from self._samples(self._shard(number, part))
            except Exception as error:
                skipped.problems.append(describe_unreadable(self._paths[number], error))
                if (failures := failures + 1) == len(order):
                    raise unreadable_data(skipped.problems[-1]) from None

    def _shard(self, number: int, part: int) -> Shard:
        path = self._paths[number]
        return Shard(path, part, self._parts.get(path, 1))

    def _samples(self, shard: Shard) -> Iterator[Sample]:
        errors: list[Exception] = []
        has_samples = False
        for record in self._read(shard):
            try:
                sample = self._decode(record)
            except Exception as error:
                skipped.problems.append(describe_bad_rows(shard.path, error))
                errors.append(error)
                if len(errors) == MOST_FAILURES_IN_A_ROW:
                    raise
            else:
                errors, has_samples = [], True
                yield sample
        if errors and not has_samples:
            raise errors[-1]


def open_shards(
    name: str,
    action: str,
    paths: list[str],
    survey: Callable[[str], Survey],
    read: Callable[[Shard], Iterator[Any]],
    decode: Callable[[Any], Sample] = to_sample,
    can_cut: bool = False,
) -> Opened:
    """With `can_cut`, a few large files are each surveyed and cut into parts, so that every worker has some."""
    cuts = can_cut and len(paths) <= _ENOUGH_SHARDS
    surveys = examine(paths, survey, len(paths) if cuts else EXAMINED_FILES)
    if not (samples := sum(each.samples for each in surveys.values())):
        raise unreadable_data(f"{paths[0]} holds no samples")
    records = examine(list(surveys), lambda path: list(surveys[path].records))
    parts = {
        path: count
        for path, each in surveys.items()
        if cuts and (count := min(each.most_parts, round(_ENOUGH_SHARDS * each.samples / samples))) > 1
    }
    return Opened(
        name,
        Shards(paths, read, decode, parts),
        action,
        samples_per_file=samples / len(paths) if cuts else fmean(each.samples for each in surveys.values()),
        is_estimate=len(surveys) < len(paths) or any(each.is_estimate for each in surveys.values()),
        undecoded=find_undecoded([record for some in records.values() for record in some]),
    )
