"""How fast the machine is at this moment, from the time of fixed pieces of work."""

import mmap
import sys
import time
from statistics import fmean, median
from typing import Self

_SAMPLING_GAP_S = 0.1
_NOTABLE_CHANGE = 1.2
_WAKING_SLOWNESS = 1.5  # allowed to a core that has just been idle, on an unchanged machine
_TOUCHED_BYTES = 2**22


def time_yardstick() -> float:
    """Some 30 microseconds of CPU. The first tries warm the core's caches."""
    least_s = 1.0
    for _ in range(3):
        began_s = time.thread_time()
        for number in range(600):
            _ = str(number)
        least_s = min(least_s, time.thread_time() - began_s)
    return least_s


def time_faults() -> float:
    """What a byte of fresh memory costs to touch and to give back. It differs threefold between machines."""
    times_s = []
    for _ in range(3):
        began_s = time.thread_time()
        # Not through malloc, which would remember the size and treat the pipeline's samples differently.
        with mmap.mmap(-1, _TOUCHED_BYTES, access=mmap.ACCESS_COPY) as memory:
            memory[:: mmap.PAGESIZE] = bytes(_TOUCHED_BYTES // mmap.PAGESIZE)
        times_s.append(time.thread_time() - began_s)
    return median(times_s) / _TOUCHED_BYTES


class Pace:
    """Readings of the yardstick, taken rarely enough to cost a thousandth of the time."""

    def __init__(self) -> None:
        self._readings_s: list[float] = []
        self._due_s = 0.0

    def glance(self) -> None:
        if (now_s := time.monotonic()) >= self._due_s:
            self._due_s = now_s + _SAMPLING_GAP_S
            self._readings_s.append(time_yardstick())

    @property
    def yardstick_s(self) -> float:
        return fmean(self._readings_s or [0.0])

    def notes(self, calibrated_s: float, core_idles: bool) -> list[str]:
        ratio = self.yardstick_s / calibrated_s if self.yardstick_s and calibrated_s else 1.0
        if 1 / _NOTABLE_CHANGE < ratio < _NOTABLE_CHANGE * (_WAKING_SLOWNESS if core_idles else 1):
            return []
        return [
            f"A fixed piece of work took {ratio:.2f} times as long during the real runs as during calibration. If the "
            "machine's speed has changed, as a shared one's does, that is part of the error: calibrate again."
        ]


class ImportPace(Pace):
    """Reads the yardstick while modules are imported, as a finder that never finds any."""

    def __enter__(self) -> Self:
        sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, *_: object, **__: object) -> None:
        self.glance()
