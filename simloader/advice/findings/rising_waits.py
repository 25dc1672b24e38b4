"""Waits that rise in the course of a recorded run."""

from collections.abc import Iterator

from simloader.scenario.units import format_seconds, ordinal
from simloader.trace.findings import Finding, Note
from simloader.trace.patterns import rise_of_waits
from simloader.trace.tables import Trace


def rising_waits(trace: Trace) -> Iterator[Finding]:
    batches = trace.rank(0)
    if rise := rise_of_waits(batches):
        batch, epoch = int(batches["batch"][rise.place]), int(batches["epoch"][rise.place]) + 1
        of_epoch = f" of the {ordinal(epoch)} epoch" if len(trace.epoch_ends_s) > 1 else ""
        yield Note(
            f"From about batch {batch:,}{of_epoch}, the mean wait rises from {format_seconds(rise.before_s)} to "
            f"{format_seconds(rise.after_s)} a batch. Look for a buffer that drains, data that outgrows a cache, "
            "samples that get slower, or a program that began then. A longer run may be as slow as the end of this "
            "one.",
            code="waits-rise",
        )
