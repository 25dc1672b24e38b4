"""The pool of processes that sweeps and searches simulate in."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import psutil

from simloader.engine.forecast import quick_effort
from simloader.errors import SimloaderError
from simloader.scenario.schema import Scenario

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONSAFEPATH": "1",  # a random.py in the current folder must not stand in for the standard library's
}
_OWNER_POLL_S = 0.25


class NotStartedError(SimloaderError):
    def __str__(self) -> str:
        return "The processes that share the work did not start. Set LOKY_MAX_CPU_COUNT=1 to do without them."


class ProcessPool(NamedTuple):
    executor: Executor
    startups: list[Future[float]]  # one for each process, done once the engine is imported


def usable_cores() -> int:
    """A daemonic process may have no children, so it has only its own core."""
    import loky

    return 1 if multiprocessing.current_process().daemon else int(loky.cpu_count())


@contextmanager
def process_pool(count: int) -> Iterator[ProcessPool]:
    """Processes that start in the background, and end with the block or with this process.

    loky's processes neither fork this one, with its threads, nor import the user's script.
    """
    import loky

    with ExitStack() as stack:
        try:
            with _ctrl_c_held_back():
                executor = loky.ProcessPoolExecutor(
                    count, initializer=_serve, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT
                )
                stack.callback(executor.shutdown, kill_workers=True)
                startups = [executor.submit(quick_effort, Scenario()) for _ in range(count)]
        except (OSError, RuntimeError) as error:
            raise NotStartedError from error
        yield ProcessPool(executor, startups)


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Workers inherit the mask. Without it, Ctrl-C during their start has each print a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    import loky.backend.resource_tracker

    # Starting either of them lifts the mask.
    resource_tracker.ensure_running()
    loky.backend.resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(owner_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(owner_pid,), daemon=True).start()


def _die_with(owner_pid: int) -> None:
    """An owner that is killed cannot end its workers."""
    with suppress(psutil.Error):
        owner = psutil.Process(owner_pid)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_OWNER_POLL_S)
    os._exit(1)
