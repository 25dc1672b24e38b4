"""The waits before a run's batches, as bars in a terminal: one column for each batch, or means over the whole run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console, ConsoleOptions
from rich.text import Text

from simloader.scenario.units import format_seconds
from simloader.trace.patterns import rise_of_waits
from simloader.trace.stalls import stall_mask
from simloader.trace.tables import Floats, Trace
from simloader.views.text import printable

# The eighths of a row, no wait at all, and a bar that is cut off
_MARKS = (" ▁▂▃▄▅▆▇█", "·", "▲")
_ASCII_MARKS = (" ....||||", "_", "^")
_VISIBLY_TALLER = 1.02  # than the scale: a bar is marked as cut only beyond this
_MARGIN = 9
_STALL_STYLE = "bold #d55e00"


def strip_scale_s(*traces: Trace) -> float:
    """The tallest wait that is not an epoch's first, so that start-up does not flatten the stalls."""
    tallest_s = 0.0
    for trace in traces:
        batches = trace.rank(0)
        later_s = batches["wait_s"][(batches["batch"] > 0) & stall_mask(batches)][:100]
        tallest_s = max(tallest_s, float(np.nanmax(later_s if len(later_s) else batches["wait_s"], initial=0.0)))
    return tallest_s


class WaitStrip(ABC):
    """It fills the width that it is given, so its characters are chosen only when it is drawn."""

    @abstractmethod
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]: ...


@dataclass(frozen=True)
class BatchStrip(WaitStrip):
    """Waits beyond `scale_s` are cut off and marked. With None, the batches shown set the scale."""

    trace: Trace
    title: str
    rows: int
    scale_s: float | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        batches = self.trace.rank(0)
        columns, count = max(10, options.max_width - _MARGIN - 1), len(batches["wait_s"])
        all_stalls = stall_mask(batches)
        # If the first screenful is calm, begin shortly before the first stall instead.
        later = np.flatnonzero(all_stalls & (batches["batch"] > 0))
        first = min(int(later[0]) - 4, count - columns) if len(later) and later[0] >= columns else 0
        shown = slice(first, first + columns)
        waits_s, stalls = np.nan_to_num(batches["wait_s"][shown]), all_stalls[shown]
        later_s = waits_s[stalls & (batches["batch"][shown] > 0)]
        scale_s = self.scale_s or float((later_s if len(later_s) else waits_s).max()) or 1.0
        cut = (_ASCII_MARKS if options.ascii_only else _MARKS)[2]

        before = int(batches["batch"][0]) if count else 0  # an excerpt of a log begins late in its epoch
        span = f"batches {before + first:,} to {before + first + len(waits_s) - 1:,} of {before + count:,}"
        heading = f"{printable(self.title)}, {'all batches' if len(waits_s) == before + count else span}"
        if (tallest_s := float(waits_s.max())) > _VISIBLY_TALLER * scale_s:
            heading += f" ({cut} up to {format_seconds(tallest_s)})"
        yield Text(heading, style="dim")
        yield from _bars(waits_s, stalls, scale_s, self.rows, columns, options.ascii_only)


@dataclass(frozen=True)
class WholeRunStrip(WaitStrip):
    """Drawn only where a screenful of batches is not the whole run."""

    trace: Trace
    rows: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        batches = self.trace.rank(0)
        columns = max(10, options.max_width - _MARGIN - 1)
        waits_s = np.nan_to_num(batches["wait_s"])
        if len(waits_s) <= columns:
            return
        later = batches["batch"] > 0
        means_s = np.array([part.mean() for part in np.array_split(np.where(later, waits_s, 0.0), columns)])
        stalls = np.array([part.any() for part in np.array_split(stall_mask(batches) & later, columns)])
        yield Text(f"Mean wait over the whole run of {len(waits_s):,} batches, without start-up", style="dim")
        yield from _bars(means_s, stalls, float(means_s.max()) or 1.0, self.rows, columns, options.ascii_only)


@dataclass(frozen=True)
class MeansStrip(WaitStrip):
    """One line, for a log that gives only means over windows of batches."""

    means_s: Floats
    title: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        levels, tallest_s = _MARKS[0][1:], float(self.means_s.max())
        bars = "".join(levels[round(mean_s / tallest_s * (len(levels) - 1))] for mean_s in self.means_s.tolist())
        yield Text(printable(self.title), "dim")
        yield Text.assemble((f"{format_seconds(tallest_s):>{_MARGIN - 1}} ", "dim"), (bars, _STALL_STYLE))


def wait_strips(trace: Trace, rows: int) -> list[WaitStrip]:
    """Where the waits rise, no stretch of batches stands for the run."""
    whole_run = [WholeRunStrip(trace, rows)] if rise_of_waits(trace.rank(0)) else []
    return [*whole_run, BatchStrip(trace, "Wait before each batch", rows)]


def _bars(waits_s: Floats, stalls: Any, scale_s: float, rows: int, columns: int, is_ascii: bool) -> Iterator[Text]:
    width = min(3, columns // len(waits_s))
    blocks, rest, cut = _ASCII_MARKS if is_ascii else _MARKS
    eighths = np.maximum(np.round(waits_s / scale_s * 8 * rows), stalls).astype(int)
    for row in reversed(range(rows)):
        is_top = row == rows - 1
        line = Text(f"{format_seconds(scale_s) if is_top else '':>{_MARGIN - 1}} ", style="dim", no_wrap=True)
        for height, wait_s, is_stall in zip(eighths, waits_s, stalls, strict=True):
            mark = blocks[min(max(height - 8 * row, 0), 8)]
            mark = cut if is_top and wait_s > _VISIBLY_TALLER * scale_s else rest if row == height == 0 else mark
            line.append((mark * max(1, width - 1)).ljust(width), style=f"not dim {_STALL_STYLE}" if is_stall else "")
        line.rstrip()
        yield line
