"""How fast a loader can go when no training step holds it back."""

from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_forecast
from simloader.advice.findings.in_prediction import failures
from simloader.advice.tuning.limits import safe_workers
from simloader.advice.tuning.worker_count import enough_workers
from simloader.engine.cache import cacheable_share
from simloader.engine.memory import peaks_of
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_rate, format_seconds, plural
from simloader.trace.findings import Finding

_ASSUMED_CORES = 8  # of a machine that names none
_STEADY_ROUNDS = 50  # of the workers, beside which an epoch's beginning and end are small
_INSTANT_S = 1e-12  # the time of a pipeline that costs nothing


class Speed(NamedTuple):
    workers: int
    samples_per_s: float
    # The shortest step that it keeps up with: the time between batches
    batch_s: float
    is_enough: bool  # these are the fewest workers that are as fast as any


@dataclass(frozen=True)
class LoaderSpeed(Finding):
    CODE = "loader-speed"
    speed: Speed

    @property
    def sentence(self) -> str:
        workers, samples_per_s, batch_s, _ = self.speed
        return (
            f"The loader can deliver about {format_rate(samples_per_s)} samples a second, with "
            f"{plural(workers, 'worker')}. It keeps up with steps longer than {format_seconds(batch_s)}."
        )


def _unhindered(scenario: Scenario, workers: int) -> Scenario:
    """One rank with no step. A short map-style epoch is stretched: its beginning and end are not the steady state."""
    samples = scenario.data.samples
    if scenario.data.kind == "map":
        samples = max(samples, _STEADY_ROUNDS * max(workers, 2) * scenario.loader.batch_size)
    trial = variants.scale_startup(variants.scale_step(scenario, 0.0), 0.0).edit(
        data={"samples": samples},
        loader={"num_workers": workers, "drop_last": False},
        trainer={
            "epochs": 1,
            "max_batches": None,
            "first_step_time": 0.0,
            "validation_samples": 0,
            "ranks": 1,
            "nodes": 1,
        },
    )
    if trial.machine.memory and samples > scenario.data.samples and cacheable_share(scenario) >= 1:
        return trial.edit(machine={"memory": None})
    return trial


def loader_speeds(scenario: Scenario) -> list[Speed]:
    """Steady speeds on one rank, for safe worker counts that fit in memory and were within the probe's reach."""
    safe, scenario = safe_workers(scenario), variants.with_safe_start(scenario)
    probed = max(scenario.origin.workers if scenario.origin else (round(scenario.machine.cores or _ASSUMED_CORES),))
    most = max(safe[0], min(probed, safe[-1]))
    enough = enough_workers(_unhindered(scenario, most), most) or safe[0]
    counts = {0, enough, most, *(2**power for power in range(most.bit_length()))}
    speeds = []
    for workers in sorted(count for count in counts if count in safe):
        predicted = quick_forecast(trial := _unhindered(scenario, workers))
        if workers > enough and any(failures(trial, peaks_of(trial, predicted.trace))):
            break
        rate = float(predicted.totals.samples.sum()) / max(predicted.totals.total_s, _INSTANT_S)
        speeds.append(Speed(workers, rate, scenario.loader.batch_size / rate, workers == enough))
    return speeds


def cheapest_fast(speeds: list[Speed]) -> Speed:
    return next(speed for speed in speeds if speed.is_enough)
