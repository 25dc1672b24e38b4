"""Lines that share a step's number: the batches of one optimizer step, or ranks that print without a label."""

import numpy as np

from simloader.logs.passes import DAY_S, MAJORITY, changes_epoch
from simloader.trace.tables import Columns, Floats

_LEAST_CLOCK_S = 5  # timestamps in whole seconds say nothing about less
_OWN_VARIANCE = 0.25  # of all: ranks meet at each step, so their times differ between steps and hardly within one
_LEAST_SPREAD = 0.1  # of the mean time: less is noise


def accumulation_in(lines: Columns, stated: tuple[int, ...]) -> int:
    """The batches in an optimizer step, if each has a line under that step's number, and otherwise 1."""
    is_next = np.append(True, (np.diff(lines["counter"]) != 0) | changes_epoch(lines))
    step = np.cumsum(is_next) - 1
    sizes = np.bincount(step)
    size = int(np.bincount(sizes).argmax())
    if size == 1 or np.mean(sizes == size) < MAJORITY:
        return 1
    time_s = lines["time"] if "time" in lines else lines["wait"] + lines.get("step", 0.0)
    time_s = np.nan_to_num(time_s)
    if "clock" in lines and lines.keys() & {"time", "step"}:
        ticks_s = np.diff(lines["clock"][np.append(is_next[1:], True)]) % DAY_S
        sums_s = np.bincount(step, time_s)[1:]
        if np.nansum(ticks_s) >= _LEAST_CLOCK_S:
            # Ranks share their time, and batches add theirs up.
            return size if np.nanmedian(ticks_s / np.maximum(sums_s, 1e-9)) * np.sqrt(size) > 1 else 1
    if size in stated:
        return size
    # The first step holds the start-up.
    later = step > min(0, len(sizes) - 2)
    within_s = (time_s - (np.bincount(step, time_s) / sizes)[step])[later]
    differs = within_s.var() > _OWN_VARIANCE * time_s[later].var()
    return size if differs and within_s.std() > _LEAST_SPREAD * time_s[later].mean() else 1


class BatchNumbers:
    """Numbers the batches of a loop whose lines count optimizer steps, from one piece of the file to the next."""

    def __init__(self, accumulate: int, first_step: float) -> None:
        self._accumulate = accumulate
        self._first_step = first_step
        self._last = (np.inf, 0.0, 0.0)  # the step, the epoch and the batch

    def of(self, lines: Columns) -> Floats:
        last_step, last_epoch, last_batch = self._last
        steps, epochs = lines["counter"], np.nan_to_num(lines.get("epoch", 0 * lines["counter"]))
        rises, is_new_epoch = np.diff(steps, prepend=last_step), np.diff(epochs, prepend=last_epoch) != 0
        is_first = (rises < 0) | (is_new_epoch & (steps == self._first_step))
        counted = np.cumsum(np.where(is_first, 0, 1 + np.maximum(rises - 1, 0) * self._accumulate))
        origins = np.append(last_batch, ((steps - self._first_step) * self._accumulate + 1 - counted)[is_first])
        batches: Floats = counted + origins[np.cumsum(is_first)]
        self._last = (steps[-1], epochs[-1], batches[-1])
        return batches
