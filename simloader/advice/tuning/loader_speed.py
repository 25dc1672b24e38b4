"""How fast a loader can go when no training step holds it back."""

from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.findings.in_prediction import failures
from simloader.engine.cache import cacheable_share
from simloader.engine.memory import peaks_of
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_rate, format_seconds, plural
from simloader.trace.findings import Finding

_AS_GOOD = 0.97  # of the best speed: real runs differ by as much
_ASSUMED_CORES = 8  # of a machine that names none
_STEADY_ROUNDS = 50  # of the workers, beside which an epoch's beginning and end are small
_INSTANT_S = 1e-12  # the time of a pipeline that costs nothing


class Speed(NamedTuple):
    workers: int
    samples_per_s: float
    # The shortest step that it keeps up with: the time between batches
    batch_s: float


@dataclass(frozen=True)
class LoaderSpeed(Finding):
    CODE = "loader-speed"
    speed: Speed

    @property
    def sentence(self) -> str:
        workers, samples_per_s, batch_s = self.speed
        return (
            f"The loader can deliver about {format_rate(samples_per_s)} samples a second, with "
            f"{plural(workers, 'worker')}. It keeps up with steps longer than {format_seconds(batch_s)}."
        )


def loader_speeds(scenario: Scenario) -> list[Speed]:
    """Steady speeds on one rank, for the worker counts that fit in memory and were within the probe's reach."""
    most = max(scenario.origin.workers if scenario.origin else (round(scenario.machine.cores or _ASSUMED_CORES),))
    counts = sorted({0, most, *(2**power for power in range(most.bit_length()) if 2**power < most)})
    unhindered = variants.scale_startup(variants.scale_step(scenario, 0.0), 0.0)
    trainer = {
        "epochs": 1,
        "max_batches": None,
        "first_step_time": 0.0,
        "validation_samples": 0,
        "ranks": 1,
        "nodes": 1,
    }
    speeds = []
    for workers in counts:
        # A short map-style epoch is stretched: its beginning and end are not the steady state.
        samples = scenario.data.samples
        if scenario.data.kind == "map":
            samples = max(samples, _STEADY_ROUNDS * max(workers, 2) * scenario.loader.batch_size)
        trial = unhindered.edit(
            data={"samples": samples}, loader={"num_workers": workers, "drop_last": False}, trainer=trainer
        )
        if trial.machine.memory and samples > scenario.data.samples and cacheable_share(scenario) >= 1:
            trial = trial.edit(machine={"memory": None})
        predicted = quick_forecast(trial)
        if workers and any(failures(trial, peaks_of(trial, predicted.trace))):
            break
        rate = float(predicted.totals.samples.sum()) / max(predicted.totals.total_s, _INSTANT_S)
        speeds.append(Speed(workers, rate, scenario.loader.batch_size / rate))
    return speeds


def cheapest_fast(speeds: list[Speed]) -> Speed:
    best = max(speed.samples_per_s for speed in speeds)
    return next(speed for speed in speeds if speed.samples_per_s >= _AS_GOOD * best)
