"""The statements that a verdict is made of, and those that every run with a known wait begins with."""

from dataclasses import dataclass

from simloader.advice.diagnosis.assessment import Figures
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, NOTICEABLE_WAIT, Bottleneck, Evidence
from simloader.scenario.units import format_seconds, format_speedup, ordinal, plural
from simloader.trace.findings import Finding

STANDS_STILL = "Training stands still"

_LIMITS = {
    "workers": "There are too few workers: more would help.",
    "cpu": "The cores are the limit: less CPU work for each sample, or more cores, would help most.",
    "storage": "Storage is the limit: faster storage or a cache would help most.",
    "transfer": "Passing batches to the main process is the limit: fewer bytes or fewer tensors would help.",
    "sampler": "The sampler is the limit. It runs in the loop's own process, so no number of workers helps.",
    "stragglers": "A few slow batches hold up the rest: a larger prefetch_factor or in_order=False would help.",
    "startup": "Start-up is the limit: starting workers, and waiting for their first batches.",
}
_LIMIT_NAMES = {
    "workers": "the number of workers",
    "cpu": "the cores",
    "storage": "waiting for storage",
    "transfer": "passing batches to the main process",
    "sampler": "the sampler",
}
_SURPRISING_WAIT = 0.1  # beside "keeps up", this much needs its reason
_CLEAR_DIFFERENCE = 0.05  # between the accelerator's idle share and the loop's waiting
ONE_PERCENT = 0.01


@dataclass(frozen=True)
class WaitUnknown(Finding):
    @property
    def sentence(self) -> str:
        return "The share of time spent waiting for data cannot be known."


@dataclass(frozen=True)
class NoCosts(Finding):
    @property
    def sentence(self) -> str:
        return "Nothing here takes any time. Give a cost, such as a delay (--sample-time) or a step (--step-time)."


@dataclass(frozen=True)
class KeepsUp(Finding):
    wait_fraction: float
    has_faults: bool

    @property
    def sentence(self) -> str:
        advice = ", but see the findings" if self.has_faults else "; leave it alone"
        mostly = ", mostly for the first batch" if self.wait_fraction >= _SURPRISING_WAIT else ""
        return f"The loader keeps up{advice}. The loop waits {percent(self.wait_fraction)} of the time{mostly}."


@dataclass(frozen=True)
class Waits(Finding):
    wait_fraction: float
    stall_period: int | None
    has_step: bool
    # Another rank's wait was given first, so this one's must be named
    names_rank: bool

    @property
    def sentence(self) -> str:
        if not self.has_step:
            return f"With no training step, the loop only waits{rhythm(self.stall_period)}."
        loop = "On rank 0, the loop" if self.names_rank else "The loop"
        return f"{loop} waits for data {percent(self.wait_fraction)} of the time{rhythm(self.stall_period)}."


@dataclass(frozen=True)
class Idles(Finding):
    """In place of `Waits` and `KeepsUp`, where the accelerator's own time is known."""

    idle_fraction: float
    wait_fraction: float
    stall_period: int | None
    keeps_up: bool
    has_faults: bool
    is_step_host_timed: bool

    @property
    def sentence(self) -> str:
        idle, wait = self.idle_fraction, self.wait_fraction
        loss = f"{STANDS_STILL if self.is_step_host_timed else 'The accelerator idles'} {percent(idle)} of the time"
        remark = ""
        if wait - idle >= _CLEAR_DIFFERENCE:
            remark = (
                f" The loop waits for data {percent(wait)} of the time, but the accelerator has work queued meanwhile."
            )
        elif idle - wait >= _CLEAR_DIFFERENCE and not self.keeps_up:
            remark = f" Timing the DataLoader in your loop would show only {percent(wait)}."
        if not self.keeps_up:
            return f"{loss}{rhythm(self.stall_period)}.{remark}"
        advice = ", but see the findings" if self.has_faults else "; leave it alone"
        reason = ""
        if idle >= _SURPRISING_WAIT:
            reason = ", mostly before the first batch" if wait > idle / 2 else ", mostly for other reasons than loading"
        return f"The loader keeps up{advice}. {loss}{reason}.{remark}"


@dataclass(frozen=True)
class UpperBound(Finding):
    """The step ran on an accelerator whose clock was not read."""

    CODE = "upper-bound"
    device: str

    @property
    def sentence(self) -> str:
        return (
            f"Only the host's times were seen, not those of the {self.device.upper()} device. A wait costs nothing "
            "while the device has queued work, so the loss and every gain are upper bounds."
        )


@dataclass(frozen=True)
class LossIsUpperBound(Finding):
    @property
    def sentence(self) -> str:
        return "That loss is an upper bound, as the device's own times were not seen."


@dataclass(frozen=True)
class Limit(Finding):
    bottleneck: Bottleneck

    @property
    def sentence(self) -> str:
        return _LIMITS[self.bottleneck]


@dataclass(frozen=True)
class TwoLimits(Finding):
    """In place of `Limit`, where neither is worth relieving alone. `gain` is the share of time that both save."""

    first: Bottleneck
    second: Bottleneck
    gain: float

    @property
    def sentence(self) -> str:
        return (
            f"Two limits meet: {_LIMIT_NAMES[self.first]} and {_LIMIT_NAMES[self.second]}. Relieving one alone "
            f"gains little; making both twice as fast saves {percent(self.gain)} of the time."
        )


@dataclass(frozen=True)
class WaitsWithoutReads(Finding):
    """In place of `Limit`, where the bottleneck is waiting that no read explains."""

    @property
    def sentence(self) -> str:
        return "Waiting in the dataset is the limit. No file was read, so look for a network call, a lock or a sleep."


@dataclass(frozen=True)
class TooFewShards(Finding):
    """In place of `Limit`, where more workers would have nothing to read."""

    busy: int
    workers: int

    @property
    def sentence(self) -> str:
        shards = plural(self.busy, "shard")
        if self.busy < self.workers:
            shards += f" for {self.workers} workers"
        return f"The data has only {shards}, so more workers cannot help. Split it into more shards."


@dataclass(frozen=True)
class RestartsAreLimit(Finding):
    """In place of `Limit`."""

    speedup: float | None

    @property
    def sentence(self) -> str:
        gain = "" if self.speedup is None else f": that is predicted to be {format_speedup(self.speedup)}"
        return f"The program makes a new iterator for every batch. Keep one{gain}."


@dataclass(frozen=True)
class RanksStuck(Finding):
    @property
    def sentence(self) -> str:
        return "Training stood still: one rank ran out of batches while another went on, and waited for it."


@dataclass(frozen=True)
class MoreWorkersIfSpare(Finding):
    """In place of `Limit`, for a scenario that does not know what its workers contend for."""

    @property
    def sentence(self) -> str:
        return (
            "There are too few workers: more would help, unless the cores or the storage are full, which is not known."
        )


@dataclass(frozen=True)
class LoopLoadsAlone(Finding):
    """With no workers, the loop's own CPU work is the limit, and further cores would stand idle."""

    @property
    def sentence(self) -> str:
        return "Loading in the main process is the limit: less CPU work for each sample would help."


@dataclass(frozen=True)
class MoreWorkersFutile(Finding):
    @property
    def sentence(self) -> str:
        return "More workers would not."


@dataclass(frozen=True)
class StorageMayBeSaturated(Finding):
    has_reads: bool

    @property
    def sentence(self) -> str:
        if not self.has_reads:
            return (
                "If what they wait for is already saturated, more workers will not help. `simloader calibrate` tests "
                "that."
            )
        return "If the storage is already saturated, more workers will not help. `simloader calibrate` tests that."


@dataclass(frozen=True)
class WouldFail(Finding):
    @property
    def sentence(self) -> str:
        return "This run would fail, as noted below. The rest assumes that it does not."


@dataclass(frozen=True)
class Hung(Finding):
    batches: int

    @property
    def sentence(self) -> str:
        return f"The loader hung after {plural(self.batches, 'batch')}. The findings say where."


@dataclass(frozen=True)
class Failed(Finding):
    batches: int

    @property
    def sentence(self) -> str:
        return f"The loader failed after {plural(self.batches, 'batch')}. The findings say why."


@dataclass(frozen=True)
class RankHoldsUpOthers(Finding):
    rank: int
    wait_fraction: float | None = None

    @property
    def sentence(self) -> str:
        waits = "more" if self.wait_fraction is None else f"for data {percent(self.wait_fraction)} of the time"
        return f"Rank {self.rank} waits {waits}, and holds up the others."


@dataclass(frozen=True)
class UnrecordedRanks(Finding):
    ranks: int

    @property
    def sentence(self) -> str:
        return f"{plural(self.ranks, 'other rank')} went unrecorded, and may hold up each step."


@dataclass(frozen=True)
class LoopUnseen(Finding):
    """Behind a prefetch thread."""

    @property
    def sentence(self) -> str:
        return (
            "A prefetch thread takes this loader's batches, and the loop's own wait cannot be seen, so there is no "
            "verdict. To get one, record a run that iterates the DataLoader directly."
        )


@dataclass(frozen=True)
class InsideUnseen(Finding):
    feed: str

    @property
    def sentence(self) -> str:
        return f"simloader can time this {self.feed} loader, but cannot see what its time goes to."


@dataclass(frozen=True)
class PastWarmUp(Finding):
    warm_up_s: float
    wait_fraction: float

    @property
    def sentence(self) -> str:
        return (
            f"Once the first steps have warmed up, which takes {format_seconds(self.warm_up_s)}, it is "
            f"{percent(self.wait_fraction)}."
        )


def percent(share: float) -> str:
    if share < ONE_PERCENT:
        return "under 1%"
    return "over 99%" if 1 - ONE_PERCENT < share < 1 else f"{share:.0%}"


def rhythm(stall_period: int | None) -> str:
    return f", stalling at every {ordinal(stall_period)} batch" if stall_period else ""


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
