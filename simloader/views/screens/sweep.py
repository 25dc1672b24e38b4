"""A sweep's table as a screen, as CSV and as JSON."""

import re
from typing import TYPE_CHECKING, Any

from simloader.advice.experiments.variants import with_safe_start
from simloader.advice.tuning.sweep import WorkerCurve
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_rate, format_seconds, plural
from simloader.views.layout.blocks import (
    Layout,
    Paragraph,
    Table,
)
from simloader.views.text import idle_label, printable

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHOWN_ROWS = 200
_MOST_SHOWN_ERRORS = 5
_ABSENT = "-"
# What a spreadsheet would run, unless it is just a negative number
_FORMULA = re.compile(r"\s*[=+@]|\s*-(?![\d.]+$)")


def sweep_rows(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Plain values, with None for what is missing."""
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]


def _as_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if _FORMULA.match(value) else printable(value)


def sweep_csv(table: "pd.DataFrame") -> bytes:
    words = {name: column.map(_as_text) for name, column in table.items() if column.dtype.kind == "O"}
    return table.assign(**{str(name): words[name] for name in words}).to_csv(index=False, lineterminator="\n").encode()


def _figures(row: dict[str, Any]) -> list[str]:
    if row["error"] is not None:
        return ["fails", *[_ABSENT] * 4]
    rate = format_rate(row["samples_per_s"]) if row["samples_per_s"] else _ABSENT
    idle, waiting = (
        _ABSENT if row[key] is None else f"{row[key]:.0%}" for key in ("accelerator_idle_fraction", "wait_fraction")
    )
    return [idle, format_seconds(row["total_s"]), rate, waiting, row["bottleneck"]]


def sweep_layout(table: "pd.DataFrame", swept: list[str]) -> Layout:
    rows = sweep_rows(table.head(_MOST_SHOWN_ROWS))
    cells = [[*(str(row[name]) for name in swept), *_figures(row)] for row in rows]
    notes = list(table.attrs.get("notes", ()))
    if len(table) > len(rows):
        notes.append(f"These are the first {len(rows)} of {len(table):,} rows. -o TABLE.csv writes them all.")
    if len(errors := table["error"].dropna()):
        notes += [f"{len(errors):,} of {len(table):,} failed:", *errors.unique()[:_MOST_SHOWN_ERRORS]]
    idle = idle_label(table.attrs.get("step_timed_by_host", False))
    heading = [*swept, idle, "Total time", "Samples/s", "Waiting", "Bottleneck"]
    return Layout.of(Table(cells, heading, "Predicted"), *map(Paragraph, notes))


def curve_account(curve: WorkerCurve, scenario: Scenario) -> str:
    """What a curve of throughput against workers says."""
    said = []
    if curve.knee is not None:
        said.append(f"The knee is at {plural(curve.knee, 'worker')}: more are not clearly faster.")
    if curve.rule_of_thumb:
        said.append(
            f"The rule of thumb (a batch's loading time over the step) says {curve.rule_of_thumb:,}; "
            "it holds only with cores and storage to spare."
        )
    if with_safe_start(scenario) != scenario:
        said.append("These workers are spawned, because forked ones hang with this dataset.")
    if failing := [str(count) for count, point in curve.points.items() if point.problem]:
        said.append(f"The run would fail with num_workers={', '.join(failing)}.")
    return " ".join(said)
