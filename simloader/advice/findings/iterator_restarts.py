"""A program that makes a new iterator for every batch, and what keeping one would gain."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_speedup
from simloader.trace.findings import Finding


@dataclass(frozen=True)
class IteratorRestarts(Finding):
    CODE = "iterator-restarts"
    restarts: int
    has_workers: bool
    repeats_first_batch: bool
    speedup: float | None  # of keeping one; None where no model fits the run

    @property
    def sentence(self) -> str:
        cost = "starts the loader anew"
        if self.has_workers:
            cost = "starts the workers anew, and throws away what they had prefetched"
        same = " Without shuffling, it also gives the same first batch every time." if self.repeats_first_batch else ""
        gain = "" if self.speedup is None else f" That is predicted to be {format_speedup(self.speedup)}."
        return (
            f"The program made {self.restarts:,} iterators and took one batch from each, as next(iter(loader)) does. "
            f"Each {cost}.{same} Call iter(loader) once, before the loop, and next() on that.{gain}"
        )


def restarts_iterator(scenario: Scenario) -> bool:
    return bool(scenario.origin and scenario.origin.restarts_iterator and scenario.trainer.max_batches == 1)


def with_kept_iterator(scenario: Scenario) -> Scenario:
    """The same batches, in one epoch that is long enough for them."""
    trainer = scenario.trainer
    samples = max(scenario.data.samples, trainer.epochs * scenario.loader.batch_size * trainer.ranks)
    return scenario.edit(data={"samples": samples}, trainer={"epochs": 1, "max_batches": trainer.epochs})


def iterator_restarts(scenario: Scenario) -> Iterator[Finding]:
    if restarts_iterator(scenario):
        loader, kept_s = scenario.loader, quick_totals(with_kept_iterator(scenario)).total_s
        speedup = quick_totals(scenario).total_s / kept_s if kept_s and scenario.can_promise_gains else None
        repeats = scenario.data.kind == "map" and not loader.shuffle
        yield IteratorRestarts(scenario.trainer.epochs, loader.num_workers > 0, repeats, speedup)
