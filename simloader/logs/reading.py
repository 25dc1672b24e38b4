"""Reads a log of any kind: finds out what it is, streams it, and picks the training loop."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import IO

import numpy as np
from numpy.typing import NDArray

from simloader.errors import InputError, quote
from simloader.logs import loggers
from simloader.logs.delimited import TableLayout, as_column, find_table
from simloader.logs.fields import NO_FIELDS, Fields, UnknownFieldError, fields_in, with_choices
from simloader.logs.line_parser import parse_line
from simloader.logs.line_shapes import UNREADABLE, LineLayout, Shapes, shape_of
from simloader.logs.log_layout import select
from simloader.logs.loops import FoundLoop, Loops
from simloader.logs.printed_facts import PrintedFacts
from simloader.logs.profiler import is_profiler_trace, read_trace
from simloader.logs.scalars import Series, is_wandb_export, lines_of, read_events, read_wandb
from simloader.logs.source import clean, is_event_file, line_blocks, text_chunks
from simloader.scenario.units import MAX_SECONDS
from simloader.trace.logged import Log, Logger, SkippedLines
from simloader.trace.tables import Columns

_LEAST_HOME_MADE_LINES = 3
_RECENT_BYTES = 2**16
# Other output may happen to look like these, so any other logger goes before them.
_LOOSE = (loggers.HOME_MADE, loggers.PROGRESS_BAR, loggers.LIST)


def read_log(stream: IO[bytes], name: str, fields: Fields = NO_FIELDS) -> Log:
    """`name` names the log in messages."""
    try:
        return _Reader(name, fields).read(stream)
    except InputError as error:
        raise InputError(f"{name}: {error}", mended_by=error.mended_by) from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None


class _Reader:
    def __init__(self, name: str, fields: Fields) -> None:
        self._fields = fields
        self._name = name
        self._notes: list[str] = []
        self._printed = PrintedFacts()
        self._loops = Loops(self._printed.settings)
        self._shapes = Shapes(self._parse)
        self._table: TableLayout | None = None
        self._lines_read = 0
        self._roles_seen: set[str] = set()
        self._skipped = SkippedLines()

    def read(self, stream: IO[bytes]) -> Log:
        chunks = text_chunks(stream, self._notes)
        first, second = next(chunks, b""), next(chunks, b"")
        head, chunks = clean(first), chain((first, second), chunks)
        if not head.strip() and not second:
            raise InputError(f"it is empty, so no timings were found. Looked for: {loggers.LOOKED_FOR}.")
        if is_event_file(first):
            return self._read_series(read_events(chunks, self._notes), loggers.TENSORBOARD)
        if is_profiler_trace(head):
            return self._read_profile(chunks)
        if is_wandb_export(head):
            return self._read_series(read_wandb(line_blocks(chunks), head.partition(b"\n")[0]), loggers.WANDB)
        try:
            return self._read_text(head, chunks, is_whole=not second)
        except UnknownFieldError as error:
            raise with_choices(error, fields_in(head)) from None

    def _read_profile(self, chunks: Iterable[bytes]) -> Log:
        if self._fields.roles:
            raise InputError("a profiler's trace has no fields to name. Leave out --wait-field and --time-field.")
        lines, has_workers, accumulate, device_idle = read_trace(chunks)
        kinds = np.array([self._loops.kind(loggers.PROFILER, phase) for phase in ("training", "validation")])
        lines["kind"] = kinds[lines.pop("is_validation").astype(int)]
        self._loops.add(lines)
        if not has_workers:
            self._printed.settings["num_workers"] = (0,)
        log = self._choose()
        return replace(log, loop=replace(log.loop, accumulate=accumulate), device_idle=device_idle)

    def _read_series(self, series: Series, logger: Logger) -> Log:
        lines = lines_of(series, self._fields, self._notes)
        self._roles_seen.update(lines)
        is_bad = _is_impossible(lines) | np.isnan(lines["wait"])
        self._skipped = SkippedLines(int(is_bad.sum()))
        lines["kind"] = np.full(len(is_bad), self._loops.kind(logger, "training"))
        self._loops.add(select(lines, ~is_bad))
        return self._choose()

    def _read_text(self, head: bytes, chunks: Iterable[bytes], is_whole: bool) -> Log:
        head = self._fields.renamed(head)
        if re.match(rb"\s*(?:\[\s*\{|\{\s*\n)", head):
            # Records in an array, or spread over lines as jq prints them
            chunks = (re.sub(rb"[\r\n]", b" ", chunk).replace(b"}", b"}\n") for chunk in chunks)
        elif (column := as_column(head.decode(errors="replace"), is_whole)) is not None:
            head = "".join(column).encode()
            chunks = iter([head])
        self._table = find_table(head.decode(errors="replace"), self._fields)
        self._read_lines(map(self._fields.renamed, line_blocks(chunks)))
        return self._choose()

    def _parse(self, shape: str) -> LineLayout | None:
        row = self._table.parse_row(shape) if self._table else None
        return row if row and row is not UNREADABLE else parse_line(shape, self._fields) or row

    def _skip(self, numbers: NDArray[np.int64]) -> None:
        if len(numbers):
            first = self._skipped.first or self._lines_read + int(numbers[0]) + 1
            self._skipped = SkippedLines(self._skipped.lines + len(numbers), first)

    def _read_lines(self, blocks: Iterable[bytes]) -> None:
        recent = b""
        for block in blocks:
            if not block.endswith(b"\n"):
                if self._is_cut_off(block, recent.split(b"\n")[len(recent) == _RECENT_BYTES : -1]):
                    self._notes.append("The last line is cut off, and was left out.")
                    break
                block += b"\n"
            lines, count = self._shapes.read(block), block.count(b"\n")
            # What stands above a table's first row is its title and header.
            is_above = self._table and not self._roles_seen
            self._skip(
                self._shapes.skipped[self._shapes.skipped > (lines["line"].min(initial=count) if is_above else -1)]
            )
            if self._lines_read == 0 or len(lines["line"]) < count:
                self._printed.read(block)
            if len(lines["line"]):
                self._loops.add(self._checked(lines, block))
            self._lines_read += count
            recent = block[-_RECENT_BYTES:]

    def _checked(self, lines: Columns, block: bytes) -> Columns:
        numbers, layouts = lines.pop("line"), lines.pop("layout")
        lines.setdefault("wait", np.full(len(numbers), np.nan))
        lines.setdefault("rounding", np.zeros(len(numbers)))
        self._roles_seen.update(lines)
        is_bad = _is_impossible(lines)
        if is_bad.any() and self._table:
            number = int(numbers[is_bad.argmax()])
            line = block.split(b"\n")[number].decode(errors="replace")
            raise InputError(
                f"line {self._lines_read + number + 1}: {quote(line)} holds a time below zero or above "
                f"{MAX_SECONDS:,.0f} s. Correct it, or name the column's unit, as in wait_ms."
            )
        self._skip(numbers[is_bad])
        if "hour" in lines:
            lines["clock"] = 3600 * lines.pop("hour") + 60 * lines.pop("minute") + lines.pop("second")
        kinds = np.zeros(layouts.max() + 1, dtype=np.int64)
        for place in np.flatnonzero(np.bincount(layouts)):
            kinds[place] = self._loops.kind(*self._shapes.layouts[place][:2])
        lines["kind"] = kinds[layouts]
        return {name: values[~is_bad] for name, values in lines.items()} if is_bad.any() else lines

    def _is_cut_off(self, last: bytes, earlier: list[bytes]) -> bool:
        """Pasted text has no final newline either, so only a line that falls short of the earlier ones is cut off."""
        shape, layout = shape_of(last), self._layout_of(last)
        if layout is None:
            return False
        alike = [line for line in earlier[-200:] if shape_of(line).startswith(shape.rstrip(b"."))]
        others = [other for line in alike if (other := self._layout_of(line))]
        if others and all(_figures(other) != _figures(layout) for other in others):
            return True
        # A figure at the very end may have lost digits.
        runs = shape.count(b"0")
        if not re.search(rb"0(?:[.,]|e[-+]?)?$", shape) or all(number.last < runs - 1 for _, number in layout.numbers):
            return False
        endings = {_decimals(line, runs - 1 - bool(re.search(rb"[.,]0$", shape))) for line in alike}
        own = _decimals(last, runs - 1 - bool(re.search(rb"[.,]0$", shape)))
        return len(alike) >= 3 and len(endings) == 1 and own < endings.pop()

    def _layout_of(self, line: bytes) -> LineLayout | None:
        place = self._shapes[shape_of(line)]
        return self._shapes.layouts[place] if place >= 0 else None

    def _choose(self) -> Log:
        for role, field in self._fields.roles.items():
            if role not in self._roles_seen:
                raise UnknownFieldError(f"no line has a number called {quote(field.name)}.")
        every = self._loops.finish()
        found = [
            each
            for each in every
            if (each.loop or each.fault) and (each.logger != loggers.HOME_MADE or each.lines >= _LEAST_HOME_MADE_LINES)
        ]
        profiled, settings = self._printed.profiled_loops(), self._printed.settings
        if profiled and all(each.logger in _LOOSE[1:] for each in found):
            return Log(
                self._name, loggers.LIGHTNING, profiled[0], (), tuple(profiled[1:]), settings, tuple(self._notes)
            )
        if not found:
            raise UnknownFieldError(
                f"no timings were found. Looked for: {loggers.LOOKED_FOR}. "
                "To measure the waits without a logger, run `simloader tune -- python train.py`."
            )
        best = max(found, key=_preference)
        if self._table and self._table.may_hold_labels and best.logger in (loggers.TABLE, loggers.LIST):
            raise InputError(
                "its numbers are all whole, as class labels or counts are, and nothing says that they are waits. "
                "If they are, put the title wait_s or wait_ms above them."
            )
        ranks = sorted((each for each in found if each.key[:-1] == best.key[:-1]), key=lambda each: each.key.rank)
        # A few lines that lost their label are no rank of their own.
        ranks = [each for each in ranks if each.key.rank >= 0 or each.lines > best.lines / 2]
        if ranks[0].loop is None:
            raise ranks[0].fault or InputError("no timings were found.")
        others = {each.key[:-1]: each for each in reversed(found) if each.key.logger == best.key.logger}
        other_loaders = [each.loop for key, each in others.items() if each.loop and key != best.key[:-1]]
        unused = [each for each in every if each.key.logger != best.key.logger]
        if best.key.logger == loggers.MMENGINE:
            # Its JSON has an unmarked record for each validation: a mean over batches that it does not count.
            means = [each.loop for each in unused if each.loop and each.logger == loggers.HOME_MADE]
            other_loaders += [replace(loop, phase="validation", is_sampled=True) for loop in means]
            unused = [each for each in unused if each.logger != loggers.HOME_MADE]
        unused += [each for each in every if each.key[:-1] == best.key[:-1] and all(each is not rank for rank in ranks)]
        left_out = sum(each.lines for each in unused) + ranks[0].uncounted_lines
        return Log(
            name=self._name,
            logger=ranks[0].logger,
            loop=ranks[0].loop,
            other_ranks=tuple(each.loop for each in ranks[1:] if each.loop),
            other_loaders=tuple(other_loaders),
            skipped=self._skipped._replace(lines=self._skipped.lines + left_out),
            stated=settings,
            notes=(*self._notes, *(self._table.notes if self._table and best.logger == loggers.TABLE else ())),
        )


def _is_impossible(lines: Columns) -> NDArray[np.bool_]:
    is_bad = np.zeros(len(lines["wait"]), dtype=bool)
    for name in lines.keys() & {"wait", "step", "time"}:
        # A column of times may turn out to be a clock, which is large.
        is_bad |= (lines[name] < 0) | (lines[name] > MAX_SECONDS if name == "wait" else np.isinf(lines[name]))
    return is_bad


def _preference(found: FoundLoop) -> tuple[bool, bool, bool, int]:
    is_training = found.key.phase.startswith("training")
    return found.logger not in _LOOSE, found.logger != loggers.LIST, is_training, found.lines


def _figures(layout: LineLayout) -> tuple[object, ...]:
    return layout.logger, [(name, number.scale) for name, number in layout.numbers]


def _decimals(line: bytes, whole_run: int) -> int:
    """The digits after the point of the number whose whole part is the line's run of digits `whole_run`."""
    runs: Iterator[re.Match[bytes]] = re.finditer(rb"\d+", line)
    end = next((run.end() for number, run in enumerate(runs) if number == whole_run), len(line))
    fraction = re.match(rb"[.,](\d+)", line[end:])
    return len(fraction[1]) if fraction else 0
