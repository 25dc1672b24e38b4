"""What the user should know about the real runs of a validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.experiments.variants import scale_machine
from simloader.advice.findings.other_data import other_data
from simloader.probe.validation import RealRuns, stand_in_for
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedLoader

_NOTABLE_CHANGE = 0.05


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


def ended_by_itself(has_settings: bool) -> str:
    ended = "The program came to its own end before it could be stopped, and its files were put back."
    return f"{ended} Only its own settings were measured: give it more steps." if has_settings else ended


def time_left_out(elsewhere_s: float) -> Finding:
    return Note(
        f"The measured time leaves out {format_seconds(elsewhere_s)} of evaluation and other work between batches, "
        "which the prediction does not have."
    )


def _other_batch_size(real: int, predicted: int) -> Finding:
    return Note(
        f"The real batches have {plural(real, 'sample')} and the scenario's have {predicted:,}: the "
        "two runs are not alike."
    )


def _other_machine(cores: float) -> Finding:
    return Note(f"The scenario does not describe this machine, which has {plural(cores, 'core')}.")


def other_core_speed(scenario: Scenario, reference_s: list[float]) -> Iterator[Finding]:
    """`reference_s` are the times of a fixed task, around the real runs."""
    if not (scenario.origin and scenario.origin.reference_s):
        return
    slowdown = fmean(reference_s) / scenario.origin.reference_s
    if abs(math.log(slowdown)) < _NOTABLE_CHANGE:
        return
    measured_s, now_s = (quick_totals(each).total_s for each in (scenario, scale_machine(scenario, slowdown)))
    if measured_s and abs(change := now_s / measured_s - 1) >= _NOTABLE_CHANGE:
        yield Note(
            f"A fixed task took {abs(slowdown - 1):.0%} {'more' if slowdown > 1 else 'less'} CPU time around the real "
            f"runs than when the scenario was measured. That alone makes the run {abs(change):.0%} "
            f"{'longer' if change > 0 else 'shorter'} than predicted. Calibrate again to judge the model.",
            code="machine-speed",
        )


def _cold_cache(was_cold: bool) -> Finding:
    if was_cold:
        return Note("The real runs were cold, like the scenario: their reads were seen to come from the disk.")
    return Note("The scenario is cold, but no real run was seen to read from a disk, so they may have been warm.")


def find_in_real_runs(scenario: Scenario, real: RealRuns) -> Iterator[Finding]:
    yield from other_data(scenario, real.runs[0])
    yield from other_core_speed(scenario, real.reference_s)
    if not real.pipeline.is_batched and real.runs[0].loader.batch_size != scenario.loader.batch_size:
        yield _other_batch_size(real.runs[0].loader.batch_size, scenario.loader.batch_size)
    if real.cores != scenario.machine.cores:
        yield _other_machine(real.cores)
    if scenario.trainer.step_s and not real.pipeline.has_step:
        is_busy = stand_in_for(scenario).busy_s > scenario.trainer.step_s / 2
        yield Note(f"{'Busy work' if is_busy else 'A sleep'} stood in for the training step.")
    if scenario.machine.cache == "cold":
        yield _cold_cache(real.was_cold)


def find_in_program_run(scenario: Scenario, loader: RecordedLoader) -> Iterator[Finding]:
    rank = loader.ranks[0]
    yield from other_data(scenario, rank)
    if rank.row.ranks != scenario.trainer.ranks:
        yield Note(f"The program ran {plural(rank.row.ranks, 'rank')} and the scenario has {scenario.trainer.ranks:,}.")
    if rank.loader.batch_size != scenario.loader.batch_size:
        yield _other_batch_size(rank.loader.batch_size, scenario.loader.batch_size)
    if rank.host.cores != scenario.machine.cores:
        yield _other_machine(rank.host.cores)
    if scenario.machine.cache == "cold":
        yield _cold_cache(was_cold=all(epoch.came_from_disk for epoch in rank.epochs[:1]))
