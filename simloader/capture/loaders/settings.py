"""What a DataLoader is set to, read without calling anything that could change the program's course."""

from __future__ import annotations

import itertools
import linecache
import multiprocessing
import os
import re
import sys
import traceback
from itertools import islice
from typing import Any

import torch
from torch.utils import data

from simloader.capture.system.failure_facts import is_users_file

# Their __len__ is known to draw no random numbers and to read no data.
_PLAIN_SAMPLERS = ("torch.utils.data.", "torchdata.")
_CALL = re.compile(r"(?:(\w+)\.)?(\w+)\(")
_MOST_CALLERS = 16  # the meter's own frames, torch's, a wrapper's and the user's


def users_line() -> str:
    frames = traceback.walk_stack(sys._getframe(1))
    places = (f"{frame.f_code.co_filename}:{line}" for frame, line in frames if is_users_file(frame.f_code.co_filename))
    return next(places, "")


def is_being_cycled() -> bool:
    """Whether the line that asks for an iterator calls itertools.cycle, under whatever name."""
    for frame, line in islice(traceback.walk_stack(sys._getframe(1)), _MOST_CALLERS):
        names = frame.f_globals
        for module, function in _CALL.findall(linecache.getline(frame.f_code.co_filename, line)):
            is_cycle = function == "cycle" and (module == "itertools" or names.get(module) is itertools)
            if is_cycle or (not module and names.get(function) is itertools.cycle):
                return True
    return False


def rank_and_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    for rank, ranks in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if os.environ.get(rank, "").isdecimal() and os.environ.get(ranks, "").isdecimal():
            return int(os.environ[rank]), int(os.environ[ranks])
    return 0, 1


def _sampler(loader: Any) -> Any:
    """The innermost one: Accelerate wraps a batch sampler in another."""
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", batches)
    # A sampler that repeats for good holds the batch sampler that it repeats.
    return sampler.sampler if batches is not None and type(sampler) is data.BatchSampler else sampler


def sampler_name(loader: Any) -> str:
    return type(_sampler(loader)).__name__


def _is_plain(sampler: Any) -> bool:
    return type(sampler).__module__.startswith(_PLAIN_SAMPLERS)


def count_samples(loader: Any) -> tuple[int | None, int | None]:
    """In an epoch on this rank, and in the dataset. A stream's length is known if the program asked for it."""
    if isinstance(loader.dataset, data.IterableDataset):
        return None, getattr(loader, "_IterableDataset_len_called", None)
    sampler = _sampler(loader)
    if not _is_plain(sampler) or not hasattr(loader.dataset, "__len__"):
        return None, None
    batches = loader.batch_sampler
    is_direct = batches is None or _is_plain(batches) or type(getattr(batches, "sampler", None)) is data.BatchSampler
    return len(sampler) if is_direct else None, len(loader.dataset)


def settings_of(loader: Any) -> dict[str, Any]:
    """As a scenario names them. `batch_size` is None where the dataset or a batch sampler makes the batches."""
    context, sampler = loader.multiprocessing_context, _sampler(loader)
    size = getattr(loader.batch_sampler, "batch_size", None) or loader.batch_size
    is_ordered = isinstance(loader.dataset, data.IterableDataset) or isinstance(sampler, data.SequentialSampler)
    method = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
    return {
        "batch_size": size if isinstance(size, int) else None,
        "num_workers": int(loader.num_workers),
        "prefetch_factor": int(loader.prefetch_factor or 2),
        "persistent_workers": bool(loader.persistent_workers),
        "pin_memory": bool(loader.pin_memory),
        "in_order": bool(getattr(loader, "in_order", True)),
        "drop_last": bool(getattr(loader.batch_sampler, "drop_last", False)),
        "shuffle": not is_ordered and getattr(sampler, "shuffle", True) is not False,
        "start_method": method or multiprocessing.get_all_start_methods()[0],
    }
