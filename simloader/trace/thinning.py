"""Ways to make a long trace small without hiding its stalls."""

import numpy as np
from numpy.typing import NDArray

from simloader.trace.tables import Columns, Floats


def tallest_rows(waits_s: Floats, most_rows: int) -> tuple[NDArray[np.int64], int]:
    """The row of the longest wait in each group of neighbours, and the size of a group."""
    size = max(1, -(-len(waits_s) // most_rows))
    groups = np.pad(np.nan_to_num(waits_s, nan=-1.0), (0, -len(waits_s) % size), constant_values=-2).reshape(-1, size)
    return np.arange(len(groups)) * size + groups.argmax(axis=1), size


def rows_between(batches: Columns, start_s: float, end_s: float) -> slice:
    """The consecutive rows that hold every batch on its way, or in a step, between two moments."""
    born_s = np.fmin(np.fmin(batches["dispatched_s"], batches["started_s"]), batches["asked_s"])
    gone_s = batches["delivered_s"] + np.nan_to_num(batches["step_s"])
    alive = np.flatnonzero((born_s <= end_s) & (gone_s >= start_s))
    return slice(int(alive[0]), int(alive[-1]) + 1) if len(alive) else slice(0, 0)


def steps_between(steps: Columns, start_s: float, end_s: float, most_steps: int) -> Columns:
    """Step functions of `time_s`, cut to a stretch. Too many steps become means over equal intervals."""
    if not steps:
        return {}
    time_s = steps["time_s"]
    edges_s = np.unique([start_s, *time_s[(time_s > start_s) & (time_s < end_s)], end_s])
    current = np.searchsorted(time_s, edges_s, side="right")
    levels = {name: np.append(0.0, values)[current] for name, values in steps.items() if name != "time_s"}
    if len(edges_s) <= most_steps:
        return {"time_s": edges_s, **levels}
    even_s = np.linspace(start_s, end_s, most_steps)
    thinned: Columns = {"time_s": even_s}
    for name, level in levels.items():
        area = np.append(0.0, np.cumsum(level[:-1] * np.diff(edges_s)))
        means = np.diff(np.interp(even_s, edges_s, area)) / np.diff(even_s)
        thinned[name] = np.append(means, means[-1])
    return thinned
