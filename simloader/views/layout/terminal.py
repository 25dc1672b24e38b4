"""A layout as terminal text."""

import io
from collections.abc import Iterable, Iterator
from typing import assert_never

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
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

_MOST_COLUMNS = 110
_NOTES = ("measurement", "loader-speed")  # findings whose code tells the reader nothing


def _plain(text: str, style: str = "") -> Text:
    """Text that Rich shows as it is, without reading markup into it."""
    return Text(printable(text), style=style)


def _grid(table: Table, label_style: str = "dim") -> Grid:
    grid = Grid.grid(padding=(0, 3))
    # A label stays whole beside a sentence, and gives way to columns of figures.
    grid.add_column(style=label_style, no_wrap=not table.columns, overflow="fold")
    if table.columns:
        grid.add_row(*(_plain(name, "bold") for name in table.columns))
    for row in table.rows:
        grid.add_row(*map(_plain, row))
    return grid


def _bullets(items: Iterable[str]) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    for item in items:
        grid.add_row("-", _plain(item))
    return grid


def _drawn(block: Block) -> list[RenderableType]:
    match block:
        case Title(name, detail):
            return [Text.assemble(_plain(name, "bold"), _plain(f": {detail}" if detail else ""))]
        case Verdict(text) | Heading(text):
            return [_plain(text, "bold")]
        case Paragraph(text, is_strong):
            return [_plain(text, "bold" if is_strong else "")]
        case Code(text):
            return [Padding(_plain(text), (0, 2), expand=False)]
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


def renderable(layout: Layout) -> RenderableType:
    return Group(*_lines(layout))


def print_layout(layout: Layout, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _MOST_COLUMNS)
    console.print(renderable(layout))


def as_text(layout: Layout) -> str:
    """Without colours, and as wide whatever the terminal."""
    console = Console(file=(buffer := io.StringIO()), width=100, force_jupyter=False, color_system=None)
    console.print(renderable(layout))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
