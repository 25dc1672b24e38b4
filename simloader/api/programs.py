"""A training program on trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from simloader.api.recorded_run import read_loader
from simloader.api.sources import Command, parse_command
from simloader.api.supervising import supervising
from simloader.errors import InputError
from simloader.masking import mask_command
from simloader.probe.launch_folder import Launch
from simloader.probe.session import Keep
from simloader.probe.supervisor import Progress, Supervisor
from simloader.probe.trial.program import Program, check_command, in_program
from simloader.probe.trial.trial_folder import end_abandoned_trials
from simloader.probe.trial.undoing import Undone
from simloader.scenario.schema import Scenario
from simloader.trace.recording import RecordedLoader, Recording
from simloader.trace.recording_reader import read_recording
from simloader.views.progress import notice
from simloader.views.trial_outcome import files_line


class Trial(NamedTuple):
    """A program that stands still at its training loader, or that came to its own end first."""

    supervisor: Supervisor
    program: Program
    flags: tuple[str, ...]

    @property
    def is_probed(self) -> bool:
        return {stopped.is_probed for stopped in self.program.stopped.values()} == {True}


def refuse_own_feed(scenario: Scenario) -> None:
    if scenario.own_feed:
        raise InputError("simloader cannot change this feed's producers. Make the change yourself, and measure again.")


def _flags_of(command: list[str]) -> tuple[str, ...]:
    return ("--", *mask_command(command))


def loader_to_try(scenario: Scenario | None, command: Command, named: int | None) -> int | None:
    """The one that was seen to train, if the scenario is this command's."""
    origin = scenario and scenario.origin
    is_own = named is None and origin and origin.flags == _flags_of(parse_command(command))
    return origin.loader_number if origin and is_own else named


@contextmanager
def on_trial(
    command: Command, hang_after_s: float, report: Progress, kept: Keep | None = None, **plan: Any
) -> Iterator[Trial]:
    """The one launch. `plan` holds fields of the RecorderConfig. One line tells what became of the user's files."""
    words, undone = parse_command(command), list[Undone]()
    check_command(words)
    for earlier in end_abandoned_trials():
        notice(f"An earlier trial was killed, and has now been undone. {files_line([earlier])}")
    report("This really runs your program for some steps, stops it, and undoes what it did to your files.", None)
    try:
        with supervising(hang_after_s, report, kept) as supervisor:
            supervisor.launch.note_machine()
            with in_program(supervisor, words, undone.append, **plan) as program:
                supervisor.launch.note_machine()
                yield Trial(supervisor, program, _flags_of(words))
    finally:
        if any(each.unprotected or each.both_kept for each in undone):
            notice(files_line(undone))  # Also where no progress is wanted.
        elif undone:
            report(files_line(undone), None)


def training_loader(launch: Launch, number: int | None) -> tuple[Recording, RecordedLoader]:
    """Of a program that has ended. Raises InputError, saying why, if it had none that gave a batch."""
    recording = read_recording(launch.path)
    if not recording.unfed and not any(rank.epochs for loader in recording.loaders for rank in loader.ranks):
        why = "iterated no torch DataLoader"
        if not launch.saw_torch:
            why = "never imported torch"
        raise InputError(f"The program has no loader to measure: it ended without an error, and {why}.")
    return read_loader(launch.path, number)
