"""Trials of a scenario on nodes of other sizes, and the searches that a plan is made of."""

import math
from collections.abc import Callable

import numpy as np

from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.planning.least_amount import least_count
from simloader.advice.planning.node_demand import samples_per_s
from simloader.advice.tuning.limits import safe_workers
from simloader.engine.forecast import Forecast
from simloader.errors import InputError
from simloader.scenario.hyper_threads import sharing_factor
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Trace

MOST_CORES = 100_000
_SPARE_WORKERS = 1.5  # times those that fill the cores: enough to cover uneven batches
# Times the workers that the mean costs ask for, and so many more. Uneven batches that need more must be mended.
_MOST_WORKERS, _FEW_WORKERS = 4, 16


def busy_share(predicted: Forecast) -> float:
    totals = predicted.totals
    return float(totals.device_s.sum()) / totals.total_s if totals.total_s else 0.0


def _late_share(trace: Trace) -> float:
    """Of the time past the epochs' first batches, the most that went into waiting for a worker on any rank."""
    batches, own = trace.batches, trace.rank(0)
    late_s = np.maximum(batches["ready_s"] - batches["asked_s"], 0)[batches["batch"] > 0].sum()
    span_s = np.diff(own["delivered_s"])[own["batch"][1:] > 0].sum()
    return float(late_s / span_s) if span_s else 1.0


def with_spare_storage(scenario: Scenario) -> Scenario:
    """Each read takes as long as before, however many there are at once."""
    storage = scenario.machine.storage
    stream_rate = storage.stream_rate or storage.total_rate
    spare = storage.but(stream_rate=stream_rate, total_rate=None, total_reads=None, streams=None)
    return scenario.edit(machine={"storage": spare})


def sized(scenario: Scenario, cores: float | None, workers: int) -> Scenario:
    return scenario.edit(machine={"cores": cores and float(cores)}, loader={"num_workers": workers})


class NodeSearch:
    """Of one scenario and target. `report` hears of each new trial."""

    def __init__(self, scenario: Scenario, target: float, report: Callable[[], None]) -> None:
        self.scenario, self.target, self._report = scenario, target, report
        self._busy: dict[tuple[float | None, int], float] = {}
        self.most_workers = safe_workers(scenario)[-1]
        alone = sized(scenario, None, min(1, self.most_workers)).edit(
            loader={"drop_last": False}, trainer={"ranks": 1, "nodes": 1, "epochs": min(scenario.trainer.epochs, 2)}
        )
        batches = quick_forecast(alone).trace.batches
        last = batches["epoch"] == batches["epoch"].max()
        samples = float(batches["samples"][last].sum())
        # Of one sample, with a worker alone on the node
        self._loading_s = float((batches["ready_s"] - batches["started_s"])[last].sum()) / samples
        self._cpu_s = float(batches["cpu_s"][last].sum()) / samples
        self.cpu_share = self._cpu_s / self._loading_s if self._loading_s else 0.0

    def trial(self, scenario: Scenario) -> float:
        self._report()
        try:
            return busy_share(quick_forecast(scenario))
        except InputError:
            return 0.0  # Too many workers leave none with a whole batch, or pass the limit on processes.

    def busy(self, cores: float | None, workers: int) -> float:
        if (cores, workers) not in self._busy:
            self._busy[cores, workers] = self.trial(sized(self.scenario, cores, workers))
        return self._busy[cores, workers]

    @property
    def best_tried(self) -> tuple[float, int]:
        """The highest share that any trial reached, and its workers."""
        busy, fewer = max((round(busy, 3), -workers) for (_, workers), busy in self._busy.items())
        return busy, -fewer

    def least_workers(self, cores: float | None, start: int | None = None, most: int | None = None) -> int | None:
        if self.scenario.holds_workers:
            return self.most_workers if self.busy(cores, self.most_workers) >= self.target else None
        on_rank_per_s = samples_per_s(self.scenario, self.target) / self.scenario.trainer.ranks_per_node
        guess = math.ceil(on_rank_per_s * self._loading_s)
        if most is None:
            most = min(self.most_workers, _MOST_WORKERS * guess + _FEW_WORKERS)
            if self._is_beyond_workers(min(max(guess, 1), most)):
                return None
        if (guess <= 1 or not most) and self.busy(cores, 0) >= self.target:
            return 0
        if not most:
            return None
        return least_count(lambda workers: self.busy(cores, workers), self.target, start or guess, most)

    def _is_beyond_workers(self, workers: int) -> bool:
        """Whether the target would be missed even if no batch but an epoch's first were ever late."""
        if workers <= 1 or not 0 < self.busy(None, workers) < self.target:
            return False
        predicted = quick_forecast(sized(self.scenario, None, workers))
        device_s = float(predicted.totals.device_s.sum())
        is_lost_in_starts = device_s < self.target * (device_s + float(predicted.totals.first_lost_s.sum()))
        return is_lost_in_starts or busy_share(predicted) < self.target * (1 - _late_share(predicted.trace))

    def _slowdown(self) -> float:
        """Of CPU time, with all cores at work."""
        machine = self.scenario.machine
        return float(sharing_factor(1.0, machine.threads_per_core, machine.thread_gain))

    def worker_choices(self, cores: float, base_workers: int) -> list[int]:
        """As many as fill the cores, and some to spare. `base_workers` are enough where cores are to spare."""
        if self.scenario.holds_workers:
            return [self.most_workers]
        if not base_workers:
            return [0, *([1] if self.most_workers else [])]
        stretched = 1 + self.cpu_share * (self._slowdown() - 1)
        running = self.cpu_share * self._slowdown() / stretched * self.scenario.data.threads
        filling = cores / self.scenario.trainer.ranks_per_node / running if running else math.inf
        workers = math.ceil(min(filling, base_workers * stretched + 1))
        return sorted({min(count, self.most_workers) for count in (workers, math.ceil(_SPARE_WORKERS * workers) + 1)})

    def best_on(self, cores: float, base_workers: int) -> tuple[float, int]:
        """The busy share and its workers. No more are tried once the target is reached."""
        best = (0.0, 0)
        for workers in self.worker_choices(cores, base_workers):
            best = max(best, (self.busy(cores, workers), workers), key=lambda tried: tried[0])
            if best[0] >= self.target:
                break
        return best

    def least_cores(self, base_workers: int) -> int | None:
        scenario = self.scenario
        host_s = scenario.trainer.step_cpu.mean / scenario.loader.batch_size
        guess = samples_per_s(scenario, self.target) * (self._cpu_s * scenario.data.threads + host_s) * self._slowdown()
        return least_count(
            lambda cores: self.best_on(cores, base_workers)[0], self.target, math.ceil(guess), MOST_CORES
        )
