"""What the user should know about a recorded loader."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.advice.diagnosis.verdict import UpperBound
from simloader.advice.diagnosis.whole_run import LoaderWait, WholeRun
from simloader.advice.findings.batch_faults import batch_faults, slow_sampler
from simloader.advice.findings.fork_faults import same_random_streams, shared_handles
from simloader.advice.findings.live_changes import live_changes
from simloader.advice.findings.rank_faults import rank_faults
from simloader.advice.findings.repeated_epochs import repeats_and_retries
from simloader.advice.findings.replaced_settings import replaced_settings
from simloader.advice.findings.self_check import busy_machine
from simloader.advice.findings.silent_faults import idle_workers, silent_faults
from simloader.fit.caveats import loader_caveats, without_proc
from simloader.fit.pauses import rare_pauses
from simloader.hangs.failure_causes import explain_failure
from simloader.scenario.units import format_seconds, plural
from simloader.trace import rows
from simloader.trace.findings import Finding, Note
from simloader.trace.recording import RecordedLoader, Recording
from simloader.trace.replay import Replay, slowest_of

OTHER_LOADER = "other-loader"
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
class RecorderFault(Finding):
    error: str

    @property
    def sentence(self) -> str:
        return f"The recording is incomplete, and the program went on undisturbed: {self.error}"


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
        found += repeats_and_retries(rank) if loader.is_training else ()
        ranks_per_node = sum(other.row.host == rank.row.host for other in loader.ranks)
        found += silent_faults(rank, rank.host, ranks_per_node)
        for inspection in rank.passes_for(rows.INSPECT):
            found += silent_faults(inspection, rank.host, ranks_per_node, rank.row.samples)
        found += batch_faults(rank)
    return _once_each(found)


def _errors_and_hangs(loader: RecordedLoader) -> list[Finding]:
    """The first of each kind stands for all. Deaths are told apart by their exit codes."""
    firsts: dict[tuple[str, ...], Finding] = {}
    for rank in loader.ranks:
        # A harmless abort comes last, and takes no room from what cost a batch.
        for failure in sorted(rank.failures, key=lambda failure: failure.kind == "aborted")[:_MOST_FAILURES]:
            finding, exit_code = explain_failure(failure), failure.cause if failure.kind == "died" else ""
            firsts.setdefault((finding.code, failure.kind, exit_code), finding)
        for report in reversed(rank.reports):
            firsts.setdefault((report.code,), Note(report.message, report.code))
    return list(firsts.values())


def _problems(loader: RecordedLoader, faults: list[Finding]) -> list[Finding]:
    idle = [finding for rank in loader.ranks for finding in idle_workers(rank)]
    errors = _errors_and_hangs(loader)
    told = {error.code for error in errors} & _TOLD_BY_ERRORS
    return [*errors, *(fault for fault in faults if fault.code not in told), *_once_each(idle)]


def lost_files(recording: Recording) -> list[Finding]:
    missing = _files(recording.missing_files, "is missing", "are missing")
    lost = "; ".join(filter(None, (missing, _files(recording.cut_files, "was cut short", "were cut short"))))
    advice = "Any figures cover only what is left. Copy the whole folder again, or record again."
    return [Note(f"Part of the recording is lost: {lost}. {advice}", code="partial-recording")] if lost else []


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
    yield from rare_pauses(slowest_of(recorded.replays))


def _other_loaders(recorded: Recorded) -> Iterator[Finding]:
    """The time that the loop waits for them is part of this loader's steps, or lies between its epochs."""
    told = set(map(_kind, recorded.faults))
    for number, loader in enumerate(recorded.recording.loaders):
        if loader is recorded.loader:
            continue
        rank = loader.ranks[0]
        untold = [fault for fault in pipeline_faults(loader) if _kind(fault) not in told]
        for finding in _problems(loader, untold):
            yield InOtherLoader(number, rank.row.dataset, finding)
    for other in notable_waits(recorded.whole_run):
        role = "Another training loader" if other.is_training else "The validation loader"
        yield Note(
            f"{role} ({other.dataset}, --loader {other.number}) also keeps the program waiting, for "
            f"{format_seconds(other.wait_s)}.",
            code=OTHER_LOADER,
        )


def _loose_reports(recorded: Recorded) -> Iterator[Finding]:
    for report in recorded.recording.reports:
        yield Note(report.message, report.code)
    yield from map(RecorderFault, recorded.recording.faults)
    if any(rank.launch and not rank.launch.has_proc for rank in recorded.loader.ranks):
        yield without_proc()


def _gaps(recorded: Recorded) -> Iterator[Finding]:
    ranks = recorded.loader.ranks
    if any(rank.status is None for rank in ranks):
        yield Note("The recording has no end: it is still running, or was killed and lacks its last moments.")
    if recorded.replays and any(rank.is_cut for rank in ranks):
        kept_batches = sum(map(len, recorded.replays[0].epochs))
        yield Note(
            f"To stay within --max-size, the recording keeps the latest {plural(kept_batches, 'batch')}. "
            "The totals cover the whole run, and the other figures only those batches."
        )
    if damaged := sum(rank.damaged_lines for rank in ranks):
        yield Note(f"The recording is damaged: {plural(damaged, 'line')} could not be read, and went unused.")


def _device(recorded: Recorded) -> Iterator[Finding]:
    untimed = [replay.rank.device for replay in recorded.replays if replay.rank.device and not replay.device]
    if untimed:
        yield UpperBound(untimed[0])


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
    changes = live_changes(recorded.recording, recorded.loader.ranks)
    return [*changes, *(finding for detect in _DETECTORS for finding in detect(recorded))]
