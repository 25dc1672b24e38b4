"""The least amount of a resource that reaches a target, in few trials."""

import math
from collections.abc import Callable

# Finer than this, the answer's own range makes a search pointless.
_RESOLUTION = 0.02
_MOST_STEP = 4.0
_LARGE_STEP = 1.4
_LEVEL = 1e-3  # of the share that is reached: a smaller gain from a large step means that more will not help


def least_count(reached: Callable[[int], float], target: float, start: int, most: int) -> int | None:
    """The least whole number from 1 to `most` at which `reached` is the target or more, or None.

    What is reached grows at most in proportion to the amount, so each miss tells how much is needed at least.
    """
    too_few, enough, growth, before, factor = 0, min(max(1, start), most), _RESOLUTION, 0.0, 1.0
    while (share := reached(enough)) < target:
        if enough == most or (factor > _LARGE_STEP and share < before + _LEVEL):
            return None
        factor = min(max(target / share if share else _MOST_STEP, 1 + growth), _MOST_STEP)
        too_few, enough, growth, before = enough, min(math.ceil(enough * factor), most), 3 * growth, share
    step = 1
    while enough - too_few > max(1, _RESOLUTION * enough):
        # A good start is seldom far too high, so it is left in growing steps.
        step = max(step, math.floor(_RESOLUTION * enough))
        middle = (too_few + enough) // 2 if too_few else max(1, enough - step)
        if reached(middle) >= target:
            enough, step = middle, 3 * step
        else:
            too_few = middle
    return enough
