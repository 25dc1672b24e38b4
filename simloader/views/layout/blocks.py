"""A layout is what a screen says, in order. Its text is raw: each back end masks and escapes what it draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simloader.trace.summary import WordedFinding
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.text import KeyFigure


@dataclass(frozen=True)
class Title:
    """What the screen is about."""

    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}" if self.detail else self.name


@dataclass(frozen=True)
class Verdict:
    """The answer, which stands out most."""

    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_strong: bool = False

    def __bool__(self) -> bool:
        return bool(self.text)


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class KeyFigures:
    by_label: Mapping[str, KeyFigure]


@dataclass(frozen=True)
class Table:
    """The first column labels the rows."""

    rows: Sequence[Sequence[str]]
    columns: Sequence[str] = ()
    title: str = ""

    def __bool__(self) -> bool:
        return bool(self.rows)


class TextChart(Table):
    """Bars made of characters. A page that draws a real chart leaves it out."""


@dataclass(frozen=True)
class Bullets:
    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Findings:
    items: Sequence[WordedFinding]

    def __bool__(self) -> bool:
        return bool(self.items)


class Call(NamedTuple):
    name: str
    share: float  # of a sample's time
    calls: tuple["Call", ...]


class Flame(NamedTuple):
    """A stage in a flame graph."""

    call: Call
    gain: str
    hint: str
    colour: str


@dataclass(frozen=True)
class Stages:
    """Where a sample's time goes. Pages add the flame graph to the table."""

    table: Table
    remarks: Sequence[str]
    flames: Sequence[Flame]

    def __bool__(self) -> bool:
        return bool(self.table)


Block = Title | Verdict | Heading | Paragraph | Code | KeyFigures | Table | Bullets | Findings | Stages | WaitStrip


@dataclass(frozen=True)
class Layout:
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, *blocks: Block | None) -> "Layout":
        """Blocks that have nothing to say are left out."""
        return cls(tuple(block for block in blocks if block))

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def only(self, *kinds: type[Block]) -> "Layout":
        return Layout.of(*(block for block in self if isinstance(block, kinds)))

    def without(self, *kinds: type[Block]) -> "Layout":
        return Layout.of(*(block for block in self if not isinstance(block, kinds)))

    def without_findings(self, shown: Iterable[WordedFinding]) -> "Layout":
        """For a page that has these elsewhere."""
        known = list(shown)
        return Layout.of(
            *(
                Findings([each for each in block.items if each not in known]) if isinstance(block, Findings) else block
                for block in self
            )
        )
