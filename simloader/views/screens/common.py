"""The blocks that most screens have."""

from collections.abc import Iterator, Mapping, Sequence

from simloader.scenario.schema import Scenario
from simloader.trace.summary import WordedFinding
from simloader.views.layout.blocks import Block, Findings, Paragraph, Table, Title, Verdict
from simloader.views.layout.first_screen import Part, Rank, part
from simloader.views.screens.ranking import doubts_in, finding_parts, rank_of, untold
from simloader.views.text import describe_settings

# Titles, each with rows of a label and a text
Sections = Mapping[str, Sequence[tuple[str, str]]]


def title_of(kind: str, scenario: Scenario | None, subject: str = "") -> Title:
    if scenario is None:
        return Title(kind, subject)
    return Title(f"{kind} {scenario.name[:60]}" if scenario.name else kind, describe_settings(scenario))


def titled_tables(sections: Sections) -> list[Table]:
    return [Table(rows, title=title) for title, rows in sections.items()]


class Told:
    """A verdict with its findings, as every screen tells them: doubt first, and nothing twice."""

    def __init__(self, verdict: str, findings: Sequence[WordedFinding], scenario: Scenario | None) -> None:
        self.verdict, self.doubts = verdict, doubts_in(findings, scenario)
        self._doubt = [Paragraph(each.message, is_strong=True) for each in untold(self.doubts[:1], verdict)]
        self.below = Findings(untold((each for each in findings if each not in self.doubts[:1]), verdict))

    @property
    def opening(self) -> list[Block]:
        return [*self._doubt, Verdict(self.verdict)]

    def opening_parts(self, title: Title | None = None) -> Iterator[Part]:
        yield part(Rank.DETAIL, None if self.doubts else title)
        yield part(Rank.ALWAYS, *self.opening)

    def faults(self) -> Iterator[Part]:
        return finding_parts(each for each in self.below.items if rank_of(each.code) <= Rank.CAUSE)

    def caveats(self) -> Iterator[Part]:
        return finding_parts(each for each in self.below.items if rank_of(each.code) > Rank.CAUSE)


def section_parts(title: str, rows: Sequence[tuple[str, str]], *ranks: Rank) -> Iterator[Part]:
    """As many of its first rows as there are ranks. The title comes with the first."""
    before = None
    width = max((len(label) for label, _ in rows[: len(ranks)]), default=0)
    for (label, text), rank in zip(rows, ranks, strict=False):
        heading = None if before else Paragraph(f"{title}:")
        yield (before := part(rank, heading, Paragraph(f"  {label:<{width}}  {text}"), needs=before))
