"""Why a run waits, and the most that a better loader could gain."""

from dataclasses import dataclass

from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.diagnosis.bottleneck import Diagnosis
from simloader.advice.diagnosis.wait_breakdown import RuleOfThumb, explain_period, loss_causes_s, rule_of_thumb
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.findings.streams import UNSHARDED_STREAM
from simloader.advice.tuning.limits import safe_workers
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.tables import Trace


@dataclass(frozen=True)
class Causes:
    max_speedup: float | None
    is_idle_time: bool  # the causes are of the accelerator's idle time, and not of the loop's wait
    wait_causes_s: dict[str, float] | None
    periodic_stall: Finding | None
    rule_of_thumb: RuleOfThumb | None
    # Of a prediction only: beside a real run's figures, a model's gains would pass for measured ones.
    diagnosis: Diagnosis | None


def _simulated_max_speedup(scenario: Scenario) -> float | None:
    free_s = quick_totals(variants.with_free_loader(scenario)).total_s if scenario.can_promise_gains else 0.0
    return max(1.0, quick_totals(scenario).total_s / free_s) if free_s > 0 else None


def find_causes(assessment: Assessment, trace: Trace, scenario: Scenario | None) -> Causes:
    """The steps in `trace` leave out waiting for other ranks."""
    batches, figures = trace.rank(0), assessment.figures
    period, idle_s = figures.stall_period, figures.accelerator_idle_s
    loss_s = figures.wait_s if idle_s is None else idle_s
    causes_s = assessment.causes_s or (loss_causes_s(trace, loss_s, len(figures.epoch_s)) if loss_s else None)
    stall = explain_period(batches, period, assessment.accumulate) if period else None
    rule = rule_of_thumb(batches) if stall and assessment.diagnosis.bottleneck == "workers" else None
    is_held = any(each.code == UNSHARDED_STREAM for each in assessment.verdict)
    if rule and (is_held or (scenario and rule.workers not in safe_workers(scenario))):
        rule = None
    return Causes(
        max_speedup=_simulated_max_speedup(scenario) if scenario else assessment.max_speedup,
        is_idle_time=idle_s is not None,
        wait_causes_s=causes_s,
        periodic_stall=stall,
        rule_of_thumb=rule,
        diagnosis=assessment.diagnosis if scenario else None,
    )
