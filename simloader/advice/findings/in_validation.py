"""What the user should know about the real runs of a validation."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.advice.findings.other_data import other_data
from simloader.probe.validation import RealRuns, stand_in_for
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedLoader


@dataclass(frozen=True)
class CutShort(Finding):
    budget_s: float

    @property
    def sentence(self) -> str:
        return f"Each run was cut short to fit the budget of {format_seconds(self.budget_s)}; --budget raises it."


@dataclass(frozen=True)
class OtherBatchCount(Finding):
    measured: int
    predicted: int

    @property
    def sentence(self) -> str:
        return (
            f"The real loader gave {plural(self.measured, 'batch')} and the scenario has {self.predicted:,}: "
            "the two runs are not alike. Check --samples."
        )


@dataclass(frozen=True)
class EndedByItself(Finding):
    """A program reached its own end before it could be stopped."""

    is_probed: bool

    @property
    def sentence(self) -> str:
        ended = "The program came to its own end before it could be stopped, and its files were put back."
        return ended if self.is_probed else f"{ended} Only its own settings were measured: give it more steps."


@dataclass(frozen=True)
class TimeLeftOut(Finding):
    warm_up_s: float
    elsewhere_s: float

    @property
    def sentence(self) -> str:
        parts = {"warming up": self.warm_up_s, "evaluation and other work between batches": self.elsewhere_s}
        listed = " and ".join(f"{format_seconds(part_s)} of {name}" for name, part_s in parts.items() if part_s)
        return f"The measured time leaves out {listed}, which the prediction does not have."


@dataclass(frozen=True)
class OtherRanks(Finding):
    real: int
    predicted: int

    @property
    def sentence(self) -> str:
        return f"The program ran {plural(self.real, 'rank')} and the scenario has {self.predicted:,}."


@dataclass(frozen=True)
class OtherBatchSize(Finding):
    real: int
    predicted: int

    @property
    def sentence(self) -> str:
        return (
            f"The real batches have {plural(self.real, 'sample')} and the scenario's have {self.predicted:,}: the "
            "two runs are not alike."
        )


@dataclass(frozen=True)
class OtherMachine(Finding):
    cores: float

    @property
    def sentence(self) -> str:
        return f"The scenario does not describe this machine, which has {plural(self.cores, 'core')}."


@dataclass(frozen=True)
class StepStoodIn(Finding):
    is_busy: bool

    @property
    def sentence(self) -> str:
        return f"{'Busy work' if self.is_busy else 'A sleep'} stood in for the training step."


@dataclass(frozen=True)
class ColdCache(Finding):
    was_cold: bool

    @property
    def sentence(self) -> str:
        if self.was_cold:
            return "The real runs were cold, like the scenario: their reads were seen to come from the disk."
        return "The scenario is cold, but no real run was seen to read from a disk, so they may have been warm."


def find_in_real_runs(scenario: Scenario, real: RealRuns) -> Iterator[Finding]:
    yield from other_data(scenario, real.runs[0])
    if not real.pipeline.is_batched and real.runs[0].loader.batch_size != scenario.loader.batch_size:
        yield OtherBatchSize(real.runs[0].loader.batch_size, scenario.loader.batch_size)
    if real.cores != scenario.machine.cores:
        yield OtherMachine(real.cores)
    if scenario.trainer.step_s and not real.pipeline.has_step:
        yield StepStoodIn(stand_in_for(scenario).busy_s > scenario.trainer.step_s / 2)
    if scenario.machine.cache == "cold":
        yield ColdCache(real.was_cold)


def find_in_program_run(scenario: Scenario, loader: RecordedLoader) -> Iterator[Finding]:
    rank = loader.ranks[0]
    yield from other_data(scenario, rank)
    if rank.row.ranks != scenario.trainer.ranks:
        yield OtherRanks(rank.row.ranks, scenario.trainer.ranks)
    if rank.loader.batch_size != scenario.loader.batch_size:
        yield OtherBatchSize(rank.loader.batch_size, scenario.loader.batch_size)
    if rank.host.cores != scenario.machine.cores:
        yield OtherMachine(rank.host.cores)
    if scenario.machine.cache == "cold":
        yield ColdCache(was_cold=all(epoch.came_from_disk for epoch in rank.epochs[:1]))
