"""Calibrating a training program, and running it for a while at other settings."""

import os
import shlex
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from simloader.advice.experiments.quick_runs import quick_totals
from simloader.advice.findings.in_validation import EndedByItself, TimeLeftOut
from simloader.api.recorded_run import read_loader, run_of_loader
from simloader.api.run import Run
from simloader.api.supervising import supervising
from simloader.capture.requests import CompareSamples, SamplesCompared
from simloader.errors import InputError, quote
from simloader.masking import mask_command
from simloader.probe.launch_folder import Launch
from simloader.probe.supervisor import Progress, Supervisor
from simloader.probe.trial.program import Program, check_command, in_program
from simloader.probe.trial.trial_folder import end_abandoned_trials
from simloader.probe.trial.undoing import Undone
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedLoader, Recording
from simloader.trace.recording_reader import read_recording
from simloader.trace.replay import replays_of
from simloader.views.progress import notice
from simloader.views.trial_outcome import files_line

Command = str | Sequence[str | os.PathLike[str]]
_LEAST_WINDOWS = 4  # of prefetched batches: the first is start-up, and a steady speed takes several
_MOST_BATCHES = 5000
_NOTABLE_SHARE = 0.01  # of a run's time


def parse_command(command: Command) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (ValueError, TypeError):
        raise InputError(f"command: {quote(command)} is not a command. Give a list of words.") from None
    if not words:
        raise InputError("Name the program after the two dashes, as in: -- python train.py")
    return words


class Trials:
    """The launches of one command."""

    def __init__(self, command: list[str], hang_after_s: float, report: Progress) -> None:
        self.command, self.hang_after_s, self.report = command, hang_after_s, report
        self.undone: list[Undone] = []
        self._input_offset: int | None = None
        with suppress(OSError):
            self._input_offset = os.lseek(0, 0, os.SEEK_CUR)

    @property
    def flags(self) -> tuple[str, ...]:
        return ("--", *mask_command(self.command))

    @property
    def has_used_input(self) -> bool:
        """Whether an earlier launch may have read a pipe on standard input to its end."""
        with suppress(OSError):
            return len(self.undone) > 1 and stat.S_ISFIFO(os.fstat(0).st_mode)
        return False

    def launch(self, supervisor: Supervisor, **plan: Any) -> AbstractContextManager[Program]:
        if self._input_offset is not None:
            os.lseek(0, self._input_offset, os.SEEK_SET)
        return in_program(supervisor, self.command, self.undone.append, **plan)

    def loader_of(self, scenario: Scenario, named: int | None) -> int | None:
        """The one that was seen to train, if the scenario is this command's."""
        origin = scenario.origin
        return origin.loader_number if named is None and origin and origin.flags == self.flags else named


@contextmanager
def trials_of(command: Command, hang_after_s: float, report: Progress) -> Iterator[Trials]:
    """However the block ends, one line tells what became of the user's files."""
    trials = Trials(parse_command(command), hang_after_s, report)
    check_command(trials.command)
    for undone in end_abandoned_trials():
        notice(f"An earlier trial was killed, and has now been undone. {files_line([undone])}")
    report("This really runs your program for some steps, stops it, and undoes what it did to your files.", None)
    try:
        yield trials
    finally:
        if any(each.unprotected or each.both_kept for each in trials.undone):
            notice(files_line(trials.undone))  # Also where no progress is wanted.
        elif trials.undone:
            report(files_line(trials.undone), None)


def training_loader(launch: Launch, number: int | None) -> tuple[Recording, RecordedLoader]:
    """Of a program that has ended. Raises InputError, saying why, if it had none that gave a batch."""
    loaders = read_recording(launch.path).loaders
    if not any(rank.epochs for loader in loaders for rank in loader.ranks):
        why = "iterated no torch DataLoader"
        if not launch.saw_torch:
            why = "never imported torch"
        raise InputError(f"The program has no loader to measure: it ended without an error, and {why}.")
    return read_loader(launch.path, number)


def batches_within(scenario: Scenario, seconds: float) -> int:
    """For a real run of about so long, past warm-up."""
    steady = scenario.edit(trainer={"epochs": 1, "first_step_time": 0.0, "validation_samples": 0})
    totals, loader, accumulate = quick_totals(steady), scenario.loader, scenario.trainer.accumulate
    affordable = round(float(totals.batches.sum()) * seconds / max(totals.total_s, 1e-9))
    least = _LEAST_WINDOWS * max(loader.num_workers * loader.prefetch_factor, accumulate, _LEAST_WINDOWS)
    return -(-min(max(affordable, least), _MOST_BATCHES) // accumulate) * accumulate


class ProgramRun(NamedTuple):
    run: Run
    loader: RecordedLoader
    findings: list[Finding]
    samples: SamplesCompared | None


def run_program(
    trials: Trials,
    settings: dict[str, Any],
    loader: int | None,
    batches: int,
    others: dict[str, dict[str, Any]] | None = None,
    comparing: CompareSamples | None = None,
) -> ProgramRun:
    """With `settings` in its training loader, for so many batches. Its total time is that of steady training.

    `others` are the settings of other loaders, by their numbers. `comparing` is done once the program has been stopped.
    """
    plan = {"replace": settings, "replace_in_others": others, "loader": loader, "stop_at_batches": batches}
    with supervising(trials.hang_after_s, trials.report) as supervisor:
        with trials.launch(supervisor, **plan) as program:
            was_stopped, samples = bool(program.stopped), None
            if comparing and was_stopped:
                supervisor.open({})
                samples = supervisor.ask(comparing)
        supervisor.launch.end(0)
        recording, shown = training_loader(supervisor.launch, loader)
    run, replay = run_of_loader(recording, shown), replays_of(recording, shown)[0]
    figures, left_out_s = run.assessment.figures, replay.elsewhere_s + replay.warm_up_s
    findings: list[Finding] = [] if was_stopped else [EndedByItself(is_probed=True)]
    if figures.total_s and left_out_s:
        share = 1 - left_out_s / figures.total_s
        epoch_s = [each and each * share for each in figures.epoch_s]
        steady = replace(figures, total_s=figures.total_s * share, epoch_s=epoch_s)
        run = run.reassessed(replace(run.assessment, figures=steady))
        if 1 - share > _NOTABLE_SHARE:
            findings.append(TimeLeftOut(replay.warm_up_s, replay.elsewhere_s))
    return ProgramRun(run, shown, findings, samples)
