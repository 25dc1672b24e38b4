"""The recording of one training process: which loaders it has."""

from __future__ import annotations

import math
import multiprocessing.util
import os
import platform
import socket
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from simloader.capture.config import ADDED_MARK, INSPECT, PASS_MARK, WATCH, PassMark, RecorderConfig
from simloader.capture.inspection.attributes import dataset_digest
from simloader.capture.journal import Journal, absorb
from simloader.capture.loaders import adapters
from simloader.capture.loaders.dataset_line import dataset_line
from simloader.capture.loaders.epoch_changes import change_in_source, dataset_state
from simloader.capture.loaders.history import history_of
from simloader.capture.loaders.model_parallel import sharing_fields
from simloader.capture.loaders.planned_epochs import planned_epochs
from simloader.capture.loaders.settings import (
    count_samples,
    is_being_cycled,
    rank_and_ranks,
    users_line,
)
from simloader.capture.meter.feed import Feed
from simloader.capture.meter.loader_log import LoaderLog
from simloader.capture.meter.loop_meter import Epoch
from simloader.capture.system import heartbeat
from simloader.capture.system.vitals import Vitals
from simloader.trace.rows import DATASET_CHANGES, LOADER_REBUILT, LOADERS_FILE, LoaderRow

# Looking at a dataset takes milliseconds, so after the first epochs it is done only now and then.
_EAGER_LOOKS = 3
_LOOK_EVERY_S = 5.0
# What a feed need not tell
_UNKNOWN = {
    "settings": {"num_workers": 0, "start_method": "fork"},
    "is_iterable": True,
    "samples": None,
    "dataset_samples": None,
}


def kind_of(loader: Any) -> tuple[str, str, int | None]:
    """Equal for a loader and for one that is built anew in its place."""
    return type(loader.dataset).__name__, history_of(loader).built_at, count_samples(loader)[1]


def _likeness(row: LoaderRow) -> tuple[Any, ...]:
    return row.dataset, row.settings, row.continues, row.cures


def _change_of(loader: Any, log: LoaderLog, is_known: bool) -> str | None:
    if log.row.pass_number is not None or not log.row.is_probed or log.row.continues is not None:
        return None
    if log.epochs and not is_known:
        return LOADER_REBUILT
    if log.epochs >= _EAGER_LOOKS and time.monotonic() < log.look_due_s:
        return None
    before, log.dataset_state, log.look_due_s = (
        log.dataset_state,
        dataset_state(loader),
        time.monotonic() + _LOOK_EVERY_S,
    )
    if not log.epochs:
        return change_in_source(loader, history_of(loader).built_within)
    return "" if before == log.dataset_state else DATASET_CHANGES


class ProcessLog:
    def __init__(self, config: RecorderConfig, cores: list[int]) -> None:
        self.pid = os.getpid()
        self._config = config
        self._cores = cores
        self._host = socket.gethostname()
        self.folder = Path(config.folder, f"{self._host}-{self.pid}")
        self._journal = Journal(self.folder / LOADERS_FILE, math.inf, config.live_folder)
        self._vitals = Vitals(-1, is_thorough=False)
        self._logs: list[LoaderLog] = []
        self._epochs: weakref.WeakSet[Epoch] = weakref.WeakSet()
        self._board, self._stack_file = heartbeat.open_board(None), None
        if config.live_folder:
            with suppress(OSError):  # The watchdog is on another machine, or its disk is full.
                stem = Path(config.live_folder, str(self.pid))
                self._board = heartbeat.open_board(stem)
                self._stack_file = heartbeat.present(stem, rank=rank_and_ranks()[0])
        # Unlike atexit, this also runs in ranks that multiprocessing started, and before it ends the workers.
        self.close = multiprocessing.util.Finalize(None, self._close, exitpriority=100)

    def begin(self, feed: Feed, loader: Any, earlier: Epoch | None, loop_thread: int | None) -> Epoch:
        """`earlier` is the epoch before on the same persistent workers."""
        if earlier is not None:
            earlier.end("unknown", 0.0)
        is_known = any(log.loader and log.loader() is loader for log in self._logs)
        log = self._log_of(feed, loader) if earlier is None else earlier.log
        log.change = _change_of(loader, log, is_known)
        log.loop_thread = loop_thread
        epoch = Epoch(log, earlier)
        self._epochs.add(epoch)
        return epoch

    def _log_of(self, feed: Feed, loader: Any) -> LoaderLog:
        mark: PassMark | None = vars(loader).get(PASS_MARK)
        row = self._describe(feed, loader, mark)
        alike = [log for log in self._logs if _likeness(log.row) == _likeness(row)]
        same = [log for log in alike if log.loader and log.loader() is loader]
        twins = [log for log in alike if (log.row.samples, log.row.site) == (row.samples, row.site) and not mark]
        if (
            known := same
            or (alike if row.continues is not None else [])
            or self._replaced(twins, getattr(loader, "dataset", None))
        ):
            log = known[0]
        elif mark is None and len(self._logs) >= heartbeat.MOST_LOADERS:
            raise OverflowError(f"only the first {heartbeat.MOST_LOADERS} loaders of a process are recorded")
        else:
            if row.is_probed and not mark:
                is_compared = row.ranks > 1 and not row.is_iterable
                digest = dataset_digest(loader.dataset) if is_compared else None
                row = row._replace(dataset_digest=digest, is_cycled=is_being_cycled())
                row = row._replace(planned_epochs=planned_epochs(loader), dataset_at=dataset_line(loader, row.built_at))
            self._journal.add(row)
            detail = mark.detail if mark else WATCH
            vitals = Vitals(-1, is_thorough=True) if detail == INSPECT else self._vitals
            self._logs.append(log := LoaderLog(row, self._config, self.folder, self._board, vitals, detail))
            log.cuda_device = mark.cuda_device if mark else None
        log.loader = weakref.ref(loader)
        log.began_s, log.has_gradients = time.monotonic(), torch.is_grad_enabled()
        return log

    def number_for(self, loader: Any) -> int:
        """The number that a new loader is about to get, whatever becomes of its settings."""
        kind = (*kind_of(loader), users_line())
        twins = [
            log
            for log in self._logs
            if (log.row.dataset, log.row.built_at, log.row.dataset_samples, log.row.site) == kind
        ]
        return next((log.row.number for log in self._replaced(twins, loader.dataset)), len(self._logs))

    def note_iteration(self, loader: Any) -> None:
        for log in self._logs:
            if log.loader is not None and log.loader() is loader:
                log.was_iterated = True

    def _describe(self, feed: Feed, loader: Any, mark: PassMark | None) -> LoaderRow:
        (rank, ranks), added = rank_and_ranks(), vars(loader).get(ADDED_MARK)
        fed_ranks = 0 if mark else adapters.fed_ranks()
        system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
        return LoaderRow(
            number=len(self._logs),
            site="" if mark else users_line(),
            rank=rank,
            ranks=1 if fed_ranks else ranks,
            fed_ranks=fed_ranks,
            **sharing_fields(1 if fed_ranks else ranks),
            host=self._host,
            pid=self.pid,
            clock_offset_s=time.time() - time.monotonic(),
            cores=self._cores,
            system=f"{system}, torch {torch.__version__}",
            pass_number=mark.number if mark else None,
            probes=mark.probes if mark else None,
            feed=feed.name,
            abilities=feed.abilities,
            **{**_UNKNOWN, **feed.fields(loader), **(added._asdict() if added else {})},
        )

    def _replaced(self, twins: list[LoaderLog], dataset: Any) -> list[LoaderLog]:
        """Many programs build their loaders anew for each epoch. Twins in use side by side stay apart."""
        others_s = max((log.began_s for log in self._logs if log not in twins), default=0.0)
        replaced = []
        for log in twins:
            old = None if log.loader is None else log.loader()
            is_done = old is None or getattr(old, "dataset", old) is dataset or log.began_s < others_s
            if is_done and log.has_gradients == torch.is_grad_enabled():
                replaced.append(log)
        return replaced

    def _close(self) -> None:
        try:
            for epoch in list(self._epochs):
                epoch.end("unknown", 0.0)
            for log in self._logs:
                log.close()
            self._journal.close()
            if self._stack_file is not None:
                heartbeat.withdraw(self._stack_file)
        except Exception as fault:
            absorb(fault, self._config.live_folder)
