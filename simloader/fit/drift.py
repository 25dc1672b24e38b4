"""A shared machine's speed wanders, at times twofold. This tells how each pass was affected."""

import math
from collections import defaultdict
from statistics import fmean

import numpy as np

from simloader.trace.readings import Pass, Readings

# CPU time goes as the yardstick's to some power: about 1 for Python, less for work that waits for memory.
USUAL_POWER = 0.8
_POWER_SPREAD = 0.3
_PASS_SCATTER = 0.06  # what the yardstick leaves unexplained


def _yardstick_s(record: Pass) -> float:
    readings_s = [fetch.yardstick_s for fetch in record.fetches if fetch.yardstick_s]
    return fmean(readings_s) if readings_s else 0.0


class Drift:
    def __init__(self, readings: Readings) -> None:
        self._loads = [record for record in readings.passes if record.purpose == "load" and record.loader.num_workers]
        # Crowds are left out: where cores share a processor, they slow the yardstick by themselves.
        self._lone = [record for record in self._loads if record.loader.num_workers == 1]
        timed = [seconds for record in self._lone if (seconds := _yardstick_s(record))]
        self.usual_s = fmean(timed) if timed else 0.0
        # The slowest pass against the fastest
        self.swing = max(timed) / min(timed) if timed else 1.0

    def to_usual(self, yardstick_s: float, power: float = USUAL_POWER) -> float:
        """The factor that takes a CPU time, seen at this reading of the yardstick, to the probe's usual speed."""
        return float((self.usual_s / yardstick_s) ** power) if yardstick_s and self.usual_s else 1.0

    def of_imports(self, yardstick_s: float) -> float:
        """Imports never sleep, and a core that has just slept is slow: workers that wait tell little of their speed."""
        fetches = [fetch for record in self._lone for fetch in record.fetches]
        fetching_s = sum(fetch.end_s - fetch.start_s - fetch.queued_s for fetch in fetches)
        computing_share = min(1.0, sum(fetch.cpu_s for fetch in fetches) / fetching_s) if fetching_s > 0 else 0.0
        return self.to_usual(yardstick_s, USUAL_POWER * computing_share)

    def of_pass(self, record: Pass, power: float = USUAL_POWER) -> float:
        return self.to_usual(_yardstick_s(record), power)

    def loading_power(self) -> float:
        """For this dataset, from how like passes differed."""
        groups = defaultdict(list)
        for record in self._loads:
            steady = [fetch for fetch in record.fetches if fetch.number]
            if (cpu_s := sum(fetch.cpu_s for fetch in steady)) and (yardstick_s := _yardstick_s(record)):
                cost_s = cpu_s / sum(fetch.samples for fetch in steady)
                groups[record.loader, record.cache].append((math.log(yardstick_s), math.log(cost_s)))
        weight = (_PASS_SCATTER / _POWER_SPREAD) ** 2
        moment = weight * USUAL_POWER
        for points in groups.values():
            speeds, costs = (np.array(points) - np.mean(points, axis=0)).T
            weight, moment = weight + speeds @ speeds, moment + speeds @ costs
        return float(np.clip(moment / weight, 0.0, 1.5))
