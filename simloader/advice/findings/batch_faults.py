"""Costly things that a loader's batches hold, or that its processes do beside loading."""

from collections.abc import Iterator

from simloader.advice.cures import FREEZE_OBJECTS, MOVE_SAMPLING
from simloader.fit import thresholds
from simloader.scenario.units import format_bytes, format_rate, format_seconds
from simloader.trace import rows
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedRank
from simloader.trace.stage_times import garbage_share, sampled_rank

_NOTABLE_BYTES = 2**19  # in a batch: sending less takes about a millisecond, however it travels
_OVERSIZED_FACTOR = 4
_MANY_TENSORS = 64  # each takes a fraction of a millisecond to receive
_TINY_BYTES = 2**16
_NOTABLE_SAMPLER = 0.1  # of the time from one batch to the next


def slow_sampler(sampler_s: float, batch_size: int, turn_s: float) -> Iterator[Finding]:
    """`turn_s` is the time from one batch to the next."""
    if sampler_s > max(thresholds.LEAST_SAMPLER_S, _NOTABLE_SAMPLER * turn_s):
        yield Note(
            f"The sampler takes {format_seconds(sampler_s)} a batch in the loop's own process, which allows "
            f"{format_rate(batch_size / sampler_s)} samples a second at most. {MOVE_SAMPLING}",
            code="slow-sampler",
        )


def batch_faults(rank: RecordedRank) -> Iterator[Finding]:
    """How a batch travels matters only with workers, which a calibration always tries."""
    loads = [each for each in rank.passes_for(rows.LOAD) if each.loader.num_workers] or [rank]
    if (share := garbage_share(sampled_rank(rank))) >= thresholds.NOTABLE_GARBAGE:
        yield Note(
            f"Python's garbage collector takes {share:.0%} of loading. {FREEZE_OBJECTS}", code="garbage-collection"
        )
    fields, travels = rank.batch_fields, loads[0].loader.num_workers and not rank.has_thread_workers
    tensors, arrays = ([each for each in fields if each.kind == kind and travels] for kind in ("tensor", "array"))
    # Views of one storage send it once, and may between them use all of it.
    sent_bytes, own_bytes = sum(each.sent_bytes for each in tensors), sum(each.own_bytes for each in tensors)
    if sent_bytes > _OVERSIZED_FACTOR * own_bytes and tensors[0].sent_bytes >= _NOTABLE_BYTES:
        field = tensors[0]
        yield Note(
            f"{field.name} holds {format_bytes(field.own_bytes)}, but as a view it takes "
            f"{format_bytes(field.sent_bytes)} along into shared memory. Return .clone() of the slice.",
            code="oversized-storage",
        )
    if (array_bytes := sum(each.sent_bytes for each in arrays)) >= _NOTABLE_BYTES:
        yield Note(
            f"Each batch holds {format_bytes(array_bytes)} of NumPy arrays, most in {arrays[0].name}. They are "
            "pickled through a pipe, where tensors would go by shared memory. Stack them into one tensor.",
            code="pickled-arrays",
        )
    tiny = [each for each in tensors if each.sent_bytes < _TINY_BYTES * each.pieces]
    if (count := sum(each.pieces for each in tiny)) >= _MANY_TENSORS:
        field = max(tiny, key=lambda each: each.pieces)
        yield Note(
            f"Each batch holds {count:,} small tensors, most in {field.name}, and the loop receives "
            "each by itself. Stack them in collate_fn, or leave out those that training does not use.",
            code="tiny-tensors",
        )
    if doubles := [each for each in fields if each.dtype == "float64" and each.own_bytes >= _NOTABLE_BYTES]:
        yield Note(
            f"{doubles[0].name} is float64, {format_bytes(doubles[0].own_bytes)} a batch. Unless the model needs "
            "that precision, float32 halves what is sent.",
            code="float64",
        )
