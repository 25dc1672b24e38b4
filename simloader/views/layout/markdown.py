"""A layout as Markdown, for a pull request or a CI job's summary."""

import re
from collections.abc import Iterable
from typing import assert_never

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
from simloader.views.layout.terminal import as_text
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.text import printable

# What Markdown or HTML reads as markup, and what a code host turns into a link, a mention or an emoji
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"([@#]|:(?=[/a-z+-])|(?<=www)\.)(?=\S)")
_WORD_JOINER = "&#8288;"


def escaped(text: str) -> str:
    plain = _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))
    return _LINKED.sub(rf"\1{_WORD_JOINER}", plain)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(escaped, cells))} |"


def _table(table: Table) -> str:
    columns = table.columns or [""] * len(table.rows[0])
    return "\n".join([_row(columns), "|" + "---|" * len(columns), *map(_row, table.rows)])


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def _fenced(text: str) -> str:
    """The fence is longer than any in the text, which therefore cannot end it."""
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return f"{fence}\n{text}\n{fence}"


def _drawn(block: Block) -> list[str]:
    match block:
        case Title():
            return [escaped(str(block))]
        case Verdict(text) | Paragraph(text, is_strong=True):
            return [f"**{escaped(text)}**"]
        case Heading(text):
            return [f"### {escaped(text)}"]
        case Paragraph(text):
            return [escaped(text)]
        case Code(text):
            return [_fenced(printable(text))]
        case KeyFigures(by_label):
            return [_table(Table([list(map(str, by_label.values()))], list(by_label)))]
        case Table(title=title):
            return [*(_drawn(Heading(title)) if title else ()), _table(block)]
        case Bullets(title, items):
            return [*_drawn(Heading(title)), _bullets(items)]
        case Findings(findings):
            return [_bullets(each.message for each in findings)]
        case Stages(table, remarks):
            return [_table(table), *map(escaped, remarks)]
        case WaitStrip():
            return [_fenced(as_text(Layout.of(block)))]
    assert_never(block)


def as_markdown(layout: Layout) -> str:
    return "\n\n".join(part for block in layout for part in _drawn(block)) + "\n"
