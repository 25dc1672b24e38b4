"""Times each sample of a fetch, where that changes its cost too little to matter."""

from __future__ import annotations

import time
from statistics import median
from typing import Any

# Below this, or so many times the timer's own price, timing each sample would change its cost.
_SHORTEST_SAMPLE_S = 1e-4
_LEAST_PRICES = 30
_PRICE_TRIALS = 20


class _Timed:
    """Stands in for the fetcher's dataset or iterator, which keeps it out of the user's sight."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.wall_s: list[float] = []
        self.cpu_s: list[float] = []

    def _note(self, began_s: float, began_cpu_s: float) -> None:
        self.cpu_s.append(round(time.thread_time() - began_cpu_s, 7))
        self.wall_s.append(round(time.perf_counter() - began_s, 7))

    def __getitem__(self, index: Any) -> Any:
        began = time.perf_counter(), time.thread_time()
        sample = self.source[index]
        self._note(*began)
        return sample

    def __next__(self) -> Any:
        began = time.perf_counter(), time.thread_time()
        sample = next(self.source)
        self._note(*began)
        return sample


def _price_s() -> float:
    """Reading a thread's clock is a system call, and dear in some virtual machines."""
    timed, prices_s = _Timed([None]), []
    for _ in range(_PRICE_TRIALS):
        began_s = time.perf_counter()
        timed[0]
        prices_s.append(time.perf_counter() - began_s)
    return median(prices_s)


class SampleTimer:
    def __init__(self) -> None:
        self.price_s = _price_s()
        self._is_worth_it = True
        self._timed = _Timed(None)

    def begin(self, fetcher: Any) -> None:
        self._holder = "dataset_iter" if hasattr(fetcher, "dataset_iter") else "dataset"
        self._timed = _Timed(getattr(fetcher, self._holder))
        if self._is_worth_it and not getattr(type(self._timed.source), "__getitems__", None):
            setattr(fetcher, self._holder, self._timed)

    def end(self, fetcher: Any) -> tuple[list[float], list[float]]:
        """Each sample's wall time and CPU time."""
        setattr(fetcher, self._holder, self._timed.source)
        return self._timed.wall_s, self._timed.cpu_s

    def expect(self, sample_s: float) -> None:
        """`sample_s` leaves queueing out, or only a crowd's samples would be timed, which would pass for crowding."""
        self._is_worth_it = sample_s >= max(_SHORTEST_SAMPLE_S, _LEAST_PRICES * self.price_s)
