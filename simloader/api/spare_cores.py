"""Lends the process pool to a search. It starts beside the search, once that has proved long, and is never needed."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from simloader.api.process_pool import NotStartedError, ProcessPool, process_pool, usable_cores
from simloader.engine.cores import Item, Result, lending

WORTH_S = 0.1  # a search that has run so long mostly outlasts the pool's start
# The pool's threads need the GIL several times to send a task, and usually wait 5 ms for it each time.
_SWITCH_S = 1e-4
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
                    self._stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                    sys.setswitchinterval(_SWITCH_S)
        return 1 + sum(each.done() and not each.exception() for each in self._pool.startups) if self._pool else 1

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        count = min(self.count(), len(items))
        if self._pool is None or count < 2:
            return _each(function, items)
        # Dealt forth and back, since light and heavy items often alternate, or grow.
        places = sorted(range(len(items)), key=lambda place: min(place % (2 * count), (-1 - place) % (2 * count)))
        hands = [[items[place] for place in hand] for hand in np.array_split(places, count)]
        try:
            futures = [self._pool.executor.submit(_each, function, hand) for hand in hands[1:]]
            results = _each(function, hands[0]) + [result for future in futures for result in future.result()]
        except BrokenExecutor:
            self._pool = None
            return _each(function, items)
        return [results[at] for at in np.argsort(places)]


@contextmanager
def spare_cores() -> Iterator[None]:
    with ExitStack() as stack, lending(_SpareCores(stack)):
        yield
