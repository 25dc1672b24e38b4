"""The workers that simloader adds to a real run: an iterator of torch's, over the program's own dataset."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, _utils
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from simloader.capture.config import ADDED_MARK, AddedMark
from simloader.capture.live.worker_setup import forking
from simloader.capture.loaders.history import History, remember

_GLANCE_S = 0.25
_LEAST_PATIENCE_S = 60.0
_PATIENCE_WAITS = 30


class _Loader(DataLoader):  # type: ignore[type-arg]
    """Described as the program's own loader is, but its tasks come from elsewhere."""

    tasks: Iterator[Any]

    @property
    def _index_sampler(self) -> Iterator[Any]:
        return self.tasks


class Crew(_MultiProcessingDataLoaderIter):
    """Whatever befalls it is raised where the next batch is asked for, and nowhere else in the program."""

    def __init__(self, loader: _Loader) -> None:
        self._loader, self._patience_s, self._owner = loader, _LEAST_PATIENCE_S, os.getpid()
        super().__init__(loader)
        _utils.signal_handling._remove_worker_pids(id(self))  # type: ignore[attr-defined]
        self._worker_pids_set = False

    def __del__(self, own_pid: Callable[[], int] = os.getpid) -> None:
        if own_pid() == self._owner:  # A later fork has a copy of it.
            self._shutdown_workers()

    def _get_data(self) -> Any:
        began_s = time.monotonic()
        while not (answer := self._try_get_data(_GLANCE_S))[0]:  # type: ignore[no-untyped-call]
            has_pin_thread = not self._pin_memory or self._pin_memory_thread.is_alive()
            if not has_pin_thread or time.monotonic() - began_s > self._patience_s:
                raise TimeoutError
        self._patience_s = max(self._patience_s, _PATIENCE_WAITS * (time.monotonic() - began_s))
        return answer[1]

    @property
    def owed(self) -> int:
        """The batches that it has been given tasks for."""
        return int(self._send_idx - self._rcvd_idx)

    @property
    def is_kept(self) -> bool:
        return bool(self._persistent_workers)

    def begin_epoch(self, tasks: Iterator[Any]) -> None:
        self._loader.tasks = self._index_sampler = tasks
        self._reset(self._loader)

    def take_no_more(self) -> None:
        self._sampler_iter = iter(())

    def dismiss(self) -> None:
        """Without waiting for batches that nobody wants."""
        for worker in self._workers if self.owed and not self._pin_memory else ():
            worker.terminate()
        self._shutdown_workers()


def start_crew(own: dict[str, Any], history: History, mark: AddedMark, tasks: Iterator[Any], **changes: Any) -> Crew:
    """`own` are the attributes of the program's loader. Its generator is not drawn from."""
    loader, generator = object.__new__(_Loader), torch.Generator()
    generator.seed()
    vars(loader).update({**own, **changes, ADDED_MARK: mark}, generator=generator, timeout=0, tasks=tasks)
    remember(loader, history)
    with forking():
        return Crew(loader)
