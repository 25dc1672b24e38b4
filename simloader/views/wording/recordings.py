"""Findings about a recording as a whole, and about its other loaders."""

from simloader.advice.recording_findings import (
    DamagedLines,
    InOtherLoader,
    NoEnd,
    OldestRowsDropped,
    OtherLoaderWait,
    PartialRecording,
    RecorderFault,
)
from simloader.advice.replaced_settings import NotReplaced, OthersReplaced, Replaced, TrainingNotReplaced
from simloader.scenario.units import format_seconds, plural
from simloader.views.snippets import keywords
from simloader.views.wording.sentence import word

_MOST_NAMED_FILES = 3


@word.register
def _in_other_loader(finding: InOtherLoader) -> str:
    return f"Loader {finding.number} ({finding.dataset}): {word(finding.finding)}"


@word.register
def _other_loader_wait(finding: OtherLoaderWait) -> str:
    waited = format_seconds(finding.wait_s)
    return f"Loader {finding.number} ({finding.dataset}) kept the program waiting for {waited} as well."


def _files(names: list[str], one: str, several: str) -> str:
    more = len(names) - _MOST_NAMED_FILES
    listed = ", ".join(names[:_MOST_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
    return f"{listed} {one if len(names) == 1 else several}" if names else ""


@word.register
def _partial_recording(finding: PartialRecording) -> str:
    missing = _files(finding.missing_files, "is missing", "are missing")
    lost = "; ".join(filter(None, (missing, _files(finding.cut_files, "was cut short", "were cut short"))))
    return (
        f"Part of the recording is lost: {lost}. Any figures cover only what is left. "
        "Copy the whole folder again, or record again."
    )


@word.register
def _recorder_fault(finding: RecorderFault) -> str:
    return f"The recording is incomplete, and the program went on undisturbed: {finding.error}"


@word.register
def _no_end(finding: NoEnd) -> str:
    return "The recording has no end: it is still running, or was killed and lacks its last moments."


@word.register
def _oldest_rows_dropped(finding: OldestRowsDropped) -> str:
    return (
        f"To stay within --max-size, the recording keeps the latest {plural(finding.kept_batches, 'batch')}. "
        "The totals cover the whole run, and the other figures only those batches."
    )


@word.register
def _damaged_lines(finding: DamagedLines) -> str:
    return f"The recording is damaged: {plural(finding.lines, 'line')} could not be read, and went unused."


def _loaders(numbers: tuple[int, ...]) -> str:
    return f"{'loader' if len(numbers) == 1 else 'loaders'} {', '.join(map(str, numbers))}"


@word.register
def _replaced(finding: Replaced) -> str:
    return f"For this run only, simloader gave this loader {keywords(finding.settings)}."


@word.register
def _others_replaced(finding: OthersReplaced) -> str:
    return f"The settings of {_loaders(finding.numbers)} were replaced for this run."


@word.register
def _not_replaced(finding: NotReplaced) -> str:
    return f"simloader could not replace {', '.join(finding.names)} in this loader, which ran as the program set it."


@word.register
def _training_not_replaced(finding: TrainingNotReplaced) -> str:
    number, others = finding.training_number, finding.replaced_numbers
    return (
        f"The settings were replaced in {_loaders(others) if others else 'no loader'}. Loader {number} turned out to "
        f"be the one that trains, and it kept its own. To try them on it, run again with --loader {number}."
    )
