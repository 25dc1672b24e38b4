"""What each stage of a sample costs, and what the run would gain without it."""

from typing import NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, NOTICEABLE_WAIT, evidence_of_totals
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick, quick_totals
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import StageCost, scale_stages, stage_costs
from simloader.scenario.units import format_speedup
from simloader.trace.findings import Finding, Note
from simloader.trace.totals import Totals

_MOST_TOGETHER = 4  # stages that are removed at once, in search of the step's limit
_COSTLIEST = {
    1: "the costliest stage",
    2: "the two costliest stages",
    3: "the three costliest stages",
    4: "the four costliest stages",
}


class StageGain(NamedTuple):
    cost: StageCost
    share: float
    speedup: float | None  # of the whole run, if the stage cost nothing; None where no model fits the run
    ends_starving: bool  # without it the loader keeps up


class StageTable(NamedTuple):
    gains: list[StageGain]
    next_limit: Finding | None


def _keeps_up(totals: Totals) -> bool:
    return (evidence_of_totals(totals).steady_wait_share or 0.0) < NOTICEABLE_WAIT


def _speedup(before: Totals, after: Totals) -> float:
    """Less work cannot slow a run: a figure below 1 is the luck of the draw."""
    return max(1.0, before.total_s / after.total_s) if after.total_s else 1.0


def stage_table(scenario: Scenario, has_gains: bool = True) -> StageTable:
    costs = stage_costs(scenario)
    total_s = sum(cost.total_s for cost in costs)
    if not costs or not (has_gains and scenario.can_promise_gains):
        return StageTable([StageGain(cost, cost.total_s / total_s, None, False) for cost in costs], None)
    base, has_step, gains = quick_totals(scenario), scenario.trainer.step_s > 0, []
    prepare_quick(relieved := [scale_stages(scenario, {cost.stage.name: 0.0}) for cost in costs])
    for cost, without in zip(costs, map(quick_totals, relieved), strict=True):
        ends_starving = has_step and _keeps_up(without) and not _keeps_up(base)
        gains.append(StageGain(cost, cost.total_s / total_s, _speedup(base, without), ends_starving))
    return StageTable(gains, _next_limit(scenario, base, costs) if has_step else None)


def _next_limit(scenario: Scenario, base: Totals, costs: list[StageCost]) -> Finding:
    """How many of the costliest stages must go for the step to be the limit."""
    most, totals = _speedup(base, quick_totals(variants.with_free_loader(scenario))), base
    for count in range(min(len(costs), _MOST_TOGETHER) + 1):
        if count:
            totals = quick_totals(scale_stages(scenario, {cost.stage.name: 0.0 for cost in costs[:count]}))
        if _keeps_up(totals) or _speedup(base, totals) * (1 + NOTICEABLE_GAIN) >= most:
            if not count:
                return Note("The step is the limit already, so no stage gains much.")
            return Note(f"Without {_COSTLIEST[count]} the step is the limit: {format_speedup(most, 'at most ')}.")
    gain = format_speedup(_speedup(base, totals))
    return Note(f"Even without {_COSTLIEST[count]}, loading would be the limit. The run would be {gain}.")
