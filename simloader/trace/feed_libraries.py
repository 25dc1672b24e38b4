"""What known libraries call their own number of producers. The meter imports this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    path: str  # part of the files that a wait for its batch runs through
    setting: str = ""
    spelling: str = ""  # with {} for the number. Empty where its producers cannot be seen.
    # Where it loads in the loop until it is given producers, which are then threads: what makes them processes
    as_processes: str = ""
    is_loader: bool = True  # A mere pool may well serve a DataLoader's dataset.
    is_for_threads: bool = False  # of a library that has another setting for processes


# The first that fits applies.
LIBRARIES = (
    Library("nnU-Net", "/nnunetv2/", "nnUNet_n_proc_DA", "nnUNet_n_proc_DA={}"),
    Library("batchgenerators", "/batchgenerators/dataloading/", "num_processes", "num_processes={}"),
    Library("Keras", "/py_dataset_adapter.py", "workers", "PyDataset(workers={})", "use_multiprocessing=True"),
    Library("Grain", "/grain/_src/", "worker_count", "worker_count={}"),
    Library("Grain", "/grain/_src/", "num_threads", "ReadOptions(num_threads={})", is_for_threads=True),
    Library("torchdata.nodes", "/torchdata/nodes/", "num_workers", "ParallelMapper(num_workers={})"),
    Library("DALI", "/nvidia/dali/"),
    Library("Ray Data", "/ray/data/"),
    Library("concurrent.futures", "/concurrent/futures/", "max_workers", "max_workers={}", is_loader=False),
    Library("multiprocessing.Pool", "/multiprocessing/pool.py", "processes", "Pool(processes={})", is_loader=False),
)


def libraries_among(files: Iterable[str]) -> tuple[str, ...]:
    paths = [file.replace("\\", "/") for file in files]
    return tuple(each.name for each in LIBRARIES if any(each.path in path for path in paths))


def library_named(name: str, has_threads: bool = False) -> Library | None:
    rows = [each for each in LIBRARIES if each.name == name]
    return next((each for each in rows if each.is_for_threads == has_threads), rows[0] if rows else None)
