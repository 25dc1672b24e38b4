"""Opens what `--data` or `--dataset` names. This runs the user's code."""

import inspect
import os
import time
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from simloader.capture.passes.pipeline import Pipeline, loader_within, pipeline_of
from simloader.errors import InputError, quote
from simloader.probe.jobs import Source
from simloader.probe.names import PRELOAD_VARIABLE, find_object, import_place, split_name
from simloader.readers.choice import open_reader
from simloader.readers.decoders import collate


def import_source(source: Source) -> float:
    """The CPU time that importing the user's file took, which a worker that is not forked must repeat."""
    if not isinstance(source.dataset, str):
        return 0.0
    os.environ[PRELOAD_VARIABLE] = place = split_name(source.dataset)[0]
    began_cpu_s = time.thread_time()
    import_place(place)
    return time.thread_time() - began_cpu_s


def open_pipeline(source: Source, listing_s: float) -> Pipeline:
    if source.data is not None:
        reader = open_reader(Path(source.data), source.reader, source.prefix_bytes, listing_s)
        pipeline = pipeline_of(DataLoader(reader.dataset, batch_size=reader.opened.batch_size, collate_fn=collate))
        pipeline.name, pipeline.reader, pipeline.settings["shuffle"] = reader.name, reader, True
        return pipeline
    named = _called_if_factory(
        find_object(source.dataset) if isinstance(source.dataset, str) else source.dataset, source
    )
    found = _unwrapped(named)
    if not _is_data(found):
        raise InputError(
            f"{source.label} gave {quote(found)}, not a dataset. Name a Dataset, a DataLoader, or a function "
            "of no arguments that returns either."
        )
    pipeline = pipeline_of(found if isinstance(found, DataLoader) else DataLoader(found))
    pipeline.name, samples = source.label, pipeline.count_samples()
    pipeline.wrapper = "" if found is named else type(named).__name__
    if samples == 0:
        raise InputError(f"{source.label} has no samples. Check the paths that it reads.")
    has_own_order = isinstance(found, DataLoader) and not isinstance(pipeline.sampler, SequentialSampler)
    if samples is None and not pipeline.is_iterable and not has_own_order:
        raise InputError(f"{source.label} has no __len__. Give it one, or name a DataLoader with a sampler.")
    return pipeline


def _called_if_factory(found: Any, source: Source) -> Any:
    if not callable(found) or _is_data(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError:
        raise InputError(f"{source.label} needs arguments. Name a function of none that returns the dataset.") from None
    except ValueError:  # It has no signature to check.
        pass
    return found()


def _unwrapped(found: Any) -> Any:
    """WebLoader is an IterableDataset around a DataLoader, but a dataset that runs a loader of its own is a dataset."""
    is_wrapper = not _is_data(found) or "Loader" in type(found).__name__
    inner = loader_within(found) if is_wrapper else None
    return found if inner is None else inner


def _is_data(found: object) -> bool:
    if isinstance(found, type | str | bytes):
        return False
    return isinstance(found, DataLoader | IterableDataset) or hasattr(found, "__getitem__")
