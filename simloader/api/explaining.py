"""Why a run is slow."""

from typing import Any

from simloader.api.opening import open_run, refuse_fields
from simloader.api.run import Run, predict
from simloader.api.simulating import held_run
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut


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
