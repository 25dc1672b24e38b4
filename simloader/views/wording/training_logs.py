"""The verdict on a log, its findings, and what a fit to it assumes."""

from simloader.advice.log_assessment import (
    Conclusion,
    EpochsStartSlowly,
    KernelsIdle,
    LinesSkipped,
    LogConclusion,
    LoggedWaits,
    LongLog,
    NotReplayed,
    OnlyMedians,
    OnlySampledSteps,
    OtherLoggedLoader,
    PartialLog,
    SlowRank,
    SlowSteps,
    TimestampsDisagree,
    UnexplainedTime,
    WaitsChange,
    WaitsWithoutStep,
)
from simloader.advice.log_fitting import AssumedSetting, AssumedWorkers, FittedToPart, StepFromLog, StepReplaced
from simloader.fit.from_log import AssumedBatchCost
from simloader.scenario.units import format_seconds, ordinal, plural
from simloader.views.wording.sentence import word
from simloader.views.wording.verdicts import ONE_PERCENT, percent, rhythm

_CONCLUSIONS = {
    Conclusion.SLOW_WITHOUT_WAITING: "This rank's loader does not explain its slow iterations; another rank's may.",
    Conclusion.ONLY_STARTUP: "The log shows nothing past start-up.",
    Conclusion.NO_WORKERS: "There are no workers, so loading never overlaps the step.",
    Conclusion.STOPS_WAITING: "It stops waiting later in the run.",
    Conclusion.CAUSE_UNKNOWN: "A log cannot tell whether workers, cores or storage fall short.",
    Conclusion.STARTUP_LIMITS: "Start-up is the limit: after each epoch's first batch, the loader keeps up.",
    Conclusion.KEEPS_UP: "Once started, this rank's loader keeps up.",
}
_WORTH_A_SECOND_FIGURE = 0.03  # the difference that start-up makes to the share of waiting


@word.register
def _not_replayed(finding: NotReplayed) -> str:
    return "A simulation does not reproduce this log's time, so no gain is promised."


@word.register
def _timestamps_disagree(finding: TimestampsDisagree) -> str:
    batches, clock_s, logged_s, _ = finding.clock
    seen = (
        f"By the timestamps an iteration takes {format_seconds(clock_s / batches)}, and by the logged figures "
        f"{format_seconds(logged_s / batches)}"
    )
    if logged_s > clock_s:
        return f"{seen}, so those figures cannot be trusted."
    return f"{seen}: {percent(1 - logged_s / clock_s)} of the time is unexplained, and what follows leaves it out."


@word.register
def _unexplained_time(finding: UnexplainedTime) -> str:
    batches, clock_s, logged_s, _ = finding.clock
    seen = f"{plural(batches, 'batch')} took {format_seconds(clock_s)} by the timestamps"
    if logged_s > clock_s:
        cause = "The printed batches may be the slow ones, or the" if finding.is_sampled else "The"
        return (
            f"{seen}, but their figures add up to {format_seconds(logged_s)}. {cause} figures may be sums, or in "
            "another unit: name that as in --wait-field data_time:ms."
        )
    cause = "stalls in the batches that are not printed" if finding.is_sampled else "waiting that the logger misses"
    return (
        f"{seen}, of which {format_seconds(clock_s - logged_s)} ({percent(1 - logged_s / clock_s)}) is unexplained. "
        f"That may be {cause}, or evaluation, checkpoints and restarts. So the loader may still be the cause: "
        "`simloader record -- python train.py` times every batch of a whole real run."
    )


@word.register
def _lines_skipped(finding: LinesSkipped) -> str:
    lines, first = finding.skipped
    example = "" if first is None else f" See line {first:,}."
    return (
        f"{plural(lines, 'line')} {'was' if lines == 1 else 'were'} skipped: a wait could not be read there, "
        f"or is no part of this loop.{example}"
    )


@word.register
def _only_medians(finding: OnlyMedians) -> str:
    return "The share of time spent waiting cannot be known: this log holds medians, which hide most stalls."


@word.register
def _only_sampled_steps(finding: OnlySampledSteps) -> str:
    share = f" ({percent(finding.wait_fraction)} of their time)" if finding.wait_fraction else ""
    return (
        "The share of time spent waiting cannot be known: stalls may fall between the printed steps. "
        f"Those wait {format_seconds(finding.mean_wait_s)}{share} on average."
    )


@word.register
def _waits_without_step(finding: WaitsWithoutStep) -> str:
    return (
        f"The loop waits {format_seconds(finding.wait_s)} for {plural(finding.batches, 'batch')}"
        f"{rhythm(finding.stall_period)}. Give the step time (--step-time) to learn what share of the time that is."
    )


@word.register
def _logged_waits(finding: LoggedWaits) -> str:
    share, steady = finding.wait_fraction, finding.steady_wait_fraction
    about = "about " if finding.is_estimate and ONE_PERCENT <= share <= 1 - ONE_PERCENT else ""
    later = ""
    if steady is not None and abs(steady - share) >= _WORTH_A_SECOND_FIGURE:
        later = f" ({percent(steady)} after start-up)"
    return f"The loop waits for data {about}{percent(share)} of the time{later}{rhythm(finding.stall_period)}."


@word.register
def _kernels_idle(finding: KernelsIdle) -> str:
    return (
        f"By its kernels, the accelerator idles {percent(finding.idle_fraction)} of the time, and "
        f"{percent(finding.lost_fraction)} of the time for lack of data{rhythm(finding.stall_period)}. "
        f"The loop waits {percent(finding.wait_fraction)} of the time."
    )


@word.register
def _log_conclusion(finding: LogConclusion) -> str:
    return _CONCLUSIONS[finding.conclusion]


@word.register
def _slow_rank(finding: SlowRank) -> str:
    return (
        f"Rank {finding.rank} waits {format_seconds(finding.wait_s)} a batch, and rank {finding.own_rank} "
        f"{format_seconds(finding.own_wait_s)}. Ranks synchronize at every step: look at that rank's node and its data."
    )


@word.register
def _slow_steps(finding: SlowSteps) -> str:
    slow_s, quick_s = finding.iterations
    seen = f"Iterations take {format_seconds(slow_s)} with almost no data time"
    if quick_s is not None:
        slow, quick = format_seconds(slow_s), format_seconds(quick_s)
        seen = f"Some iterations take {slow} beside their wait, where others take {quick}"
    return (
        f"{seen}. Unless the model, evaluation or checkpoints need that, this rank is waiting for another, whose "
        "loader may be the cause. Record all ranks to see."
    )


@word.register
def _waits_change(finding: WaitsChange) -> str:
    places = [] if finding.batch is None else [f"batch {finding.batch:,}"]
    if finding.epoch is not None:
        places.append(f"the {ordinal(finding.epoch)} epoch")
    cause = "A cache warming up would do that; a fresh node would be slow again."
    if finding.is_rising:
        cause = "A buffer that drains would do that, and so would data that outgrows a cache."
    return (
        f"After about {' of '.join(places)}, the mean wait goes from {format_seconds(finding.before_s)} to "
        f"{format_seconds(finding.after_s)} a batch. {cause}"
    )


@word.register
def _epochs_start_slowly(finding: EpochsStartSlowly) -> str:
    return "Every epoch begins with a wait. persistent_workers=True saves starting the workers again."


@word.register
def _other_logged_loader(finding: OtherLoggedLoader) -> str:
    seen = f"Another loader, for {finding.phase}, is waited for too"
    if finding.wait_s is None:
        return f"{seen}: {percent(finding.wait_fraction or 0.0)} of the time in its lines."
    return f"{seen}: {format_seconds(finding.wait_s)} in all."


@word.register
def _partial_log(finding: PartialLog) -> str:
    return (
        f"The lines cover {percent(finding.coverage)} of the batches, and the rest are taken to be alike. "
        f"Print every {finding.window} batches to cover all."
    )


@word.register
def _long_log(finding: LongLog) -> str:
    kept = plural(finding.kept_batches, "batch")
    return f"The totals cover the whole log. Single waits and the period are from its first {kept}."


@word.register
def _assumed_batch_cost(finding: AssumedBatchCost) -> str:
    shape = f"varying by {finding.spread:.0%}" if finding.spread else "the same for every batch"
    return (
        f"Fitted to a log, not measured. Assumed: a batch takes a worker {format_seconds(finding.batch_s)}, {shape}, "
        "all of it spent waiting. If cores or storage are the limit, more workers will gain less than this predicts, "
        "or nothing."
    )


@word.register
def _assumed_workers(finding: AssumedWorkers) -> str:
    return f"Assumed: {plural(finding.workers, 'worker')}, because stalls recur at that period."


@word.register
def _assumed_setting(finding: AssumedSetting) -> str:
    flag = f"--{finding.name.replace('_', '-')}"
    return f"Assumed: {finding.name} = {finding.value}. If you know it, give {flag} with the log."


@word.register
def _fitted_to_part(finding: FittedToPart) -> str:
    part = "later" if finding.is_later else "earlier"
    return f"The waits change within the run, and the scenario is fitted to the {part} part."


@word.register
def _step_replaced(finding: StepReplaced) -> str:
    return f"The given step time replaces the log's own, which is {format_seconds(finding.logged_step_s)}."


@word.register
def _step_from_log(finding: StepFromLog) -> str:
    return "The step is the logged time less the wait. An accelerator's real step may be longer."
