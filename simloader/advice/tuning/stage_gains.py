"""What each stage of a sample costs, and what the run would gain without it."""

from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, NOTICEABLE_WAIT, evidence_of_totals
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick, quick_totals
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import StageCost, scale_stages, stage_costs
from simloader.scenario.units import format_speedup
from simloader.trace.findings import Finding
from simloader.trace.totals import Totals

_MOST_TOGETHER = 4  # stages that are removed at once, in search of the step's limit
_FIRST = {1: "the first", 2: "the first two", 3: "the first three", 4: "the first four"}


class StageGain(NamedTuple):
    cost: StageCost
    share: float
    speedup: float | None  # of the whole run, if the stage cost nothing; None where no model fits the run
    ends_starving: bool  # without it the loader keeps up


@dataclass(frozen=True)
class NextLimit(Finding):
    """Without the first so many stages the step is the limit. None where other costs still hold the run back."""

    stages: int | None
    speedup: float  # then, or else without the first `tried`
    tried: int

    @property
    def sentence(self) -> str:
        gain = format_speedup(self.speedup)
        if self.stages is None:
            return f"Without {_FIRST[self.tried]} the run is {gain}, and the loop still waits."
        if self.stages == 0:
            return "The step is the limit already, so no stage gains much."
        return f"Without {_FIRST[self.stages]} the step is the limit: {format_speedup(self.speedup, 'at most ')}."


class StageTable(NamedTuple):
    gains: list[StageGain]
    next_limit: NextLimit | None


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


def _next_limit(scenario: Scenario, base: Totals, costs: list[StageCost]) -> NextLimit:
    most, totals = _speedup(base, quick_totals(variants.with_free_loader(scenario))), base
    for count in range(min(len(costs), _MOST_TOGETHER) + 1):
        if count:
            totals = quick_totals(scale_stages(scenario, {cost.stage.name: 0.0 for cost in costs[:count]}))
        if _keeps_up(totals) or _speedup(base, totals) * (1 + NOTICEABLE_GAIN) >= most:
            return NextLimit(count, most, count)
    return NextLimit(None, _speedup(base, totals), count)
