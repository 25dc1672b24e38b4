"""What a worker does as it starts, if it is one that simloader has added to a real run."""

from __future__ import annotations

import ctypes
import gc
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data import get_worker_info

from simloader.capture.inspection.generators import Generators
from simloader.capture.system.vitals import read_text
from simloader.trace.rows import CAP_THREADS, FREEZE_OBJECTS, REPAIR_AFFINITY

_THREADED_LIBRARY = re.compile(r"/\S*lib[\w-]*(?:openblas|mkl_rt|blis|[gi]?omp)\S*\.so\S*")
_THREAD_SETTERS = (
    *(f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")),
    *("MKL_Set_Num_Threads", "bli_thread_set_num_threads", "omp_set_num_threads"),
)


def ignore_programs_signals() -> None:
    """A scheduler signals the whole job, and a handler that saves a checkpoint must not run here as well."""
    for number in signal.valid_signals() - {signal.SIGTERM, signal.SIGCHLD}:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)
    signal.set_wakeup_fd(-1)


def _cap_threads() -> None:
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    for path in set(_THREADED_LIBRARY.findall(read_text("/proc/self/maps"))):
        with suppress(OSError):
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            for name in (name for name in _THREAD_SETTERS if hasattr(library, name)):
                getattr(library, name)(1)


@dataclass(frozen=True)
class WorkerSetup:
    """Takes the place of `worker_init_fn`."""

    inner: Callable[[int], None] | None
    cures: tuple[str, ...]
    cores: list[int]  # that the process had as it began

    def __call__(self, worker: int) -> None:
        ignore_programs_signals()
        with suppress(OSError):  # Where memory runs out, these go first, and the program's own loader takes over.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if self.inner is not None:
            self.inner(worker)
        # Seeds that follow from a worker's number, and generators that were forked, would repeat earlier draws.
        Generators(getattr(get_worker_info(), "dataset", None)).seed_anew()
        if REPAIR_AFFINITY in self.cures and self.cores:
            os.sched_setaffinity(0, self.cores)
        if CAP_THREADS in self.cures:
            _cap_threads()
        if FREEZE_OBJECTS in self.cures:
            gc.freeze()


class StateKept(Exception):
    """Loading a batch has changed the dataset, which the next batch of a plain run would have met."""


@dataclass(frozen=True)
class StatelessCollate:
    """For a dataset that the program loads in its own process."""

    collate: Callable[[Any], Any]
    has_changed: Callable[[], bool]

    def __call__(self, samples: Any) -> Any:
        batch = self.collate(samples)
        if self.has_changed():
            raise StateKept
        return batch
