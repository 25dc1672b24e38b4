"""Lets a program on trial train on for a while at other settings, in the process that it has."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.findings.in_validation import time_left_out
from simloader.api.programs import Trial
from simloader.api.recorded_run import run_of_loader
from simloader.api.run import Run
from simloader.capture.config import WATCH
from simloader.capture.requests import RunPass
from simloader.errors import InputError
from simloader.probe.supervisor import JobFailed
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.interference import interference_between
from simloader.trace.recording import RecordedLoader
from simloader.trace.recording_reader import read_pass, read_recording
from simloader.trace.replay import replays_of

_LEAST_ROUNDS = 2  # of the workers, past their start
_LEAST_STEADY_BATCHES = 4
_MOST_BATCHES = 5000
_NOTABLE_SHARE = 0.01  # of a run's time
_ENDED = "The program came to its own end too soon to be run at other settings. Give it more steps."
_FAILED = (
    "The program ended with status {} as it trained on. Its epoch is made longer for that, which a loop that counts "
    "on len(loader) may not bear."
)
# What only the program's own loader knows
_OWN_FIELDS = ("site", "built_at", "framework", "fixed_workers", "unreplaced", "fed_ranks", "ranks", "sampler")


def batches_within(scenario: Scenario, seconds: float) -> int:
    """For a real run of about so long, and at least long enough to show a steady speed."""
    loader, accumulate = scenario.loader, scenario.trainer.accumulate
    totals = quick_totals(scenario.edit(trainer={"epochs": 1, "first_step_time": 0.0, "validation_samples": 0}))
    affordable = round(float(totals.batches.sum()) * seconds / max(totals.total_s, 1e-9))
    # A stream that reads a shard at a time is steady only over whole shards.
    refill = max(1, scenario.data.shard_samples // loader.batch_size) if scenario.data.kind == "iterable" else 1
    round_batches = math.lcm(max(1, loader.num_workers), accumulate)
    starting = accumulate + 1 + loader.num_workers * loader.prefetch_factor
    least = starting + max(_LEAST_STEADY_BATCHES, _LEAST_ROUNDS * round_batches)
    least = max(least, min(starting + refill * round_batches, _LEAST_STEADY_BATCHES * affordable))
    return -(-min(max(affordable, least), _MOST_BATCHES) // accumulate) * accumulate


class RealRun(NamedTuple):
    run: Run
    loader: RecordedLoader
    findings: list[Finding]


class ResumedProgram:
    def __init__(self, trial: Trial) -> None:
        if not trial.program.stopped:
            raise InputError(_ENDED)
        if not trial.is_probed:
            raise InputError("The program's batches come from no torch DataLoader, so it has no settings to try.")
        self._trial, self._supervisor = trial, trial.supervisor
        self._pipeline = self._supervisor.open({})

    def train(
        self,
        changes: dict[str, Any],
        batches: int,
        epochs: int = 1,
        others: dict[int, dict[str, Any]] | None = None,
    ) -> RealRun:
        """All ranks, for so many epochs of so many batches. `others` are changes to other loaders, by their numbers."""
        supervisor, own, launch = self._supervisor, self._pipeline.settings, self._supervisor.launch
        changes = {name: value for name, value in changes.items() if value != own[name]}
        samples = batches * own["batch_size"] if self._pipeline.is_batched else batches
        request = RunPass(
            supervisor.next_number(),
            own | changes,
            WATCH,
            most_batches=batches,
            epochs=epochs,
            epoch_samples=min(samples, self._pipeline.samples or samples) if epochs > 1 else None,
            in_program=True,
            others=tuple((others or {}).items()),
        )
        before = launch.note_machine()
        try:
            supervisor.ask(request)
        except JobFailed:
            if (status := self._trial.program.status()) is not None and status >= 0:
                raise InputError(_FAILED.format(status) if status else _ENDED) from None
            raise
        after, recording = launch.note_machine(), read_recording(launch.path)
        ranks = sorted(read_pass(launch.folder, request.number), key=lambda rank: rank.row.rank)
        rows = {(rank.row.pid, rank.row.number): rank.row for each in recording.loaders for rank in each.ranks}
        for rank in ranks:
            if not rank.epochs:
                raise InputError("The real loader gave no batch. Check the data, batch_size and drop_last.")
            row = rows[rank.row.pid, rank.row.probes or 0]
            fields = {name: getattr(row, name) for name in _OWN_FIELDS}
            rank.row = rank.row._replace(replaced=(row.replaced or {}) | changes, **fields)
            rank.host, rank.status = launch.host, 0
            rank.interference = interference_between(before, after, len(rank.row.cores))
        loader = RecordedLoader(ranks)
        recording.loaders = [loader, *(each for each in recording.loaders if not each.is_training)]
        run, elsewhere_s = run_of_loader(recording, loader), replays_of(recording, loader)[0].elsewhere_s
        figures = run.assessment.figures
        if not figures.total_s or elsewhere_s <= _NOTABLE_SHARE * figures.total_s:
            return RealRun(run, loader, [])
        share = 1 - elsewhere_s / figures.total_s
        epoch_s = [each and each * share for each in figures.epoch_s]
        steady = replace(figures, total_s=figures.total_s * share, epoch_s=epoch_s)
        return RealRun(run.reassessed(replace(run.assessment, figures=steady)), loader, [time_left_out(elsewhere_s)])
