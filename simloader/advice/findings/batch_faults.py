"""Costly things that a loader's batches hold, or that its processes do beside loading."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.advice.cures import _CURES
from simloader.fit import thresholds
from simloader.scenario.units import format_bytes, format_rate, format_seconds
from simloader.trace import rows
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import BatchField
from simloader.trace.stage_times import garbage_share, sampled_rank

_NOTABLE_BYTES = 2**19  # in a batch: sending less takes about a millisecond, however it travels
_OVERSIZED_FACTOR = 4
_MANY_TENSORS = 64  # each takes a fraction of a millisecond to receive
_TINY_BYTES = 2**16
_NOTABLE_SAMPLER = 0.1  # of the time from one batch to the next


@dataclass(frozen=True)
class PickledArrays(Finding):
    CODE = "pickled-arrays"
    field: BatchField  # the largest
    total_bytes: int

    @property
    def sentence(self) -> str:
        return (
            f"Each batch holds {format_bytes(self.total_bytes)} of NumPy arrays, most in {self.field.name}. They are "
            "pickled through a pipe, where tensors would go by shared memory. Stack them into one tensor."
        )


@dataclass(frozen=True)
class OversizedStorage(Finding):
    CODE = "oversized-storage"
    field: BatchField

    @property
    def sentence(self) -> str:
        field = self.field
        return (
            f"{field.name} holds {format_bytes(field.own_bytes)}, but as a view it takes "
            f"{format_bytes(field.sent_bytes)} along into shared memory. Return .clone() of the slice."
        )


@dataclass(frozen=True)
class DoublePrecision(Finding):
    CODE = "float64"
    field: BatchField

    @property
    def sentence(self) -> str:
        return (
            f"{self.field.name} is float64, {format_bytes(self.field.own_bytes)} a batch. Unless the model needs "
            "that precision, float32 halves what is sent."
        )


@dataclass(frozen=True)
class TinyTensors(Finding):
    CODE = "tiny-tensors"
    field: BatchField  # that has most
    tensors: int

    @property
    def sentence(self) -> str:
        return (
            f"Each batch holds {self.tensors:,} small tensors, most in {self.field.name}, and the loop receives "
            "each by itself. Stack them in collate_fn, or leave out those that training does not use."
        )


@dataclass(frozen=True)
class GarbageCollection(Finding):
    CODE = "garbage-collection"
    share: float  # of loading

    @property
    def sentence(self) -> str:
        return f"Python's garbage collector takes {self.share:.0%} of loading. {_CURES['freeze-objects']}"


@dataclass(frozen=True)
class SlowSampler(Finding):
    CODE = "slow-sampler"
    batch_s: float
    batch_size: int

    @property
    def sentence(self) -> str:
        return (
            f"The sampler takes {format_seconds(self.batch_s)} a batch in the loop's own process, which allows "
            f"{format_rate(self.batch_size / self.batch_s)} samples a second at most. {_CURES['move-sampling']}"
        )


def slow_sampler(sampler_s: float, batch_size: int, turn_s: float) -> list[Finding]:
    """`turn_s` is the time from one batch to the next."""
    is_slow = sampler_s > max(thresholds.LEAST_SAMPLER_S, _NOTABLE_SAMPLER * turn_s)
    return [SlowSampler(sampler_s, batch_size)] if is_slow else []


def batch_faults(rank: RecordedRank) -> Iterator[Finding]:
    """How a batch travels matters only with workers, which a calibration always tries."""
    loads = [each for each in rank.passes_for(rows.LOAD) if each.loader.num_workers] or [rank]
    if (share := garbage_share(sampled_rank(rank))) >= thresholds.NOTABLE_GARBAGE:
        yield GarbageCollection(share)
    fields, travels = rank.batch_fields, loads[0].loader.num_workers and not rank.has_thread_workers
    tensors, arrays = ([each for each in fields if each.kind == kind and travels] for kind in ("tensor", "array"))
    # Views of one storage send it once, and may between them use all of it.
    sent_bytes, own_bytes = sum(each.sent_bytes for each in tensors), sum(each.own_bytes for each in tensors)
    if sent_bytes > _OVERSIZED_FACTOR * own_bytes and tensors[0].sent_bytes >= _NOTABLE_BYTES:
        yield OversizedStorage(tensors[0])
    if (array_bytes := sum(each.sent_bytes for each in arrays)) >= _NOTABLE_BYTES:
        yield PickledArrays(arrays[0], array_bytes)
    tiny = [each for each in tensors if each.sent_bytes < _TINY_BYTES * each.pieces]
    if (count := sum(each.pieces for each in tiny)) >= _MANY_TENSORS:
        yield TinyTensors(max(tiny, key=lambda each: each.pieces), count)
    if doubles := [each for each in fields if each.dtype == "float64" and each.own_bytes >= _NOTABLE_BYTES]:
        yield DoublePrecision(doubles[0])
