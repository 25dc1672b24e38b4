"""Replaces the settings of a DataLoader that the program has already built."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch.utils.data import BatchSampler, IterableDataset

from simloader.capture.loaders import adapters, optimizer_steps
from simloader.capture.loaders.settings import settings_of
from simloader.capture.system.failure_facts import is_users_file

_WORKER_COUNTS = ("num_workers", "_num_workers", "workers", "n_workers")
_DEEPEST = 2  # a dataset, and a reader or dataset inside it


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def may_train_later() -> bool:
    """The first loader may only be computing statistics or validating, long before an optimizer steps."""
    codes = [frame.f_code for frame in adapters.calling_frames() if is_users_file(frame.f_code.co_filename)]
    words = {word for each in codes for code in _codes_in(each) for word in code.co_names}
    return optimizer_steps.has_optimizer or adapters.in_framework() or bool({"backward", "optim", "Trainer"} & words)


def replace_settings(loader: Any, wanted: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The values that were put in, and the names of those that cannot be. Torch checks none of these afterwards."""
    present, own = settings_of(loader), vars(loader)
    changes = {name: value for name, value in wanted.items() if value != present[name]}
    unreplaced = tuple(name for name in changes if not _can_replace(loader, name, changes[name]))
    changes = {name: value for name, value in changes.items() if name not in unreplaced}
    settings = {**present, **changes}
    for name, value in changes.items():
        if name == "start_method":
            own["_DataLoader__multiprocessing_context"] = multiprocessing.get_context(value)
        elif name in ("batch_size", "drop_last"):
            setattr(loader.batch_sampler, name, value)
            own[name] = value if own.get("batch_size") is not None else own[name]
        else:
            own[name] = value
    if changes:
        has_workers = settings["num_workers"] > 0
        own["prefetch_factor"] = settings["prefetch_factor"] if has_workers else None
        own["persistent_workers"] = settings["persistent_workers"] and has_workers
        own["timeout"] = own["timeout"] if has_workers else 0
        if adapter := adapters.adapter_of(loader):
            adapter.follow(loader)
    return changes, unreplaced


def _can_replace(loader: Any, name: str, value: Any) -> bool:
    if getattr(loader, "_iterator", None) is not None:  # Its persistent workers are running already.
        return False
    if name in ("batch_size", "drop_last"):
        return type(loader.batch_sampler) is BatchSampler
    if name == "start_method":
        return value in multiprocessing.get_all_start_methods()
    return name in vars(loader)  # Shuffling is the sampler's, and `in_order` came with torch 2.6.


def fixed_workers(loader: Any) -> int | None:
    """The worker count that a stream was given when it was built, by which it may split or size itself."""
    if not isinstance(loader.dataset, IterableDataset) or not loader.num_workers or adapters.adapter_of(loader):
        return None
    holders = [loader.dataset]
    for _ in range(_DEEPEST):
        fields = [getattr(holder, "__dict__", {}) for holder in holders]
        counts = [own.get(name) for own in fields for name in _WORKER_COUNTS]
        if any(type(count) is int and count == loader.num_workers for count in counts):
            return int(loader.num_workers)
        holders = [value for own in fields for value in own.values() if type(value).__dictoffset__]
    return None
