"""What fits on one screen. Every part of an answer has a rank, and the weightiest get the room."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from simloader.views.layout.blocks import Block
from simloader.views.layout.terminal import height_of

SCREEN_LINES = 16


class Rank(IntEnum):
    ALWAYS = auto()  # doubt, harm, the answer and the change: shown even where they alone overfill the screen
    CAUSE = auto()  # a fault that costs time
    LIMIT = auto()  # the next limit, and the largest gain beyond it
    CURE = auto()  # what to do about any of these
    SPACE = auto()
    DETAIL = auto()
    CAVEAT = auto()
    EXTRA = auto()


@dataclass(frozen=True, eq=False)
class Part:
    """It is shown only with the part that it `needs`, and then in place of the one that it `replaces`."""

    rank: Rank
    blocks: Sequence[Block]
    needs: "Part | None" = None
    replaces: "Part | None" = None


def part(rank: Rank, *blocks: Block | None, needs: Part | None = None) -> Part:
    return Part(rank, [block for block in blocks if block], needs)


class Gap(Part):
    """An empty line, where there is something on both sides of it."""

    def __init__(self) -> None:
        super().__init__(Rank.SPACE, ())


def _in_order(parts: Sequence[Part], chosen: set[Part]) -> list[Block | None]:
    replaced = {each.replaces for each in chosen}
    shown: list[Block | None] = []
    for each in (each for each in parts if each in chosen and each not in replaced):
        shown += [None] if isinstance(each, Gap) and shown and shown[-1] is not None else each.blocks
    return shown[:-1] if shown and shown[-1] is None else shown


def fit(parts: Iterable[Part], lines: int = SCREEN_LINES) -> list[Block | None]:
    """`parts` are in the order of reading, which also decides within a rank. None is an empty line."""
    parts, chosen = list(parts), set[Part]()
    heights = {id(block): height_of(block) for each in parts for block in each.blocks}
    for each in sorted(parts, key=lambda each: each.rank):
        if {each.needs, each.replaces} - {None} <= chosen:
            height = sum(heights.get(id(block), 1) for block in _in_order(parts, chosen | {each}))
            if height <= lines or each.rank == Rank.ALWAYS:
                chosen.add(each)
    return _in_order(parts, chosen)
