"""How many workers a pipeline needs. A log's advice, the app's fix and the curve's knee all take it from here."""

from simloader.advice.diagnosis.bottleneck import evidence_of_totals
from simloader.advice.diagnosis.wait_breakdown import workers_needed
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.tuning.search import Search, feasible_total_s, noise_of, worker_cap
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
    return wait_share < noise_of(scenario) and not (stall_mask(batches) & (batches["batch"] > 0)).any()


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


def enough_workers(scenario: Scenario) -> int | None:
    """The fewest that end the stall, or else that are as fast as any. None if no count can run.

    The other settings stay as they are, and the present count makes no difference.
    """
    if scenario.holds_workers:
        return scenario.loader.num_workers
    steady = _with(variants.without_warm_up(variants.with_safe_start(scenario)), 0)
    cap = worker_cap(steady, None)
    return stall_free_workers(steady, cap) or Search(steady, cap, allow_reorder=False).best_workers()


def more_workers(scenario: Scenario) -> dict[str, int | str]:
    """The settings that give it enough workers. Empty if it has them, or if no gain can be promised."""
    workers = enough_workers(scenario) if scenario.can_promise_gains else None
    if workers is None or workers <= scenario.loader.num_workers:
        return {}
    method = variants.with_safe_start(scenario).loader.start_method
    return {"num_workers": workers, **({} if method == scenario.loader.start_method else {"start_method": method})}
