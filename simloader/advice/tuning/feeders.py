"""The other loaders that feed each step, beside the one that was probed. The slowest of them all sets the pace."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.scenario.keys import Feeder
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding

_HEADROOM = 1.15  # their costs are known from the program's own few batches alone


@dataclass(frozen=True)
class OtherFeeder(Finding):
    CODE = "other-loader"
    feeder: Feeder
    workers: int  # that it needs at the tuned pace

    @property
    def sentence(self) -> str:
        feeder = self.feeder
        name = (
            f"Loader {feeder.number}{f', built at {feeder.built_at},' if feeder.built_at else ''} also feeds each step"
        )
        if self.workers != feeder.num_workers:
            return f"{name}. The gain needs num_workers={self.workers} there as well."
        if feeder.is_stream:
            return f"{name}. It is a stream, which is left as it is: --loader {feeder.number} tunes it."
        return f"{name}, and needs no change."


class Feeding(NamedTuple):
    """The two factors are on the time that the probed loader alone would give, before and after the change."""

    others: list[OtherFeeder]
    present_slowdown: float = 1.0
    tuned_slowdown: float = 1.0

    @property
    def changes(self) -> list[OtherFeeder]:
        return [each for each in self.others if each.workers != each.feeder.num_workers]


def _turn_s(scenario: Scenario) -> float:
    totals = quick_totals(variants.without_warm_up(scenario))
    return totals.total_s / float(totals.batches.sum())


def _slowdown(scenario: Scenario, others: list[OtherFeeder]) -> float:
    data, trainer, alone_s = scenario.data, scenario.trainer, _turn_s(scenario)
    inline_s = sum(each.feeder.cost_s for each in others if not each.workers)
    # Without workers a loader is part of the step, and hides as much of the probed one's workers' time.
    paces_s = [alone_s, inline_s + (trainer.step_s if scenario.loader.num_workers else alone_s)]
    paces_s += [each.feeder.cost_s / each.workers for each in others if each.workers]
    if cores := scenario.machine.cores:
        own_cpu_s = data.sample_cpu.mean * scenario.loader.batch_size + data.batch_cpu + trainer.step_cpu.mean
        paces_s.append((own_cpu_s + sum(each.feeder.cpu_s for each in others)) * trainer.ranks_per_node / cores)
    return max(paces_s) / alone_s if alone_s else 1.0


def feeding_of(given: Scenario, tuned: Scenario, cap: int) -> Feeding:
    feeders = given.origin.feeders if given.origin else ()
    if not feeders or not given.can_promise_gains:
        return Feeding([])
    present = [OtherFeeder(feeder, feeder.num_workers) for feeder in feeders]
    turn_s = _turn_s(tuned)

    def needs(feeder: Feeder) -> int:
        if given.origin and feeder.built_at == given.origin.built_at and feeder.num_workers == given.loader.num_workers:
            return tuned.loader.num_workers  # One line builds both.
        if feeder.is_stream or feeder.cost_s < NOTICEABLE_GAIN * turn_s or not turn_s:
            return feeder.num_workers
        return max(feeder.num_workers, min(cap, math.ceil(_HEADROOM * feeder.cost_s / turn_s)))

    others = [OtherFeeder(feeder, needs(feeder)) for feeder in feeders]
    return Feeding(others, _slowdown(given, present), _slowdown(tuned, others))
