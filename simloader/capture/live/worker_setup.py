"""What a worker does as it starts, if it is one that simloader has added to a real run."""

from __future__ import annotations

import ctypes
import gc
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data import get_worker_info

from simloader.capture.inspection.generators import Generators
from simloader.capture.live.packing import stack_unshared
from simloader.capture.live.state_watch import StateWatch
from simloader.capture.system.forking import sparing_garbage
from simloader.capture.system.heartbeat import STACK_SIGNAL
from simloader.capture.system.vitals import read_text
from simloader.trace.rows import CAP_THREADS, REPAIR_AFFINITY

_SEARCH_S = 30.0
_THREADED_LIBRARY = re.compile(r"/\S*lib[\w-]*(?:openblas|mkl_rt|blis|[gi]?omp)\S*\.so\S*")
_THREAD_SETTERS = (
    *(f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")),
    *("MKL_Set_Num_Threads", "bli_thread_set_num_threads", "omp_set_num_threads"),
)


def _handled_signals() -> set[int]:
    return {each for each in signal.valid_signals() if each != STACK_SIGNAL and callable(signal.getsignal(each))}


@contextmanager
def forking() -> Iterator[None]:
    """The child must meet no signal and no garbage before it has left the program's duties."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _handled_signals())
    try:
        with sparing_garbage():
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_programs_duties() -> None:
    """A handler that saves a checkpoint must not run here as well, and nor must the finalizers of its garbage."""
    gc.freeze()  # That is also the cure for collections that walk all that was inherited.
    for number in _handled_signals():
        signal.signal(number, signal.SIG_DFL if number in (signal.SIGTERM, signal.SIGCHLD) else signal.SIG_IGN)
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def generators_of(dataset: Any, *others: Any) -> Generators:
    """Also those of `collate_fn`, and those that lie deep in the dataset."""
    return Generators(dataset, StateWatch([dataset, *others], _SEARCH_S, compares=False).generators)


def _cap_threads() -> None:
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    for path in set(_THREADED_LIBRARY.findall(read_text("/proc/self/maps"))):
        with suppress(OSError):
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            for name in (name for name in _THREAD_SETTERS if hasattr(library, name)):
                getattr(library, name)(1)


class OtherDraws(Exception):
    """The dataset drew a random number, on a rank whose batches must be another rank's."""


@dataclass
class WorkerSetup:
    """Takes the place of `worker_init_fn`, and its `collate` that of `collate_fn`."""

    inner: Callable[[int], None] | None
    inner_collate: Callable[[Any], Any]
    cures: tuple[str, ...]
    cores: list[int]  # that the process had as it began
    packs: bool
    has_drawn: Any = None  # a flag in shared memory. Some datasets draw only rarely, as in place of a broken file.
    may_draw: bool = True

    def collate(self, samples: Any) -> Any:
        batch = self.inner_collate(samples)
        if not self.has_drawn.value and self._generators.state() != self._first_state:
            if not self.may_draw:
                raise OtherDraws
            self.has_drawn.value = True
        return batch

    def __call__(self, worker: int) -> None:
        leave_programs_duties()
        with suppress(OSError):  # Where memory runs out, these go first, and the program's own loader takes over.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if self.inner is not None:
            self.inner(worker)
        # Seeds that follow from a worker's number, and generators that were forked, would repeat earlier draws.
        self._generators = generators_of(getattr(get_worker_info(), "dataset", None), self.inner_collate)
        self._generators.seed_anew()
        self._first_state = self._generators.state()
        if REPAIR_AFFINITY in self.cures and self.cores:
            os.sched_setaffinity(0, self.cores)
        if CAP_THREADS in self.cures:
            _cap_threads()
        if self.packs:
            stack_unshared()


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
