"""What is known of one run, as data. Every source fills this one type, and `views.summarizing` words it."""

import math
from dataclasses import dataclass, field

from simloader.advice.diagnosis.bottleneck import Diagnosis
from simloader.trace.findings import Finding
from simloader.trace.stalls import shows_periods, stall_period
from simloader.trace.tables import Trace
from simloader.trace.totals import Totals

_HOUR_S = 3600


@dataclass(frozen=True)
class Figures:
    """Samples count all ranks, and the rest is rank 0's. What the source cannot tell is None."""

    kind: str
    batches: int
    epoch_s: list[float | None]
    stall_period: int | None
    shows_periods: bool = True  # without it, no `stall_period` is no evidence that there is none
    total_s: float | None = None
    samples: float | None = None
    wait_s: float | None = None
    device_s: float | None = None  # the accelerator's work
    is_step_host_timed: bool = False  # then `device_s` is the step's time off the cores, and no device was seen
    # Of the part of the run that a log covers, where that is too little for totals
    sampled_wait_fraction: float | None = None
    total_range_s: list[float] | None = None
    peak_memory_bytes: int | None = None
    peak_shm_bytes: int | None = None
    ranks: int = 1  # each with one accelerator
    batch_sharers: int = 1  # ranks that each count the same sample
    gpu_price: float | None = None

    @property
    def samples_per_s(self) -> float | None:
        return self.samples / self.batch_sharers / self.total_s if self.samples is not None and self.total_s else None

    @property
    def wait_fraction(self) -> float | None:
        if self.wait_s is None or self.total_s is None:
            return self.sampled_wait_fraction
        return self.wait_s / self.total_s if self.total_s else 0.0

    @property
    def accelerator_idle_s(self) -> float | None:
        return max(0.0, self.total_s - self.device_s) if self.device_s and self.total_s is not None else None

    @property
    def accelerator_idle_fraction(self) -> float | None:
        idle_s = self.accelerator_idle_s
        return idle_s / self.total_s if idle_s is not None and self.total_s else None

    @property
    def gpu_hours(self) -> float | None:
        return None if self.total_s is None else self.ranks * self.total_s / _HOUR_S

    @property
    def idle_gpu_hours(self) -> float | None:
        idle_s = self.accelerator_idle_s
        return None if idle_s is None else self.ranks * idle_s / _HOUR_S

    @property
    def idle_cost(self) -> float | None:
        hours = self.idle_gpu_hours
        return None if hours is None or self.gpu_price is None else hours * self.gpu_price


@dataclass(frozen=True)
class Assessment:
    figures: Figures
    diagnosis: Diagnosis
    # The few statements that answer the user's question, in the order in which they are read
    verdict: list[Finding]
    # Weightiest first
    findings: list[Finding] = field(default_factory=list)
    # Of a real run, if batches cost nothing. A scenario's is simulated, when it is asked for.
    max_speedup: float | None = None
    accumulate: int = 1  # batches from one optimizer step to the next
    has_reads: bool = True  # without any, the dataset's waiting is not called storage
    causes_s: dict[str, float] | None = None  # of the idle time, where the source tells them and its trace does not


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def figures_of(trace: Trace, totals: Totals) -> Figures:
    own = trace.rank(0)
    return Figures(
        kind=trace.kind,
        batches=round(totals.batches.sum()),
        epoch_s=[_known(epoch_s) for epoch_s in totals.epoch_s],
        stall_period=stall_period(own),
        shows_periods=shows_periods(own, int(own["worker"].max(initial=-1)) + 1),
        total_s=_known(totals.total_s),
        samples=_known(totals.samples.sum()),
        wait_s=_known(totals.wait_s.sum()),
        device_s=_known(totals.device_s.sum()),
        ranks=max(1, len(set(trace.batches["rank"].tolist()))),
    )


def speedup_without(wait_fraction: float | None) -> float | None:
    """How much faster a run is without that share of its time."""
    return 1 / (1 - wait_fraction) if wait_fraction is not None and wait_fraction < 1 else None
