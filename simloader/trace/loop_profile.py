"""The loop's own profile, as a process's files have it."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from simloader.trace.loop_rows import FeedTime, LoopRow, PauseRow, ProducerRow, StageTime

_IDLE = 0.2  # of the busiest's work. Such a process serves another feed, such as validation's.


class ProducerGroup(NamedTuple):
    """Threads or processes that run one function."""

    members: int
    is_threads: bool
    busy_share: float  # of their time, not blocked at a queue
    queued_share: float  # of that, without a core
    cpu_share: float  # of that
    stages: list[StageTime]


def _busy_s(row: ProducerRow) -> float:
    return sum(stage.time_s for stage in row.stages)


def _group(rows: list[ProducerRow]) -> ProducerGroup:
    most = max(_busy_s(row) / row.alive_s for row in rows)
    rows = [row for row in rows if row.is_thread or _busy_s(row) / row.alive_s >= _IDLE * most]
    middles_s = [(row.start_s + row.end_s) / 2 for row in rows[:: len(rows) // 100 + 1]]
    members = median(
        sum(row.alive_s / (row.end_s - row.start_s) for row in rows if row.start_s <= middle_s < row.end_s)
        for middle_s in middles_s
    )
    busy_s = sum(map(_busy_s, rows))
    return ProducerGroup(
        members=max(1, round(members)),
        is_threads=rows[0].is_thread,
        busy_share=min(1.0, busy_s / sum(row.alive_s for row in rows)),
        queued_share=min(0.9, sum(row.queued_s for row in rows) / busy_s),
        cpu_share=sum(row.cpu_s for row in rows) / busy_s,
        stages=[stage for row in rows for stage in row.stages],
    )


@dataclass
class LoopProfile:
    totals: LoopRow
    pauses: list[PauseRow]
    producers: list[ProducerRow]

    def feed(self, loader: int) -> FeedTime | None:
        return next((feed for feed in self.totals.feeds if feed.loader == loader), None)

    def busiest_producers(self, from_s: float, to_s: float) -> ProducerGroup | None:
        """Of several steps in a row, the one that is least often idle sets the pace."""
        by_function = defaultdict(list)
        for row in [row for row in self.producers if from_s <= row.start_s and row.end_s <= to_s] or self.producers:
            if (
                from_s < (row.start_s + row.end_s) / 2 < to_s
                and min(row.alive_s, row.end_s - row.start_s, _busy_s(row)) > 0
            ):
                by_function[row.function, row.is_thread].append(row)
        return max(map(_group, by_function.values()), key=lambda group: group.busy_share, default=None)
