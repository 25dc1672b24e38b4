"""Measuring a real pipeline."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from simloader.advice.findings.in_validation import ended_by_itself
from simloader.api.programs import Trial, on_trial, training_loader
from simloader.api.recorded_run import fit_recording
from simloader.api.sources import (
    Command,
    check_outside_data,
    end_abandoned_loaders,
    make_source,
    make_step_source,
    named,
    parse_feed,
    parse_hang_after,
    parse_loader_number,
    refuse_beside_program,
)
from simloader.api.supervising import supervising
from simloader.errors import InputError
from simloader.fit.step import competing_steps
from simloader.flags import DEFAULT_CALIBRATE_BUDGET_S, DEFAULT_HANG_AFTER_S, LOADER_NAMES
from simloader.masking import mask_command
from simloader.probe.calibration import measure
from simloader.probe.jobs import StepSource
from simloader.probe.launch_folder import Launch
from simloader.probe.schedule import FOR_ANY_QUESTION, Aim
from simloader.probe.session import Keep, fork_lacks_device, holding_pipeline
from simloader.probe.supervisor import Progress
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import parse_seconds
from simloader.trace.recording import RecordedRank
from simloader.trace.recording_reader import read_recording
from simloader.trace.rows import CalibrationRow
from simloader.views.progress import show_progress
from simloader.views.snippets import settings_flags

_LISTING_S = 2.0


def calibrate(
    dataset: Any = None,
    *,
    data: str | os.PathLike[str] | None = None,
    step: Callable[[Any], object] | str | None = None,
    model: str | None = None,
    device: str | None = None,
    autocast: str | None = None,
    budget: float | str = DEFAULT_CALIBRATE_BUDGET_S,
    hang_after: float | str = DEFAULT_HANG_AFTER_S,
    reader: str = "auto",
    prefix_bytes: int | str | None = None,
    progress: bool | Progress = True,
    keep: str | os.PathLike[str] | None = None,
    force: bool = False,
    command: Command | None = None,
    loader: int | str | None = None,
    feed: str | None = None,
    **settings: Any,
) -> Scenario:
    """Measure a pipeline for a few seconds, and return its scenario.

    `dataset` is a Dataset, a DataLoader, a function that returns either, or "FILE.py:NAME"; or `data` is a
    path for a built-in reader. The training step is `step` (a function of one batch, which is really called,
    so it trains its model), `model` (in float32 unless `autocast` is given), or `step_time`.
    `progress` may be a function of (text, share done).
    Or `command` is a training program, which is started, measured at its training loader (or at the one with the
    number `loader`), and stopped. What it has done to files is undone. `feed` names the function or FILE:LINE that
    gives its loop batches, where that is not found.
    `keep` saves the measurements as a recording, which `force` lets replace an earlier one.
    """
    hang_after_s = parse_hang_after(hang_after)
    parsed, budget_s, kept = parse_calibration(settings, budget, keep, force)
    if kept:
        check_outside_data(kept.path, data)
    named_by = {"data": data, "dataset": dataset, "prefix_bytes": prefix_bytes, "reader": reader}
    named_by |= {"step": step, "model": model, "device": device, "autocast": autocast}
    if command is not None:
        refuse_beside_program(named_by)
        number = parse_loader_number(loader)
        plan = trial_plan(number, feed, parsed, budget_s)
        with show_progress(progress) as report, on_trial(command, hang_after_s, report, kept, **plan) as trial:
            return calibrate_program(trial, number, parsed, budget_s)
    if loader is not None:
        raise InputError("--loader picks one of a program's loaders. Name the program after --, or leave it out.")
    if feed is not None:
        raise InputError("--feed names a part of a program. Name the program after --, or leave it out.")
    source = make_source(dataset, data, reader, prefix_bytes)
    step_source = make_step_source(step, model, device, autocast, settings.get("step_time"))
    typed = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in named_by.items()}
    flags = settings_flags(
        {key: value for key, value in typed.items() if isinstance(value, str | int) and value != "auto"}
    )

    # A forked process cannot use CUDA. Without it, a live step runs there too, to be seen competing with workers.
    needs_device = step_source.is_given and fork_lacks_device(source, step_source, uses_device=True)
    step_here = step_source if needs_device or step_source.is_live else None
    if step_source.is_live:
        from simloader.probe.step_source import make_step

        make_step(step_source, None)  # refuses a bad one before anything is measured
    end_abandoned_loaders()
    with show_progress(progress) as report, supervising(hang_after_s, report, kept) as supervisor:
        with holding_pipeline(supervisor, source, StepSource() if needs_device else step_source, _LISTING_S):
            facts = measure(supervisor, parsed, budget_s, step_here)
        is_named = isinstance(source.dataset, str | None)
        _end(supervisor.launch, facts._replace(flags=tuple(mask_command(flags)) if is_named else ()), parsed)
        return fit_recording(supervisor.launch.path)


def parse_calibration(
    settings: dict[str, Any], budget: float | str, keep: str | os.PathLike[str] | None, force: bool
) -> tuple[dict[str, Any], float, Keep | None]:
    budget_s, parsed = named("budget", parse_seconds, budget, 0.1), parse_settings(settings)
    if parsed.get("ranks", 1) % parsed.get("nodes", 1):
        raise InputError(f"ranks = {parsed.get('ranks', 1)} is no multiple of nodes = {parsed['nodes']}. Make it one.")
    return parsed, budget_s, Keep(Path(keep).expanduser(), force) if keep else None


def _end(launch: Launch, facts: CalibrationRow | None, settings: dict[str, Any]) -> None:
    if facts is not None:
        launch.add(facts._replace(given=to_jsonable_python(settings)))
    launch.replace_earlier()
    launch.end(0)


def trial_plan(number: int | None, feed: str | None, settings: dict[str, Any], budget_s: float) -> dict[str, Any]:
    replaced = {name: value for name, value in settings.items() if name in LOADER_NAMES}
    return {"replace": replaced, "loader": number, "budget_s": budget_s, "feed": parse_feed(feed, number)}


def calibrate_program(
    trial: Trial, number: int | None, settings: dict[str, Any], budget_s: float, aim: Aim = FOR_ANY_QUESTION
) -> Scenario:
    launch, flags = trial.supervisor.launch, trial.flags
    facts = None
    if probed := _probed_ranks(trial):
        steps = competing_steps(probed)
        facts = measure(trial.supervisor, settings, budget_s, aim=aim, competing_steps=steps)._replace(flags=flags)
    _end(launch, facts, settings)
    if facts is not None:
        return fit_recording(launch.path)
    training_loader(launch, number)
    fitted = fit_recording(launch.path, number).replace(**settings)
    notes = fitted.origin.notes if fitted.origin else ()
    if not trial.program.stopped:
        notes = (ended_by_itself(has_settings=not fitted.own_feed), *notes)
    return fitted.edit(origin={"flags": flags, "notes": notes})


def _probed_ranks(trial: Trial) -> list[RecordedRank]:
    """None where a DataLoader only passes another library's batches on, as it has nothing to vary."""
    if not trial.is_probed:
        return []
    ranks = (rank for loader in read_recording(trial.supervisor.launch.path).loaders for rank in loader.ranks)
    places = {(pid, stopped.loader) for pid, stopped in trial.program.stopped.items()}
    probed = [rank for rank in ranks if (rank.row.pid, rank.row.number) in places]
    return [] if any(rank.has_own_feed for rank in probed) else probed
