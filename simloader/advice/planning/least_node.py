"""From the cores and workers that quick trials found, to a node that holds when it is simulated as it is listed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.planning.least_amount import least_count
from simloader.advice.planning.node_demand import memory_needs, rounded_up, samples_per_s
from simloader.advice.planning.node_trials import busy_share, sized
from simloader.engine.forecast import Forecast, Request, forecast, prepare
from simloader.engine.memory import Peaks, open_files_needed, peaks_of
from simloader.errors import InputError
from simloader.scenario.schema import Scenario

_RATE_STEPS = 100  # of the mean demand, in which the storage's rate is searched
# Times the mean demand: up to the first, the rate is raised before a worker is added, and the second ends the search.
_RATES = (2, 100)
_GROWTHS = (1.02, 1.05, 1.1, 1.25, 1.5, 2.0)


@dataclass(frozen=True)
class NodeSizing:
    """A node is the user's own run with exactly the memory, shared memory and storage rate that the plan lists."""

    run: Scenario  # with the plan's settings, and storage whose total rate is the one that the user has, or open
    as_judged: Callable[[Scenario], Scenario]  # the part of a run that the target is for
    target: float
    held_bytes: float  # of data that must stay in the page cache
    splits_data: bool  # into a shard for each worker
    worker_range: tuple[int, int]
    report: Callable[[], None]

    @property
    def demand(self) -> float:
        """Bytes a second, on average."""
        return samples_per_s(self.run, self.target) * self.run.data.sample_bytes.mean

    def node(self, cores: float, workers: int, rate: float | None) -> Scenario:
        node = sized(self.run, cores, workers)
        if self.splits_data:
            node = node.edit(data={"shards": max(1, workers) * node.trainer.ranks})
        storage = node.machine.storage.but(total_rate=rate) if rate else node.machine.storage
        files = node.machine.open_files and max(node.machine.open_files, open_files_needed(node))
        return self._with_memory(node.edit(machine={"storage": storage, "open_files": files}), Peaks(None, 0, None))

    def _with_memory(self, node: Scenario, peaks: Peaks) -> Scenario:
        memory, shm = memory_needs(self.as_judged(node), peaks, self.held_bytes)
        return node.edit(machine={"memory": memory or self.run.machine.memory, "shm": shm or self.run.machine.shm})

    def busy(self, node: Scenario, predict: Callable[[Scenario], Forecast] = forecast) -> float:
        self.report()
        try:
            return busy_share(predict(self.as_judged(node)))
        except InputError:
            return 0.0  # Too many workers leave none with a whole batch, or pass the limit on processes.

    def least(self, cores: int, workers: int) -> Scenario | None:
        """A node that reaches the target in the full prediction, and does not with a core or a worker fewer."""
        node = self._grown(cores, *self._least_rate(cores, workers))
        while node and (smaller := self._without_spare(node)) != node:
            fitted = self._fitted(self.node(*_size(smaller)))
            node = fitted if self.busy(fitted) >= self.target else smaller
        return node

    def _least_rate(self, cores: int, workers: int) -> tuple[int, float | None]:
        """Reads come in bursts, so the mean demand is seldom enough."""
        if not self.demand:
            return workers, None
        has_rate = self.run.machine.storage.total_rate

        def rate(steps: int) -> float:
            return min(has_rate or math.inf, rounded_up(self.demand * max(steps, _RATE_STEPS) / _RATE_STEPS))

        def busy(workers: int, steps: int) -> float:
            return self.busy(self.node(cores, workers, rate(steps)), quick_forecast) * (steps >= _RATE_STEPS)

        modest, most = (
            math.ceil(_RATE_STEPS * max(1, has_rate / self.demand if has_rate else times)) for times in _RATES
        )
        counts = (
            min(count, self.worker_range[1])
            for count in (workers, workers + 1, math.ceil(1.25 * workers) + 1, 2 * workers + 2)
        )
        workers = next((count for count in counts if busy(count, modest) >= self.target), workers)
        start = _RATE_STEPS + 1 if busy(workers, modest) >= self.target else modest
        return workers, rate(least_count(lambda steps: busy(workers, steps), self.target, start, most) or modest)

    def _fitted(self, node: Scenario) -> Scenario:
        """With room for the peaks of its own run, which pinned memory may put above the full prefetch slots."""
        try:
            return self._with_memory(node, peaks_of(node, forecast(node).trace))
        except InputError:
            return node

    def _grown(self, cores: float, workers: int, rate: float | None) -> Scenario | None:
        """A quick trial may have reached the target by a hair. What gains most is added, in growing steps."""
        node, has_rate = self.node(cores, workers, rate), self.run.machine.storage.total_rate or math.inf
        tried = None
        for growth in _GROWTHS:
            if (busy := self.busy(fitted := self._fitted(node))) >= self.target:
                return fitted
            (cores, workers, rate), factor = _size(node), max(growth, min(self.target / max(busy, 1e-9), _GROWTHS[-1]))
            more_cores = math.ceil(cores * factor)
            more_workers = min(math.floor(workers * factor) + 1, self.worker_range[1])
            faster = min(rounded_up(rate * factor**2), has_rate) if rate and self.demand else rate
            sizes = {
                "workers": (cores, more_workers, rate),
                "rate": (cores, workers, faster),
                "cores": (more_cores, workers, rate),
            }
            # Quick trials differ by chance, so what has just failed to help is passed over.
            names = [name for name, size in sizes.items() if size != _size(node) and name != tried] or ["cores"]
            tried = max(names, key=lambda name: self.busy(self.node(*sizes[name]), quick_forecast))
            # Two limits may hold it back at once.
            node = self.node(*sizes[tried]) if growth <= _GROWTHS[2] else self.node(more_cores, more_workers, faster)
        return fitted if self.busy(fitted := self._fitted(node)) >= self.target else None

    def _without_spare(self, node: Scenario) -> Scenario:
        cores, workers, _ = _size(node)
        fewest = self.worker_range[0]
        prepare(
            Request(self.as_judged(sized(node, *size)))
            for size in ((cores - 1 or 1, workers), (cores, max(workers - 1, 0)))
        )
        cores = _fewest(lambda count: self.busy(sized(node, count, workers)) >= self.target, 1, int(cores))
        return sized(
            node, cores, _fewest(lambda count: self.busy(sized(node, cores, count)) >= self.target, fewest, workers)
        )


def _size(node: Scenario) -> tuple[float, int, float | None]:
    return node.machine.cores or 1, node.loader.num_workers, node.machine.storage.total_rate


def _fewest(holds: Callable[[int], bool], least: int, enough: int) -> int:
    """A count that holds, right above one that does not. `enough` is seldom far too high."""
    too_few, step = least - 1, 1
    while enough - too_few > 1:
        middle = max(enough - step, (too_few + enough) // 2)
        too_few, enough, step = (too_few, middle, 2 * step) if holds(middle) else (middle, enough, step)
    return enough
