"""Waits that rise in the course of a recorded run."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.scenario.units import format_seconds, ordinal
from simloader.trace.findings import Finding
from simloader.trace.patterns import rise_of_waits
from simloader.trace.tables import Trace


@dataclass(frozen=True)
class WaitsRise(Finding):
    CODE = "waits-rise"
    epoch: int | None  # counted from 1, and None in a run of one epoch
    batch: int
    before_s: float  # mean waits
    after_s: float

    @property
    def sentence(self) -> str:
        epoch = "" if self.epoch is None else f" of the {ordinal(self.epoch)} epoch"
        return (
            f"From about batch {self.batch:,}{epoch}, the mean wait rises from {format_seconds(self.before_s)} to "
            f"{format_seconds(self.after_s)} a batch. Look for a buffer that drains, data that outgrows a cache, "
            "samples that get slower, or a program that began then. A longer run may be as slow as the end of this one."
        )


def rising_waits(trace: Trace) -> Iterator[Finding]:
    batches = trace.rank(0)
    if rise := rise_of_waits(batches):
        epoch = int(batches["epoch"][rise.place]) + 1 if len(trace.epoch_ends_s) > 1 else None
        yield WaitsRise(epoch, int(batches["batch"][rise.place]), rise.before_s, rise.after_s)
