"""The handle that users hold on a run."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from simloader.advice.assessing.bare_trace import assess_trace
from simloader.advice.assessing.explanation import Causes, find_causes
from simloader.advice.assessing.prediction import assess_prediction
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.experiments.uncertainty import Uncertainty
from simloader.advice.tuning.stage_gains import StageTable, stage_table
from simloader.api.reporting import sampled_stages, write_report
from simloader.api.watching import watching
from simloader.engine.forecast import FULL_EFFORT, Forecast, forecast
from simloader.engine.layout import count_batches
from simloader.engine.simulation import simulate_events
from simloader.errors import InputError, quote
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Record, Summary
from simloader.trace.tables import Trace
from simloader.views.layout.terminal import render_text, run_screen
from simloader.views.playback.scenes import Showing
from simloader.views.progress import Report
from simloader.views.screens.explanation import at_most, cause_sections
from simloader.views.screens.stages import batch_rows, stage_records, stages_screen
from simloader.views.screens.tuning import Sections, explanation_screen
from simloader.views.summarizing import summary_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from rich.console import RenderableType

    from simloader.views.exports.page import Animation
    from simloader.views.exports.speedscope import FlameGraph


class Run:
    """A predicted or a measured run. `scenario` is what was simulated, or None for a real run.

    The members that docs/reference.md lists are public. The others serve the command line and the app.
    """

    def __init__(self, trace: Trace, scenario: Scenario | None = None, predicted: Forecast | None = None) -> None:
        self.scenario = scenario
        self._forecast = predicted
        self.progress: bool | Report = False  # of what is computed on demand
        # Of a long prediction, only the shortened run that it was extended from
        self.shown_trace = trace

    @cached_property
    def _trace(self) -> Trace:
        """Every batch of the run."""
        if self.scenario and self._forecast and self._forecast.is_extended:
            with watching(self.progress, "Simulating every event", _all_batches(self.scenario)):
                return simulate_events(self.scenario)
        return self.shown_trace

    @cached_property
    def prediction(self) -> tuple[Forecast, Assessment, Uncertainty] | None:
        if self.scenario and self._forecast:
            with watching(self.progress, "Finding the bottleneck"):
                return self._forecast, *assess_prediction(self.scenario, self._forecast)
        return None

    @cached_property
    def assessment(self) -> Assessment:
        return self.prediction[1] if self.prediction else assess_trace(self._trace)

    @cached_property
    def summary(self) -> Summary:
        """The figures that `--json` prints: a dict whose keys also read as attributes."""
        return summary_of(self.assessment)

    def model(self) -> Scenario:
        """The scenario that was simulated, or one that is fitted to what really happened."""
        if self.scenario is None:
            raise InputError("No scenario can be fitted to this run. Calibrate or record the pipeline instead.")
        return self.scenario

    def _as_told(self, trace: Trace) -> Trace:
        """Views call waiting storage only if a read was seen. `batches` keeps it as `read_s`, where programs look."""
        return trace if self.assessment.has_reads else trace.without_reads()

    @cached_property
    def causes(self) -> Causes:
        return find_causes(self.assessment, self._as_told(self.shown_trace), self.scenario)

    @property
    def explained(self) -> Summary:
        """The summary with the keys that `explain` adds."""
        return Summary(
            self.summary,
            max_speedup=self.causes.max_speedup,
            wait_causes_s=self.causes.wait_causes_s,
            relief_gains=self.causes.diagnosis.gains if self.causes.diagnosis else None,
            stages=self.stages,
        )

    @property
    def explanation_sections(self) -> Sections:
        fields = self.scenario.origin.batch_fields if self.scenario and self.scenario.origin else ()
        return cause_sections(self.causes, self.scenario) | ({"In a batch": batch_rows(fields)} if fields else {})

    @cached_property
    def stage_table(self) -> StageTable:
        return stage_table(self.scenario) if self.scenario else StageTable([], None)

    @property
    def stages(self) -> list[Record]:
        """Where a sample's time goes, the dearest stage first, and what the run would gain without each."""
        return stage_records(self.stage_table)

    def stages_screen(self) -> "list[RenderableType]":
        return stages_screen(self.stage_table, bool(at_most(self.summary)))

    def flame_graph(self) -> "FlameGraph":
        """The stages with their gains and the calls within them, for a notebook to display."""
        from simloader.views.exports.speedscope import FlameGraph

        return FlameGraph(sampled_stages(self), bool(at_most(self.summary)))

    @cached_property
    def batches(self) -> "pd.DataFrame":
        """One row for each batch on each rank. What a run cannot tell is missing, not guessed."""
        from simloader.views.exports.data_frame import batch_frame

        return batch_frame(self._trace)

    @property
    def waits_s(self) -> list[float]:
        """The wait before each batch on rank 0."""
        return [round(wait_s, 9) for wait_s in self._trace.rank(0)["wait_s"].tolist()]

    @cached_property
    def showing(self) -> Showing:
        is_shortened = self._forecast is not None and self._forecast.is_extended
        return Showing(self.summary, self._as_told(self.shown_trace), self.scenario, is_shortened)

    def plot(self, *, log: bool = False, against: "Run | None" = None) -> "Figure":
        """A Matplotlib figure of the waits, the timeline, queue depth, cores and storage.

        `log` gives the waits a logarithmic scale. `against` draws only the waits, with another run's over them.
        """
        from simloader.views.plots.run_figure import overlay_figure, run_figure

        if against is None:
            return run_figure(self.showing, log)
        if not isinstance(against, Run):
            raise InputError(f"against: {quote(against)} is not a run. Pass what simulate returned.")
        return overlay_figure(self.showing, against.showing, log)

    def animate(self) -> "Animation":
        """The interactive player, for a notebook to display."""
        from simloader.views.exports.page import Animation

        return Animation(self.showing)

    def report(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write .html, .png, .svg, .gif, .csv, .json (Perfetto) or .speedscope.json. `force` overwrites."""
        write_report(self, Path(path).expanduser(), force)

    def _repr_html_(self) -> str:
        from simloader.views.exports.page import summary_html
        from simloader.views.plots.run_figure import render, waits_figure

        return summary_html(self.showing, render(waits_figure(self.showing), "png"))

    def screen(self) -> "RenderableType":
        return run_screen(self.summary, self.shown_trace, self.scenario)

    def explanation_screen(self) -> "RenderableType":
        return explanation_screen(
            self.explained, self.shown_trace, self.scenario, self.explanation_sections, stages=self.stages_screen()
        )

    def __repr__(self) -> str:
        return render_text(self.screen())


def _all_batches(scenario: Scenario) -> int:
    return count_batches(scenario, scenario.rank_samples)[0] * scenario.trainer.ranks * scenario.trainer.epochs


def predict(scenario: Scenario, every_event: bool = False, progress: bool | Report = False) -> Run:
    with watching(progress, "Predicting", _all_batches(scenario) if every_event else None):
        predicted = forecast(scenario, math.inf if every_event else FULL_EFFORT)
    run = Run(predicted.trace, scenario, predicted)
    run.progress = progress
    return run
