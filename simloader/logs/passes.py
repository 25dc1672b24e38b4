"""A loop's lines as columns, and where among them a pass over the loader, or a launch of the program, begins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simloader.scenario.units import format_seconds
from simloader.trace.logged import LEAST_CLOCK_S, Logger
from simloader.trace.tables import Columns, Floats

DAY_S = 86_400
ALIKE = 0.1  # epochs of one loader may differ this much in length
SAME_TOTAL = 1.25  # two counts of one loop's batches, or of its time, differ by less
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
    if len(parts) == 1:
        return parts[0]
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


def passes(lines: Columns, logger: Logger, reached: Floats, length: float) -> Columns:
    """The columns of Windows that say where in the run each line stands.

    A pass that follows no finished epoch belongs to a new launch. `reached` is the most that each line may have been
    into its epoch of `length` batches by the next.
    """
    begins = starts_pass(lines)[1:]
    if "epoch" in lines:
        rises = np.diff(lines["epoch"])
        is_launch, is_resumed = begins & (rises <= 0), begins & (rises == 0)
    else:
        is_launch = is_resumed = begins & ((reached[:-1] < (1 - ALIKE) * length) | logger.counts_run)
    steps = {"epoch": begins, "launch": is_launch, "resumes": is_resumed}
    counts = {name: np.append(0, np.cumsum(step)) for name, step in steps.items()}
    return counts | {"is_paused": np.diff(lines["pauses"], prepend=np.inf) > 0}


def overruled(wait_s: float, clock_s: float) -> str | None:
    """Why a figure that is only named like a wait is none, if the log's clock shows that."""
    if clock_s < LEAST_CLOCK_S or wait_s <= SAME_TOTAL * clock_s + LEAST_CLOCK_S:
        return None
    return (
        f"A figure that is named like a wait adds up to {format_seconds(wait_s)} in {format_seconds(clock_s)} by the "
        "log's own clock, so it was left out. If it is the wait in another unit, say so: --wait-field data_time:ms."
    )
