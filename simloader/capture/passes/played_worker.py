"""What a child process needs to play a worker in an experiment."""

from __future__ import annotations

import io
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils.data import IterDataPipe, dataloader
from torch.utils.data._utils import worker as torch_worker

from simloader.capture.inspection.contents import sample_digest


class _WorkerInfo:
    def __init__(self, tell: Callable[[Any], None], **fields: Any) -> None:
        self._tell, self._fields = tell, fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(name)
        self._tell(("asked", name))
        vars(self)[name] = self._fields[name]
        return self._fields[name]


def become_worker(
    dataset: Any,
    worker_init: Callable[[int], None] | None,
    worker: int,
    workers: int,
    seed: int,
    tell: Callable[[Any], None] = lambda _: None,
) -> None:
    """`tell` hears what the dataset asks of get_worker_info()."""
    info: Any = _WorkerInfo(tell, id=worker, num_workers=workers, seed=seed, dataset=dataset)
    torch_worker._worker_info = info
    if isinstance(dataset, IterDataPipe):
        dataloader._sharding_worker_init_fn(worker_init, 1, 0, worker)
    elif worker_init is not None:
        worker_init(worker)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        """A tensor's own pickle holds its address."""
        return sample_digest(value) if isinstance(value, torch.Tensor) else None


def digest_of(sample: Any) -> int:
    if (digest := sample_digest(sample)) is not None:
        return digest
    _Pickler(content := io.BytesIO()).dump(sample)  # It holds a PIL image, for one.
    return zlib.crc32(content.getvalue())


def tell_new_files(tell: Callable[[Any], None]) -> None:
    """What the dataset caches here was made with fixed draws, and may be cut off, so it must not stay."""

    guard, made = getattr(sys.modules.get("simloader.capture.trial.guard"), "active", None), set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename") or (guard and guard.is_at_work):
            return
        with suppress(TypeError):
            first = os.path.abspath(arguments[0])  # noqa: PTH100
            path = first if event == "open" else os.path.abspath(arguments[1])  # noqa: PTH100
            if (arguments[2] & os.O_CREAT if event == "open" else first in made) and not os.path.lexists(path):
                made.add(path)
                tell(("made", path))

    sys.addaudithook(audit)
    if guard:
        guard.keeps_nothing = True
