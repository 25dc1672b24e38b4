"""What the user should know about a recorded loader: the kinds of finding, and the table of their detectors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import UpperBound
from simloader.advice.diagnosis.whole_run import LoaderWait, WholeRun
from simloader.advice.findings.batch_faults import batch_faults, slow_sampler
from simloader.advice.findings.fork_faults import same_random_streams, shared_handles
from simloader.advice.findings.rank_faults import rank_faults
from simloader.advice.findings.replaced_settings import replaced_settings
from simloader.advice.findings.self_check import busy_machine
from simloader.advice.findings.silent_faults import idle_workers, silent_faults
from simloader.fit.caveats import StepDevice, WithoutProc, loader_caveats
from simloader.hangs.failure_causes import explain_failure
from simloader.scenario.units import format_seconds, plural
from simloader.trace import rows
from simloader.trace.findings import Finding, SavedFinding
from simloader.trace.recording import RecordedLoader, Recording
from simloader.trace.replay import Replay

_MOST_FAILURES = 5  # of a rank; later ones follow from the first
_TOLD_BY_ERRORS = {"shared-handle", "uneven-ranks"}  # faults whose failure says all that there is to say
_MOST_NAMED_FILES = 3


@dataclass(frozen=True)
class InOtherLoader(Finding):
    number: int
    dataset: str
    finding: Finding

    @property
    def code(self) -> str:
        return self.finding.code

    @property
    def sentence(self) -> str:
        return f"Loader {self.number} ({self.dataset}): {self.finding.sentence}"


@dataclass(frozen=True)
class OtherLoaderWait(Finding):
    CODE = "other-loader"
    number: int
    dataset: str
    wait_s: float

    @property
    def sentence(self) -> str:
        waited = format_seconds(self.wait_s)
        return f"Loader {self.number} ({self.dataset}) kept the program waiting for {waited} as well."


@dataclass(frozen=True)
class PartialRecording(Finding):
    CODE = "partial-recording"
    missing_files: list[str]
    cut_files: list[str]

    @property
    def sentence(self) -> str:
        missing = _files(self.missing_files, "is missing", "are missing")
        lost = "; ".join(filter(None, (missing, _files(self.cut_files, "was cut short", "were cut short"))))
        return (
            f"Part of the recording is lost: {lost}. Any figures cover only what is left. "
            "Copy the whole folder again, or record again."
        )


@dataclass(frozen=True)
class RecorderFault(Finding):
    error: str

    @property
    def sentence(self) -> str:
        return f"The recording is incomplete, and the program went on undisturbed: {self.error}"


@dataclass(frozen=True)
class NoEnd(Finding):
    @property
    def sentence(self) -> str:
        return "The recording has no end: it is still running, or was killed and lacks its last moments."


@dataclass(frozen=True)
class OldestRowsDropped(Finding):
    kept_batches: int

    @property
    def sentence(self) -> str:
        return (
            f"To stay within --max-size, the recording keeps the latest {plural(self.kept_batches, 'batch')}. "
            "The totals cover the whole run, and the other figures only those batches."
        )


@dataclass(frozen=True)
class DamagedLines(Finding):
    lines: int

    @property
    def sentence(self) -> str:
        return f"The recording is damaged: {plural(self.lines, 'line')} could not be read, and went unused."


def _files(names: list[str], one: str, several: str) -> str:
    more = len(names) - _MOST_NAMED_FILES
    listed = ", ".join(names[:_MOST_NAMED_FILES]) + (f" and {more:,} more" if more > 0 else "")
    return f"{listed} {one if len(names) == 1 else several}" if names else ""


class Recorded(NamedTuple):
    """One loader of a recording, as the detectors take it."""

    recording: Recording
    loader: RecordedLoader
    replays: list[Replay]
    faults: list[Finding]  # its `pipeline_faults`
    whole_run: WholeRun | None


def _kind(finding: Finding) -> tuple[type[Finding], str]:
    return type(finding), finding.code


def _once_each(findings: Iterable[Finding]) -> list[Finding]:
    """Ranks and epochs repeat a fault. The first report of each kind stands for all."""
    firsts: dict[tuple[type[Finding], str], Finding] = {}
    for finding in findings:
        firsts.setdefault(_kind(finding), finding)
    return list(firsts.values())


def pipeline_faults(loader: RecordedLoader) -> list[Finding]:
    found = list(rank_faults(loader))
    for rank in loader.ranks:
        found += shared_handles(rank)
        # Validation that draws the same numbers every time is meant to.
        for each in (rank, *rank.passes_for(rows.INSPECT)) if loader.is_training else ():
            found += same_random_streams(each)
        ranks_per_node = sum(other.row.host == rank.row.host for other in loader.ranks)
        found += silent_faults(rank, rank.host, ranks_per_node)
        for inspection in rank.passes_for(rows.INSPECT):
            found += silent_faults(inspection, rank.host, ranks_per_node, rank.row.samples)
        found += batch_faults(rank)
    return _once_each(found)


def _errors_and_hangs(loader: RecordedLoader) -> Iterator[Finding]:
    for rank in loader.ranks:
        # A harmless abort comes last, and takes no room from what cost a batch.
        failures = sorted(rank.failures, key=lambda failure: failure.kind == "aborted")
        yield from map(explain_failure, failures[:_MOST_FAILURES])
        for report in reversed(rank.reports):
            yield SavedFinding(report.code, report.message)


def _problems(loader: RecordedLoader, faults: list[Finding]) -> list[Finding]:
    idle = [finding for rank in loader.ranks for finding in idle_workers(rank)]
    errors = _once_each(_errors_and_hangs(loader))
    told = {error.code for error in errors} & _TOLD_BY_ERRORS
    return [*errors, *(fault for fault in faults if fault.code not in told), *_once_each(idle)]


def lost_files(recording: Recording) -> list[Finding]:
    if recording.missing_files or recording.cut_files:
        return [PartialRecording(recording.missing_files, recording.cut_files)]
    return []


def _lost_files(recorded: Recorded) -> Iterator[Finding]:
    yield from lost_files(recorded.recording)


def _own_problems(recorded: Recorded) -> Iterator[Finding]:
    yield from _problems(recorded.loader, recorded.faults)


def notable_waits(whole_run: WholeRun | None) -> list[LoaderWait]:
    """For other loaders than the one that is shown, if together they matter."""
    if whole_run is None or sum(other.wait_s for other in whole_run.others) <= NOTICEABLE_WAIT * whole_run.total_s:
        return []
    longest, *rest = whole_run.others
    return [longest, *(other for other in rest if other.wait_s > NOTICEABLE_WAIT * whole_run.total_s)]


def disturbances(loader: RecordedLoader) -> list[Finding]:
    return _once_each(finding for rank in loader.ranks for finding in busy_machine(rank))


def _busy_machine(recorded: Recorded) -> Iterator[Finding]:
    yield from disturbances(recorded.loader)


def _sampler(recorded: Recorded) -> Iterator[Finding]:
    for replay in recorded.replays[:1]:
        turn_s = replay.covered_s / sum(map(len, replay.epochs))
        yield from slow_sampler(replay.rank.sampler_s, replay.rank.loader.batch_size, turn_s)


def _settings(recorded: Recorded) -> Iterator[Finding]:
    yield from replaced_settings(recorded.recording, recorded.loader)
    yield from loader_caveats(recorded.loader.ranks[0])


def _other_loaders(recorded: Recorded) -> Iterator[Finding]:
    """The time that the loop waits for them is part of this loader's steps, or lies between its epochs."""
    told = set(map(_kind, recorded.faults))
    for number, loader in enumerate(recorded.recording.loaders):
        if loader is recorded.loader:
            continue
        rank = loader.ranks[0]
        for finding in _problems(loader, pipeline_faults(loader)):
            if _kind(finding) not in told:
                yield InOtherLoader(number, rank.row.dataset, finding)
    for other in notable_waits(recorded.whole_run):
        yield OtherLoaderWait(other.number, other.dataset, other.wait_s)


def _loose_reports(recorded: Recorded) -> Iterator[Finding]:
    for report in recorded.recording.reports:
        yield SavedFinding(report.code, report.message)
    yield from map(RecorderFault, recorded.recording.faults)
    if any(rank.launch and not rank.launch.has_proc for rank in recorded.loader.ranks):
        yield WithoutProc()


def _gaps(recorded: Recorded) -> Iterator[Finding]:
    ranks = recorded.loader.ranks
    if any(rank.status is None for rank in ranks):
        yield NoEnd()
    if recorded.replays and any(rank.is_cut for rank in ranks):
        yield OldestRowsDropped(sum(map(len, recorded.replays[0].epochs)))
    if damaged := sum(rank.damaged_lines for rank in ranks):
        yield DamagedLines(damaged)


def _device(recorded: Recorded) -> Iterator[Finding]:
    untimed = [replay.rank.device for replay in recorded.replays if replay.rank.device and not replay.device]
    if untimed:
        yield UpperBound(untimed[0])
    elif any(replay.device for replay in recorded.replays):
        yield StepDevice("cuda")


# Weightiest first
_DETECTORS = (
    _lost_files,
    _own_problems,
    _busy_machine,
    _sampler,
    _other_loaders,
    _settings,
    _loose_reports,
    _gaps,
    _device,
)


def find_in_recording(recorded: Recorded) -> list[Finding]:
    return [finding for detect in _DETECTORS for finding in detect(recorded)]
