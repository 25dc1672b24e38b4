"""What a calibration ends with, so that one command is enough."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simloader.advice.tuning.loader_speed import LoaderSpeed, Speed, cheapest_fast, loader_speeds
from simloader.advice.tuning.recommendation import Advice, advise, steady_speedup
from simloader.api.run import Run, predict
from simloader.scenario.schema import Scenario
from simloader.views.screens.calibration import calibration_screen
from simloader.views.screens.tuning import changed_settings
from simloader.views.summarizing import worded

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True)
class Briefing:
    scenario: Scenario
    run: Run
    speeds: list[Speed]
    advice: Advice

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

    def screen(self) -> "RenderableType":
        speedup = steady_speedup(self.scenario, self.advice.tuned)
        return calibration_screen(
            self.scenario, self.run.summary, self.speeds, self.advice, speedup, self.run.stages_screen()
        )


def brief_on(scenario: Scenario) -> Briefing:
    run, speeds = predict(scenario), [] if scenario.undecoded else loader_speeds(scenario)
    if speeds:
        run.summary.findings.append(worded(LoaderSpeed(cheapest_fast(speeds))))
    return Briefing(scenario, run, speeds, advise(scenario, brief=True))
