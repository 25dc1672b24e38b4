"""Installs the meter in a worker: a process that was forked or spawned, or a thread."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset, _DatasetKind, get_worker_info
from torch.utils.data._utils import fetch

from simloader.capture import patches
from simloader.capture.config import BOOT_FILE, INSPECT, WATCH, MeterConfig
from simloader.capture.inspection.generators import GeneratorWatch
from simloader.capture.journal import Journal, absorb, hide_frame
from simloader.capture.meter.fetch_meter import FetchMeter, metered
from simloader.capture.system import heartbeat
from simloader.capture.system.counters import own_clocks
from simloader.capture.system.failure_facts import watch_feeder
from simloader.capture.system.spawned import end_quietly
from simloader.trace.rows import FailureRow

_GENERATOR_EPOCHS = 2  # enough to see whether each epoch repeats the one before


class _Role(threading.local):
    """Kept for each thread, since MONAI's workers can be threads of the loop's own process."""

    meter: FetchMeter | None = None
    epoch = 0


_role = _Role()
_is_worker_process = False


def is_worker() -> bool:
    """A loader that a dataset runs itself is part of that dataset's fetch."""
    return _is_worker_process or _role.meter is not None


def become_worker() -> None:
    """In a process that plays one."""
    global _is_worker_process
    _is_worker_process = True


class WorkerStart:
    """Takes the place of `worker_init_fn`, and calls it."""

    def __init__(self, inner: Callable[[int], None] | None, config: tuple[Any, ...]) -> None:
        self._inner = inner
        self._config = MeterConfig(*config)

    def __reduce__(self) -> tuple[Any, ...]:
        # Naming this class would kill a spawned worker that cannot import simloader. This needs only Python.
        names = {"boot": str(BOOT_FILE), "inner": self._inner, "config": tuple(self._config)}
        return eval, ("__import__('runpy').run_path(boot)['revive'](inner, config)", names)

    def __call__(self, worker: int) -> None:
        try:
            if not is_worker():
                _role.meter, _role.epoch = _start_meter(self._config, worker), self._config.epoch
        except Exception as fault:
            absorb(fault, self._config.live_folder)
        try:
            if self._inner is not None:
                self._inner(worker)
        except BaseException as error:
            hide_frame(error)
            if _role.meter is not None:
                _role.meter.failed(error)
            raise
        # Watching generators is optional, and must not cost the rest of the recording.
        with suppress(Exception):
            is_watched = self._config.detail in (WATCH, INSPECT) and self._config.epoch < _GENERATOR_EPOCHS
            if is_watched and _is_worker_process and _role.meter is not None and not _role.meter.is_fetching:
                dataset = getattr(get_worker_info(), "dataset", None)
                _role.meter.generators = GeneratorWatch(dataset, self._config.epoch, worker)


def _start_meter(config: MeterConfig, worker: int) -> FetchMeter:
    journal = Journal(Path(f"{config.stem}-worker{worker}.jsonl"), config.limit_bytes, config.live_folder)
    if os.getpid() == config.loop_pid:
        return FetchMeter(config, worker, journal.add)
    become_worker()
    hook_fetchers()
    if config.stops_early:
        end_quietly()
    board, notes = heartbeat.open_board(None), [journal.add]
    if config.live_stem:
        with suppress(OSError):  # The watchdog is on another machine, or its disk is full.
            stem, dataset = Path(f"{config.live_stem}-{worker}"), getattr(get_worker_info(), "dataset", None)
            board = heartbeat.open_board(stem)
            notes.append(heartbeat.FailureNote(stem))  # type: ignore[arg-type]
            heartbeat.present(stem, worker, config.rank, dataset, isinstance(dataset, IterableDataset))

    def note(failure: FailureRow) -> None:
        for write in notes:
            write(failure)

    watch_feeder(worker, note)
    return FetchMeter(config, worker, journal.add, board)


def hook_fetchers() -> None:
    if not patches.is_replaced(_DatasetKind, "create_fetcher"):
        for kind in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            patches.replace(kind, "fetch", metered(kind.fetch))
        patches.replace(_DatasetKind, "create_fetcher", staticmethod(_attaching_meter(_DatasetKind.create_fetcher)))


def _attaching_meter(create: Callable[..., Any]) -> Callable[..., Any]:
    def create_fetcher(*arguments: Any, **keywords: Any) -> Any:
        """A worker calls this at the start of each epoch, and so does any loader that its dataset runs."""
        meter = None if _role.meter is None or _role.meter.is_fetching else _role.meter
        if meter is not None:
            try:
                meter.show()
                meter.is_fetching, before, epoch = True, own_clocks().read(), _role.epoch
                _role.epoch += 1
            except Exception as fault:
                meter.give_up(None, fault)
                meter = None
        try:
            fetcher = create(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            if meter is not None:
                meter.is_fetching = False
                meter.failed(error)
            raise
        if meter is not None:
            meter.is_fetching = False
            try:
                meter.attach(fetcher, epoch, tuple(map(operator.sub, own_clocks().read(), before)))
            except Exception as fault:
                meter.give_up(fetcher, fault)
        return fetcher

    return create_fetcher
