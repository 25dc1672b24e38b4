"""Checking a prediction against the real DataLoader."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.findings.in_validation import (
    CutShort,
    OtherBatchCount,
    find_in_program_run,
    find_in_real_runs,
    other_core_speed,
)
from simloader.advice.findings.undecoded import unless_undecoded
from simloader.api.programs import Trial, loader_to_try, on_trial, refuse_own_feed
from simloader.api.recorded_run import run_of_loader
from simloader.api.resumed_runs import ResumedProgram, batches_within
from simloader.api.run import Run, predict
from simloader.api.simulating import ScenarioSource, as_scenario
from simloader.api.sources import (
    Command,
    end_abandoned_loaders,
    make_source,
    make_step_source,
    named,
    parse_hang_after,
    parse_loader_number,
    refuse_beside_program,
)
from simloader.api.supervising import supervising
from simloader.engine.layout import count_batches
from simloader.errors import InputError
from simloader.flags import (
    DEFAULT_HANG_AFTER_S,
    DEFAULT_REPEATS,
    DEFAULT_VALIDATE_BUDGET_S,
    LOADER_NAMES,
    REAL_NAMES,
    SPEED_NAMES,
)
from simloader.probe.machine import time_reference_work
from simloader.probe.session import holding_pipeline
from simloader.probe.supervisor import Progress
from simloader.probe.validation import run_for_real
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import format_seconds, parse_count, parse_seconds, plural
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedLoader, Recording
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.progress import show_progress
from simloader.views.screens.run import validation_layout

_LISTING_S = 30.0
_SYNCHRONIZED = {"sync_every": 1, "steps_in_flight": None, "sync_spin": 0.0}
_STAND_IN_NAMES = {"step_cpu", "step_threads"}  # which busy work follows, where no real step is given


@dataclass(frozen=True, repr=False)
class Comparison(LaidOut):
    """A prediction, and the real runs that followed it. `measured` is the one with the median time."""

    predicted: Run
    measured: Run
    repeats: tuple[Run, ...]

    @property
    def error(self) -> float:
        """Predicted time over measured time, less one."""
        return float(self.predicted.summary["total_s"] / self.measured.summary["total_s"] - 1)

    @property
    def spread(self) -> float | None:
        """The slowest real run less the fastest, as a share of the median; None after a single run."""
        totals_s = [run.summary["total_s"] for run in self.repeats]
        return (max(totals_s) - min(totals_s)) / self.measured.summary["total_s"] if len(totals_s) > 1 else None

    def layout(self) -> Layout:
        predicted, measured = ((run.summary, run.shown_trace) for run in (self.predicted, self.measured))
        return validation_layout(
            self.predicted.scenario, predicted, measured, self.error, self.spread, len(self.repeats)
        )


def validate(
    scenario: ScenarioSource,
    dataset: Any = None,
    *,
    data: str | os.PathLike[str] | None = None,
    step: Callable[[Any], object] | str | None = None,
    model: str | None = None,
    device: str | None = None,
    autocast: str | None = None,
    repeats: int | str = DEFAULT_REPEATS,
    budget: float | str = DEFAULT_VALIDATE_BUDGET_S,
    hang_after: float | str = DEFAULT_HANG_AFTER_S,
    reader: str = "auto",
    prefix_bytes: int | str | None = None,
    progress: bool | Progress = True,
    command: Command | None = None,
    loader: int | str | None = None,
    **settings: Any,
) -> Comparison:
    """Predict a run, then run the real DataLoader `repeats` times at the same settings.

    The pipeline and the step are named as for `calibrate`. Without a step, a sleep of the scenario's step
    time stands in. A run too long for the `budget` is cut short, in the prediction and in reality alike.
    Or `command` is a training program, which runs for a while with the scenario's settings in its training loader.
    """
    given = as_scenario(scenario, loader if command is None else None)
    refuse_own_feed(given)
    if command is None and dataset is None and data is None and given.origin and given.origin.flags:
        # The file's own flags are not followed: opening a scenario never runs code.
        raise InputError(f"Name the pipeline to run. This scenario was measured with: {shlex.join(given.origin.flags)}")
    repeat_count, hang_after_s = named("repeats", parse_count, repeats, 1, 1000), parse_hang_after(hang_after)
    budget_s = named("budget", parse_seconds, budget, 0.1)
    applied = REAL_NAMES | (_STAND_IN_NAMES if step is None and model is None else set())
    if unreal := [key for key in parse_settings(settings) if key not in applied]:
        raise InputError(f"{unreal[0]} cannot be changed in a real run. Leave it out, or use simulate.")
    wanted = given.replace(**settings)
    if command is not None:
        named_by = {"dataset": dataset, "data": data, "step": step, "model": model, "device": device}
        refuse_beside_program(named_by | {"autocast": autocast, "reader": reader, "prefix_bytes": prefix_bytes})
        parsed, number = parse_settings(settings), parse_loader_number(loader)
        if unreal := sorted(parsed.keys() - LOADER_NAMES - {"samples", "max_batches"}):
            raise InputError(f"{unreal[0]} is the program's own, and cannot be changed in it. Leave it out.")
        # The user's own settings are put in, and the loader's others only as far as they concern speed.
        replaced = wanted.loader.model_dump(include=set(SPEED_NAMES | parsed.keys()))
        plan: dict[str, Any] = {"replace": replaced, "loader": loader_to_try(wanted, command, number)}
        run_s = None if parsed.keys() & {"samples", "max_batches"} else budget_s / (repeat_count + 1)
        with show_progress(progress) as report, on_trial(command, hang_after_s, report, **plan) as trial:
            return _validate_program(wanted, trial, repeat_count, run_s)
    source = make_source(dataset, data, reader, prefix_bytes)
    step_source = make_step_source(step, model, device, autocast, settings.get("step_time"))
    if wanted.trainer.ranks > 1:
        raise InputError(f"validate runs one rank, not {wanted.trainer.ranks}. Give --ranks 1 --nodes 1.")
    # The real runs follow a rehearsal, and run one loader.
    wanted = wanted.edit(trainer={"first_step_time": 0.0, "validation_samples": 0})
    notes: list[Finding] = []
    if not step_source.is_given:
        wanted = _as_stand_in(wanted)
    shortened = _within(wanted, budget_s / (repeat_count + 1), keeps_samples=settings.get("samples") is not None)
    if shortened != wanted:
        notes.append(CutShort(budget_s))

    predicted = predict(shortened)
    total_s = predicted.summary["total_s"]  # fixed here, before anything real has run
    end_abandoned_loaders()
    with show_progress(progress) as report, supervising(hang_after_s, report) as supervisor:
        report(f"Predicted: {format_seconds(total_s)}. Now the real DataLoader.", None)
        uses_device = step_source.is_given or shortened.loader.pin_memory
        with holding_pipeline(supervisor, source, step_source, _LISTING_S, uses_device):
            real = run_for_real(
                supervisor, shortened, repeat_count, count_batches(shortened, shortened.rank_samples)[0]
            )
    loaders = [RecordedLoader([rank]) for rank in real.runs]
    runs = [
        run_of_loader(Recording(supervisor.launch.path, [each]), each, wanted.machine.gpu_price) for each in loaders
    ]
    runs = [run.reassessed(unless_undecoded(run.assessment, shortened)) for run in runs]
    measured = runs[_median_place(runs)]
    if measured.summary.batches != predicted.summary.batches:
        notes.append(OtherBatchCount(measured.summary.batches, predicted.summary.batches))
    return _compared(predicted, runs, [*notes, *find_in_real_runs(shortened, real)])


def _compared(predicted: Run, runs: Sequence[Run], notes: list[Finding]) -> Comparison:
    """The notes go to the run with the median time."""
    median = _median_place(runs)
    noted = tuple(run.with_notes(*notes) if place == median else run for place, run in enumerate(runs))
    return Comparison(predicted, noted[median], noted)


def _median_place(runs: Sequence[Run]) -> int:
    return sorted(range(len(runs)), key=lambda place: runs[place].summary["total_s"])[(len(runs) - 1) // 2]


def _validate_program(wanted: Scenario, trial: Trial, repeats: int, run_s: float | None) -> Comparison:
    """Without `run_s` the length of a run is the scenario's own."""
    steady = wanted.edit(trainer={"epochs": 1, "first_step_time": 0.0, "validation_samples": 0})
    batches = count_batches(steady, steady.rank_samples)[0]
    batches = batches if run_s is None else min(batches, batches_within(steady, run_s))
    predicted, report = predict(steady.edit(trainer={"max_batches": batches})), trial.supervisor.progress
    report(f"Predicted: {format_seconds(predicted.summary['total_s'])} for {plural(batches, 'batch')}.", None)
    program, reals, reference_s = ResumedProgram(trial), [], [time_reference_work()]
    for repeat in range(repeats):
        report(f"Real run {repeat + 1} of {repeats}", repeat / repeats)
        reals.append(program.train({}, batches))
        reference_s.append(time_reference_work())
    runs = tuple(real.run for real in reals)
    real, findings = reals[_median_place(runs)], list(other_core_speed(steady, reference_s))
    if real.run.summary.batches != predicted.summary.batches:
        findings.append(OtherBatchCount(real.run.summary.batches, predicted.summary.batches))
    return _compared(predicted, runs, [*findings, *real.findings, *find_in_program_run(wanted, real.loader)])


def _as_stand_in(scenario: Scenario) -> Scenario:
    """A sleep copies nothing to a device and never lets the host run ahead."""
    return scenario.edit(trainer={"copy_rate": None, "pinned_copy_rate": None, **_SYNCHRONIZED})


def _within(scenario: Scenario, seconds: float, keeps_samples: bool) -> Scenario:
    """The scenario with a loop that breaks off in time. A length that the user chose is left alone."""
    total_s = quick_totals(scenario).total_s
    if keeps_samples or total_s <= seconds:
        return scenario
    epochs = min(scenario.trainer.epochs, 2)
    batches = count_batches(scenario, scenario.rank_samples)[0]
    affordable = int(batches * scenario.trainer.epochs * seconds / total_s / epochs)
    least = 2 * max(scenario.loader.num_workers, 1)
    limit = max(affordable, least)
    return scenario.edit(trainer={"epochs": epochs} | ({"max_batches": limit} if limit < batches else {}))
