"""The handle that users hold on a run."""

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simloader.advice.assessing.bare_trace import assess_trace
from simloader.advice.assessing.explanation import Causes, find_causes
from simloader.advice.assessing.prediction import assess_prediction
from simloader.advice.diagnosis.assessment import Assessment
from simloader.advice.experiments.uncertainty import Uncertainty
from simloader.advice.tuning.stage_gains import StageTable, stage_table
from simloader.api.observation import Observation
from simloader.api.reporting import sampled_stages, write_report
from simloader.api.watching import watching
from simloader.engine.forecast import FULL_EFFORT, Forecast, forecast
from simloader.engine.layout import count_batches
from simloader.engine.simulation import simulate_events
from simloader.errors import InputError, quote
from simloader.scenario.loop_keys import RunTime
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.logged import Log, trace_of
from simloader.trace.summary import Record, Summary
from simloader.trace.tables import Trace
from simloader.views.layout.blocks import Findings, Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.playback.scenes import Showing
from simloader.views.progress import Report
from simloader.views.screens.before_and_after import pace_charts
from simloader.views.screens.common import Sections, title_of
from simloader.views.screens.explanation import cause_sections, explanation_layout
from simloader.views.screens.log import log_layout
from simloader.views.screens.loop_time import loop_records
from simloader.views.screens.run import run_layout
from simloader.views.screens.stages import FlameGraph, batch_rows, stage_records
from simloader.views.summarizing import summary_of
from simloader.views.text import KINDS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from simloader.advice.assessing.recording import RecordingAnalysis
    from simloader.views.exports.page import Animation


@dataclass(frozen=True, eq=False, repr=False)
class Run(LaidOut):
    """A run that was predicted, recorded or logged. `scenario` is what was simulated, or None for a real run.

    The members that docs/reference.md lists are public. The others serve the command line and the app.
    """

    shown_trace: Trace  # of a long prediction, only the shortened run that it was extended from
    scenario: Scenario | None = None
    _forecast: Forecast | None = None
    observed: Observation | None = None
    progress: bool | Report = False  # of what is computed on demand
    notes: tuple[Finding, ...] = ()  # from whoever made the run; they follow its own findings

    def with_notes(self, *notes: Finding) -> "Run":
        return replace(self, notes=(*self.notes, *notes))

    def reassessed(self, assessment: Assessment) -> "Run":
        """A real run, of which its maker knows more than its reader did."""
        return replace(self, observed=self.observed and replace(self.observed, assessment=assessment))

    @property
    def recording(self) -> "RecordingAnalysis | None":
        return self.observed.recording if self.observed else None

    @property
    def log(self) -> Log | None:
        return self.observed.log.timed_log if self.observed and self.observed.log else None

    @property
    def _subject(self) -> str:
        return self.observed.subject if self.observed else ""

    @property
    def sections(self) -> Sections:
        """What the source tells beside the figures."""
        if self.observed:
            return self.observed.sections
        fields = self.scenario.origin.batch_fields if self.scenario and self.scenario.origin else ()
        return {"In a batch": batch_rows(fields)} if fields else {}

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
        if self.observed:
            return self.observed.assessment
        return self.prediction[1] if self.prediction else assess_trace(self._trace)

    @cached_property
    def summary(self) -> Summary:
        """The figures that `--json` prints: a dict whose keys also read as attributes."""
        return summary_of(replace(self.assessment, findings=[*self.assessment.findings, *self.notes]))

    def fit(self) -> Scenario:
        """The scenario that was simulated, or one that is fitted to what really happened."""
        if self.observed:
            return self.observed.fit()
        if self.scenario is None:
            raise InputError("No scenario can be fitted to this run. Calibrate or record the pipeline instead.")
        return self.scenario

    def _as_told(self, trace: Trace) -> Trace:
        """Views call waiting storage only if a read was seen. `batches` keeps it as `read_s`, where programs look."""
        return trace if self.assessment.has_reads else trace.without_reads()

    @cached_property
    def causes(self) -> Causes:
        # A recording's steps are taken without their waiting for other ranks.
        trace = (self.recording and self.recording.unhindered) or self.shown_trace
        return find_causes(self.assessment, self._as_told(trace), self.scenario)

    @property
    def explained(self) -> Summary:
        """The summary with the keys that `explain` adds."""
        return Summary(
            self.summary,
            max_speedup=self.causes.max_speedup,
            wait_causes_s=self.causes.wait_causes_s,
            relief_gains=self.causes.diagnosis.gains if self.causes.diagnosis else None,
            stages=self.stages,
            loop=loop_records(self.run_time),
        )

    @property
    def run_time(self) -> RunTime | None:
        if self.recording:
            return self.recording.run_time
        return self.scenario.run_time if self.scenario else None

    @property
    def explanation_sections(self) -> Sections:
        return {**cause_sections(self.causes, self.scenario), **self.sections}

    @cached_property
    def stage_table(self) -> StageTable:
        if self.recording:
            return self.recording.stages()
        return stage_table(self.scenario) if self.scenario else StageTable([], None)

    @cached_property
    def pace_charts(self) -> list[PaceChart]:
        return list(pace_charts(self.recording.recording)) if self.recording else []

    @property
    def staged_scenario(self) -> Scenario | None:
        """The one that the stages are of, which knows the user's lines."""
        return self.fit() if self.recording and self.stage_table.gains else self.scenario

    @property
    def stages(self) -> list[Record]:
        """Where a sample's time goes, the dearest stage first, and what the run would gain without each."""
        return stage_records(self.stage_table)

    def flame_graph(self) -> FlameGraph:
        """The stages with their gains and the calls within them, for a notebook to display."""
        return FlameGraph(sampled_stages(self), self.summary, self.staged_scenario)

    @cached_property
    def batches(self) -> "pd.DataFrame":
        """One row for each batch on each rank. What a run cannot tell is missing, not guessed."""
        from simloader.views.exports.data_frame import batch_frame

        return batch_frame(self._trace)

    @property
    def waits_s(self) -> list[float | None] | None:
        """The wait before each batch on rank 0: None for one that a log leaves out, and None if it gives only means."""
        if self.log and not (self.log.has_each_batch or self.log.loop.is_sampled):
            return None
        waits_s = self._trace.rank(0)["wait_s"].tolist()
        return [None if math.isnan(wait_s) else round(wait_s, 9) for wait_s in waits_s]

    @cached_property
    def showing(self) -> Showing:
        if self.log:
            drawn = trace_of(self.log, spreads_means=True)
            return Showing(
                self.summary, drawn, has_means=_known_waits(drawn) > _known_waits(self._trace), subject=self._subject
            )
        is_shortened = self._forecast is not None and self._forecast.is_extended
        return Showing(
            self.summary, self._as_told(self.shown_trace), self.scenario, is_shortened, subject=self._subject
        )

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
        from simloader.views.exports.page import notebook_run
        from simloader.views.plots.run_figure import render, waits_figure

        return notebook_run(
            Layout.of(*run_layout(self.summary, self.shown_trace, self.scenario, self._subject), *self.pace_charts),
            render(waits_figure(self.showing), "png"),
        )

    def _in_full(self, summary: Summary, sections: Sections) -> Layout:
        title = title_of(KINDS[summary.kind], self.scenario, self._subject)
        trace, model = self.shown_trace, self.staged_scenario
        told = explanation_layout(title, summary, trace, self.stage_table, sections, model, self.run_time)
        return Layout.of(*told.without(Findings), *self.pace_charts, *told.only(Findings))

    def layout(self) -> Layout:
        if self.log:
            return log_layout(self.summary, self.log, self.showing.trace, self.sections)
        if self.recording:
            return self._in_full(self.summary, self.sections)
        return run_layout(self.summary, self.shown_trace, self.scenario)

    def explanation_layout(self) -> Layout:
        return self._in_full(self.explained, self.explanation_sections)


def _known_waits(trace: Trace) -> int:
    return int(np.isfinite(trace.batches["wait_s"]).sum())


def _all_batches(scenario: Scenario) -> int:
    return count_batches(scenario, scenario.rank_samples)[0] * scenario.trainer.ranks * scenario.trainer.epochs


def predict(scenario: Scenario, every_event: bool = False, progress: bool | Report = False) -> Run:
    with watching(progress, "Predicting", _all_batches(scenario) if every_event else None):
        predicted = forecast(scenario, math.inf if every_event else FULL_EFFORT)
    return Run(predicted.trace, scenario, predicted, progress=progress)
