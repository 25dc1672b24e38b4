"""A layout as terminal text."""

import io
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import assert_never

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from simloader.views.layout.blocks import (
    Block,
    Bullets,
    Code,
    Findings,
    Heading,
    KeyFigures,
    Layout,
    Paragraph,
    Stages,
    Table,
    Title,
    Verdict,
)
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.text import printable

SCREEN_COLUMNS = 100
_MOST_COLUMNS = 110
_GLUE = "\u00a0"  # a space at which no line breaks
_LABEL = re.compile(r" +(?:\S.{0,24}?  +)?")  # of an indented line; its further lines hang beside that
_KEPT_TOGETHER = re.compile(r"`[^`\n]+`|\d (?:[µm]?s|min|h|[kMGT]?B|epochs?)\b")  # a command; a figure and its unit
_NOTES = ("measurement", "loader-speed")  # findings whose code tells the reader nothing


def _plain(text: str, style: str = "") -> Text:
    """Text that Rich shows as it is, without reading markup into it."""
    return Text(printable(text), style=style)


def unbroken(text: str) -> str:
    """A command or a path, to stand in a sentence of a first screen. It is masked while its spaces still tell."""
    return printable(text).replace(" ", _GLUE)


def wrapped(text: str, width: int = SCREEN_COLUMNS, bullet: str = "") -> list[str]:
    """Lines break between words only, and never within backticks, so that a path or a command can be copied."""
    lines = []
    for line in _KEPT_TOGETHER.sub(lambda found: found[0].replace(" ", _GLUE), printable(text)).split("\n"):
        label = _LABEL.match(line)
        indent = " " * (len(bullet) + (label.end() if label else 0))
        wrapper = textwrap.TextWrapper(width, bullet, indent, break_long_words=False, break_on_hyphens=False)
        lines += wrapper.wrap(line) or [""]
        bullet = " " * len(bullet)
    return [line.replace(_GLUE, " ") for line in lines]


@dataclass(frozen=True)
class _Prose:
    text: str
    style: str = ""
    bullet: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield _whole("\n".join(wrapped(self.text, options.max_width, self.bullet)), self.style)


def _whole(text: str, style: str = "") -> Text:
    """A line that is too long is left to the terminal, from which it is copied as one."""
    return Text(text, style, no_wrap=True, overflow="ignore")


def _grid(table: Table, label_style: str = "dim") -> Grid:
    grid = Grid.grid(padding=(0, 3))
    # A label stays whole beside a sentence, and gives way to columns of figures.
    grid.add_column(style=label_style, no_wrap=not table.columns)
    if table.columns:
        grid.add_row(*(_plain(name, "bold") for name in table.columns))
    for row in table.rows:
        grid.add_row(*map(_plain, row))
    for column in grid.columns:
        column.overflow = "fold"
    return grid


def _bullets(items: Iterable[str]) -> Group:
    return Group(*(_Prose(item, bullet="- ") for item in items))


def _drawn(block: Block) -> list[RenderableType]:
    match block:
        case Title(name, detail):
            return [Text.assemble(_plain(name, "bold"), _plain(f": {detail}" if detail else ""))]
        case Verdict(text) | Heading(text):
            return [_Prose(text, "bold")]
        case Paragraph(text, is_strong):
            return [_Prose(text, "bold" if is_strong else "")]
        case Code(text):
            return [_whole(textwrap.indent(printable(text), "  "))]
        case KeyFigures(by_label):
            return [_grid(Table([(label, str(figure)) for label, figure in by_label.items()]))]
        case Table(title=title):
            return [_plain(title, "bold"), _grid(block)] if title else [_grid(block)]
        case Bullets(title, items):
            return [_plain(title, "bold"), _bullets(items)]
        case Findings(findings):
            return [_bullets(each.message + ("" if each.code in _NOTES else f" [{each.code}]") for each in findings)]
        case Stages(table, remarks):
            return [_grid(table, label_style=""), *map(_plain, remarks)]
        case WaitStrip():
            return [block]
    assert_never(block)


def _goes_on(previous: Block, block: Block) -> bool:
    """Whether no empty line parts the two."""
    if isinstance(block, Paragraph) and not block.is_strong and isinstance(previous, Verdict | Paragraph):
        return True
    are_strips = isinstance(previous, WaitStrip) and isinstance(block, WaitStrip)
    return are_strips or isinstance(previous, Heading) or isinstance(block, Code)


def _lines(layout: Layout) -> Iterator[RenderableType]:
    for place, block in enumerate(layout):
        if place and not _goes_on(layout.blocks[place - 1], block):
            yield ""
        yield from _drawn(block)


def _tight_lines(blocks: Iterable[Block | None]) -> Iterator[RenderableType]:
    for block in blocks:
        yield from [""] if block is None else _drawn(block)


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def renderable(layout: Layout) -> RenderableType:
    return Group(*_lines(layout))


def print_layout(layout: Layout, stderr: bool = False) -> None:
    console = _console(stderr)
    console.width = min(console.width, _MOST_COLUMNS)
    console.print(renderable(layout), crop=False)


def print_tight(blocks: Iterable[Block | None], stderr: bool = False) -> None:
    """With no empty line but for each None."""
    console = _console(stderr)
    console.width = min(console.width, SCREEN_COLUMNS) if console.is_terminal else SCREEN_COLUMNS
    console.print(Group(*_tight_lines(blocks)), crop=False)


def _text(lines: Iterable[RenderableType]) -> str:
    console = Console(file=(buffer := io.StringIO()), width=SCREEN_COLUMNS, force_jupyter=False, color_system=None)
    console.print(Group(*lines), crop=False)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def as_text(layout: Layout) -> str:
    """Without colours, and as wide whatever the terminal."""
    return _text(_lines(layout))


def rows_taken(lines: Iterable[str]) -> int:
    return sum(max(1, -(-cell_len(line) // SCREEN_COLUMNS)) for line in lines)


def height_of(block: Block) -> int:
    return rows_taken(_text(_drawn(block)).splitlines())
