"""The blocks that most screens have."""

from collections.abc import Iterable, Mapping, Sequence

from simloader.advice.findings.self_check import PoorFit
from simloader.scenario.schema import Scenario
from simloader.trace.summary import WordedFinding
from simloader.views.layout.blocks import Findings, Table, Title
from simloader.views.text import describe_settings

# Titles, each with rows of a label and a text
Sections = Mapping[str, Sequence[tuple[str, str]]]

_POOR_FIT_AGAIN = WordedFinding(code=PoorFit.CODE, message="The model does not fit this run, as said above.")


def title_of(kind: str, scenario: Scenario | None, subject: str = "") -> Title:
    if scenario is None:
        return Title(kind, subject)
    return Title(f"{kind} {scenario.name[:60]}" if scenario.name else kind, describe_settings(scenario))


def titled_tables(sections: Sections) -> list[Table]:
    return [Table(rows, title=title) for title, rows in sections.items()]


def findings_below(findings: Iterable[WordedFinding]) -> Findings:
    """Below a verdict, which has spelled out a poor fit already."""
    return Findings([_POOR_FIT_AGAIN if each.code == PoorFit.CODE else each for each in findings])
