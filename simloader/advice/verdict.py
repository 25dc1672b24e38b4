"""The statements that a verdict is made of, and those that every run with a known wait begins with."""

from dataclasses import dataclass

from simloader.advice.assessment import Figures
from simloader.advice.bottleneck import NOTICEABLE_GAIN, NOTICEABLE_WAIT, Bottleneck, Evidence
from simloader.trace.findings import Finding


@dataclass(frozen=True)
class WaitUnknown(Finding):
    pass


@dataclass(frozen=True)
class NoCosts(Finding):
    pass


@dataclass(frozen=True)
class KeepsUp(Finding):
    wait_fraction: float
    has_faults: bool


@dataclass(frozen=True)
class Waits(Finding):
    wait_fraction: float
    stall_period: int | None
    has_step: bool
    # Another rank's wait was given first, so this one's must be named
    names_rank: bool


@dataclass(frozen=True)
class Idles(Finding):
    """In place of `Waits` and `KeepsUp`, where the accelerator's own time is known."""

    idle_fraction: float
    wait_fraction: float
    stall_period: int | None
    keeps_up: bool
    has_faults: bool
    is_step_host_timed: bool


@dataclass(frozen=True)
class UpperBound(Finding):
    """The step ran on an accelerator whose clock was not read."""

    CODE = "upper-bound"
    device: str


@dataclass(frozen=True)
class LossIsUpperBound(Finding):
    pass


@dataclass(frozen=True)
class Limit(Finding):
    bottleneck: Bottleneck


@dataclass(frozen=True)
class TwoLimits(Finding):
    """In place of `Limit`, where neither is worth relieving alone. `gain` is the share of time that both save."""

    first: Bottleneck
    second: Bottleneck
    gain: float


@dataclass(frozen=True)
class WaitsWithoutReads(Finding):
    """In place of `Limit`, where the bottleneck is waiting that no read explains."""


@dataclass(frozen=True)
class TooFewShards(Finding):
    """In place of `Limit`, where more workers would have nothing to read."""

    busy: int
    workers: int


@dataclass(frozen=True)
class RestartsAreLimit(Finding):
    """In place of `Limit`."""

    speedup: float | None


@dataclass(frozen=True)
class RanksStuck(Finding):
    pass


@dataclass(frozen=True)
class MoreWorkersIfSpare(Finding):
    """In place of `Limit`, for a scenario that does not know what its workers contend for."""


@dataclass(frozen=True)
class LoopLoadsAlone(Finding):
    """With no workers, the loop's own CPU work is the limit, and further cores would stand idle."""


@dataclass(frozen=True)
class MoreWorkersFutile(Finding):
    pass


@dataclass(frozen=True)
class StorageMayBeSaturated(Finding):
    has_reads: bool


@dataclass(frozen=True)
class WouldFail(Finding):
    pass


@dataclass(frozen=True)
class Hung(Finding):
    batches: int


@dataclass(frozen=True)
class Failed(Finding):
    batches: int


@dataclass(frozen=True)
class RankHoldsUpOthers(Finding):
    rank: int
    wait_fraction: float | None = None


@dataclass(frozen=True)
class UnrecordedRanks(Finding):
    ranks: int


@dataclass(frozen=True)
class LoopUnseen(Finding):
    """Behind a prefetch thread."""


@dataclass(frozen=True)
class InsideUnseen(Finding):
    family: str


@dataclass(frozen=True)
class PastWarmUp(Finding):
    warm_up_s: float
    wait_fraction: float


def past_warm_up(figures: Figures, steady: Evidence, warm_up_s: float) -> PastWarmUp | None:
    """The steady share of waiting, where the warm-up hides it in the whole run's."""
    share = steady.steady_wait_share or 0.0
    whole_share = figures.accelerator_idle_fraction if figures.device_s else figures.wait_fraction
    is_long = warm_up_s > NOTICEABLE_WAIT * (figures.total_s or 0.0)
    return PastWarmUp(warm_up_s, share) if is_long and share > (whole_share or 0) + NOTICEABLE_GAIN else None


def upper_bound(bottleneck: Bottleneck, findings: list[Finding]) -> list[Finding]:
    is_untimed = any(isinstance(finding, UpperBound) for finding in findings)
    return [LossIsUpperBound()] if is_untimed and bottleneck != "trainer" else []


def verdict_of(
    figures: Figures,
    bottleneck: Bottleneck,
    *,
    has_step: bool = True,
    has_faults: bool = False,
    names_rank: bool = False,
    knows_limits: bool = True,
    steady: PastWarmUp | None = None,
    has_reads: bool = True,
    limit: Finding | None = None,
) -> list[Finding]:
    """`limit` says more than the bottleneck's name, and takes its place."""
    if figures.wait_fraction is None:
        return [WaitUnknown()]
    if not figures.total_s:
        return [NoCosts()]
    keeps_up, period = bottleneck == "trainer" and has_step, figures.stall_period
    waits: list[Finding] = [Waits(figures.wait_fraction, period, has_step, names_rank)]
    if (idle_fraction := figures.accelerator_idle_fraction) is not None:
        waits = [Idles(idle_fraction, figures.wait_fraction, period, keeps_up, has_faults, figures.is_step_host_timed)]
    elif keeps_up:
        waits = [KeepsUp(figures.wait_fraction, has_faults)]
    if keeps_up:
        return waits
    if steady and has_step:
        waits.append(steady)
    if limit is not None and bottleneck != "trainer":
        return [*waits, limit]
    if bottleneck in ("trainer", "unknown"):
        return waits
    if bottleneck == "storage" and not has_reads:
        return [*waits, WaitsWithoutReads()]
    return [*waits, MoreWorkersIfSpare() if bottleneck == "workers" and not knows_limits else Limit(bottleneck)]
