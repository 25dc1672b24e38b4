"""What a calibration ends with, so that one command is enough."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from simloader.advice.tuning.loader_speed import LoaderSpeed, Speed, cheapest_fast, loader_speeds
from simloader.api.run import Run, predict
from simloader.api.tuning import Tuning, tune_scenario
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import Layout
from simloader.views.layout.first_screen import Part
from simloader.views.layout.laid_out import LaidOut
from simloader.views.screens.calibration import calibration_layout, calibration_parts
from simloader.views.snippets import changed_settings


@dataclass(frozen=True, repr=False)
class Briefing(LaidOut):
    run: Run
    summary: Summary  # the run's, which takes further simulations
    speeds: list[Speed]
    tuning: Tuning

    @property
    def settings(self) -> dict[str, Any]:
        return self.tuning.settings

    @property
    def trial(self) -> dict[str, Any]:
        """Settings to try next: the tuned ones and, if there is no step, the shortest that would not wait."""
        trial = changed_settings(self.tuning.given, self.tuning.scenario)
        if self.speeds and not self.tuning.given.trainer.step_s:
            trial["step_time"] = f"{max(1, round(cheapest_fast(self.speeds).batch_s * 1000))}ms"
        return trial

    def layout(self) -> Layout:
        return calibration_layout(self.tuning, self.summary, self.speeds)

    def parts(self) -> Iterator[Part]:
        return calibration_parts(self.tuning, self.summary)


def brief_on(scenario: Scenario) -> Briefing:
    run, speeds = predict(scenario), [] if scenario.undecoded else loader_speeds(scenario)
    if speeds:
        run = run.with_notes(LoaderSpeed(cheapest_fast(speeds)))
    return Briefing(run, run.summary, speeds, tune_scenario(scenario))
