"""A prediction as one side of a comparison."""

import numpy as np

from simloader.advice.comparison import side
from simloader.advice.comparison.side import SampleCost, Side, Steady
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.experiments.uncertainty import Uncertainty
from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.findings.self_check import poor_fit
from simloader.advice.findings.undecoded import NotDecoded
from simloader.engine.forecast import Forecast, forecast, is_random
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import COLD_READS, HANDOVER_PRICES, SAMPLER, StageCost, all_costs
from simloader.trace.findings import Finding, Note
from simloader.trace.steady_state import Rounds
from simloader.trace.totals import totals_of

_LENGTHENED = 10  # times the least that shows a steady speed
_STAGE_ERROR = 0.015  # of a sample's time: the probe samples stages for about a thousand ticks


def _rounds(scenario: Scenario, predicted: Forecast) -> Rounds:
    restarts = bool(scenario.origin and scenario.origin.restarts_iterator)
    return side.rounds_of(predicted.trace, scenario.loader, scenario.trainer.accumulate, restarts)


def _over_whole_run(steady: Steady, rounds: Rounds, predicted: Forecast) -> Steady:
    """A long run's trace has a few short epochs, among which a cold one weighs too much. Its totals are right."""
    short, whole = totals_of(predicted.trace), predicted.totals
    epochs, places = np.unique(rounds.epoch, return_inverse=True)
    if len(epochs) < len(short.epoch_s):
        return steady
    outside_s = short.epoch_s - short.samples * np.bincount(places, rounds.time_s) / np.bincount(places, rounds.samples)
    steady_s = whole.total_s - outside_s[0] - (len(whole.epoch_s) - 1) * outside_s[-1]
    factor = float(whole.samples.sum() / steady_s) / steady.samples_per_s

    def rest(fraction: float | None) -> float | None:
        return None if fraction is None else max(0.0, 1 - (1 - fraction) * factor)

    return steady._replace(
        samples_per_s=steady.samples_per_s * factor,
        error=predicted.standard_error,
        wait_fraction=rest(steady.wait_fraction),
        idle_fraction=rest(steady.idle_fraction),
    )


def _steady(scenario: Scenario, predicted: Forecast, has_device: bool) -> Steady | Finding:
    rounds = _rounds(scenario, predicted)
    if short := side.too_short(rounds, scenario.loader):
        # Unlike a recording, a simulation can go on until it is steady.
        samples = _LENGTHENED * short.needed_batches * scenario.loader.batch_size * scenario.trainer.ranks
        if scenario.origin and scenario.origin.restarts_iterator:
            scenario = scenario.edit(trainer={"epochs": _LENGTHENED * side.LEAST_STEADY_BATCHES})
        else:
            data = {"samples": max(samples, scenario.data.samples)}
            scenario = scenario.edit(data=data, trainer={"max_batches": None})
        rounds = _rounds(scenario, predicted := forecast(scenario))
    if short := side.too_short(rounds, scenario.loader):
        return short
    if rounds.time_s.sum() <= 0:
        return Note("Its batches take no time. Give it a step or a cost for a sample.")
    steady = side.steady_of(rounds, scenario.trainer.ranks, has_device)
    if not is_random(scenario):
        steady = steady._replace(error=0.0)
    return _over_whole_run(steady, rounds, predicted) if predicted.is_extended else steady


def _unusable(scenario: Scenario, assessment: Assessment) -> Finding | None:
    if scenario.undecoded:
        return NotDecoded(scenario.undecoded)
    failures = (finding for finding in assessment.findings if finding.code in WOULD_FAIL)
    return next(iter(poor_fit(scenario)), None) or next(failures, None)


def _costs(scenario: Scenario, predicted: Forecast) -> tuple[dict[str, SampleCost], dict[str, SampleCost]]:
    """Its parts and its stages, each with the error of its measurement."""
    origin, size, trainer = scenario.origin, scenario.loader.batch_size, scenario.trainer
    cpu_error, wait_error, step_error = (
        (origin.cpu_error, origin.wait_error, origin.step_error) if origin else (0, 0, 0)
    )
    costs = {cost.stage.name: cost for cost in all_costs(scenario)}
    loading = [cost for name, cost in costs.items() if name != SAMPLER and name not in HANDOVER_PRICES]
    cpu_s, wait_s = sum(cost.cpu_s for cost in loading), sum(cost.wait_s for cost in loading)
    if scenario.machine.storage.name and scenario.data.sample_bytes.mean:
        # What a preset's reads cost follows from its readers, so only the simulation knows it.
        batches = predicted.trace.batches
        wait_s = float((batches["read_s"] + batches["delay_s"]).sum() / batches["samples"].sum())
    step_s = trainer.step_s / size
    parts = {
        side.LOADING_CPU: SampleCost(cpu_s, cpu_s, cpu_s * cpu_error),
        side.LOADING_WAIT: SampleCost(wait_s, 0.0, wait_s * wait_error),
        SAMPLER: SampleCost(costs[SAMPLER].total_s),
        side.RECEIVING: SampleCost(costs[side.RECEIVING].total_s, costs[side.RECEIVING].cpu_s),
        side.STEP: SampleCost(step_s, min(step_s, trainer.step_cpu.mean / size), step_s * step_error),
    }

    def stage(cost: StageCost) -> SampleCost:
        sampling_s = _STAGE_ERROR * (cpu_s + wait_s) * (cost.stage.name != COLD_READS)
        error_s = float(np.linalg.norm([cost.cpu_s * cpu_error, cost.wait_s * wait_error, sampling_s]))
        return SampleCost(cost.total_s, cost.cpu_s, error_s, cost.stage.file, cost.stage.line)

    return parts, {cost.stage.name: stage(cost) for cost in loading if cost.total_s and scenario.data.stages}


def simulated_side(scenario: Scenario, predicted: Forecast, assessment: Assessment, uncertainty: Uncertainty) -> Side:
    origin, own, trainer = scenario.origin, scenario.machine, scenario.trainer
    found = _unusable(scenario, assessment) or _steady(
        scenario, predicted, assessment.figures.accelerator_idle_s is not None
    )
    machine, software = side.system_facts(origin.system if origin else "")
    machine |= {"cores": own.cores, "memory": own.memory, "shm": own.shm, "threads_per_core": own.threads_per_core}
    if origin and origin.device:
        machine["device"] = "none" if origin.device in ("cpu", "host") else origin.device
    settings = {"ranks": trainer.ranks, "nodes": trainer.nodes, "accumulate": trainer.accumulate, **software}
    settings |= {"storage": own.storage.name or None, "cache": own.cache}
    if origin and origin.source:
        settings["dataset"] = origin.source
    return Side(
        assessment,
        scenario.loader,
        found if isinstance(found, Steady) else None,
        None if isinstance(found, Steady) else found,
        None if origin and origin.restarts_iterator else side.epoch_start_s(predicted.trace, scenario.loader),
        *_costs(scenario, predicted),
        settings,
        machine,
        side.fields_by_name(origin.batch_fields, origin.batch_size or scenario.loader.batch_size) if origin else {},
        scenario=scenario,
        # The start of an epoch is no part of a steady speed.
        uncertainty=uncertainty._replace(
            shifts={key: by for key, by in uncertainty.shifts.items() if key[0] != "startup"}
        ),
    )
