"""What a calibration ends with, so that one command is enough."""

from dataclasses import dataclass
from typing import Any

from simloader.advice.tuning.loader_speed import LoaderSpeed, Speed, cheapest_fast, loader_speeds
from simloader.advice.tuning.recommendation import Advice, advise, steady_speedup
from simloader.advice.tuning.stage_gains import StageTable
from simloader.api.run import Run, predict
from simloader.scenario.schema import Scenario
from simloader.trace.summary import Summary
from simloader.views.layout.blocks import Layout
from simloader.views.layout.laid_out import LaidOut
from simloader.views.screens.calibration import calibration_layout
from simloader.views.snippets import changed_settings


@dataclass(frozen=True, repr=False)
class Briefing(LaidOut):
    scenario: Scenario
    run: Run
    summary: Summary  # the run's, which takes further simulations
    speeds: list[Speed]
    advice: Advice
    speedup: float  # of the tuned settings, past the warm-up
    stages: StageTable

    @property
    def settings(self) -> dict[str, Any]:
        return self.advice.tuned.loader_arguments

    @property
    def trial(self) -> dict[str, Any]:
        """Settings to try next: the tuned ones and, if there is no step, the shortest that would not wait."""
        trial = changed_settings(self.scenario, self.advice.tuned)
        if self.speeds and not self.scenario.trainer.step_s:
            trial["step_time"] = f"{max(1, round(cheapest_fast(self.speeds).batch_s * 1000))}ms"
        return trial

    def layout(self) -> Layout:
        return calibration_layout(self.scenario, self.summary, self.speeds, self.advice, self.speedup, self.stages)


def brief_on(scenario: Scenario) -> Briefing:
    run, speeds = predict(scenario), [] if scenario.undecoded else loader_speeds(scenario)
    if speeds:
        run = run.with_notes(LoaderSpeed(cheapest_fast(speeds)))
    advice = advise(scenario, brief=True)
    return Briefing(scenario, run, run.summary, speeds, advice, steady_speedup(scenario, advice.tuned), run.stage_table)
