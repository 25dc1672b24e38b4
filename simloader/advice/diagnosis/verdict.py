"""The statements that every verdict begins with: how much time is lost, and what the limit is."""

from dataclasses import dataclass

from simloader.advice.diagnosis.assessment import Figures
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN, NOTICEABLE_WAIT, Bottleneck, Evidence
from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.trace.findings import Finding, Note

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
_NO_WORKERS = "The loader has no workers: some would help."
_WAITS_WITHOUT_READS = (
    "Waiting in the dataset is the limit. No file was read, so look for a network call, a lock or a sleep."
)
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
class MoreWorkersIfSpare(Finding):
    """For a scenario that does not know what its workers contend for."""

    @property
    def sentence(self) -> str:
        return (
            "There are too few workers: more would help, unless the cores or the storage are full, which is not known."
        )


class Unfinished(Note):
    """The whole verdict on a run that hung or failed."""


def percent(share: float) -> str:
    if share < ONE_PERCENT:
        return "under 1%"
    return "over 99%" if 1 - ONE_PERCENT < share < 1 else f"{share:.0%}"


def rhythm(stall_period: int | None) -> str:
    return f", stalling at every {ordinal(stall_period)} batch" if stall_period else ""


def past_warm_up(figures: Figures, steady: Evidence, warm_up_s: float) -> Finding | None:
    """The steady share of waiting, where the warm-up hides it in the whole run's."""
    share = steady.steady_wait_share or 0.0
    whole_share = figures.accelerator_idle_fraction if figures.device_s else figures.wait_fraction
    is_long = warm_up_s > NOTICEABLE_WAIT * (figures.total_s or 0.0)
    if not is_long or share <= (whole_share or 0) + NOTICEABLE_GAIN:
        return None
    return Note(
        f"Once the first steps have warmed up, which takes {format_seconds(warm_up_s)}, it is {percent(share)}."
    )


def upper_bound(bottleneck: Bottleneck, findings: list[Finding]) -> list[Finding]:
    if bottleneck == "trainer" or not any(isinstance(finding, UpperBound) for finding in findings):
        return []
    return [Note("That loss is an upper bound, as the device's own times were not seen.")]


def _idling(idle: float, wait: float, period: int | None, keeps_up: bool, is_step_host_timed: bool) -> str:
    """Where the accelerator's own time is known. `idle` and `wait` are shares of the run's time."""
    loss = f"{STANDS_STILL if is_step_host_timed else 'The accelerator idles'} {percent(idle)} of the time"
    remark = ""
    if wait - idle >= _CLEAR_DIFFERENCE:
        remark = f" The loop waits for data {percent(wait)} of the time, but the accelerator has work queued meanwhile."
    elif idle - wait >= _CLEAR_DIFFERENCE and not keeps_up:
        remark = f" Timing the DataLoader in your loop would show only {percent(wait)}."
    if not keeps_up:
        return f"{loss}{rhythm(period)}.{remark}"
    reason = ""
    if idle >= _SURPRISING_WAIT:
        reason = ", mostly before the first batch" if wait > idle / 2 else ", mostly for other reasons than loading"
    return f"{loss}{reason}.{remark}"


def verdict_of(
    figures: Figures,
    bottleneck: Bottleneck,
    *,
    has_step: bool = True,
    has_faults: bool = False,
    names_rank: bool = False,
    knows_limits: bool = True,
    steady: Finding | None = None,
    has_reads: bool = True,
    has_workers: bool = True,
    limit: Finding | None = None,
) -> list[Finding]:
    """`limit` says more than the bottleneck's name, and takes its place."""
    if figures.wait_fraction is None:
        return [Note("The share of time spent waiting for data cannot be known.")]
    if not figures.total_s:
        return [
            Note("Nothing here takes any time. Give a cost, such as a delay (--sample-time) or a step (--step-time).")
        ]
    keeps_up, period = bottleneck == "trainer" and has_step, figures.stall_period
    wait, idle = figures.wait_fraction, figures.accelerator_idle_fraction
    if idle is not None:
        loss = _idling(idle, wait, period, keeps_up, figures.is_step_host_timed)
    elif keeps_up:
        mostly = ", mostly for the first batch" if wait >= _SURPRISING_WAIT else ""
        loss = f"The loop waits {percent(wait)} of the time{mostly}."
    elif has_step:
        loop = "On rank 0, the loop" if names_rank else "The loop"
        loss = f"{loop} waits for data {percent(wait)} of the time{rhythm(period)}."
    else:
        loss = f"With no training step, the loop only waits{rhythm(period)}."
    if keeps_up:
        advice = ", but see the findings" if has_faults else ""
        return [Note(f"The loader keeps up{advice}. {loss}")]
    waits: list[Finding] = [Note(loss)]
    if steady and has_step:
        waits.append(steady)
    if limit is not None and bottleneck != "trainer":
        return [*waits, limit]
    if bottleneck in ("trainer", "unknown"):
        return waits
    if bottleneck == "storage" and not has_reads:
        return [*waits, Note(_WAITS_WITHOUT_READS)]
    if bottleneck == "workers" and not knows_limits:
        return [*waits, MoreWorkersIfSpare()]
    return [*waits, Note(_NO_WORKERS if bottleneck == "workers" and not has_workers else _LIMITS[bottleneck])]


def too_few_shards(busy: int, workers: int) -> Finding:
    """Where more workers would have nothing to read."""
    shards = plural(busy, "shard")
    if busy < workers:
        shards += f" for {workers} workers"
    return Note(f"The data has only {shards}, so more workers cannot help. Split it into more shards.")


def two_limits(first: Bottleneck, second: Bottleneck, gain: float) -> Finding:
    """Where neither is worth relieving alone. `gain` is the share of time that both save."""
    return Note(
        f"Two limits meet: {_LIMIT_NAMES[first]} and {_LIMIT_NAMES[second]}. Relieving one alone "
        f"gains little; making both twice as fast saves {percent(gain)} of the time."
    )
