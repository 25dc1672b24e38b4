"""What else a job shows from outside, and why no batch comes."""

from collections.abc import Iterator
from statistics import fmean

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import percent
from simloader.advice.findings.memory_growth import Growth, steady_growth
from simloader.advice.findings.self_check import BusyMachine
from simloader.hangs.hang_report import name_workers
from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.findings import Finding, Note
from simloader.trace.watched import State, WatchedJob, WatchedRank

_STILL_SHARE = 0.6  # of the watch, at its end, without a batch
_LEAST_STILL_S = 2.5
_USUAL_GAPS = 5  # between the batches that did come
_AT_WORK = 0.05  # of the looks, in which a process that makes progress is on a core or queued for one
_IDLE_TURNS_PER_S = 2  # the timeouts of a worker that only waits wake it no more often
_LEAST_GROWTH_BYTES = 24e6
_LEAK_PACE = 0.4  # of the mean pace, in each third of the time
_LEAST_LEAK_S = 30.0  # less than this cannot tell a leak from a buffer that fills
_FOR_LINES = "For the lines of code, run it under simloader record --hang-after 20."


def memory_growth(job: WatchedJob) -> Growth | None:
    return steady_growth(job.memory, [look.private_bytes for look in job.memory], _LEAST_GROWTH_BYTES, _LEAK_PACE)


def is_stalled(rank: WatchedRank) -> bool:
    """No batch has come for most of the watch, and for far longer than between the earlier ones."""
    still_s, usage = rank.since_batch_s, rank.usage
    if still_s is None or not rank.workers:
        return False
    usual_s = (usage.span_s - still_s) / usage.batches if usage.batches else 0.0
    return not usage.batches or still_s > max(_STILL_SHARE * usage.span_s, _LEAST_STILL_S, _USUAL_GAPS * usual_s)


def _lately(states: list[State], *wanted: State) -> float:
    """The share of the last half of the looks."""
    return fmean(state in wanted for state in states[len(states) // 2 :])


def is_at_rest(rank: WatchedRank) -> bool:
    """Nothing in it computes, or wakes again and again as in a series of reads."""
    usage = rank.usage
    if any(_lately(lane.states, "computing") > _AT_WORK for lane in (rank.loop, *rank.workers)):
        return False
    most_turns = _IDLE_TURNS_PER_S * usage.span_s * (1 + len(rank.workers) + rank.resting_workers)
    is_quiet = usage.worker_turns + usage.loop_turns <= most_turns and usage.process_cpu_s < _AT_WORK * usage.span_s
    return is_quiet or usage.batches > 0  # Then the counters hold the time before the stall.


def why_no_batch(rank: WatchedRank) -> Finding:
    still = format_seconds(rank.since_batch_s or rank.usage.span_s)
    lanes = list(enumerate(rank.workers))
    reading, blocked, computing, stopped = (
        [number for number, lane in lanes if _lately(lane.states, state) > 1 / 2]
        for state in ("reading", "blocked", "computing", "stopped")
    )
    if stopped or _lately(rank.loop.states, "stopped") > 1 / 2:
        who = name_workers([] if _lately(rank.loop.states, "stopped") else stopped)
        return Note(f"The job stands still, because a signal or a debugger has stopped {who}.", code="hang")
    if not rank.workers:
        return Note(f"The process has slept for {still}, using no CPU. It hangs, or it has nothing to do.", code="hang")
    if not is_at_rest(rank):
        if _lately(rank.loop.states, "waiting") > 1 / 2:
            busy = f"{name_workers(computing)} computed" if computing else "the workers were at work"
            return Note(
                f"No batch came for {still}, while {busy}. Either a batch takes that long, or a worker is caught in "
                "a loop. Watch for longer to tell."
            )
        return Note(
            f"No batch came for {still}, while the job was busy: with one long step, validation or saving, or "
            "spinning as it waits for another rank. Watch for longer to tell."
        )
    if reading and not blocked:
        return Note(
            f"No batch came for {still}, and no data arrives for {name_workers(reading)}. That is a hang, unless "
            f"one read takes that long. {_FOR_LINES}",
            code="hang",
        )
    if blocked:
        return Note(
            f"No batch came for {still}, while {name_workers(blocked)} waited on a lock or in a sleep, using no CPU. "
            f"That is a hang, unless one batch takes that long. {_FOR_LINES}",
            code="hang",
        )
    where = "" if rank.wait_share is None else " The workers have nothing to do, so the cause is not in them."
    return Note(
        f"No batch came for {still}, and nothing in the job used any CPU. That is a hang, unless the loop sleeps "
        f"that long on purpose.{where} {_FOR_LINES}",
        code="hang",
    )


def _machine(job: WatchedJob) -> Iterator[Finding]:
    found = job.interference
    if found.is_crowded(job.host.cores):
        yield Note(
            f"Other programs keep {found.foreign_cores:.1f} of the job's {plural(found.usable_cores, 'core')} busy.",
            code=BusyMachine.CODE,
        )
    if found.is_stolen_from:
        yield Note(f"The hypervisor takes {found.stolen_share:.0%} of the cores' time.", code=BusyMachine.CODE)
    if found.is_throttled:
        yield BusyMachine(found._replace(foreign_cores=0.0, own_cores=0.0, stolen_share=0.0), job.host.cores)


def _memory(job: WatchedJob) -> Iterator[Finding]:
    growth, first, last = memory_growth(job), job.memory[0], job.memory[-1]
    if growth and last.moment_s - first.moment_s >= _LEAST_LEAK_S:
        left_s = max(0, job.host.memory_bytes - last.private_bytes) / growth.bytes_per_s
        yield Note(
            f"The job's memory has grown steadily, by {format_bytes(growth.grown_bytes)}. At that rate it reaches the "
            f"limit of {format_bytes(job.host.memory_bytes)} in {format_seconds(left_s)}.",
            code="memory-growth",
        )


def _ranks(job: WatchedJob) -> Iterator[Finding]:
    slowest = job.slowest
    least = min((rank.wait_share for rank in job.ranks if rank.wait_share is not None), default=0.0)
    if slowest.wait_share and slowest.wait_share > 2 * least + NOTICEABLE_WAIT and len(job.ranks) > 1:
        yield Note(
            f"Rank {slowest.rank} waits for data {percent(slowest.wait_share)} of the time, and another only "
            f"{percent(least)}. Ranks that train together go at the pace of the slowest.",
            code="slow-rank",
        )
    if slowest.resting_workers:
        yield Note(
            f"Left out: {plural(slowest.resting_workers, 'worker')} that began at another time and had little to do, "
            "as those of a validation loader."
        )


def find_in_watch(job: WatchedJob) -> list[Finding]:
    ended = [Note(f"The job ended after {format_seconds(job.span_s)} of watching.")] if job.has_ended else []
    return [*_ranks(job), *_memory(job), *_machine(job), *ended]
