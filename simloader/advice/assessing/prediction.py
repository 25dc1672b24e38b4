"""The assessment of a predicted run."""

import math
from dataclasses import replace

from simloader.advice.diagnosis.assessment import Assessment, figures_of
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, Diagnosis, diagnose, evidence_of_totals
from simloader.advice.diagnosis.verdict import (
    LoopLoadsAlone,
    MoreWorkersFutile,
    RestartsAreLimit,
    TooFewShards,
    TwoLimits,
    WouldFail,
    past_warm_up,
    upper_bound,
    verdict_of,
)
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import find_tie, quick_totals, relief_gains
from simloader.advice.experiments.uncertainty import Uncertainty, is_blind_to_limits, range_of, uncertainty_of
from simloader.advice.findings.in_prediction import WOULD_FAIL, Prediction, find_in_prediction
from simloader.advice.findings.iterator_restarts import IteratorRestarts
from simloader.advice.findings.self_check import BusyMachine, QueueingUnseen, poor_fit
from simloader.advice.findings.streams import StreamIsLimit, stream_repeats
from simloader.advice.findings.undecoded import unless_undecoded
from simloader.engine.forecast import Forecast
from simloader.engine.layout import busy_workers
from simloader.engine.memory import peaks_of
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding


def limit_in_words(scenario: Scenario | None, diagnosis: Diagnosis, findings: list[Finding]) -> Finding | None:
    """What a verdict says in place of the bottleneck's name, if anything says more."""
    if restarts := next((each for each in findings if isinstance(each, IteratorRestarts)), None):
        return RestartsAreLimit(restarts.speedup)
    if diagnosis.doubted == "storage":
        return QueueingUnseen()
    if diagnosis.tie:
        return TwoLimits(*diagnosis.tie)
    if scenario and diagnosis.bottleneck == "workers" and scenario.holds_workers:
        return StreamIsLimit(stream_repeats(scenario))
    if scenario and diagnosis.bottleneck == "workers" and variants.is_short_of_shards(scenario):
        return TooFewShards(busy_workers(scenario), scenario.loader.num_workers)
    if scenario and diagnosis.bottleneck == "cpu" and not scenario.loader.num_workers:
        has_spare_core = (scenario.machine.cores or math.inf) > scenario.trainer.ranks_per_node
        return LoopLoadsAlone() if has_spare_core else None
    return None


def _has_faults(scenario: Scenario) -> bool:
    origin = scenario.origin
    return bool(origin and (origin.restarts_iterator or any(code != BusyMachine.CODE for code, _ in origin.findings)))


def assess_prediction(scenario: Scenario, predicted: Forecast) -> tuple[Assessment, Uncertainty]:
    base, total_s = quick_totals(scenario), predicted.totals.total_s
    steady, warm_up_s = variants.without_warm_up(scenario), scenario.trainer.first_step_time
    steady_base = quick_totals(steady) if warm_up_s else base
    evidence = replace(evidence_of_totals(steady_base), gains=relief_gains(steady, steady_base, total_s - warm_up_s))
    if evidence.may_be_tied:
        evidence = replace(evidence, tie=find_tie(steady, steady_base))
    if scenario.origin and scenario.origin.may_hide_queueing and not scenario.machine.storage.name:
        evidence = replace(evidence, doubted=("storage",))
    diagnosis = diagnose(evidence) if scenario.can_promise_gains else Diagnosis("unknown")
    uncertainty = uncertainty_of(scenario, predicted, base)
    peaks = peaks_of(scenario, predicted.trace)
    figures = replace(
        figures_of(predicted.trace, predicted.totals),
        total_range_s=range_of(total_s, uncertainty),
        peak_memory_bytes=peaks.memory_bytes,
        peak_shm_bytes=peaks.shm_bytes,
        ranks=scenario.trainer.ranks,
        gpu_price=scenario.machine.gpu_price,
        is_step_host_timed=scenario.is_step_host_timed,
    )
    findings = find_in_prediction(Prediction(scenario, predicted, peaks))
    has_reads = scenario.has_reads
    verdict = verdict_of(
        figures,
        diagnosis.bottleneck,
        has_step=scenario.trainer.step_s > 0,
        knows_limits=not is_blind_to_limits(scenario),
        steady=past_warm_up(figures, evidence, warm_up_s),
        has_reads=has_reads,
        has_faults=_has_faults(scenario),
        limit=limit_in_words(scenario, diagnosis, findings),
    )
    if (
        diagnosis.bottleneck in ("cpu", "storage")
        and not diagnosis.tie
        and diagnosis.gains["workers"] < NOTICEABLE_GAIN
    ):
        verdict.append(MoreWorkersFutile())
    verdict += upper_bound(diagnosis.bottleneck, findings)
    if any(finding.code in WOULD_FAIL for finding in findings):
        verdict.insert(0, WouldFail())
    verdict = poor_fit(scenario) or verdict
    assessment = Assessment(
        figures, diagnosis, verdict, findings, accumulate=scenario.trainer.accumulate, has_reads=has_reads
    )
    return unless_undecoded(assessment, scenario), uncertainty
