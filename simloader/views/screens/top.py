"""A running job: the answer, a lane for each loop and worker, and what the job uses."""

import shlex
from typing import NamedTuple

from simloader.advice.findings.in_watch import memory_growth
from simloader.masking import mask_command
from simloader.scenario.units import format_bytes, format_rate, format_seconds, plural
from simloader.trace.summary import Record, Summary
from simloader.trace.watched import Lane, State, WatchedJob, WatchedRank
from simloader.views.layout.blocks import Block, Findings, KeyFigures, Layout, Paragraph, Table, Title, Verdict
from simloader.views.text import KeyFigure

_CELLS = 30
_OTHER_ROWS = 17  # that a job takes beside its lanes, in 80 columns
_MOST_COMMAND_CHARACTERS = 160
_LEAST_SHARE = 0.005  # less would print as 0%
_MOST_SHARES = 2  # beside a lane
_LEAST_READ_BYTES_PER_S = 1e3
_MARKS: dict[State, str] = {
    "computing": "█",
    "reading": "▒",
    "waiting": "░",
    "blocked": "=",
    "idle": "·",
    "asleep": "?",
    "stopped": "x",
    "absent": " ",
}
_MEANINGS: dict[State, str] = {"waiting": "waiting for data", "blocked": "blocked (a lock or a sleep)"}


def _shares(lane: Lane) -> Record:
    return Record({state: round(share, 4) for state, share in lane.shares.items() if share})


def _rank_record(rank: WatchedRank) -> Record:
    return Record(
        rank=rank.rank,
        pid=rank.loop.pid,
        wait_fraction=rank.wait_share,
        workers=[Record(pid=lane.pid, shares=_shares(lane)) for lane in rank.workers],
    )


def seen_from_outside(job: WatchedJob) -> Record:
    """The JSON keys that `top` has beside a summary's."""
    steady, growth = job.slowest.steady_usage, memory_growth(job)
    has_counters = job.slowest.since_batch_s is not None

    def rate(name: str) -> float | None:
        return sum(getattr(rank.usage, name) / rank.usage.span_s for rank in job.ranks) if has_counters else None

    return Record(
        pid=job.pid,
        command=mask_command(job.command),
        num_workers=len(job.slowest.workers),
        ranks=list(map(_rank_record, job.ranks)),
        batches_per_s=steady.batches / steady.span_s if steady.span_s else None,
        cores=job.host.cores,
        cores_used=job.interference.own_cores,
        read_bytes_per_s=rate("read_bytes"),
        disk_bytes_per_s=rate("disk_bytes"),
        memory_bytes=job.memory[-1].private_bytes,
        memory_limit_bytes=job.host.memory_bytes,
        memory_growth_bytes_per_s=growth.bytes_per_s if growth else None,
        gpus=[
            Record(index=gpu.number, busy_fraction=gpu.busy_share, memory_bytes=gpu.memory_bytes, is_own=gpu.is_jobs)
            for gpu in job.gpus
        ],
    )


def _cells(lane: Lane) -> list[State]:
    """Each is one look. The commonest state of several would hide every short one."""
    return [lane.states[(len(lane.states) - 1) * cell // (_CELLS - 1)] for cell in range(_CELLS)]


def _row(label: str, lane: Lane) -> tuple[str, str, str]:
    # A loop's waiting is always given.
    states = sorted(lane.shares, key=lambda state: (state != "waiting", -lane.shares[state]))[:_MOST_SHARES]
    shown = [state for state in states if lane.shares[state] >= _LEAST_SHARE or state == "waiting"]
    shares = ", ".join(f"{state} {lane.shares[state]:.0%}" for state in shown)
    return label, "".join(_MARKS[state] for state in _cells(lane)), shares or "ended"


def _lanes(job: WatchedJob, most_rows: int | None) -> tuple[Table, Paragraph]:
    """Where rows are short, every loop has one, and the slowest rank's workers get the rest."""
    is_short = most_rows is not None and sum(1 + len(rank.workers) for rank in job.ranks) > most_rows
    rows, marked = [], set()
    for rank in job.ranks:
        workers = rank.workers
        if is_short and most_rows is not None:
            workers = workers[: max(1, most_rows - len(job.ranks) - 1)] if rank is job.slowest else []
        rows.append(_row(f"rank {rank.rank}" if len(job.ranks) > 1 else "loop", rank.loop))
        rows += [_row(f"  worker {number}", lane) for number, lane in enumerate(workers)]
        if workers and len(workers) < len(rank.workers):
            rows.append((f"  {len(rank.workers) - len(workers)} more", "", ""))
        marked |= {state for lane in (rank.loop, *workers) for state in _cells(lane)}
    legend = [f"{mark} {_MEANINGS.get(state, state)}" for state, mark in _MARKS.items() if state in marked - {"absent"}]
    return Table(rows, ("", f"The last {format_seconds(job.span_s)}", "")), Paragraph("   ".join(legend))


def _use(job: WatchedJob, seen: Record) -> KeyFigures:
    figures = {}
    if seen.batches_per_s is not None:
        figures["Batches"] = KeyFigure(f"{format_rate(seen.batches_per_s)} a second")
    others = job.interference.foreign_cores
    figures["Cores"] = KeyFigure(
        f"{seen.cores_used:.1f} of {seen.cores:g}", f"other programs use {others:.1f}" if others >= 0.2 else ""
    )
    if (seen.read_bytes_per_s or 0) + (seen.disk_bytes_per_s or 0) >= _LEAST_READ_BYTES_PER_S:
        from_disk = f"{format_bytes(seen.disk_bytes_per_s)}/s from a disk"
        figures["File reads"] = KeyFigure(f"{format_bytes(seen.read_bytes_per_s)}/s", from_disk)
    growth = seen.memory_growth_bytes_per_s
    figures["Memory"] = KeyFigure(
        f"{format_bytes(seen.memory_bytes)} of {format_bytes(seen.memory_limit_bytes)}",
        f"growing by {format_bytes(growth)}/s" if growth else "",
    )
    for gpu in job.gpus:
        busy = "use not known" if gpu.busy_share is None else f"busy {gpu.busy_share:.0%}"
        figures[f"GPU {gpu.number}"] = KeyFigure(
            f"{busy}, {format_bytes(gpu.memory_bytes)}", "" if gpu.is_jobs else "not known to be this job's alone"
        )
    return KeyFigures(figures)


def top_layout(job: WatchedJob, summary: Summary | None, most_rows: int | None = None) -> Layout:
    """There is no summary in the first seconds of a live screen."""
    command = shlex.join(mask_command(job.command))
    if len(command) > _MOST_COMMAND_CHARACTERS:
        command = command[: _MOST_COMMAND_CHARACTERS - 3] + "..."
    ranks = f", {plural(len(job.ranks), 'rank')}" if len(job.ranks) > 1 else ""
    return Layout.of(
        Title(f"Process {job.pid}{ranks}", command),
        Verdict(summary.verdict) if summary else Paragraph("Watching..."),
        *_lanes(job, most_rows),
        _use(job, seen_from_outside(job)),
        Findings([each for each in summary.findings if each.message not in summary.verdict] if summary else []),
    )


class LiveJob(NamedTuple):
    job: WatchedJob
    summary: Summary | None
    age_s: float = 0.0  # of the summary


def live_layout(jobs: list[LiveJob], rows: int) -> Layout:
    """For a terminal of so many rows."""
    blocks: list[Block] = []
    for job, summary, age_s in jobs:
        for block in top_layout(job, summary, rows // len(jobs) - _OTHER_ROWS - len(job.gpus)):
            is_old = isinstance(block, Verdict) and age_s > job.span_s
            blocks += [block, Paragraph(f"That was {format_seconds(round(age_s))} ago.")] if is_old else [block]
    return Layout.of(*blocks)
