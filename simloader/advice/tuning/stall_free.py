"""With even costs, the count of workers at which the periodic stall ends. The search takes it as a candidate."""

from simloader.advice.diagnosis.bottleneck import evidence_of_totals
from simloader.advice.diagnosis.wait_breakdown import workers_needed
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.tuning.limits import AS_FAST, feasible_total_s
from simloader.engine.forecast import QUICK_EFFORT, forecast, is_random
from simloader.engine.layout import count_batches
from simloader.scenario.schema import Scenario
from simloader.trace.stalls import stall_mask

_MOST_SHED = 3  # workers below the rule of thumb, which leaves out only small costs


def rule_of_thumb(scenario: Scenario) -> int | None:
    """Workers >= a batch's loading time over the step, which holds only with cores and storage to spare."""
    if not scenario.trainer.step_s:
        return None
    alone = scenario.edit(loader={"num_workers": 1, "drop_last": False}, trainer={"ranks": 1, "nodes": 1})
    batches = forecast(alone, QUICK_EFFORT).trace.batches
    batch_s = (batches["ready_s"] - batches["started_s"]).sum() / batches["samples"].sum() * scenario.loader.batch_size
    return workers_needed(batch_s, scenario.trainer.step_s)


def _with(scenario: Scenario, workers: int) -> Scenario:
    return scenario.edit(loader={"num_workers": workers})


def _never_stalls(scenario: Scenario) -> bool:
    """After each epoch's first batch."""
    if feasible_total_s(scenario) == float("inf"):
        return False
    predicted = quick_forecast(scenario)
    batches = predicted.trace.rank(0)
    wait_share = evidence_of_totals(predicted.totals).steady_wait_share or 0.0
    return wait_share < AS_FAST and not (stall_mask(batches) & (batches["batch"] > 0)).any()


def stall_free_workers(scenario: Scenario, cap: int) -> int | None:
    """The fewest that end the stall altogether. None with uneven costs, or where more workers cannot end it."""
    if is_random(scenario) or (guess := rule_of_thumb(scenario)) is None:
        return None
    workers = min(guess, count_batches(scenario, scenario.rank_samples)[0])
    if not 1 < workers <= cap or not _never_stalls(_with(scenario, workers)):
        return None
    for _ in range(_MOST_SHED):
        fewer = _with(scenario, workers - 1)
        if not _never_stalls(fewer):
            # In a short run, starting one more worker may cost more than the stall does.
            return workers if feasible_total_s(_with(scenario, workers)) <= feasible_total_s(fewer) else None
        if (workers := workers - 1) == 1:
            break
    return None
