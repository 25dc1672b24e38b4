"""Where hardware cannot reach a plan's target: which cost must shrink, and by how much."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import prepare_quick
from simloader.advice.planning.node_trials import NodeSearch, sized
from simloader.scenario.scaling import on_other_cores, scaled_fields
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import NOT_PLACED, SAMPLER, scale_stages, stage_costs

ALL_CPU = "all CPU work"
HOST_STEP = "the host's part of the step"
HANDOVER = "passing batches to the main process"
WAITING = "the dataset's waiting"
_MOST_STAGES = 3
_HALVINGS = 5  # to about 3% of the cost
_NEARLY_FREE = 2.0**-_HALVINGS


class CostCut(NamedTuple):
    """With this cost at `factor` of what it is, and nothing else changed, the target is reached."""

    name: str
    factor: float
    is_stage: bool


def _candidates(scenario: Scenario, is_short_of_cores: bool) -> Iterator[tuple[str, Callable[[float], Scenario]]]:
    if not is_short_of_cores:
        # No worker shares what the loop's own process does.
        yield SAMPLER, lambda factor: variants.scale_sampler(scenario, factor)
        yield HANDOVER, lambda factor: variants.scale_handover(scenario, factor)
        host = ("step_cpu", "launch_time")
        yield HOST_STEP, lambda factor: scenario.edit(trainer=scaled_fields(scenario.trainer, factor, *host))
        yield WAITING, lambda factor: variants.scale_delay(variants.scale_storage(scenario, factor), factor)
    yield ALL_CPU, lambda factor: on_other_cores(scenario, factor)


def _largest_factor(search: NodeSearch, scaled: Callable[[float], Scenario]) -> float | None:
    if scaled(_NEARLY_FREE) == scaled(1.0) or search.trial(scaled(_NEARLY_FREE)) < search.target:
        return None
    enough, too_much = _NEARLY_FREE, 1.0
    for _ in range(_HALVINGS):
        middle = (enough + too_much) / 2
        prepare_quick(map(scaled, (middle, (enough + middle) / 2)))  # and one of the two that may come next
        enough, too_much = (middle, too_much) if search.trial(scaled(middle)) >= search.target else (enough, middle)
    return enough


def shrinks(search: NodeSearch, cores: float | None, workers: int) -> list[CostCut]:
    """Each is enough alone. Without `cores` the node has as many as anyone could use."""
    scenario, found = sized(search.scenario, cores, workers), []
    costs = [cost for cost in stage_costs(scenario) if cost.stage.name not in (NOT_PLACED, SAMPLER)]
    for cost in sorted(costs, key=lambda cost: -(cost.cpu_s if cores else cost.total_s))[:_MOST_STAGES]:
        name = cost.stage.name
        if (factor := _largest_factor(search, lambda factor: scale_stages(scenario, {name: factor}))) is None:  # noqa: B023
            break
        found.append(CostCut(name, factor, True))
    candidates = list(_candidates(scenario, cores is not None))
    prepare_quick(scaled(_NEARLY_FREE) for _, scaled in candidates)
    for name, scaled in candidates:
        if not (found and name == ALL_CPU) and (factor := _largest_factor(search, scaled)):
            found.append(CostCut(name, factor, False))
    return sorted(found, key=lambda shrink: -shrink.factor)
