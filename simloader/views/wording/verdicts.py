"""The sentences of a verdict."""

from simloader.advice.verdict import (
    Failed,
    Hung,
    Idles,
    InsideUnseen,
    KeepsUp,
    Limit,
    LoopLoadsAlone,
    LoopUnseen,
    LossIsUpperBound,
    MoreWorkersFutile,
    MoreWorkersIfSpare,
    NoCosts,
    PastWarmUp,
    RankHoldsUpOthers,
    RanksStuck,
    RestartsAreLimit,
    StorageMayBeSaturated,
    TooFewShards,
    TwoLimits,
    UnrecordedRanks,
    UpperBound,
    Waits,
    WaitsWithoutReads,
    WaitUnknown,
    WouldFail,
)
from simloader.advice.whole_run import WholeRun
from simloader.scenario.units import format_seconds, format_speedup, ordinal, plural
from simloader.views.text import STANDS_STILL
from simloader.views.wording.sentence import word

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


def percent(share: float) -> str:
    if share < ONE_PERCENT:
        return "under 1%"
    return "over 99%" if 1 - ONE_PERCENT < share < 1 else f"{share:.0%}"


def rhythm(stall_period: int | None) -> str:
    return f", stalling at every {ordinal(stall_period)} batch" if stall_period else ""


@word.register
def _wait_unknown(finding: WaitUnknown) -> str:
    return "The share of time spent waiting for data cannot be known."


@word.register
def _no_costs(finding: NoCosts) -> str:
    return "Nothing here takes any time. Give a cost, such as a delay (--sample-time) or a step (--step-time)."


@word.register
def _keeps_up(finding: KeepsUp) -> str:
    advice = ", but see the findings" if finding.has_faults else "; leave it alone"
    mostly = ", mostly for the first batch" if finding.wait_fraction >= _SURPRISING_WAIT else ""
    return f"The loader keeps up{advice}. The loop waits {percent(finding.wait_fraction)} of the time{mostly}."


@word.register
def _waits(finding: Waits) -> str:
    if not finding.has_step:
        return f"With no training step, the loop only waits{rhythm(finding.stall_period)}."
    loop = "On rank 0, the loop" if finding.names_rank else "The loop"
    return f"{loop} waits for data {percent(finding.wait_fraction)} of the time{rhythm(finding.stall_period)}."


@word.register
def _idles(finding: Idles) -> str:
    idle, wait = finding.idle_fraction, finding.wait_fraction
    loss = f"{STANDS_STILL if finding.is_step_host_timed else 'The accelerator idles'} {percent(idle)} of the time"
    remark = ""
    if wait - idle >= _CLEAR_DIFFERENCE:
        remark = f" The loop waits for data {percent(wait)} of the time, but the accelerator has work queued meanwhile."
    elif idle - wait >= _CLEAR_DIFFERENCE and not finding.keeps_up:
        remark = f" Timing the DataLoader in your loop would show only {percent(wait)}."
    if not finding.keeps_up:
        return f"{loss}{rhythm(finding.stall_period)}.{remark}"
    advice = ", but see the findings" if finding.has_faults else "; leave it alone"
    reason = ""
    if idle >= _SURPRISING_WAIT:
        reason = ", mostly before the first batch" if wait > idle / 2 else ", mostly for other reasons than loading"
    return f"The loader keeps up{advice}. {loss}{reason}.{remark}"


@word.register
def _upper_bound(finding: UpperBound) -> str:
    return (
        f"Only the host's times were seen, not those of the {finding.device.upper()} device. A wait costs nothing "
        "while the device has queued work, so the loss and every gain are upper bounds."
    )


@word.register
def _loss_is_upper_bound(finding: LossIsUpperBound) -> str:
    return "That loss is an upper bound, as the device's own times were not seen."


@word.register
def _limit(finding: Limit) -> str:
    return _LIMITS[finding.bottleneck]


@word.register
def _two_limits(finding: TwoLimits) -> str:
    return (
        f"Two limits meet: {_LIMIT_NAMES[finding.first]} and {_LIMIT_NAMES[finding.second]}. Relieving one alone "
        f"gains little; making both twice as fast saves {percent(finding.gain)} of the time."
    )


@word.register
def _waits_without_reads(finding: WaitsWithoutReads) -> str:
    return "Waiting in the dataset is the limit. No file was read, so look for a network call, a lock or a sleep."


@word.register
def _too_few_shards(finding: TooFewShards) -> str:
    shards = plural(finding.busy, "shard")
    if finding.busy < finding.workers:
        shards += f" for {finding.workers} workers"
    return f"The data has only {shards}, so more workers cannot help. Split it into more shards."


@word.register
def _restarts_are_limit(finding: RestartsAreLimit) -> str:
    gain = "" if finding.speedup is None else f": that is predicted to be {format_speedup(finding.speedup)}"
    return f"The program makes a new iterator for every batch. Keep one{gain}."


@word.register
def _ranks_stuck(finding: RanksStuck) -> str:
    return "Training stood still: one rank ran out of batches while another went on, and waited for it."


@word.register
def _more_workers_if_spare(finding: MoreWorkersIfSpare) -> str:
    return "There are too few workers: more would help, unless the cores or the storage are full, which is not known."


@word.register
def _loop_loads_alone(finding: LoopLoadsAlone) -> str:
    return "Loading in the main process is the limit: less CPU work for each sample would help."


@word.register
def _more_workers_futile(finding: MoreWorkersFutile) -> str:
    return "More workers would not."


@word.register
def _storage_may_be_saturated(finding: StorageMayBeSaturated) -> str:
    if not finding.has_reads:
        return (
            "If what they wait for is already saturated, more workers will not help. `simloader calibrate` tests that."
        )
    return "If the storage is already saturated, more workers will not help. `simloader calibrate` tests that."


@word.register
def _would_fail(finding: WouldFail) -> str:
    return "This run would fail, as noted below. The rest assumes that it does not."


@word.register
def _hung(finding: Hung) -> str:
    return f"The loader hung after {plural(finding.batches, 'batch')}. The findings say where."


@word.register
def _failed(finding: Failed) -> str:
    return f"The loader failed after {plural(finding.batches, 'batch')}. The findings say why."


@word.register
def _rank_holds_up_others(finding: RankHoldsUpOthers) -> str:
    waits = "more" if finding.wait_fraction is None else f"for data {percent(finding.wait_fraction)} of the time"
    return f"Rank {finding.rank} waits {waits}, and holds up the others."


@word.register
def _unrecorded_ranks(finding: UnrecordedRanks) -> str:
    return f"{plural(finding.ranks, 'other rank')} went unrecorded, and may hold up each step."


@word.register
def _loop_unseen(finding: LoopUnseen) -> str:
    return (
        "A prefetch thread takes this loader's batches, and the loop's own wait cannot be seen, so there is no "
        "verdict. To get one, record a run that iterates the DataLoader directly."
    )


@word.register
def _inside_unseen(finding: InsideUnseen) -> str:
    return f"The inside of a {finding.family} loader is not seen, so simloader cannot say what its time goes to."


@word.register
def _past_warm_up(finding: PastWarmUp) -> str:
    return (
        f"Once the first steps have warmed up, which takes {format_seconds(finding.warm_up_s)}, it is "
        f"{percent(finding.wait_fraction)}."
    )


@word.register
def _whole_run(finding: WholeRun) -> str:
    other = finding.others[0]
    role = "training" if other.is_training else "validation"
    loss = (
        "Over the whole run, data keeps the accelerator idle"
        if finding.is_on_device
        else "The whole run waits for data"
    )
    return (
        f"{loss} {percent(finding.wait_s / finding.total_s)} of the time. Loader {other.number} "
        f"({other.dataset}, {role}) accounts for {format_seconds(other.wait_s)} of those "
        f"{format_seconds(finding.wait_s)}; --loader {other.number} explains it. The rest is about the loader shown."
    )
