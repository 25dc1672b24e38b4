"""The sampled times of a recorded loader's fetches, by stage."""

from collections import defaultdict
from typing import NamedTuple

from simloader.trace import rows
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import FetchRow, StackRow

GARBAGE_STACK = StackRow(-1, "garbage", rows.GARBAGE, "garbage collection")
UNPLACED_STACK = StackRow(-2, "", rows.UNPLACED, "")


class Sampled(NamedTuple):
    stack: StackRow
    cpu_s: float
    wait_s: float


def sampled_in(rank: RecordedRank, fetch: FetchRow) -> list[Sampled]:
    """Where nothing was sampled in the whole loader, only the collector's part is known."""
    found = [Sampled(GARBAGE_STACK, min(fetch.gc_s, fetch.cpu_s), 0.0)]
    if not rank.stacks:
        return [*found, Sampled(UNPLACED_STACK, fetch.cpu_s - found[0].cpu_s, fetch.wait_s)]
    found[0] = found[0]._replace(cpu_s=fetch.gc_s)
    return found + [
        Sampled(rank.stacks.get(number, UNPLACED_STACK), max(0.0, cpu_s), max(0.0, wait_s))
        for number, cpu_s, wait_s in fetch.stacks
    ]


def times_by_stage_s(rank: RecordedRank, fetch: FetchRow) -> dict[str, float]:
    times_s: dict[str, float] = defaultdict(float)
    for stack, cpu_s, wait_s in sampled_in(rank, fetch):
        times_s[stack.stage] += cpu_s + wait_s
    return times_s


def sampled_rank(rank: RecordedRank) -> RecordedRank:
    """The probe's pass that sampled stages, or else the loader itself."""
    return next(iter(rank.passes_for(rows.STAGES)), rank)


def steady_fetches(rank: RecordedRank) -> list[FetchRow]:
    """A worker's first fetch also warms it up, and is left out if there are enough others. A stream's is a refill."""
    fetches = rank.fetches
    later = [fetch for fetch in fetches if fetch.number]
    return later if 2 * len(later) >= len(fetches) and not rank.row.is_iterable else fetches


def garbage_share(rank: RecordedRank) -> float:
    """Of loading. A collection in a new worker's first fetch is no part of it."""
    fetches = [fetch for fetch in rank.fetches if fetch.number]
    recurs = sum(fetch.gc_s > fetch.cost_s / 10 for fetch in fetches if fetch.gc_s) > max(2, rank.loader.num_workers)
    return min(1.0, sum(fetch.gc_s for fetch in fetches) / sum(fetch.wall_s for fetch in fetches)) if recurs else 0.0
