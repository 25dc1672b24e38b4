"""How long an epoch and the whole run take. A scenario from a trial holds only the epochs that were seen."""

from typing import NamedTuple

from simloader.engine.cache import cacheable_share
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_amount, format_seconds, plural
from simloader.trace.summary import Summary

_CLEARLY_FASTER = 0.1  # of loading, that the page cache saves


class RunLength(NamedTuple):
    """Of training alone. `epoch_s` leaves out the warm-up; `epochs` and `run_s` are None where they are unknown."""

    epoch_s: float
    is_first_only: bool = False  # later epochs will read from the page cache
    epochs: float | None = None
    run_s: float | None = None

    @property
    def _epoch(self) -> str:
        return "the first, uncached epoch" if self.is_first_only else "an epoch"

    @property
    def run_name(self) -> str:
        epochs = self.epochs or 0
        return plural(epochs, "epoch") if epochs == int(epochs) else f"{format_amount(epochs)} epochs"

    @property
    def sentence(self) -> str:
        run = "" if self.run_s is None else f", and the run of {self.run_name} {format_seconds(self.run_s)}"
        return f"{self._epoch.capitalize()} takes {format_seconds(self.epoch_s)}{run}."

    def saving(self, speedup: float, bound: str = "") -> str:
        share = 1 - 1 / speedup
        if self.run_s is None or self.epochs is None:
            saved, whole = format_seconds(share * self.epoch_s), format_seconds(self.epoch_s)
            return f"That saves {bound}{saved} of the {whole} that {self._epoch} takes."
        saved = format_seconds(share * min(self.run_s, self.epochs * self.epoch_s))
        return f"That saves {bound}{saved} of the run's {format_seconds(self.run_s)} ({self.run_name})."


def _warms_up_cache(scenario: Scenario) -> bool:
    """Whether later epochs will be clearly faster than the first."""
    data, machine = scenario.data, scenario.machine
    if machine.cache != "cold" or not machine.storage.cached or not data.sample_bytes.mean:
        return False
    cold_s, warm_s = data.cold_wait.mean + data.cold_cpu, data.sample_cpu.mean + data.sample_wait.mean
    cold_share = 1.0 if machine.storage.name or not cold_s + warm_s else cold_s / (cold_s + warm_s)
    return cold_share * cacheable_share(scenario) > _CLEARLY_FASTER


def run_length(scenario: Scenario, summary: Summary, slowdown: float = 1.0) -> RunLength | None:
    """Of a prediction. None where not even an epoch's length is known. `slowdown` is that by other loaders."""
    origin, trainer = scenario.origin, scenario.trainer
    times_s = [slowdown * each for each in summary.epoch_s if each]
    if not times_s or (origin and (origin.restarts_iterator or origin.guessed_samples == scenario.data.samples)):
        return None
    warm_up_s = min(trainer.first_step_time, times_s[0])
    later_s = times_s[-1] if len(times_s) > 1 else times_s[0] - warm_up_s
    if len(times_s) == 1 and _warms_up_cache(scenario):
        return RunLength(later_s, is_first_only=True)
    if origin and origin.is_cut_short:
        if (epochs := origin.planned_epochs) is None:
            return RunLength(later_s)
        run_s = sum(times_s) + (epochs - len(times_s)) * later_s
        return RunLength(later_s, False, epochs, run_s)
    return RunLength(later_s, False, trainer.epochs, sum(times_s)) if trainer.epochs > 1 else RunLength(later_s)


def whole_run(scenario: Scenario) -> Scenario:
    """With the epochs that the program would have run, where a trial saw that."""
    epochs = scenario.origin.planned_epochs if scenario.origin and scenario.origin.is_cut_short else None
    return scenario.replace(epochs=int(epochs)) if epochs and epochs == int(epochs) else scenario
