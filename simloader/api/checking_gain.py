"""Runs a program at its present settings and at the tuned ones, to set the measured gain beside the predicted one."""

from typing import Any

from simloader.advice.findings.in_validation import TimeLeftOut
from simloader.api.programs import ProgramRun, Trials, batches_within, run_program
from simloader.api.run import predict
from simloader.api.tuning import GainCheck, Tuning
from simloader.capture.requests import CompareSamples
from simloader.errors import SimloaderError
from simloader.flags import SPEED_NAMES
from simloader.scenario.schema import Scenario
from simloader.trace.steady_state import steady_samples_per_s

_RUN_S = 8.0
_COMPARING_S = 3.0  # for each setting, beside the workers' start
_INPUT_USED = "The first launch may have used up standard input. Give it as a file (< FILE), which can be read again."


def _run(trials: Trials, scenario: Scenario, loader: int | None, **plan: Any) -> ProgramRun:
    settings = scenario.loader.model_dump(include=set(SPEED_NAMES))
    real = run_program(trials, settings, loader, batches_within(scenario, _RUN_S), **plan)
    notes = [each for each in real.findings if not isinstance(each, TimeLeftOut)]
    return real._replace(run=real.run.with_notes(*notes))


def _rates(scenario: Scenario, real: ProgramRun, slowdown: float) -> tuple[float | None, float | None]:
    """Steady samples a second as predicted and as measured, over as many batches."""
    predicted = predict(scenario.edit(trainer={"epochs": 1, "max_batches": max(real.run.summary.batches, 1)}))
    predicted_rate, measured_rate = (
        steady_samples_per_s(run.shown_trace, scenario.loader, scenario.trainer.accumulate)
        for run in (predicted, real.run)
    )
    is_as_asked = real.loader.ranks[0].loader.arguments() == scenario.loader.arguments()
    return predicted_rate and predicted_rate / slowdown, measured_rate if is_as_asked else None


def _ratio(now: float | None, tuned: float | None) -> float | None:
    return tuned / now if now and tuned else None


def _run_both(tuning: Tuning, trials: Trials, loader: int | None) -> tuple[ProgramRun, ProgramRun]:
    """The tuned run has every change that the advice names, and no other. The first to be stopped compares samples."""
    given, tuned, comparing = tuning.given, tuning.scenario, None
    if tuning.has_change:
        start_s = 2 * float(predict(tuned).batches["wait_s"].iloc[0])
        comparing = CompareSamples((given.loader.num_workers, tuned.loader.num_workers), _COMPARING_S + start_s)
    trials.report("Checking: a real run with the present settings.", None)
    now = _run(trials, given, loader, comparing=comparing)
    if not tuning.has_change:
        return now, now
    trials.report("Checking: a real run with the tuned settings.", None)
    others = {str(each.feeder.number): {"num_workers": each.workers} for each in tuning.feeding.changes}
    return now, _run(trials, tuned, loader, others=others, comparing=None if now.samples else comparing)


def _has_duplicates(real: ProgramRun) -> bool:
    return any(finding.code == "duplicate-data" for finding in real.run.summary.findings)


def check_gain(tuning: Tuning, trials: Trials, loader: int | None) -> GainCheck:
    """A check that fails says why, and costs the user nothing of the advice."""
    try:
        now, best = _run_both(tuning, trials, loader)
    except SimloaderError as error:
        rates = {name: [None, None] for name in ("predicted_samples_per_s", "measured_samples_per_s")}
        why = f"{error} {_INPUT_USED}" if trials.has_used_input else str(error)
        return GainCheck(dict.fromkeys(GainCheck.__annotations__), **rates, error=why)
    predicted_now, measured_now = _rates(tuning.given, now, tuning.feeding.present_slowdown)
    predicted_best, measured_best = _rates(tuning.scenario, best, tuning.feeding.tuned_slowdown)
    samples = now.samples or best.samples
    same_samples = True if best is now else samples and samples.is_same
    return GainCheck(
        predicted_speedup=_ratio(predicted_now, predicted_best),
        measured_speedup=_ratio(measured_now, measured_best) if tuning.has_change else None,
        predicted_samples_per_s=[predicted_now, predicted_best],
        measured_samples_per_s=[measured_now, measured_best],
        current=now.run.summary,
        best=best.run.summary,
        same_samples=False if _has_duplicates(best) and not _has_duplicates(now) else same_samples,
        compared_samples=samples.samples if samples else 0,
        error=None,
    )
