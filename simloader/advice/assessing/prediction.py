"""The assessment of a predicted run."""

import math
from dataclasses import replace

from simloader.advice.causes import CAUSE_CODES
from simloader.advice.diagnosis.assessment import Assessment, figures_of
from simloader.advice.diagnosis.bottleneck import (
    NOTICEABLE_GAIN,
    Diagnosis,
    diagnose,
    evidence_of_totals,
)
from simloader.advice.diagnosis.verdict import (
    past_warm_up,
    too_few_shards,
    two_limits,
    upper_bound,
    verdict_of,
)
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import find_tie, quick_totals, relief_gains
from simloader.advice.experiments.uncertainty import Uncertainty, is_blind_to_limits, range_of, uncertainty_of
from simloader.advice.findings.in_prediction import WOULD_FAIL, Prediction, find_in_prediction
from simloader.advice.findings.iterator_restarts import IteratorRestarts
from simloader.advice.findings.loop_losses import beyond_loading
from simloader.advice.findings.own_feed import feed_is_limit
from simloader.advice.findings.self_check import BusyMachine, poor_fit
from simloader.advice.findings.streams import stream_is_limit
from simloader.advice.findings.undecoded import unless_undecoded
from simloader.engine.forecast import Forecast
from simloader.engine.layout import busy_workers
from simloader.engine.memory import peaks_of
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_speedup
from simloader.trace.findings import Finding, Note


def limit_in_words(scenario: Scenario | None, diagnosis: Diagnosis, findings: list[Finding]) -> Finding | None:
    """What a verdict says in place of the bottleneck's name, if anything says more."""
    if restarts := next((each for each in findings if isinstance(each, IteratorRestarts)), None):
        gain = "" if restarts.speedup is None else f": that is predicted to be {format_speedup(restarts.speedup)}"
        return Note(f"The program makes a new iterator for every batch. Keep one{gain}.")
    if limit := feed_is_limit(scenario, diagnosis.bottleneck):
        return limit
    if diagnosis.doubted == "storage":
        return Note("The workers wait, but this system does not tell whether for storage or for a core.")
    if diagnosis.tie:
        return two_limits(*diagnosis.tie)
    if scenario and diagnosis.bottleneck == "workers" and scenario.holds_workers:
        return stream_is_limit(scenario)
    if scenario and diagnosis.bottleneck == "workers" and variants.is_short_of_shards(scenario):
        return too_few_shards(busy_workers(scenario), scenario.loader.num_workers)
    if scenario and diagnosis.bottleneck == "cpu" and not scenario.loader.num_workers:
        has_spare_core = (scenario.machine.cores or math.inf) > scenario.trainer.ranks_per_node
        if has_spare_core:
            return Note("Loading in the main process is the limit: less CPU work for each sample would help.")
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
        batch_sharers=scenario.batch_sharers,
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
        has_workers=scenario.loader.num_workers > 0,
        has_faults=_has_faults(scenario) or any(finding.code in CAUSE_CODES for finding in findings),
        limit=limit_in_words(scenario, diagnosis, findings),
    )
    if (
        diagnosis.bottleneck in ("cpu", "storage")
        and not diagnosis.tie
        and diagnosis.gains["workers"] < NOTICEABLE_GAIN
    ):
        node_workers = scenario.loader.num_workers * scenario.trainer.ranks_per_node
        are_cores_full = diagnosis.bottleneck == "cpu" and node_workers >= (scenario.machine.cores or math.inf)
        reason = ": every core is busy" if are_cores_full else ""
        verdict.append(Note(f"More workers will not help{reason}."))
    verdict += upper_bound(diagnosis.bottleneck, findings)
    verdict += beyond_loading(scenario.run_time, figures.wait_fraction, keeps_up=diagnosis.bottleneck == "trainer")
    if any(finding.code in WOULD_FAIL for finding in findings):
        verdict.insert(0, Note("This run would fail, as noted below. The rest assumes that it does not."))
    verdict = poor_fit(scenario) or verdict
    assessment = Assessment(
        figures, diagnosis, verdict, findings, accumulate=scenario.trainer.accumulate, has_reads=has_reads
    )
    return unless_undecoded(assessment, scenario), uncertainty
