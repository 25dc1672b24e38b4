"""What a comparison knows of one run, whether it was measured or simulated."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simloader.advice.comparison.same_batches import Delivered
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.experiments.uncertainty import Uncertainty
from simloader.scenario.schema import Loader, Scenario
from simloader.scenario.units import plural
from simloader.trace.findings import Finding
from simloader.trace.steady_state import Rounds, steady_rounds
from simloader.trace.tables import Floats, Trace

Z_90 = 1.645
LEAST_ROUNDS = 3
LEAST_STEADY_BATCHES = 8
_BLOCKS = 8  # few enough that neighbours are nearly independent
# The parts that a sample's time always has, whether or not stages were sampled
LOADING_CPU = "loading, on a core"
LOADING_WAIT = "loading, waiting"
RECEIVING = "receiving the batch"
STEP = "the training step"


@dataclass(frozen=True)
class TooShort(Finding):
    steady_batches: int
    needed_batches: int  # in one epoch

    @property
    def sentence(self) -> str:
        count = f"only {plural(self.steady_batches, 'batch')}" if self.steady_batches else "no batch"
        return (
            f"It has {count} past the warm-up and the start of each epoch. Record "
            f"an epoch of {self.needed_batches} batches at the least, and better of a few hundred."
        )


class Estimate(NamedTuple):
    value: float
    error: float = 0.0  # standard


class SampleCost(NamedTuple):
    """Seconds for one sample, on a core and in all."""

    total_s: float = 0.0
    cpu_s: float = 0.0
    error_s: float = 0.0
    file: str = ""
    line: int = 0


class Steady(NamedTuple):
    samples_per_s: float
    error: float  # relative, from how blocks of batches differ
    batches: int
    wait_fraction: float | None
    idle_fraction: float | None
    step_s: Estimate | None  # for one sample on one rank

    @property
    def lost_fraction(self) -> float:
        """What waiting costs: a device works on while the host waits. All of it, where that is not known."""
        return next((each for each in (self.idle_fraction, self.wait_fraction) if each is not None), 1.0)


@dataclass(frozen=True)
class Side:
    assessment: Assessment
    loader: Loader
    # Without a steady speed, `obstacle` says why.
    steady: Steady | None
    obstacle: Finding | None
    epoch_start_s: float | None
    parts: dict[str, SampleCost]
    stages: dict[str, SampleCost]
    settings: dict[str, object]
    machine: dict[str, object]
    # By name: how it travels, its type, and its bytes for one sample
    batch_fields: dict[str, tuple[str, str, float]]
    is_cold: bool | None = None  # whether its data came from the disk, and not from the page cache
    # Of a measured run: the share of its pace that went to other programs
    lost_to_others: float = 0.0
    delivered: Delivered | None = None
    # Of a simulated one
    scenario: Scenario | None = None
    uncertainty: Uncertainty = field(default_factory=lambda: Uncertainty({}, 0.0))

    @property
    def is_measured(self) -> bool:
        return self.scenario is None

    @property
    def samples_per_s(self) -> float | None:
        """Over the whole run, as its summary has it."""
        return self.assessment.figures.samples_per_s

    @property
    def unsteady_share(self) -> float:
        """Of the whole run's time: what the steady speed leaves out."""
        return max(0.0, 1 - self.samples_per_s / self.steady.samples_per_s) if self.steady and self.samples_per_s else 0

    @property
    def loading_weight(self) -> float:
        """How far loading sets the pace, and not the step."""
        if self.steady is None or (wait_fraction := self.steady.wait_fraction) is None:
            return 1.0
        weight = min(1.0, min(wait_fraction, self.steady.lost_fraction) / (2 * NOTICEABLE_WAIT))
        return weight if self.loader.num_workers else min(weight, wait_fraction)

    @property
    def cpu_share(self) -> float:
        """The share of its pace that depends on the speed of the cores."""
        cpu, wait, step = (self.parts.get(name, SampleCost()) for name in (LOADING_CPU, LOADING_WAIT, STEP))
        loading = cpu.total_s / (cpu.total_s + wait.total_s) if cpu.total_s else 0.0
        stepping = min(1.0, step.cpu_s / step.total_s) if step.total_s else 0.0
        return self.loading_weight * loading + (1 - self.loading_weight) * stepping


def ratio_by_blocks(above: Floats, below: Floats) -> Estimate:
    """The ratio of two sums, with the error that consecutive blocks show.

    Few blocks tell their spread badly, so it is widened by Student's t over z, at the ends of a 90% range.
    """
    ratio, blocks = float(above.sum() / below.sum()), min(_BLOCKS, len(above))
    if blocks < 2:
        return Estimate(ratio, abs(ratio))
    misses = np.array([block.sum() for block in np.array_split(above - ratio * below, blocks)])
    freedom, z2 = blocks - 1, Z_90**2
    widening = 1 + (z2 + 1) / (4 * freedom) + (5 * z2**2 + 16 * z2 + 3) / (96 * freedom**2)
    return Estimate(ratio, widening * math.sqrt(blocks) * float(misses.std(ddof=1) / below.sum()))


def rounds_of(trace: Trace, loader: Loader, accumulate: int, restarts_iterator: bool) -> Rounds:
    """A program that makes an iterator for each batch pays its start each time, so that is part of its pace."""
    if restarts_iterator:
        batches = trace.batches
        trace = Trace(trace.kind, batches | {"epoch": 0 * batches["epoch"], "batch": batches["epoch"]}, (), trace.spans)
        loader, accumulate = loader.but(num_workers=0), 1
    return steady_rounds(trace, loader, accumulate)


def too_short(rounds: Rounds, loader: Loader) -> TooShort | None:
    least = max(LEAST_ROUNDS, math.ceil(LEAST_STEADY_BATCHES / rounds.batches))
    if len(rounds.time_s) >= least:
        return None
    needed = (least + 1) * rounds.batches + loader.num_workers * loader.prefetch_factor + 1
    return TooShort(len(rounds.time_s) * rounds.batches, needed)


def steady_of(rounds: Rounds, ranks: int, has_device: bool) -> Steady:
    """`ranks` are those whose samples the rounds count."""
    speed, time_s = ratio_by_blocks(rounds.samples, rounds.time_s), rounds.time_s.sum()
    wait_fraction, busy_fraction = (float(part.sum() / time_s) for part in (rounds.wait_s, rounds.step_s))
    return Steady(
        speed.value,
        speed.error / speed.value,
        len(rounds.time_s) * rounds.batches,
        wait_fraction if math.isfinite(wait_fraction) else None,
        max(0.0, 1 - busy_fraction) if has_device and math.isfinite(busy_fraction) else None,
        ratio_by_blocks(rounds.step_s, rounds.samples / ranks) if math.isfinite(busy_fraction) else None,
    )


def epoch_start_s(trace: Trace, loader: Loader) -> float | None:
    """The loop's wait until every worker has delivered, in a usual epoch."""
    own = trace.rank(0)
    is_first = own["batch"] < max(1, loader.num_workers)
    waits_s = np.bincount(own["epoch"][is_first], own["wait_s"][is_first])
    return float(np.median(waits_s)) if len(waits_s) and np.isfinite(waits_s).all() else None


def system_facts(system: str) -> tuple[dict[str, object], dict[str, object]]:
    """The machine's part of "Linux x86_64, Python 3.11.7, torch 2.4.0", and the software's."""
    platform, *software = system.split(", ")
    versions = (each.partition(" ") for each in software)
    return {"platform": platform} if platform else {}, {name: version for name, _, version in versions}


def fields_by_name(
    fields: Iterable[tuple[str, str, str, float, float, float]], samples: int
) -> dict[str, tuple[str, str, float]]:
    """Of several that share a name, the largest: they come first."""
    found: dict[str, tuple[str, str, float]] = {}
    for name, kind, dtype, _, own_bytes, sent_bytes in fields:
        found.setdefault(name, (kind, dtype, max(own_bytes, sent_bytes) / samples))
    return found
