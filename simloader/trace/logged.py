"""What a training log tells, as plain data: sums over windows of batches, which are single batches only at best."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.trace.tables import Floats, Trace, batch_table

MAX_TRACE_BATCHES = 100_000
LEAST_CLOCK_S = 2.0  # lines with timestamps closer than this were written out afterwards
_MERGED_LINES = 1024
_MOSTLY = 0.8  # of the windows: a log that prints every batch may still lose some lines


class Meaning(Enum):
    """What a logger's data figure is."""

    SINGLE = auto()  # this batch's wait
    RUNNING = auto()  # the mean since the epoch began, or since the last multiple of `window` batches
    RECENT = auto()  # the mean of the last `window` batches, whatever the print interval
    SINCE_LAST_LINE = auto()
    MEDIAN = auto()
    TOTAL = auto()
    ELAPSED = auto()  # a progress bar, whose clock starts with each pass


class Logger(NamedTuple):
    name: str
    meaning: Meaning
    window: int = 0
    first_counter: int | None = None  # None where it varies between programs
    sleep_s: float = 0.0  # that the logger books as waiting before each epoch
    covers_all_ranks: bool = False
    counts_run: bool = False  # without an epoch beside it, its counter starts again only when the program does
    is_clocked: bool = False  # its own time is not a batch's, so the timestamps give that
    window_restarts: bool = False  # its window is empty at the start of each pass
    spans_lines: bool = False  # its figures stand on lines of their own, below the one with the counter
    warm_up: int = 0  # an epoch's batches after which its running mean starts afresh
    goes_by_name: bool = False  # only a figure's name says that it is the wait, so the clock may overrule it


class ClockCheck(NamedTuple):
    """The time that some batches took by the timestamps, and by the logger's figures."""

    batches: int = 0
    clock_s: float = 0.0
    logged_s: float = 0.0
    error_s: float = 0.0  # the most that rounding can part the two


class SkippedLines(NamedTuple):
    lines: int = 0
    first: int | None = None  # the number of one, from 1


@dataclass(frozen=True)
class Windows:
    """Runs of neighbouring batches, in order. Unknown times are NaN."""

    epoch: NDArray[np.int64]  # counts passes over the loader, so a restart begins a new one
    end: NDArray[np.int64]  # the last batch's number in its epoch, from 1
    batches: NDArray[np.int64]
    seen: NDArray[np.int64]  # the batches that the figure covered; the sums take the others to be alike
    wait_s: Floats
    time_s: Floats  # includes the wait
    error_s: Floats  # the most that rounding can have changed wait_s, or time_s where a log has no waits
    is_start: NDArray[np.bool_]  # holds an epoch's first batch
    launch: NDArray[np.int64]  # counts the starts of the program
    resumes: NDArray[np.int64]  # the passes so far that only took up, after a launch, the epoch that was under way
    is_paused: NDArray[np.bool_]  # lines on validation or checkpoints stand within it

    @classmethod
    def of(cls, **columns: Any) -> "Windows":
        """Columns that are left out are zero, and `seen` is `batches`."""
        columns.setdefault("seen", columns["batches"])
        kinds = {name: float if name.endswith("_s") else bool if "is_" in name else int for name in cls.__match_args__}
        zeros = np.zeros(len(columns["batches"]))
        return cls(**{name: (zeros + columns.get(name, 0)).astype(kind) for name, kind in kinds.items()})

    def __len__(self) -> int:
        return len(self.wait_s)

    def __getitem__(self, rows: Any) -> "Windows":
        return Windows(**{name: values[rows] for name, values in vars(self).items()})

    def __add__(self, later: "Windows") -> "Windows":
        return Windows(**{name: np.concatenate((values, getattr(later, name))) for name, values in vars(self).items()})

    @property
    def steady(self) -> "Windows":
        return self[~self.is_start]

    @property
    def rows_by_launch(self) -> list[NDArray[np.int64]]:
        return np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.launch)) + 1)

    @property
    def are_mostly_single(self) -> bool:
        return float(np.mean(self.batches == 1)) >= _MOSTLY

    @property
    def count(self) -> int:
        return int(self.batches.sum())

    @property
    def total_wait_s(self) -> float:
        # Rounding errors cancel between neighbours, so single windows may be negative and are not clipped.
        return max(0.0, float(self.wait_s.sum()))

    @property
    def mean_wait_s(self) -> float:
        return self.total_wait_s / max(self.count, 1)

    @property
    def total_s(self) -> float | None:
        total_s = float(self.time_s.sum())
        return max(total_s, self.total_wait_s) if total_s > 0 else None

    @property
    def share(self) -> float | None:
        total_s = self.total_s
        return self.total_wait_s / total_s if total_s else None

    @property
    def printed(self) -> "Windows":
        """For charts. A running mean in an excerpt's first line covers the epoch so far, and would dwarf the rest."""
        is_lead_in = len(self) > 1 and self.batches[0] > 2 * self.batches[1:].max()
        return self[1:] if is_lead_in else self

    def merged(self, size: int, by_pass: bool = False) -> "Windows":
        """Every `size` neighbours as one, with the starts among them kept apart."""
        _, group = np.unique(
            2 * (np.arange(len(self)) // size + self.epoch * by_pass) + ~self.is_start, return_inverse=True
        )
        last = np.zeros(group.max(initial=-1) + 1, dtype=np.int64)
        last[group] = np.arange(len(self))
        sums = {
            name: np.bincount(group, values).astype(values.dtype)
            for name, values in vars(self).items()
            if name in ("batches", "seen", "wait_s", "time_s", "error_s")
        }
        return replace(self[last], **sums)


@dataclass(frozen=True)
class Loop:
    """One rank's loop over one loader."""

    lines: int
    interval: int  # batches between lines
    windows: Windows
    phase: str = "training"  # or "validation", and the loader's name if it has one
    rank: int | None = None
    unmerged: int | None = None  # in a long log, the windows after so many were merged to bound the memory
    # The start of the run in the finest windows that overlapping means can be taken apart into
    unrolled: Windows | None = None
    epoch_batches: int | None = None
    batch_samples: int | None = None  # over all ranks
    is_sampled: bool = False  # single batches are printed, with nothing on those between
    is_clocked: bool = False  # times are differences of timestamps
    notes: tuple[str, ...] = ()
    accumulate: int = 1  # batches in an optimizer step, where the log shows it
    clock: ClockCheck = field(default_factory=ClockCheck)
    has_waits: bool = True  # without, the log gives only the time, and every wait_s is zero
    is_counted: bool = True  # without, nothing shows that each line is a batch
    missing: int = 0  # batches for which the file gives no wait
    total_epochs: int | None = None  # where its one window is a total over several

    @property
    def passes(self) -> int:
        return self.total_epochs or int(self.windows.epoch[-1]) + 1

    @property
    def epochs(self) -> int:
        return self.passes - int(self.windows.resumes[-1])

    @property
    def launches(self) -> int:
        return int(self.windows.launch[-1]) + 1

    @property
    def epoch_s(self) -> Floats:
        """Empty where the log has no time for each epoch."""
        times_s = np.bincount(self.windows.epoch - self.windows.resumes, self.windows.time_s).astype(float)
        return times_s if len(times_s) == self.epochs else np.empty(0)

    @property
    def starts_epochs_anew(self) -> bool:
        """Whether one launch went through several epochs."""
        return self.passes > self.launches

    @property
    def longest_epoch(self) -> int:
        """In batches: what the log names, or else the most that it shows."""
        return self.epoch_batches or int(self.windows.end.max())

    @property
    def head(self) -> Windows:
        return self.windows[: self.unmerged]

    @property
    def has_each_batch(self) -> bool:
        return not self.is_sampled and self.head.are_mostly_single

    @property
    def coverage(self) -> float:
        return float(self.windows.seen.sum()) / self.windows.count

    def followed_by(self, later: "Loop") -> "Loop":
        """`later` begins with this one's last line."""
        rest, counts = later.windows[1:], ("epoch", "launch", "resumes")
        rest = replace(rest, **{name: getattr(rest, name) + getattr(self.windows, name)[-1] for name in counts})
        clock = ClockCheck._make(map(sum, zip(self.clock, later.clock, strict=True)))
        lines, missing = self.lines + later.lines - 1, self.missing + later.missing
        return replace(self, windows=self.windows + rest, clock=clock, lines=lines, missing=missing)

    def bounded(self, most: int, before: "Loop | None") -> "Loop":
        """With those windows merged that come after the first `most`, and after those of the piece `before`."""
        if len(self.windows) <= (kept := max(most, len(before.windows) if before else 0)):
            return self
        return replace(
            self, windows=self.windows[:kept] + self.windows[kept:].merged(_MERGED_LINES, True), unmerged=most
        )

    def with_step(self, step_s: float) -> "Loop":
        """For a log that has waits alone."""
        return replace(self, windows=replace(self.windows, time_s=self.windows.wait_s + self.windows.batches * step_s))


SHORT_GAP_S = 0.001  # between two kernels: about as long as the host may take to launch one


class DeviceIdle(NamedTuple):
    """The time in which no kernel or copy ran, over the training loop's batches in a profiler's trace."""

    first_s: float  # while the loop waited for an epoch's first batch
    later_s: float  # while it waited for the others
    in_steps_s: float
    short_gaps_s: float = 0.0  # of that
    kernels_per_step: int = 0
    pageable_s: float = 0.0  # no idle time: copying from memory that is not pinned


@dataclass(frozen=True)
class Log:
    name: str
    logger: Logger
    loop: Loop  # the training loop, on the lowest rank
    other_ranks: tuple[Loop, ...] = ()
    other_loaders: tuple[Loop, ...] = ()
    # Every value that the log gives for a setting such as num_workers
    stated: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    device_idle: DeviceIdle | None = None
    skipped: SkippedLines = field(default_factory=SkippedLines)

    @property
    def tells_waits(self) -> bool:
        return self.loop.has_waits and self.logger.meaning is not Meaning.MEDIAN

    @property
    def has_totals(self) -> bool:
        """Whether its figures add up to the time spent waiting."""
        return self.tells_waits and not self.loop.is_sampled

    @property
    def has_each_batch(self) -> bool:
        return self.has_totals and self.loop.has_each_batch


def trace_of(log: Log, spreads_means: bool = False) -> Trace:
    """A row for each of the first batches. One whose own wait the log does not give has NaN.

    For drawing, `spreads_means` gives such a batch its window's mean wait instead, and begins where the log does.
    """
    head = log.loop.head.printed if spreads_means else log.loop.head
    head = head[np.cumsum(head.batches) - head.batches < MAX_TRACE_BATCHES]
    counts = np.minimum(head.batches, MAX_TRACE_BATCHES)
    window = np.repeat(np.arange(len(head)), counts)[:MAX_TRACE_BATCHES]
    within = np.arange(len(window)) - (np.cumsum(counts) - counts)[window]
    is_known = (head.batches == 1) & log.tells_waits
    wait_s, time_s = (np.where(is_known, values, np.nan)[window] for values in (head.wait_s, head.time_s))
    ends_s = np.cumsum(head.time_s) if log.has_totals else np.full(len(head), np.nan)
    asked_s = ends_s[window] - time_s
    table = {
        "epoch": head.epoch[window],
        "batch": (head.end - head.batches)[window] + within,
        "wait_s": wait_s,
        "step_s": np.maximum(time_s - wait_s, 0.0),
        "asked_s": asked_s,
        "delivered_s": asked_s + wait_s,
    }
    if spreads_means and log.tells_waits:
        table["wait_s"] = (head.wait_s / head.batches)[window]
    is_last = np.append(np.diff(head.epoch) != 0, True)
    return Trace("logged", batch_table(table), tuple(ends_s[is_last].tolist()))
