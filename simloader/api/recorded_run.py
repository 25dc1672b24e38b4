"""Opening a recording."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from simloader.advice.assessing.recording import RecordingAnalysis, checked_fit, losses_of
from simloader.advice.findings.in_recording import RecorderFault, disturbances, lost_files, pipeline_faults
from simloader.advice.findings.own_feed import passes_batches_on
from simloader.api.observation import Observation
from simloader.api.run import Run, predict
from simloader.api.sources import named
from simloader.errors import InputError, quote
from simloader.fit.pauses import rare_pauses
from simloader.fit.scenario_fit import Fit
from simloader.hangs.hang_report import HangAfterFork
from simloader.masking import mask
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import parse_count
from simloader.trace import recording_reader as files
from simloader.trace.findings import Finding
from simloader.trace.loop_profile import LoopProfile
from simloader.trace.loop_rows import START_UP
from simloader.trace.recording import RecordedLoader, Recording, shown_loader
from simloader.trace.replay import replays_of, slowest_of
from simloader.views.screens.recording import describe_subject, recording_sections
from simloader.views.summarizing import saved

_NOTHING = (
    "No DataLoader gave a batch in {}. The program must iterate a torch DataLoader, in a Python that is not started "
    "with -I, -E or -S and that keeps PYTHONPATH."
)
_NO_LOADER = (
    "No DataLoader gave a batch in {}. The program was watched and imported torch, so it ended before its first "
    "batch, or loads its data in a way that simloader does not see."
)


def _no_feed(profile: LoopProfile) -> str:
    lines = [line for line in profile.totals.lines if line.phase != START_UP and line.file]
    most = max(lines, key=lambda line: line.time_s, default=None)
    where = f" Most of its time goes to {Path(most.file).name}:{most.line}." if most else ""
    return (
        "The program runs a model, but no torch DataLoader feeds it, and no line was seen to give it batches."
        f"{where} If one does, name it with --feed: a function, or FILE:LINE."
    )


def is_recording(path: str | os.PathLike[str]) -> bool:
    return files.is_recording(Path(path).expanduser())


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    """Rows that are each well formed can still contradict one another."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, ArithmeticError, LookupError, OSError) as error:
        raise InputError(f"{path} is damaged: its rows do not fit together ({quote(error)}). Record again.") from error


def read_loader(folder: Path, loader: int | str | None) -> tuple[Recording, RecordedLoader]:
    """By default the loader that was calibrated, or else the training loader."""
    recording = files.read_recording(folder)
    loaders = recording.loaders
    if not loaders:
        if lost := lost_files(recording):
            raise InputError(f"{folder} holds no batch. {lost[0].sentence} [{lost[0].code}]")
        if recording.unfed:
            raise InputError(_no_feed(recording.unfed[0]))
        said = [
            *(report.message for report in recording.reports),
            *(RecorderFault(each).sentence for each in recording.faults),
        ]
        raise InputError(" ".join([(_NO_LOADER if recording.saw_torch else _NOTHING).format(folder), *said]))
    if loader is not None:
        return recording, loaders[named("loader", parse_count, loader, 0, len(loaders) - 1)]
    return recording, shown_loader(recording)


def _with_words(fitted: Fit, findings: list[Finding]) -> Scenario:
    """A scenario is a file for people to read, so it holds what was found as text."""
    return fitted.scenario.edit(
        origin={"findings": saved(findings), "notes": tuple(mask(each.sentence) for each in fitted.caveats)}
    )


def _scenario_of(recording: Recording, loader: RecordedLoader, analysis: RecordingAnalysis | None = None) -> Scenario:
    """An analysis of that loader has done most of the work."""
    with _as_damage(recording.path):
        fitted = analysis.fitted if analysis else checked_fit(recording, loader)
        faults, losses = analysis.faults if analysis else pipeline_faults(loader), losses_of(recording, loader)
        findings = [*lost_files(recording), *faults, *(losses.findings() if losses else ())]
        findings += [*passes_batches_on(fitted.scenario), *disturbances(loader)]
        findings += rare_pauses(slowest_of(replays_of(recording, loader)))
        scenario = _with_words(fitted, findings).edit(origin={"run_time": losses and losses.run_time()})
    reports = (report for rank in loader.ranks if rank.loader.num_workers for report in rank.reports)
    return scenario.edit(data={"hangs_after_fork": any(report.code == HangAfterFork.CODE for report in reports)})


def fit_recording(path: str | os.PathLike[str], loader: int | str | None = None) -> Scenario:
    folder = Path(path).expanduser()
    with _as_damage(folder):
        return _scenario_of(*read_loader(folder, loader))


def run_of_loader(recording: Recording, loader: RecordedLoader, gpu_price: float | None = None) -> Run:
    """What happened to one loader of a recording."""
    analysis = RecordingAnalysis(recording, loader)
    observed = Observation(
        analysis.assess(gpu_price),
        describe_subject(loader),
        recording_sections(recording, loader, analysis.replays),
        cache(lambda: _scenario_of(recording, loader, analysis).replace(gpu_price=gpu_price)),
        recording=analysis,
    )
    return Run(analysis.trace, observed=observed)


def open_recording(path: str | os.PathLike[str], loader: int | str | None = None, **settings: Any) -> Run:
    """What happened to one of its loaders. Of a calibration it is the prediction, which `settings` can change."""
    folder = Path(path).expanduser()
    with _as_damage(folder):
        return open_loader(*read_loader(folder, loader), **settings)


def open_whole(folder: Path) -> tuple[Recording, int]:
    """A recording, and the number of the loader that is shown by default."""
    with _as_damage(folder):
        recording, shown = read_loader(folder, None)
    return recording, next(number for number, loader in enumerate(recording.loaders) if loader is shown)


def open_loader(recording: Recording, shown: RecordedLoader, **settings: Any) -> Run:
    with _as_damage(recording.path):
        if shown.is_calibrated:
            return predict(_scenario_of(recording, shown).replace(**settings))
        gpu_price = parse_settings({"gpu_price": settings.pop("gpu_price", None)}).get("gpu_price")
        if settings:
            raise InputError(
                f"A recording is what happened, so {next(iter(settings))} cannot be changed in it. "
                "Fit a scenario with explain -o, and simulate that."
            )
        return run_of_loader(recording, shown, gpu_price)
