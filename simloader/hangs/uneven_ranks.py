"""Notices a rank that has run out of batches while another is in the middle of its epoch."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from simloader.capture.system.heartbeat import LoopState
from simloader.hangs.hang_report import WatchedHang
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding


@dataclass(frozen=True)
class UnevenRanks(Finding):
    CODE = "uneven-ranks"
    short_rank: int
    short_batches: int
    long_rank: int
    long_batches: int  # so far
    stuck_s: float | None = None  # for which no rank has asked for a batch, where that was seen

    @property
    def sentence(self) -> str:
        long, still_s = f"rank {self.long_rank}", self.stuck_s
        effect = f"Unless the loop runs under DDP's join(), {long} then waits for good in its next all-reduce."
        if still_s is not None:
            effect = (
                f"No rank has asked for a batch for {format_seconds(still_s)}: {long} most likely waits in an "
                f"all-reduce that rank {self.short_rank} will never join."
            )
        return (
            f"Rank {self.short_rank} ran out after {plural(self.short_batches, 'batch')}, while {long} went on to "
            f"{self.long_batches:,}. {effect} Give all ranks the same number of batches: shards that divide evenly, or "
            "a fixed number of steps from a stream that repeats."
        )


class _Loop(NamedTuple):
    rank: int
    pid: int
    loaders: list[LoopState]


class RankWatch:
    """It keeps what it last saw of a rank that has ended, as the others may be waiting for that one."""

    def __init__(self) -> None:
        self._loops: dict[int, _Loop] = {}
        self._changed_s = time.monotonic()
        self._is_reported = False

    def see(self, rank: int, pid: int, loaders: list[LoopState]) -> None:
        if self._loops.get(rank) != (loop := _Loop(rank, pid, loaders)):
            self._loops[rank], self._changed_s = loop, time.monotonic()

    def uneven(self, least_still_s: float) -> WatchedHang | None:
        """Once, if no rank has asked for a batch for so long."""
        still_s, loops = time.monotonic() - self._changed_s, list(self._loops.values())
        if self._is_reported or still_s < least_still_s or any(s.since_s for loop in loops for s in loop.loaders):
            return None
        for loader, states in enumerate(zip(*(loop.loaders for loop in loops), strict=False)):
            by_batches = sorted(zip(states, loops, strict=True), key=lambda pair: pair[0].batches)
            (dry, short), (going, long) = by_batches[0], by_batches[-1]
            if 0 < dry.batches == dry.ran_dry_at < going.batches != going.ran_dry_at:
                self._is_reported = True
                finding = UnevenRanks(short.rank, dry.batches, long.rank, going.batches, still_s)
                return WatchedHang(finding, long.pid, loader, long.rank, self._changed_s)
        return None
