"""The side of `simloader run` that is in a training process: it gives each iterator that can be changed a relay."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, MapDataPipe, dataloader

from simloader.capture.config import ADDED_MARK
from simloader.capture.live import switch
from simloader.capture.live.orders import LOOK_EVERY_S, PACE_SUFFIX, STREAM, publish, read_orders
from simloader.capture.live.own_workers import OwnWorkers
from simloader.capture.live.proof import Fetching
from simloader.capture.live.relay import Relay
from simloader.capture.live.steered import Source, Steered
from simloader.capture.loaders.history import history_of
from simloader.capture.loaders.settings import settings_of
from simloader.capture.meter.loop_meter import EPOCH
from simloader.capture.meter.process_log import kind_of
from simloader.capture.system.heartbeat import MOST_LOADERS

_IDLE_AFTER_S, _IDLE_LOOK_EVERY_S = 8.0, 2.0  # A look costs the loop up to 2 ms.
_TORCHS_OWN = (dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter)


def _why_not(iterator: Any, loader: Any) -> str:
    forks = loader.num_workers and settings_of(loader)["start_method"] == "fork"
    if isinstance(loader.dataset, IterableDataset) and not forks:
        return STREAM
    if type(iterator) not in _TORCHS_OWN or isinstance(loader.dataset, MapDataPipe):
        saves = hasattr(iterator, "state_dict")
        return "it saves its state for resuming" if saves else f"{type(loader).__name__} iterates in a way of its own"
    if not getattr(loader, "in_order", True):
        return "its order depends on timing"
    return "" if sys.platform == "linux" else "a running loader can be changed only on Linux"


def _source_for(steered: Steered, iterator: Any, loader: Any) -> Relay | OwnWorkers:
    if isinstance(loader.dataset, IterableDataset):
        return OwnWorkers(steered, iterator, loader.prefetch_factor)
    start = loader.worker_init_fn if loader.num_workers else None
    fetching = Fetching(loader.dataset, loader._auto_collation, loader.collate_fn, start, loader.num_workers)
    return Relay(steered, Source({**vars(loader), "_iterator": None}, history_of(loader), fetching))


class Steering(switch.Director):
    def __init__(self, live_folder: str, cores: list[int]) -> None:
        self.live_folder, self._cores = live_folder, cores
        self._pid, self._due_s, self._newest_s = os.getpid(), 0.0, 0.0
        self._steered: dict[str, Steered] = {}

    def _is_idle(self) -> bool:
        """A change may have to be taken back at once, and a new loader is yet to be judged."""
        is_changed = any(each.order.settings is not None for each in self._steered.values())
        return not is_changed and monotonic() > self._newest_s + _IDLE_AFTER_S

    def _look(self, now_s: float) -> float:
        if now_s >= self._due_s:
            self._due_s = monotonic() + (_IDLE_LOOK_EVERY_S if self._is_idle() else LOOK_EVERY_S)
            with suppress(OSError, ValueError):  # Without simloader, all stays as it is.
                paces = {key: each.pace for key, each in self._steered.items()}
                publish(Path(self.live_folder, f"{self._pid}{PACE_SUFFIX}"), paces)
                for key, order in read_orders(self.live_folder).items():
                    if key in self._steered and order.serial != self._steered[key].order.serial:
                        self._steered[key].order = order
        return self._due_s

    def _steered_for(self, loader: Any) -> Steered | None:
        if self._pid != os.getpid():  # A rank was forked.
            self._pid, self._steered = os.getpid(), {}
        settings = settings_of(loader)
        key = repr((*kind_of(loader), settings["batch_size"], settings["num_workers"], settings["shuffle"]))
        # Each setting that is tried takes a place in the recording too.
        if key not in self._steered and len(self._steered) < MOST_LOADERS // 4:
            self._steered[key] = Steered(self._look, self._cores)
            self._newest_s, self._due_s = monotonic(), 0.0
        return self._steered.get(key)

    def starting(self, iterator: Any, loader: Any) -> None:
        if not isinstance(loader, DataLoader) or ADDED_MARK in vars(loader):
            return
        if switch.SOURCE not in iterator.__dict__ and (steered := self._steered_for(loader)):
            if reason := _why_not(iterator, loader):
                steered.refusal = reason
                return
            iterator.__dict__[switch.SOURCE] = _source_for(steered, iterator, loader)
        if (relay := iterator.__dict__.get(switch.SOURCE)) is not None:
            relay.starting(iterator)

    def started(self, iterator: Any, loader: Any, began_s: float) -> None:
        if (
            not isinstance(loader, DataLoader)
            or ADDED_MARK in vars(loader)
            or not (steered := self._steered_for(loader))
        ):
            return
        if (epoch := iterator.__dict__.get(EPOCH)) is not None:
            steered.own_number = epoch.log.row.number
        if (relay := iterator.__dict__.get(switch.SOURCE)) is not None:
            relay.started(iterator)
        steered.note_turn(0, monotonic() - began_s, 0.0)
        steered.look(monotonic())
