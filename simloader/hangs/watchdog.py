"""Watches recorded loops from outside, reports a hang, and lets the program go on."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.capture.system.heartbeat import LOOP_SLOT, LoopState
from simloader.hangs.hang_causes import explain_hang
from simloader.hangs.hang_report import WatchedHang
from simloader.hangs.process_state import read_card
from simloader.hangs.uneven_ranks import RankWatch
from simloader.trace.rows import RETRY_LOOP

_MOST_REPORTS = 20
# A worker that retries one sample is looked for after so long, or after this share of the time for a hang.
_EARLY_S = 5.0
_EARLY_SHARE = 1 / 12
_MOST_EARLY_LOOKS = 8
_USUAL_TICK_S = 1.0
_LEAST_TICKS_PER_HANG = 4  # so that a report is at most a quarter late
_LEAST_STILL_S = 2.0  # longer than a look is late
_LONGEST_TICK_S = 5.0  # more than this, and the whole job was suspended


class Watchdog:
    def __init__(self, folder: Path, hang_after_s: float, on_hang: Callable[[WatchedHang], None]) -> None:
        self._folder = folder
        self._hang_after_s = hang_after_s
        self._on_hang = on_hang
        self._looked_s = self._resumed_s = time.monotonic()
        self._reported: dict[tuple[int, int], float] = {}
        self._reports = 0
        self._early_looks: dict[tuple[int, int], list[float]] = {}
        self._ranks = RankWatch()
        self.is_loop_waiting = False  # at the latest look
        self.tick_s = min(_USUAL_TICK_S, hang_after_s / _LEAST_TICKS_PER_HANG)

    def look(self) -> None:
        """A loop that is not waiting for a batch is not hanging on its loader, unless another rank has run dry."""
        if time.monotonic() - self._looked_s > _LONGEST_TICK_S:
            self._resumed_s = time.monotonic()
        self.is_loop_waiting = False
        for name in os.listdir(self._folder):  # noqa: PTH208
            stem, _, suffix = name.partition(".")
            if suffix == "board" and stem.isdecimal():
                self._look_at(int(stem))
        self._looked_s = time.monotonic()
        if self._looked_s - self._resumed_s > self._hang_after_s and (uneven := self._ranks.uneven(self._hang_after_s)):
            self._on_hang(uneven)

    def look_back(self) -> None:
        """At a program that failed or was ended, perhaps by a user who would not wait for our report."""
        if uneven := self._ranks.uneven(_LEAST_STILL_S):
            self._on_hang(uneven)

    def _looks_early(self, pid: int, loader: int, since_s: float, waited_s: float) -> bool:
        """A loader's own timeout may end the program first. A look signals its workers, so there are only a few."""
        earlier = self._early_looks.setdefault((pid, loader), [])
        due_s = max(_EARLY_S, self._hang_after_s * _EARLY_SHARE) * 2 ** earlier.count(since_s)
        if waited_s < due_s or len(earlier) >= _MOST_EARLY_LOOKS:
            return False
        earlier.append(since_s)
        return True

    def _look_at(self, pid: int) -> None:
        if not psutil.pid_exists(pid):
            for path in (*self._folder.glob(f"{pid}.*"), *self._folder.glob(f"{pid}-*")):
                path.unlink(missing_ok=True)
            return
        slots = []
        with suppress(OSError):
            slots = list(LOOP_SLOT.iter_unpack((self._folder / f"{pid}.board").read_bytes() or bytes(LOOP_SLOT.size)))
        card = read_card(self._folder / f"{pid}.card")
        if card and slots:
            self._ranks.see(card.rank, pid, list(map(LoopState._make, slots)))
        for loader, (since_s, launch_s, workers, *_) in enumerate(slots):
            self.is_loop_waiting |= since_s > 0
            waited_s = time.monotonic() - max(since_s, self._resumed_s)
            is_new = self._reported.get((pid, loader)) != since_s and self._reports < _MOST_REPORTS
            is_overdue = waited_s > self._hang_after_s
            if not (since_s and is_new):
                continue
            if not (is_overdue or (workers and self._looks_early(pid, loader, since_s, waited_s))):
                continue
            hang = explain_hang(self._folder, pid, waited_s, loader, launch_s, workers, is_overdue)
            if is_overdue or hang.code == RETRY_LOOP:
                self._reported[pid, loader] = since_s
                self._reports += 1
                self._on_hang(WatchedHang(hang, pid, loader, card.rank if card else 0, since_s))
