"""Before and after."""

import os

from simloader.advice.comparison.measured_side import measured_side
from simloader.advice.comparison.outcome import compare_sides
from simloader.advice.comparison.side import Side
from simloader.advice.comparison.simulated_side import simulated_side
from simloader.api.recorded_run import is_recording, open_recording
from simloader.api.recording import Recording
from simloader.api.run import Run
from simloader.api.simulating import ScenarioSource, held_run, simulate
from simloader.api.sources import named
from simloader.errors import InputError
from simloader.scenario.documents import EXAMPLES
from simloader.scenario.units import parse_share
from simloader.trace.summary import Record, Summary, WordedFinding
from simloader.views.exports.comparison_json import outcome_json
from simloader.views.layout.blocks import (
    Layout,
    Title,
)
from simloader.views.layout.laid_out import LaidOut
from simloader.views.layout.markdown import as_markdown, escaped
from simloader.views.screens.comparison import comparison_layout, verdict_of


class RunComparison(LaidOut, Record):
    """What `compare --json` prints. `runs` are the two runs, and `sentences` are the parts of the verdict."""

    before: Summary
    after: Summary
    whole_run_speedup: float | None
    speedup: float | None
    speedup_range: list[float] | None
    passed: bool | None
    same_batches: bool | None
    compared_batches: int
    steady: Record
    stages: list[Record]
    costs: list[Record]
    settings: list[Record]
    machine: list[Record]
    batch_fields: list[Record]
    verdict: str
    findings: list[WordedFinding]

    def __init__(self, before: Run, after: Run, names: tuple[str, str], tolerance: float | None) -> None:
        outcome = compare_sides(_side(before), _side(after), tolerance)
        super().__init__(before=before.summary, after=after.summary, **outcome_json(outcome))
        self.runs = before, after
        self.sentences = verdict_of(outcome)
        self._layout = comparison_layout(outcome, names)

    def layout(self) -> Layout:
        return self._layout

    def markdown(self) -> str:
        """For a pull request or a CI job's summary."""
        (title,) = self._layout.only(Title)
        return f"{as_markdown(self._layout.without(Title))}\nFrom `simloader compare`. {escaped(str(title))}.\n"

    def html(self) -> str:
        """A fragment without scripts, for a page or a notebook."""
        return self._repr_html_()


def _side(run: Run) -> Side:
    if run.recording:
        return measured_side(run.recording, run.assessment)
    if run.scenario and run.prediction:
        return simulated_side(run.scenario, *run.prediction)
    raise InputError(
        "A log tells too little to be compared. Record the program, or compare the scenario that explain fits to it."
    )


def _has_loaders(source: ScenarioSource) -> bool:
    return isinstance(source, Recording) or (isinstance(source, str | os.PathLike) and is_recording(source))


def _open(source: ScenarioSource, loader: int | str | None) -> Run:
    loader = loader if _has_loaders(source) else None
    if run := held_run(source, loader):
        return run
    if isinstance(source, str | os.PathLike) and is_recording(source):
        return open_recording(source, loader)
    if isinstance(source, str | os.PathLike) and os.path.isdir(source) and source not in EXAMPLES:  # noqa: PTH112
        raise InputError(f"{os.fspath(source)} is a folder, but no recording. Make one with simloader record.")
    return simulate(source)


def _name(source: ScenarioSource, run: Run) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if run.recording:
        return run.recording.recording.path.name
    return f"a simulation of {run.scenario.name}" if run.scenario and run.scenario.name else "a simulation"


def compare(
    before: ScenarioSource,
    after: ScenarioSource,
    *,
    tolerance: float | str | None = None,
    loader: int | str | None = None,
) -> RunComparison:
    """Set two recordings, scenarios or runs side by side, over the whole run and when steady, and say what changed.

    With a `tolerance`, such as "5%", `passed` is False if `after` is slower by more than that and than the noise.
    `loader` picks one of each recording's loaders.
    """
    allowed = None if tolerance is None else named("tolerance", parse_share, tolerance)
    if allowed is not None and allowed >= 1 and "%" not in str(tolerance):
        raise InputError(f"tolerance: {tolerance} would allow {allowed:.0%}. Write it with a percent sign, as in 5%.")
    if before is None or after is None:
        raise InputError("Give two things to compare: recordings, scenarios or runs.")
    if loader is not None and not (_has_loaders(before) or _has_loaders(after)):
        raise InputError("--loader picks one of a recording's loaders, and neither is a recording. Leave it out.")
    old, new = _open(before, loader), _open(after, loader)
    return RunComparison(old, new, (_name(before, old), _name(after, new)), allowed)
