"""The loop's rows of one loader: their totals, and when and how they are written."""

from __future__ import annotations

import threading
import weakref
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, Protocol

from simloader.capture.config import INSPECT, STAGES, TIME, WATCH, MeterConfig, RecorderConfig
from simloader.capture.inspection.contents import plain_indices
from simloader.capture.journal import Journal
from simloader.capture.loaders import optimizer_steps
from simloader.capture.meter.device_clock import DeviceClock, device_kind
from simloader.capture.meter.fetch_meter import QUICK_FETCH_LINE
from simloader.capture.system.heartbeat import LOOP_SLOT, PROBE_SLOT
from simloader.capture.system.vitals import Vitals
from simloader.trace.row_lines import encode, line_of, line_template
from simloader.trace.rows import (
    FetchRow,
    LoaderRow,
    SamplerRow,
    TotalsRow,
    TurnRow,
)

_FLUSH_S = {WATCH: 0.5, TIME: 5.0, INSPECT: 0.0, STAGES: 5.0}
_PASS_TICK_S = 0.001
_PROGRAM_TICK_S = 0.004  # rarer, since the program's own times are what predictions use
_SLOW_SAMPLER_S = 2e-4  # from which a call of the sampler can afford to have its CPU time read
EAGER_BATCHES = 10  # written at once: a run that hangs often does so at its start
_TURN_FORMATS = {"epoch": "%d", "batch": "%d", "task": "%d", "worker": "%d", "fetch": "%d", "updates": "%d"}
_TURN_FORMATS.update(dispatched_s="%.6f", asked_s="%.6f", delivered_s="%.6f")
_WORKER_FIELD = list(_TURN_FORMATS).index("worker")
_QUICK_TURN_LINE = line_template(TurnRow, **_TURN_FORMATS)
_QUICK_RECEIVED_LINE = line_template(
    TurnRow, **_TURN_FORMATS, receive_s="%.6f", receipt_start_s="%.6f", receipt_end_s="%.6f"
)


class Control(Protocol):
    """What may stop the program. It is given the meter's `Epoch`, whose module imports this one."""

    def asking(self, epoch: Any, step_s: float | None) -> None: ...

    def left(self, epoch: Any) -> None: ...


class LoaderLog:
    """One loader over all its epochs, and those that the program builds anew in its place."""

    def __init__(
        self, row: LoaderRow, config: RecorderConfig, folder: Path, board: Any, vitals: Vitals, detail: str
    ) -> None:
        self.row = row
        self.config = config
        self.detail = detail
        self.board = board
        slot = row.number if row.pass_number is None else PROBE_SLOT
        self.slot_offset = slot * LOOP_SLOT.size
        self.workers: int = row.settings["num_workers"]
        self._vitals = vitals
        self.meter_config = MeterConfig(
            stem=str(folder / str(row.number)),
            live_stem=config.live_folder and str(Path(config.live_folder, f"{row.pid}-{slot}")),
            limit_bytes=config.limit_bytes / 2 / max(1, self.workers),
            epoch=0,
            rank=row.rank,
            loop_pid=row.pid,
            detail=detail,
            checks_repeats=row.is_iterable and max(self.workers, row.ranks) > 1 and detail in (WATCH, INSPECT),
            compares_batches=not row.is_iterable and row.ranks > 1 and detail == WATCH,
            stops_early=config.stop_after is not None or row.pass_number is not None,
            tick_s=_PASS_TICK_S if detail == STAGES else _PROGRAM_TICK_S * config.samples_stages,
        )
        limit_bytes = config.limit_bytes / (2 if self.workers else 1)
        self._journal = Journal(folder / f"{row.number}-loop.jsonl", limit_bytes, config.live_folder)
        # Kept as they are until the next flush: formatting many at once is several times cheaper.
        self.rows: list[Any] = []
        self.device_clocks: list[DeviceClock] = []
        self.epochs = self.batches = self._flushed_batches = 0
        self.ran_dry_at = -1
        self.first_s = self.wait_s = self.flush_due_s = 0.0
        self.loader: weakref.ref[Any] | None = None
        self.began_s, self.has_gradients = 0.0, True  # of its latest iter()
        self.was_iterated = False  # since its latest batch, without a new iterator
        self.change: str | None = None  # as its latest epoch began
        self.dataset_state, self.look_due_s = 0, 0.0
        self.loop_thread: int | None = None
        self.control: Control | None = None
        self._sampler_totals = [0, 0.0, 0.0, 0.0]  # the fields of a SamplerRow
        self._is_sampler_slow = False
        self.cuda_device: int | None = None  # of one of the probe's passes

    def new_device_clock(self, epoch: int) -> DeviceClock:
        """A prefetch thread's events would tell when it waited, and not when the loop did."""
        is_on = self.is_in_loop() and (self.row.pass_number is None or self.cuda_device is not None)
        self.device_clocks.append(clock := DeviceClock(epoch, is_on, self.cuda_device))
        return clock

    def sampler_cpu_s(self) -> float | None:
        return thread_time() if self._is_sampler_slow else None

    def note_sampler(self, wall_s: float, began_cpu_s: float | None) -> None:
        totals, self._is_sampler_slow = self._sampler_totals, wall_s > _SLOW_SAMPLER_S
        totals[0] += 1
        totals[1] += wall_s
        if began_cpu_s is not None:
            totals[2] += wall_s
            totals[3] += thread_time() - began_cpu_s

    def is_in_loop(self) -> bool:
        return threading.get_ident() in (self.loop_thread, optimizer_steps.thread, threading.main_thread().ident)

    def flush(self) -> None:
        now_s, rows = monotonic(), self.rows[:]
        del self.rows[: len(rows)]
        for clock in self.device_clocks:
            rows += clock.finished_rows()
        # Behind a prefetch thread an epoch has two clocks.
        self.device_clocks[:-2] = [clock for clock in self.device_clocks[:-2] if clock.is_pending]
        if self.batches > self._flushed_batches:
            self._flushed_batches = self.batches
            kind = device_kind() if self.row.pass_number is None or self.cuda_device is not None else ""
            rows.append(TotalsRow(self.first_s, now_s, self.batches, self.wait_s, kind == "cuda", kind))
            if self._sampler_totals[0]:
                rows.append(SamplerRow._make(self._sampler_totals))
            if now_s >= self._vitals.due_s and self.detail != TIME:
                rows.append(self._vitals.look())
        if rows:
            self._journal.write("".join(map(_line_of, rows)))
        is_eager = self.batches < EAGER_BATCHES and self.detail == WATCH
        self.flush_due_s = now_s if is_eager else now_s + _FLUSH_S[self.detail]

    def close(self) -> None:
        self.flush()
        self._journal.close()


def _line_of(row: Any) -> str:
    if type(row) is not tuple:
        is_raw = type(row) is FetchRow and type(row.indices) is list
        return line_of(row._replace(indices=plain_indices(row.indices)) if is_raw else row)
    if type(row[-1]) is list:
        return QUICK_FETCH_LINE % (*row[:-1], encode(plain_indices(row[-1])))
    return (_QUICK_TURN_LINE if row[_WORKER_FIELD] < 0 else _QUICK_RECEIVED_LINE) % row
