"""Whether an answer can be trusted: whether the model repeats its run, and whether the machine was the job's own."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.advice.experiments import variants
from simloader.advice.experiments.quick_runs import quick_totals
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.trace.findings import Finding
from simloader.trace.interference import Interference
from simloader.trace.recording import RecordedRank
from simloader.trace.replay import Replay


@dataclass(frozen=True)
class PoorFit(Finding):
    CODE = "poor-fit"
    observed_s: float
    replayed_s: float

    @property
    def sentence(self) -> str:
        return (
            f"The model does not fit this run: batches that really took {format_seconds(self.observed_s)} take "
            f"{format_seconds(self.replayed_s)} when simulated. Its predictions cannot be trusted, so no gain is "
            "promised. Measure again, for longer or on a quiet machine, or with `simloader tune -- python train.py`."
        )


@dataclass(frozen=True)
class BusyMachine(Finding):
    CODE = "busy-machine"
    interference: Interference
    job_cores: float

    @property
    def sentence(self) -> str:
        found, parts = self.interference, []
        if found.is_crowded(self.job_cores):
            parts.append(f"Other programs kept {found.foreign_cores:.1f} of {plural(found.usable_cores, 'core')} busy.")
        if found.is_stolen_from:
            parts.append(
                f"The hypervisor took {found.stolen_share:.0%} of the cores' time for other machines (steal time)."
            )
        if parts:
            parts.append(
                "That slowed this run, while predictions are for a quiet machine. Measure again when it is quiet."
            )
        if found.is_throttled:
            parts.append(
                f"The container used up its CPU quota, and was throttled, in {found.throttled_share:.0%} of the time. "
                "Raise the quota (in Docker --cpus, in Kubernetes limits.cpu), or use fewer workers and threads."
            )
        return " ".join(parts)


def poor_fit(scenario: Scenario) -> list[Finding]:
    origin = scenario.origin
    return [PoorFit(origin.observed_s, origin.replayed_s)] if origin and origin.is_poor_fit else []


def as_recorded(scenario: Scenario, replay: Replay) -> Scenario:
    return scenario.edit(trainer={"max_batches": max(map(len, replay.epochs))})


def with_replay(scenario: Scenario, replay: Replay) -> Scenario:
    """With the time of the recorded batches beside that of their simulation.

    Both leave out the warm-up, which is easy to match and would hide an error in the rest.
    """
    try:
        totals = quick_totals(variants.without_warm_up(as_recorded(scenario, replay)))
        replayed_s = totals.total_s / float(totals.batches.sum()) * sum(map(len, replay.epochs))
    except InputError:
        replayed_s = 0.0  # The model cannot even run what the program did.
    observed_s = max(0.0, replay.covered_s - scenario.trainer.first_step_time)
    return scenario.edit(origin={"observed_s": round(observed_s, 6), "replayed_s": round(replayed_s, 6)})


def busy_machine(rank: RecordedRank) -> Iterator[Finding]:
    found = rank.interference
    if found.is_crowded(rank.host.cores) or found.is_stolen_from or found.is_throttled:
        yield BusyMachine(found, rank.host.cores)
