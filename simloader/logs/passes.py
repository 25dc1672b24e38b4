"""A loop's lines as columns, and where among them a pass over the loader, or a launch of the program, begins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.trace.logged import Logger
from simloader.trace.tables import Columns, Floats

DAY_S = 86_400
ALIKE = 0.1  # epochs of one loader may differ this much in length
MAJORITY = 0.5  # a column counts if most lines have it
APART_S = 120  # lines of several ranks for one step are never this far apart, or out of order
_LONGEST_GAP_S = DAY_S - 2 * 3600  # more is a clock that was set back, as at the end of summer time


def count(lines: Columns) -> int:
    return len(lines["pauses"])


def column(lines: Columns, name: str) -> Floats:
    return lines[name] if name in lines else np.full(count(lines), np.nan)


def has(lines: Columns, name: str) -> bool:
    return name in lines and bool(np.isfinite(lines[name]).mean() > MAJORITY)


def select(lines: Columns, rows: Any) -> Columns:
    return {name: values[rows] for name, values in lines.items()}


def joined(parts: Sequence[Columns]) -> Columns:
    names = {name for part in parts for name in part}
    return {name: np.concatenate([column(part, name) for part in parts]) for name in names}


def ticks_s(lines: Columns) -> Floats:
    """The time since the line before, by timestamps that may pass midnight."""
    ticks = (np.diff(column(lines, "clock"), prepend=np.nan) + APART_S) % DAY_S - APART_S
    return np.where(ticks < _LONGEST_GAP_S, ticks, np.nan)


def firsts(is_first: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each row, the last marked row at or before it."""
    return np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))


def changes_epoch(lines: Columns) -> NDArray[np.bool_]:
    """For each line after the first."""
    return np.asarray(np.diff(np.nan_to_num(column(lines, "epoch"))) != 0)


def starts_pass(lines: Columns) -> NDArray[np.bool_]:
    return np.append(True, changes_epoch(lines) | (np.diff(lines["counter"]) <= 0))


def with_passes(lines: Columns, logger: Logger, reached: Floats, length: float) -> Columns:
    """Adds `pass`, `launch` and `resumes`, counting on from the lines that have them.

    A pass that follows no finished epoch belongs to a new launch. `reached` is the most that each line may have been
    into its epoch of `length` batches by the next.
    """
    begins = (starts_pass(lines) & np.isnan(column(lines, "pass")))[1:]
    if "epoch" in lines:
        rises = np.diff(lines["epoch"])
        is_launch, is_resumed = begins & (rises <= 0), begins & (rises == 0)
    else:
        is_launch = is_resumed = begins & ((reached[:-1] < (1 - ALIKE) * length) | logger.counts_run)
    steps = {"pass": begins, "launch": is_launch, "resumes": is_resumed}
    known = {name: np.fmax.accumulate(np.nan_to_num(column(lines, name))) for name in steps}
    return lines | {name: known[name] + np.append(0, np.cumsum(step)) for name, step in steps.items()}
