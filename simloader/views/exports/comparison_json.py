"""A comparison for the terminal, a pull request, a page and a program."""

import re
from collections.abc import Iterable
from typing import Any

from rich.console import Group, RenderableType

from simloader.advice.comparison.cost_changes import CostChange
from simloader.advice.comparison.outcome import Outcome, speed_range
from simloader.advice.comparison.setup_changes import Change
from simloader.advice.comparison.side import Side
from simloader.trace.summary import Record
from simloader.views.layout.terminal import findings_list, grid, plain
from simloader.views.screens.comparison import Sheet, verdict_of
from simloader.views.summarizing import worded
from simloader.views.text import printable

# What Markdown or HTML reads as markup, and what a code host turns into a link, a mention or an emoji
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"([@#]|:(?=[/a-z+-])|(?<=www)\.)(?=\S)")
_WORD_JOINER = "&#8288;"


def sheet_screen(sheet: Sheet) -> RenderableType:
    parts: list[RenderableType] = [plain(sheet.title), ""]
    parts += [plain(sentence, "bold") for sentence in sheet.verdict]
    for table in sheet.tables:
        rows = grid(table.rows, table.heading)
        rows.columns[0].no_wrap, rows.columns[0].overflow = False, "fold"
        parts += ["", rows]
    return Group(*parts, *findings_list(sheet.findings))


def _as_markdown(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))
    return _LINKED.sub(rf"\1{_WORD_JOINER}", escaped)


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_as_markdown, cells))} |"


def sheet_markdown(sheet: Sheet) -> str:
    first, *others = map(_as_markdown, sheet.verdict)
    blocks = [f"**{first}**", *others]
    for table in sheet.tables:
        rule = "|" + "---|" * len(table.heading)
        blocks.append("\n".join([_markdown_row(table.heading), rule, *map(_markdown_row, table.rows)]))
    blocks.append("\n".join(f"- {_as_markdown(finding.message)}" for finding in sheet.findings))
    blocks.append(f"From `simloader compare`. {_as_markdown(sheet.title)}.")
    return "\n\n".join(block for block in blocks if block) + "\n"


def sheet_html(sheet: Sheet) -> str:
    from simloader.views.exports.page import render_html

    return str(render_html("comparison.html", sheet=sheet))


def _steady_record(side: Side) -> Record | None:
    if (steady := side.steady) is None:
        return None
    return Record(
        samples_per_s=float(f"{steady.samples_per_s:.12g}"),
        samples_per_s_range=speed_range(side, steady),
        batches=steady.batches,
        wait_fraction=steady.wait_fraction,
        accelerator_idle_fraction=steady.idle_fraction,
    )


def _cost_record(change: CostChange) -> Record:
    before_s, after_s = change.before.total_s, change.after.total_s
    return Record(
        name=change.name, before_s=before_s, after_s=after_s, change_s=after_s - before_s, changed=change.is_changed
    )


def _stage_record(change: CostChange) -> Record:
    place = change.after if change.after.file else change.before
    return Record(_cost_record(change), file=place.file or None, line=place.line or None)


def _field_record(change: Change) -> Record:
    before, after = (
        field and Record(kind=field[0], dtype=field[1], sample_bytes=field[2])
        for field in (change.before, change.after)
    )
    return Record(name=change.name, before=before, after=after)


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    speedup = outcome.speedup
    return {
        "speedup": speedup and speedup.value,
        "speedup_range": speedup and [speedup.low, speedup.high],
        "passed": outcome.passed,
        "steady": Record(before=_steady_record(outcome.before), after=_steady_record(outcome.after)),
        "stages": list(map(_stage_record, outcome.stages)),
        "costs": list(map(_cost_record, outcome.parts)),
        "settings": [Record(each._asdict()) for each in outcome.settings],
        "machine": [Record(each._asdict()) for each in outcome.machine],
        "batch_fields": list(map(_field_record, outcome.batch_fields)),
        "verdict": " ".join(verdict_of(outcome)),
        "findings": list(map(worded, outcome.findings)),
    }
