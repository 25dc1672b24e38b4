"""Lends the process pool to a search. It starts beside the search, once that has proved long, and is never needed."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from simloader.api.process_pool import NotStartedError, ProcessPool, process_pool, usable_cores
from simloader.engine.cores import Item, Result, lending

WORTH_S = 0.5  # a search that has run so long mostly outlasts the pool's start
_MOST_CORES = 8  # few steps of a search are wider


def _each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]


class _SpareCores:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._start_at_s = time.monotonic() + WORTH_S
        self._pool: ProcessPool | None = None

    def count(self) -> int:
        if time.monotonic() >= self._start_at_s:
            self._start_at_s = math.inf
            if others := min(usable_cores(), _MOST_CORES) - 1:
                # A machine that allows no more processes must not cost the user a finished calibration.
                with suppress(NotStartedError):
                    self._pool = self._stack.enter_context(process_pool(others))
        return 1 + sum(each.done() and not each.exception() for each in self._pool.startups) if self._pool else 1

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        count = min(self.count(), len(items))
        if self._pool is None or count < 2:
            return _each(function, items)
        results: list[Any] = [None] * len(items)
        try:
            futures = [self._pool.executor.submit(_each, function, items[first::count]) for first in range(1, count)]
            results[::count] = _each(function, items[::count])
            for first, future in enumerate(futures, 1):
                results[first::count] = future.result()
        except BrokenExecutor:
            self._pool = None
            return _each(function, items)
        return results


@contextmanager
def spare_cores() -> Iterator[None]:
    with ExitStack() as stack, lending(_SpareCores(stack)):
        yield
