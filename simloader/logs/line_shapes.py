"""Reads the numbers of many lines at once.

A line's shape is the line in lower case, with each run of digits as one 0 and each run of spaces as one space. A log
of millions of lines has a few dozen shapes. So a shape is parsed once, with all the care it needs, into a layout that
says which runs of digits hold which figure, and NumPy reads those runs from every line of that shape.
"""

import re
import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simloader.trace.logged import Logger, Meaning
from simloader.trace.tables import Columns, Floats

# Patterns for shapes
NUMBER = r"(?:0(?:[.,]0(?![.,]0)|\.(?!0))?|\.0)(?:e[-+]?0)?"
_TO_SHAPE = bytes.maketrans(
    (string.digits + string.ascii_uppercase).encode(), ("0" * 10 + string.ascii_lowercase).encode()
)
_REPEATS = re.compile(rb"([0 ])\1+")
_HASH = re.compile(rb"(?<![0a-f])[0a-f]{5,}+(?![g-z])")
_MOST_DIGITS = 24
_MOST_CACHED_BYTES = 16 * 2**20


class Number(NamedTuple):
    """Where a figure stands in a line, counted in runs of digits."""

    first: int
    last: int
    has_fraction: bool  # in the last run
    exponent_sign: int  # of the run after the last; 0 for none
    scale: float

    def after(self, texts: list[str]) -> "Number":
        """With these before it in the line."""
        runs = sum(text.count("0") for text in texts)
        return self._replace(first=self.first + runs, last=self.last + runs)


class LineLayout(NamedTuple):
    logger: Logger
    phase: str
    numbers: tuple[tuple[str, Number], ...]
    is_pause: bool = False  # the line speaks of validation or of a checkpoint
    states_facts: bool = False  # such as a setting

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.numbers)


_NO_LOGGER = Logger("", Meaning.SINGLE)
# A line that should have a wait, and from which none can be read
UNREADABLE = LineLayout(_NO_LOGGER, "unreadable", ())
REMARK = LineLayout(_NO_LOGGER, "remark", ())
PAUSE = REMARK._replace(is_pause=True)


def shape_of(line: bytes) -> bytes:
    return _REPEATS.sub(rb"\1", line.translate(_TO_SHAPE))


def number_at(shape: str, start: int, end: int, scale: float = 1.0, decimal_marks: str = ".,") -> Number:
    """The number that `shape[start:end]` is. Marks that are not decimal marks group thousands."""
    digits, _, exponent = shape[start:end].partition("e")
    first = shape.count("0", 0, start)
    has_fraction = len(digits) > 1 and digits[-2] in decimal_marks
    sign = 0 if not exponent else -1 if exponent[0] == "-" else 1
    return Number(first, first + digits.count("0") - 1, has_fraction, sign, scale)


class Shapes(dict[bytes, int]):
    """The place in `layouts` of each shape met so far, which is -1 for one that says nothing."""

    def __init__(self, parse: Callable[[str], LineLayout | None]) -> None:
        self._parse = parse
        self._cached_bytes = 0
        self._places: dict[LineLayout, int] = {}
        self.layouts: list[LineLayout] = []

    def __missing__(self, shape: bytes) -> int:
        # Hashes would give each line a shape of its own. Only their runs of digits count.
        plain = _HASH.sub(lambda found: b"x0" * found[0].count(b"0") + b"x" if b"0" in found[0] else found[0], shape)
        if (place := self.get(plain)) is None:
            layout = self._parse(plain.decode(errors="replace"))
            place = self[plain] = -1 if layout is None else self._places.setdefault(layout, len(self.layouts))
            if layout is not None and place == len(self.layouts):
                self.layouts.append(layout)
                self._cached_bytes += 2000
        self._cached_bytes += len(shape) + 100
        self[shape] = place
        return place

    def read(self, block: bytes) -> Columns:
        """For each line that says something: its `line` in the block, `layout`, figures and the wait's `rounding`."""
        if self._cached_bytes > _MOST_CACHED_BYTES:
            self._cached_bytes = 0
            for cache in (self, self._places, self.layouts):
                cache.clear()
        text = np.frombuffer(b"\n" + block, dtype=np.uint8)
        is_digit, is_space = text - np.uint8(48) < 10, text == 32
        repeats = (is_digit[1:] & is_digit[:-1]) | (is_space[1:] & is_space[:-1])
        shapes = (text[1:] * ~repeats).tobytes().translate(_TO_SHAPE, b"\0").split(b"\n")[:-1]
        places = np.fromiter(map(self.__getitem__, shapes), dtype=np.int64, count=len(shapes))
        lines = np.flatnonzero(places >= 0)
        columns: Columns = {"line": lines, "layout": places[lines]}
        if len(lines) == 0:
            return columns

        edges = np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1
        runs = _DigitRuns(text, edges[0::2].copy(), edges[1::2].copy())
        first_runs = np.searchsorted(runs.starts, np.flatnonzero(text == 10)[lines])
        used = np.flatnonzero(np.bincount(columns["layout"]))
        kinds = np.searchsorted(used, columns["layout"])
        numbers = [dict(self.layouts[place].numbers) for place in used]
        for name in {name for known in numbers for name in known}:
            table = np.array([known.get(name, (-1, -1, 0, 0, 0)) for known in numbers], dtype=float)
            is_given = (table[:, 0] >= 0)[kinds]
            rows = slice(None) if is_given.all() else is_given
            values, last_digit = runs.values(first_runs[rows], table, kinds[rows])
            columns[name] = np.full(len(lines), np.nan)
            columns[name][rows] = values
            if name == "wait":
                columns["rounding"] = np.zeros(len(lines))
                columns["rounding"][rows] = last_digit / 2
        return columns


class _DigitRuns(NamedTuple):
    """The runs of digits in a text."""

    text: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def values(self, first_runs: NDArray[np.int64], table: Floats, kinds: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """Each line's number, and what its last digit is worth. `table` has a Number for each kind of line."""
        kinds = kinds if np.ptp(table, axis=0).any() else kinds[:1]  # mostly all lines agree
        first, last, has_fraction, sign = (table[:, column].astype(np.int64)[kinds] for column in range(4))
        sign = np.broadcast_to(sign, first_runs.shape)
        starts, last = self.starts[first_runs + first], first_runs + last
        ends = np.minimum(self.ends[last], starts + _MOST_DIGITS)
        places = (np.maximum(ends - self.starts[last], 0) * has_fraction).astype(float)
        if (rows := np.flatnonzero(sign)).size:
            exponents = self._digits(self.starts[last[rows] + 1], self.ends[last[rows] + 1])
            places[rows] -= sign[rows] * np.minimum(exponents, 99)
        scale, divisor = table[:, 4][kinds], 10.0**places if places.any() else 1.0
        return self._digits(starts, ends) / divisor * scale, scale / divisor

    def _digits(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Floats:
        values, widths = np.zeros(len(starts)), ends - starts
        for offset in range(min(int(widths.max()), _MOST_DIGITS)):
            digits = self.text.take(starts + offset, mode="clip") - np.uint8(48)
            values = np.where((digits < 10) & (widths > offset), values * 10 + digits, values)
        return values
