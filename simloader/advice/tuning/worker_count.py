"""How many workers a pipeline needs with its other settings as they are, by the search that `tune` makes."""

from simloader.advice.experiments import variants
from simloader.advice.tuning.limits import feasible_total_s, is_as_fast, worker_cap
from simloader.advice.tuning.search import Search
from simloader.scenario.schema import Scenario


def enough_workers(scenario: Scenario, max_workers: int | None = None) -> int | None:
    """The fewest that are as fast as any, or those that end the last stall. None if no count can run."""
    if scenario.holds_workers:
        return scenario.loader.num_workers
    steady = variants.without_warm_up(variants.with_safe_start(scenario))
    return Search(steady, worker_cap(steady, max_workers)).best_workers()


def more_workers(scenario: Scenario) -> dict[str, int | str]:
    """The settings that give it enough workers. Empty if it is as fast already, or if no gain can be promised."""
    workers = enough_workers(scenario) if scenario.can_promise_gains else None
    if workers is None or workers <= scenario.loader.num_workers:
        return {}
    more = variants.with_safe_start(scenario).edit(loader={"num_workers": workers})
    if is_as_fast(*(feasible_total_s(variants.without_warm_up(each)) for each in (scenario, more))):
        return {}
    method = more.loader.start_method
    return {"num_workers": workers, **({} if method == scenario.loader.start_method else {"start_method": method})}
