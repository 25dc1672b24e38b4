"""The handle that users hold on a run."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from simloader.advice.bottleneck import Diagnosis
from simloader.advice.prediction import summarize_prediction
from simloader.advice.verdict import verdict_of
from simloader.engine.forecast import FULL_EFFORT, Forecast, forecast
from simloader.engine.simulation import simulate_events
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary, summarize_trace
from simloader.trace.tables import Trace
from simloader.trace.totals import totals_of
from simloader.views.terminal import render_text, run_screen

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


class Run:
    """A predicted or a measured run. `scenario` is what was simulated, or None for a real run."""

    def __init__(self, trace: Trace, scenario: Scenario | None = None, predicted: Forecast | None = None) -> None:
        self.scenario = scenario
        self._forecast = predicted
        # Of a long prediction, only the shortened run that it was extended from
        self._shown_trace = trace

    @cached_property
    def _trace(self) -> Trace:
        """Every batch of the run."""
        if self.scenario and self._forecast and self._forecast.is_extended:
            return simulate_events(self.scenario)
        return self._shown_trace

    @cached_property
    def _assessment(self) -> tuple[Summary, Diagnosis | None]:
        if self.scenario and self._forecast:
            return summarize_prediction(self.scenario, self._forecast)
        summary = summarize_trace(self._trace, totals_of(self._trace))
        summary["verdict"] = verdict_of(summary)
        return summary, None

    @property
    def summary(self) -> Summary:
        """The figures that `--json` prints: a dict whose keys also read as attributes."""
        return self._assessment[0]

    @cached_property
    def batches(self) -> "pd.DataFrame":
        """One row for each batch on each rank. What a run cannot tell is missing, not guessed."""
        from simloader.views.frames import batch_frame

        return batch_frame(self._trace)

    @property
    def waits_s(self) -> list[float]:
        """The wait before each batch on rank 0."""
        return [round(wait_s, 9) for wait_s in self._trace.rank(0)["wait_s"].tolist()]

    def _screen(self) -> "RenderableType":
        return run_screen(self.summary, self._shown_trace, self.scenario)

    def __repr__(self) -> str:
        return render_text(self._screen())


def predict(scenario: Scenario, every_event: bool = False) -> Run:
    predicted = forecast(scenario, math.inf if every_event else FULL_EFFORT)
    return Run(predicted.trace, scenario, predicted)
