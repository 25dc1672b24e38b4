"""Why a run is slow."""

from collections.abc import Iterator
from typing import Any

from simloader.api.opening import open_run, refuse_fields
from simloader.api.run import Run, predict
from simloader.api.simulating import held_run
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import Layout
from simloader.views.layout.first_screen import Part
from simloader.views.layout.laid_out import LaidOut
from simloader.views.screens.common import title_of
from simloader.views.screens.explanation import cause_sections, run_parts
from simloader.views.text import KINDS


class Explanation(LaidOut, Summary):
    """A run's summary, with `max_speedup`, `wait_causes_s` and `relief_gains` added. `run` is the run itself."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.explained)
        self.run = run

    @property
    def summary(self) -> Summary:
        return self.run.summary

    def fit(self) -> Scenario:
        """The scenario that was explained, or one fitted to the recording or log."""
        return self.run.fit()

    def layout(self) -> Layout:
        # A log's waits may be means over windows, which only its own layout can show.
        return self.run.layout() if self.run.log else self.run.explanation_layout()

    def parts(self) -> Iterator[Part]:
        return run_screen(self.run, self.run.explained)


def run_screen(run: Run, explained: Summary | None = None) -> Iterator[Part]:
    """A run's first screen. With `explained` it also has the causes, which take further simulations."""
    title = title_of(KINDS[run.summary.kind], run.scenario, run.observed.subject if run.observed else "")
    if run.log:
        shown = dict(list(run.sections.items())[:1])
        return run_parts(title, run.summary, run.shown_trace if run.log.has_each_batch else None, None, None, shown)
    stages = run.stage_table if explained or run.recording else None
    sections = cause_sections(run.causes, run.scenario) if explained else None
    return run_parts(title, explained or run.summary, run.shown_trace, run.staged_scenario, stages, sections)


def explain(source: Any, **settings: Any) -> Explanation:
    """Say what limits a run, a scenario, a recording, a training log or a profiler trace.

    Files are named by path or given as open streams. `loader=` picks one of a recording's loaders.
    `wait_field=` and `time_field=` name a log's figures for the wait and for a whole iteration, as "fetch:ms".
    """
    loader = settings.pop("loader", None)
    if (run := held_run(source, loader)) is None:
        return Explanation(open_run(source, loader, **settings))
    refuse_fields(settings)
    if settings and run.scenario is None:
        raise InputError("A run that really happened has no settings to change. Simulate the scenario fitted to it.")
    return Explanation(predict(run.scenario.replace(**settings)) if settings and run.scenario else run)
