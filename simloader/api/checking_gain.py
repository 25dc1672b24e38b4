"""Alternates a running program between its present settings and the tuned ones, to measure the gain."""

import math
import time
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.api.programs import Trial, refuse_own_feed
from simloader.api.resumed_runs import ResumedProgram, batches_within
from simloader.api.run import Run, predict
from simloader.api.tuning import GainCheck, Tuning
from simloader.capture.requests import CompareSamples, SamplesCompared
from simloader.engine.layout import count_batches
from simloader.errors import SimloaderError
from simloader.flags import SPEED_NAMES
from simloader.masking import mask
from simloader.probe.supervisor import JobFailed
from simloader.scenario.schema import Scenario
from simloader.trace.steady_state import steady_samples_per_s

_TURN_S = 1.5  # at one setting
_COMPARING_S = 3.0  # for each setting, beside the workers' start
_LEAST_PAIRS, _MOST_PAIRS = 2, 6
_SETTLED_ERROR = 0.03  # of the gain


@dataclass
class _Side:
    """One of the two settings. Epochs that are too short to become steady are run whole, with their start."""

    scenario: Scenario
    others: dict[int, dict[str, Any]]
    slowdown: float  # through the other loaders
    epoch_batches: int | None
    runs: list[Run] = field(default_factory=list)

    def __post_init__(self) -> None:
        steady = self.scenario.edit(trainer={"epochs": 1, "first_step_time": 0.0, "validation_samples": 0})
        loader, self.epochs = steady.loader, 1
        self._first_epochs = int(bool(self.epoch_batches and loader.num_workers and loader.persistent_workers))
        self.batches = self.epoch_batches or batches_within(steady, _TURN_S)
        if self.epoch_batches:
            self.epochs = self._first_epochs + max(1, round(_TURN_S / max(quick_totals(steady).total_s, 1e-3)))
        # Both are judged over as many batches, which may be more than an epoch of the program has.
        samples = max(steady.data.samples, self.batches * loader.batch_size * steady.trainer.ranks)
        samples = steady.data.samples if self.epoch_batches else samples
        self._model = steady.edit(
            data={"samples": samples}, trainer={"epochs": self.epochs, "max_batches": self.batches}
        )

    def train(self, program: ResumedProgram) -> None:
        changes = self.scenario.loader.model_dump(include=set(SPEED_NAMES))
        self.runs.append(program.train(changes, self.batches, self.epochs, self.others).run)

    def _rate(self, run: Run) -> float | None:
        if not self.epoch_batches:
            return steady_samples_per_s(run.shown_trace, self.scenario.loader, self.scenario.trainer.accumulate)
        trace, epochs_s = run.shown_trace, [each for each in run.summary.epoch_s[self._first_epochs :] if each]
        samples = int(trace.batches["samples"][trace.batches["epoch"] == 0].sum())
        return samples / fmean(epochs_s) if epochs_s and samples > 0 else None

    @property
    def rates(self) -> list[float]:
        return [rate / self.scenario.batch_sharers for run in self.runs if (rate := self._rate(run))]

    @property
    def measured(self) -> float | None:
        return 1 / fmean(1 / rate for rate in rates) if (rates := self.rates) else None

    @property
    def predicted(self) -> float | None:
        rate = self._rate(predict(self._model))
        return rate and rate / self.slowdown / self.scenario.batch_sharers


def _sides(tuning: Tuning) -> list[_Side]:
    given, tuned, feeding = tuning.given, tuning.scenario, tuning.feeding
    batches = count_batches(given, given.rank_samples)[0]
    whole = batches if batches <= max(batches_within(each, _TURN_S) for each in (given, tuned)) else None
    others = {each.feeder.number: {"num_workers": each.workers} for each in feeding.changes}
    present = _Side(given, {}, feeding.present_slowdown, whole)
    return [present, _Side(tuned, others, feeding.tuned_slowdown, whole)] if tuning.has_change else [present]


def _is_settled(sides: list[_Side]) -> bool:
    gains = [math.log(after / before) for before, after in zip(sides[0].rates, sides[-1].rates, strict=False)]
    return len(gains) < _LEAST_PAIRS or stdev(gains) / math.sqrt(len(gains)) < _SETTLED_ERROR


def _alternate(sides: list[_Side], program: ResumedProgram, trial: Trial, budget_s: float) -> None:
    """Present, tuned, tuned, present and so on, so that a machine that drifts favours neither."""
    began_s = time.monotonic()
    for pair in range(_MOST_PAIRS):
        elapsed_s = time.monotonic() - began_s
        if pair >= _LEAST_PAIRS and (_is_settled(sides) or elapsed_s * (pair + 1) / pair > budget_s):
            return
        for side in sides[:: -1 if pair % 2 else 1]:
            which = "present" if side is sides[0] else "tuned"
            trial.supervisor.progress(f"Checking: training with the {which} settings", min(1.0, elapsed_s / budget_s))
            side.train(program)


def _compare_samples(tuning: Tuning, trial: Trial) -> SamplesCompared:
    if not tuning.has_change:
        return SamplesCompared(True, 0)
    start_s = 2 * float(predict(tuning.scenario).batches["wait_s"].iloc[0])
    workers = (tuning.given.loader.num_workers, tuning.scenario.loader.num_workers)
    compared: SamplesCompared = trial.supervisor.ask(CompareSamples(workers, _COMPARING_S + start_s))
    return compared


def _ratio(now: float | None, tuned: float | None) -> float | None:
    return tuned / now if now and tuned else None


def _has_duplicates(side: _Side) -> bool:
    return any(finding.code == "duplicate-data" for run in side.runs for finding in run.summary.findings)


def check_gain(tuning: Tuning, trial: Trial, budget_s: float) -> GainCheck:
    """A check that fails says why, and costs the user nothing of the advice."""
    sides, samples = list[_Side](), SamplesCompared(None, 0)
    try:
        refuse_own_feed(tuning.given)
        program, sides = ResumedProgram(trial), _sides(tuning)
        samples = _compare_samples(tuning, trial)
        _alternate(sides, program, trial, budget_s)
    except (SimloaderError, JobFailed) as error:
        # Only a program that has run out of steps leaves what was measured until then in good standing.
        if isinstance(error, JobFailed) or not sides or not all(side.runs for side in sides):
            rates = {name: [None, None] for name in ("predicted_samples_per_s", "measured_samples_per_s")}
            why = mask(error.finding.sentence) if isinstance(error, JobFailed) else str(error)
            return GainCheck(dict.fromkeys(GainCheck.__annotations__), **rates, error=why)
    now, best = sides[0], sides[-1]
    predicted, measured = [now.predicted, best.predicted], [now.measured, best.measured]
    return GainCheck(
        predicted_speedup=_ratio(*predicted),
        measured_speedup=_ratio(*measured) if tuning.has_change else None,
        predicted_samples_per_s=predicted,
        measured_samples_per_s=measured,
        current=now.runs[-1].summary,
        best=best.runs[-1].summary,
        same_samples=False if _has_duplicates(best) and not _has_duplicates(now) else samples.is_same,
        compared_samples=samples.samples,
        error=None,
    )
