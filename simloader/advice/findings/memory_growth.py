"""Memory that grows steadily in the loop or in the workers. Each of the three kinds is reported once for a loader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.findings import Finding
from simloader.trace.recording import Host, RecordedRank
from simloader.trace.rows import VitalsRow

_LEAST_GROWTH_BYTES = 24e6  # less is the allocator's, or libraries being loaded
_LEAST_LOOKS = 4
_LEAST_COPIED_BYTES = 6e6
_NOTABLE_COPY_BYTES = 64e6  # for each worker, by the end of an epoch
_HELD_BATCHES = 3  # that a process may hold without leaking: in use, being made and being freed
# The least pace of growth in any third of the time, as a share of the mean pace
_LEAK_PACE = 0.4  # a warm-up levels off, and a leak does not
_COPYING_PACE = 0.15  # random reads meet ever fewer fresh pages, so copying slows
_SHORT_COPYING_PACE = 0.5  # a short look counts only if it is even


@dataclass(frozen=True)
class RankVitals:
    """The looks at one loader's loop and workers."""

    rank: RecordedRank
    host: Host
    ranks_per_node: int
    epoch_samples: int | None
    loop_vitals: list[VitalsRow]
    worker_vitals: list[list[VitalsRow]]  # for each process

    @property
    def node_workers(self) -> int:
        return self.rank.loader.num_workers * self.ranks_per_node


class Growth(NamedTuple):
    grown_bytes: float
    bytes_per_s: float  # of late


@dataclass(frozen=True)
class LoopMemoryGrowth(Finding):
    CODE = "memory-growth"
    growth: Growth
    room_bytes: float
    left_s: float
    keeps_batches: bool
    fills_shm: bool
    is_cycled: bool = False

    @property
    def sentence(self) -> str:
        cause = "Look for a list that gains an entry at each step, such as losses kept without .item() or .detach()."
        if self.is_cycled:
            cause = (
                "itertools.cycle keeps every batch, to repeat it later in the same order. Use a generator instead: "
                "`while True: yield from loader`."
            )
        elif self.keeps_batches:
            cause = (
                "The loop keeps its batches, or views of them. Look for a list of them, or for itertools.cycle around "
                "the loader. Where you need a part of each batch, keep a .clone() of that part."
            )
        return (
            f"The loop's memory grew steadily, by {format_bytes(self.growth.grown_bytes)} "
            f"({format_bytes(self.growth.bytes_per_s)} a second). "
            f"{_runs_out(self.room_bytes, self.left_s, 'shared memory' if self.fills_shm else 'memory')}. {cause}"
        )


@dataclass(frozen=True)
class WorkerMemoryGrowth(Finding):
    CODE = "memory-growth"
    growth: Growth  # of each worker
    room_bytes: float
    left_s: float
    workers: int  # on the node
    are_persistent: bool

    @property
    def sentence(self) -> str:
        return (
            f"The workers' memory grew steadily, by {_worker_pace(self)}. {_worker_outlook(self)} "
            "Look for a cache or a list in the dataset that gains with each sample."
        )


@dataclass(frozen=True)
class CopyOnWrite(WorkerMemoryGrowth):
    uncopied_bytes: float  # over all workers

    @property
    def sentence(self) -> str:
        outlook = _worker_outlook(self)
        if self.uncopied_bytes < self.room_bytes:
            outlook += (
                f" It stops sooner, though: at most {format_bytes(self.uncopied_bytes)} is left to copy, which fits."
            )
        return (
            f"The workers copy their parent's memory (copy-on-write), so far {_worker_pace(self)}, which RSS does not "
            f"show. {outlook} Reading a Python object writes its reference count: keep long lists and dicts as arrays "
            "or tensors."
        )


def _runs_out(room_bytes: float, left_s: float, what: str = "memory") -> str:
    return f"At that rate the {format_bytes(room_bytes)} of free {what} runs out in {format_seconds(left_s)}"


def _worker_pace(finding: WorkerMemoryGrowth) -> str:
    return f"{format_bytes(finding.growth.grown_bytes)} each ({format_bytes(finding.growth.bytes_per_s)} a second)"


def _worker_outlook(finding: WorkerMemoryGrowth) -> str:
    freed = "" if finding.are_persistent else ", unless the epoch ends first"
    return f"{_runs_out(finding.room_bytes, finding.left_s)} with {plural(finding.workers, 'worker')}{freed}."


def steady_growth(
    looks: list[VitalsRow], sizes_bytes: list[int], least_bytes: float, least_late: float
) -> Growth | None:
    """Growth in each third of the time, the last at `least_late` of the mean pace or more.

    A warm-up levels off, and a buffer that comes and goes does not raise the floor that later sizes keep to.
    """
    if len(looks) < _LEAST_LOOKS or looks[-1].moment_s <= looks[0].moment_s:
        return None
    moments_s = np.array([look.moment_s for look in looks])
    floors_bytes = np.minimum.accumulate(np.array(sizes_bytes, dtype=float)[::-1])[::-1]
    marks_s = np.linspace(moments_s[0], moments_s[-1], 4)
    # Read off at the looks themselves: a line between two would turn a single jump into a slope.
    nearest = np.abs(moments_s[:, None] - marks_s).argmin(axis=0)
    rises_bytes = np.diff(floors_bytes[nearest])
    if rises_bytes.sum() < least_bytes or rises_bytes.min() < least_late * rises_bytes.mean():
        return None
    late_s = moments_s[nearest[-1]] - moments_s[nearest[1]]
    return Growth(float(rises_bytes.sum()), float(rises_bytes[1:].sum() / late_s))


def _room_bytes(look: VitalsRow, host: Host, used_bytes: float) -> float:
    return max(0.0, min(look.free_bytes or host.memory_bytes, host.memory_bytes - used_bytes))


def _batch_bytes(rank: RecordedRank) -> float:
    return max((sum(fetch.shape[1:]) for epoch in rank.epochs for fetch in epoch.fetches if fetch.shape), default=0)


def loop_growth(seen: RankVitals) -> Iterator[Finding]:
    rank, looks = seen.rank, seen.loop_vitals[1:]  # the first precedes the first step
    window = rank.loader.num_workers * rank.loader.prefetch_factor + _HELD_BATCHES
    least_bytes = 2 * _LEAST_GROWTH_BYTES + window * _batch_bytes(rank)
    growth = steady_growth(looks, [look.anonymous_bytes + look.batch_bytes for look in looks], least_bytes, _LEAK_PACE)
    if growth is None:
        return
    first, last = looks[0], looks[-1]
    room_bytes = _room_bytes(last, seen.host, seen.ranks_per_node * (last.anonymous_bytes + last.batch_bytes))
    keeps_batches = last.batch_bytes - first.batch_bytes > growth.grown_bytes / 2
    if fills_shm := keeps_batches and 0 < last.shm_free_bytes < room_bytes:
        room_bytes = last.shm_free_bytes
    left_s = room_bytes / (growth.bytes_per_s * seen.ranks_per_node)
    yield LoopMemoryGrowth(growth, room_bytes, left_s, keeps_batches, fills_shm, rank.row.is_cycled)


def _copying(looks: list[VitalsRow], held_bytes: float, epoch_s: float) -> Growth | None:
    """Copying on write leaves a worker's size as it was, and makes more of it private."""
    copied_bytes = [look.private_bytes - look.anonymous_bytes for look in looks]
    # Copying may run its course early.
    for end in (len(looks), len(looks) // 2, len(looks) // 4, _LEAST_LOOKS):
        if growth := steady_growth(looks[:end], copied_bytes[:end], _LEAST_GROWTH_BYTES + held_bytes, _COPYING_PACE):
            return growth
    # A short look sees little. That counts if it would come to much within an epoch.
    growth = steady_growth(looks[1:], copied_bytes[1:], _LEAST_COPIED_BYTES + held_bytes, _SHORT_COPYING_PACE)
    return growth if growth and min(growth.bytes_per_s * epoch_s, -copied_bytes[-1]) > _NOTABLE_COPY_BYTES else None


def _leaking(looks: list[VitalsRow], held_bytes: float) -> Growth | None:
    sizes_bytes = [look.anonymous_bytes for look in looks[1:]]
    return steady_growth(looks[1:], sizes_bytes, 2 * _LEAST_GROWTH_BYTES + held_bytes, _LEAK_PACE)


def _median_worker(
    seen: RankVitals, growth_of: Callable[[list[VitalsRow]], Growth | None]
) -> tuple[Growth, VitalsRow] | None:
    """The growth and the last look of a typical worker among those that grow."""
    found = [(growth, looks[-1]) for looks in seen.worker_vitals if (growth := growth_of(looks))]
    # One worker in one of many epochs is chance.
    if not found or len(found) < min(seen.rank.loader.num_workers, len(seen.worker_vitals)) / 2:
        return None
    return sorted(found, key=lambda each: each[0])[len(found) // 2]


def worker_growth(seen: RankVitals) -> Iterator[Finding]:
    rank, workers, held_bytes = seen.rank, seen.node_workers, _HELD_BATCHES * _batch_bytes(seen.rank)
    samples = sum(fetch.samples for epoch in rank.epochs for fetch in epoch.fetches)
    epoch_s = sum(epoch.last_s - epoch.start_s for epoch in rank.epochs) * (seen.epoch_samples or 0) / max(samples, 1)

    def outlook(growth: Growth, last: VitalsRow) -> tuple[Growth, float, float, int, bool]:
        room_bytes = _room_bytes(last, seen.host, workers * last.private_bytes)
        return growth, room_bytes, room_bytes / (growth.bytes_per_s * workers), workers, rank.loader.persistent_workers

    if copying := _median_worker(seen, lambda looks: _copying(looks, held_bytes, epoch_s)):
        growth, last = copying
        yield CopyOnWrite(*outlook(growth, last), workers * (last.anonymous_bytes - last.private_bytes))
    if leaking := _median_worker(seen, lambda looks: _leaking(looks, held_bytes)):
        yield WorkerMemoryGrowth(*outlook(*leaking))
