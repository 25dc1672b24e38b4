"""Reads a log of any kind: finds out what it is, and streams its lines to the loops that they speak of."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import IO

import numpy as np

from simloader.errors import InputError, quote
from simloader.logs import loggers
from simloader.logs.choosing import choose
from simloader.logs.delimited import TableLayout, as_column, find_table, roles_of
from simloader.logs.events import events_as_csv
from simloader.logs.fields import NO_FIELDS, Fields, UnknownFieldError, fields_in, with_choices
from simloader.logs.line_parser import parse_line
from simloader.logs.line_shapes import REMARK, UNREADABLE, LineLayout, Shapes, shape_of
from simloader.logs.loops import Loops
from simloader.logs.passes import column, select
from simloader.logs.printed_facts import PrintedFacts, states_facts
from simloader.logs.profiler import is_profiler_trace, read_trace
from simloader.logs.source import clean, is_event_file, line_blocks, text_chunks
from simloader.scenario.units import MAX_SECONDS
from simloader.trace.logged import Log, Logger, SkippedLines
from simloader.trace.tables import Columns

_RECENT_BYTES = 2**16
_MOST_FACTS = 2000  # lines of a block: settings are few
_NO_LOOP = {UNREADABLE.phase: -1, REMARK.phase: -2}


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
        self._fields, self._name = fields, name
        self._notes: list[str] = []
        self._printed = PrintedFacts()
        self._loops = Loops(self._printed.settings, fields.wait is not None)
        self._shapes = Shapes(self._parse)
        self._table: TableLayout | None = None
        self._lines_read = self._pauses = 0
        self._roles_seen: set[str] = set()
        self._skipped = SkippedLines()

    def read(self, stream: IO[bytes]) -> Log:
        chunks = text_chunks(stream, self._notes)
        first, second = next(chunks, b""), next(chunks, b"")
        head, chunks = clean(first), chain((first, second), chunks)
        if not head.strip() and not second:
            raise InputError(f"it is empty, so no timings were found. Looked for: {loggers.LOOKED_FOR}.")
        if is_profiler_trace(head):
            if self._fields.roles:
                raise InputError("a profiler's trace has no fields to name. Leave out --wait-field and --time-field.")
            return read_trace(chunks, self._name)
        tags = None
        try:
            if is_event_file(first):
                head, tags = events_as_csv(chunks, self._is_timing, self._notes)
                return self._read_text(head, [head], loggers.TENSORBOARD)
            if re.match(rb"\s*(?:\[\s*\{|\{\s*\n)", head):
                # Records in an array, or spread over lines as jq prints them
                chunks = (re.sub(rb"[\r\n]", b" ", chunk).replace(b"}", b"}\n") for chunk in chunks)
            elif not second and (listed := as_column(self._fields.renamed(head).decode(errors="replace"))):
                return self._read_text(listed.encode(), [listed.encode()])
            return self._read_text(head, chunks)
        except UnknownFieldError as error:
            raise with_choices(error, fields_in(head) if tags is None else tags) from None

    def _is_timing(self, tag: str) -> bool:
        return bool(
            roles_of(self._fields.renamed(tag.encode()).decode().lower(), self._fields).keys() - {"counter", "rank"}
        )

    def _read_text(self, head: bytes, chunks: Iterable[bytes], logger: Logger | None = None) -> Log:
        table = find_table(self._fields.renamed(head[: 2**20]).decode(errors="replace"), self._fields)
        self._table = replace(table, logger=logger) if table and logger else table
        recent = b""
        for block in map(self._fields.renamed, line_blocks(chunks)):
            if not block.endswith(b"\n"):
                if self._is_cut_off(block, recent.split(b"\n")[len(recent) == _RECENT_BYTES : -1]):
                    self._notes.append("The last line is cut off, and was left out.")
                    break
                block += b"\n"
            if len((lines := self._shapes.read(block))["line"]):
                self._add(lines, block)
            self._lines_read += block.count(b"\n")
            recent = block[-_RECENT_BYTES:]
        return self._finish()

    def _parse(self, shape: str) -> LineLayout | None:
        row = self._table.parse_row(shape) if self._table else None
        if row and row is not UNREADABLE:
            return row
        line = parse_line(shape, self._fields)
        line = line if row is None or (line and line.has("wait")) else row
        return (line or REMARK)._replace(states_facts=True) if states_facts(shape) else line

    def _add(self, lines: Columns, block: bytes) -> None:
        numbers, places = lines.pop("line"), lines.pop("layout")
        table = np.zeros((3, places.max() + 1), dtype=np.int64)
        for place in np.flatnonzero(np.bincount(places)):
            logger, phase, _, *flags = self._shapes.layouts[place]
            table[:, place] = _NO_LOOP.get(phase) or self._loops.kind(logger, phase), *flags
        kinds, is_pause, has_facts = table[:, places]
        # A setting that a loop's lines repeat is read once.
        is_fact = (has_facts > 0) & ((kinds < 0) | (np.diff(places, prepend=-1) != 0))
        texts = block.lower().split(b"\n") if is_fact.any() else []
        for number in numbers[is_fact][:_MOST_FACTS]:
            self._printed.read(texts[number][:100_000].decode(errors="replace"))
        lines |= {"kind": kinds, "line": self._lines_read + numbers, "pauses": self._pauses + np.cumsum(is_pause)}
        self._pauses = int(lines["pauses"][-1])
        # A column of times may turn out to be a clock, which is large.
        is_bad = column(lines, "wait") > MAX_SECONDS
        for name in lines.keys() & {"wait", "step", "time"}:
            is_bad |= (lines[name] < 0) | np.isinf(lines[name])
        if is_bad.any() and self._table:
            number = int(numbers[is_bad.argmax()])
            line = block.split(b"\n")[number].decode(errors="replace")
            raise InputError(
                f"line {self._lines_read + number + 1}: {quote(line)} holds a time below zero or above "
                f"{MAX_SECONDS:,.0f} s. Correct it, or name the column's unit, as in wait_ms."
            )
        is_skipped = is_bad | (kinds == _NO_LOOP[UNREADABLE.phase])
        if self._table and "wait" not in self._roles_seen:  # what stands above a table is its title and header
            is_skipped &= np.cumsum(np.isfinite(column(lines, "wait"))) > 0
        if is_skipped.any():
            first = self._skipped.first or self._lines_read + int(numbers[is_skipped][0]) + 1
            self._skipped = SkippedLines(self._skipped.lines + int(is_skipped.sum()), first)
        self._roles_seen.update(lines)
        if "second" in lines:
            minutes = 60 * np.nan_to_num(lines.pop("hour", 0.0)) + np.nan_to_num(lines.pop("minute", 0.0))
            lines["clock"] = np.fmax(60 * minutes + lines.pop("second"), column(lines, "clock"))
        is_used = ~is_bad & (kinds >= 0)
        self._loops.add(lines if is_used.all() else select(lines, is_used))

    def _is_cut_off(self, last: bytes, earlier: list[bytes]) -> bool:
        """Pasted text has no final newline either, so only a line that falls short of the earlier ones is cut off."""
        shape = shape_of(last)
        if (layout := self._layout_of(last)) is None:
            return False
        alike = [line for line in earlier[-200:] if shape_of(line).startswith(shape.rstrip(b"."))]
        own, *others = (
            (each.logger, [(name, number.scale) for name, number in each.numbers])
            for each in filter(None, map(self._layout_of, (last, *alike)))
        )
        if others and own not in others:
            return True
        # A figure at the very end may have lost digits.
        runs = shape.count(b"0")
        if not re.search(rb"0(?:[.,]|e[-+]?)?$", shape) or all(number.last < runs - 1 for _, number in layout.numbers):
            return False
        fraction = re.compile(rb"(?:\D*+\d++){%d}[.,](\d+)" % (runs - bool(re.search(rb"[.,]0$", shape))))
        *decimals, kept = (len(found[1]) if (found := fraction.match(line)) else 0 for line in (*alike, last))
        return len(alike) >= 3 and len(set(decimals)) == 1 and kept < decimals[0]

    def _layout_of(self, line: bytes) -> LineLayout | None:
        place = self._shapes[shape_of(line)]
        return self._shapes.layouts[place] if place >= 0 and self._shapes.layouts[place].numbers else None

    def _finish(self) -> Log:
        for role, field in self._fields.roles.items():
            if role not in self._roles_seen:
                raise UnknownFieldError(f"no line has a number called {quote(field.name)}.")
        every, profiled, settings = self._loops.finish(), self._printed.profiled_loops(), self._printed.settings
        log = choose(every, self._name, self._fields.wait is not None, self._notes)
        if profiled and (not log or not log.loop.has_waits or log.logger in (loggers.BAR_FIGURES, loggers.LIST)):
            return Log(
                self._name, loggers.LIGHTNING, profiled[0], (), tuple(profiled[1:]), settings, tuple(self._notes)
            )
        if log is None:
            raise UnknownFieldError(
                f"{' '.join(('no timings were found.', *self._notes))} Looked for: {loggers.LOOKED_FOR}. "
                "To measure the waits without a logger, run `simloader tune -- python train.py`."
            )
        if self._table and self._table.may_hold_labels and log.logger == self._table.logger:
            raise InputError(
                "its numbers are all whole, as class labels or counts are, and nothing says that they are waits. "
                "If they are, put the title wait_s or wait_ms above them."
            )
        skipped = self._skipped._replace(lines=self._skipped.lines + log.skipped.lines)
        return replace(log, stated=settings, notes=tuple(self._notes), skipped=skipped)
