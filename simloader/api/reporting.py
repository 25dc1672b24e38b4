"""A run as a file, in the format that the file's name asks for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.tuning.stage_gains import StageTable
from simloader.api.tuning import Tuning, tune_scenario
from simloader.errors import InputError, quote
from simloader.files import atomic_write, check_writable
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import Layout
from simloader.views.playback.scenes import Scene, Showing
from simloader.views.screens.savings import SavingsSheet, savings_sheet
from simloader.views.screens.tuning import advice_beside_run

if TYPE_CHECKING:
    import pandas as pd


class Reportable(Protocol):
    """What a report needs of a run."""

    @property
    def assessment(self) -> Assessment: ...

    @property
    def summary(self) -> Summary: ...

    def fit(self) -> Scenario: ...

    @property
    def showing(self) -> Showing: ...

    @property
    def batches(self) -> "pd.DataFrame": ...

    def explanation_layout(self) -> Layout: ...

    @property
    def stage_table(self) -> StageTable: ...


class Report(NamedTuple):
    content: bytes
    notes: list[str]  # what it leaves out


def tuning_and_savings(run: Reportable, tuning: Tuning | None = None) -> tuple[Tuning | None, SavingsSheet]:
    """A real run is tuned by way of the scenario that is fitted to it, if one can be."""
    try:
        tuning = tuning or tune_scenario(run.fit())
    except InputError as error:
        return None, savings_sheet(run.summary, run.assessment.figures, None, str(error))
    return tuning, savings_sheet(run.summary, run.assessment.figures, tuning)


def _html(run: Reportable) -> Report:
    from simloader.api.spare_cores import spare_cores
    from simloader.views.exports.page import report_page

    with spare_cores():
        tuning, savings = tuning_and_savings(run)
    advice = advice_beside_run(tuning) if tuning else Layout.of()
    page = report_page(run.showing, run.explanation_layout(), savings.layout(), advice)
    return Report(page.encode(), run.showing.notes)


def _picture(run: Reportable, file_format: str) -> Report:
    from simloader.views.plots.run_figure import render, run_figure

    return Report(
        render(run_figure(run.showing, False), file_format), [*run.showing.shortening_notes, *run.showing.bar_notes]
    )


def _first_scene(run: Reportable) -> Scene:
    if not run.showing.scenes:
        raise InputError("This run does not tell how its time passed. Write .html, .png, .svg or .csv instead.")
    return run.showing.scenes[0]


def _gif(run: Reportable) -> Report:
    from simloader.views.plots.gif import gif_of

    return Report(*gif_of(run.showing, _first_scene(run)))


def _perfetto(run: Reportable) -> Report:
    from simloader.views.exports.perfetto import perfetto_trace

    _first_scene(run)
    return Report(*perfetto_trace(run.showing))


def sampled_stages(run: Reportable) -> StageTable:
    if not run.stage_table.gains:
        raise InputError("This run has no stages. Calibrate the pipeline, or record it with --stages.")
    return run.stage_table


def _speedscope(run: Reportable) -> Report:
    from simloader.views.exports.speedscope import speedscope_file

    return Report(speedscope_file(sampled_stages(run), run.showing.title), [])


def _csv(run: Reportable) -> Report:
    table = run.batches.round(9).assign(kind=run.showing.trace.kind)
    return Report(table.to_csv(index=False, lineterminator="\n").encode(), [])


FORMATS: dict[str, Callable[[Reportable], Report]] = {
    ".html": _html,
    ".png": lambda run: _picture(run, "png"),
    ".svg": lambda run: _picture(run, "svg"),
    ".gif": _gif,
    ".csv": _csv,
    ".json": _perfetto,
    ".speedscope.json": _speedscope,
}


def _format_of(path: Path) -> str:
    name = f".{path.name.lower()}"
    return ".speedscope.json" if name.endswith((".speedscope.json", ".speedscope")) else path.suffix.lower()


def check_destination(path: Path, force: bool) -> None:
    if _format_of(path) not in FORMATS:
        raise InputError(f"{quote(path.name)} names no format. End it in one of: {', '.join(FORMATS)}.")
    check_writable(path, force)


def write_report(run: Reportable, path: Path, force: bool) -> list[str]:
    """Returns what the file leaves out."""
    check_destination(path, force)
    report = FORMATS[_format_of(path)](run)
    with atomic_write(path, force) as draft:
        draft.write_bytes(report.content)
    return report.notes
