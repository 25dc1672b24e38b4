"""Runs the real DataLoader at a scenario's settings, watched as `record` would watch it."""

from dataclasses import dataclass
from typing import Any

from simloader.capture.config import TIME, WATCH
from simloader.capture.requests import PipelineFacts, RunPass, StandIn
from simloader.errors import InputError
from simloader.probe import pagecache
from simloader.probe.machine import time_reference_work
from simloader.probe.supervisor import Supervisor
from simloader.scenario.schema import Scenario
from simloader.trace.interference import interference_between
from simloader.trace.recording import RecordedRank

_REHEARSED_BATCHES = 2


@dataclass(frozen=True)
class RealRuns:
    runs: list[RecordedRank]
    pipeline: PipelineFacts
    cores: float
    reference_s: list[float]  # before each run, and after the last
    was_cold: bool  # each run's first epoch was seen to come from the disk


def stand_in_for(scenario: Scenario) -> StandIn:
    trainer = scenario.trainer
    return StandIn(trainer.step_time.mean, trainer.step_cpu.mean / trainer.step_threads, trainer.step_threads)


def _epoch_samples(scenario: Scenario, pipeline: PipelineFacts) -> int:
    item_samples = 1 if pipeline.is_batched else scenario.loader.batch_size
    wanted, known = -(-scenario.data.samples // item_samples), pipeline.samples
    if pipeline.is_iterable or known is None or wanted <= known:
        return wanted
    if pipeline.reader and scenario.trainer.max_batches:
        return known  # a listing that was cut short is enough for a run that is
    known *= item_samples
    raise InputError(
        f"The scenario has {scenario.data.samples:,} samples and the data only {known:,}. Give --samples {known}."
    )


def run_for_real(supervisor: Supervisor, scenario: Scenario, repeats: int, batches: int) -> RealRuns:
    """An epoch ends after `batches` at the latest, since a stream may have no end."""
    trainer, settings = scenario.trainer, scenario.loader.model_dump()
    pipeline = supervisor.open(settings)
    real: dict[str, Any] = {
        "step": pipeline.has_step or stand_in_for(scenario),
        "epoch_samples": _epoch_samples(scenario, pipeline),
        "seed": trainer.seed,
        "most_batches": batches if pipeline.is_iterable else trainer.max_batches,
    }
    # A rehearsal shows which files the run reads, and pays what a process pays only once.
    supervisor.progress("Rehearsing", 0.0)
    files: set[str] = set()
    rehearsals: list[dict[str, Any]] = [{"most_batches": min(_REHEARSED_BATCHES, batches)}]
    if scenario.data.sample_bytes.mean:
        rehearsals.append({"step": False})
    for changes in rehearsals:
        request = RunPass(supervisor.next_number(), settings | {"persistent_workers": False}, TIME, **real | changes)
        files.update(name for names in supervisor.run_pass(request)[2] for name in names)
    runs, launch, reference_s = [], supervisor.launch, [time_reference_work()]
    for repeat in range(repeats):
        supervisor.progress(f"Real run {repeat + 1} of {repeats}", (repeat + 1) / (repeats + 1))
        if scenario.machine.cache == "cold":
            pagecache.evict(files, launch.live_folder)
        request = RunPass(supervisor.next_number(), settings, WATCH, epochs=trainer.epochs, **real)
        before = launch.note_machine()
        runs.append(run := supervisor.run_pass(request)[1])
        run.host, run.status = launch.host, 0
        run.interference = interference_between(before, launch.note_machine(), len(run.row.cores))
        reference_s.append(time_reference_work())
        if not run.epochs:
            raise InputError("The real loader gave no batch. Check the data, batch_size and drop_last.")
    return RealRuns(runs, pipeline, launch.host.cores, reference_s, all(run.epochs[0].came_from_disk for run in runs))
