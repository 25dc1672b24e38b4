"""Tuning a scenario, or a training program in one go."""

import os
from typing import Any

from simloader.api.calibrating import calibrate_program, parse_calibration, trial_plan
from simloader.api.checking_gain import check_gain
from simloader.api.programs import loader_to_try, on_trial
from simloader.api.simulating import ScenarioSource, as_scenario, with_node_found
from simloader.api.sources import Command, named, parse_hang_after, parse_loader_number
from simloader.api.spare_cores import spare_cores
from simloader.api.tuning import Tuning, tune_scenario
from simloader.api.watching import watching
from simloader.errors import InputError
from simloader.flags import DEFAULT_CALIBRATE_BUDGET_S, DEFAULT_HANG_AFTER_S, LOADER_NAMES
from simloader.probe.schedule import FOR_ANY_QUESTION, FOR_SETTINGS
from simloader.probe.supervisor import Progress
from simloader.scenario.schema import MAX_WORKERS
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import parse_count
from simloader.trace.rows import REPEATS
from simloader.views.progress import show_progress

_SEARCHING = "Searching for the best settings"


def tune(
    scenario: ScenarioSource | None = None,
    *,
    max_workers: int | str | None = None,
    allow_reorder: bool = False,
    command: Command | None = None,
    check: bool = False,
    loader: int | str | None = None,
    feed: str | None = None,
    budget: float | str = DEFAULT_CALIBRATE_BUDGET_S,
    hang_after: float | str = DEFAULT_HANG_AFTER_S,
    keep: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> Tuning:
    """The cheapest of the fastest loader settings that fit the machine, and what else would help.

    `max_workers` is for each rank. Batch size never changes, and order only with `allow_reorder`. In place of a
    scenario, `command` is a training program to calibrate first. `check` then runs it at both settings for real.
    """
    cap = None if max_workers is None else named("max_workers", parse_count, max_workers, 0, MAX_WORKERS)
    parsed = parse_settings(settings := with_node_found(settings))
    if feed is not None and command is None:
        raise InputError("--feed names a part of a program. Name the program after --, or leave it out.")
    if command is None:
        if scenario is None or check:
            need = "--check runs your program" if check else "Name a scenario, or a program"
            raise InputError(f"{need}: simloader tune {'--check ' if check else ''}-- python train.py")
        with watching(progress, _SEARCHING), spare_cores():
            return tune_scenario(as_scenario(scenario, loader).replace(**settings), cap, allow_reorder)
    hang_after_s, number = parse_hang_after(hang_after), parse_loader_number(loader)
    if scenario is not None and not check:
        raise InputError("Give a scenario or a program. Both go together only with --check.")
    if check and (unreal := sorted(parsed.keys() - LOADER_NAMES - {"epochs", "samples", "gpu_price", "sharding"})):
        raise InputError(f"{unreal[0]} cannot be changed in a real run. Leave it out, or leave out --check.")
    own = {name: value for name, value in settings.items() if name in LOADER_NAMES}
    replaced, budget_s, kept = parse_calibration(own, budget, keep, force)
    given = None if scenario is None else as_scenario(scenario)
    plan = trial_plan(loader_to_try(given, command, number), feed, replaced, budget_s)
    with show_progress(progress) as report, on_trial(command, hang_after_s, report, kept, **plan) as trial:
        # What is kept, or given more time, is there to answer other questions too.
        aim = FOR_ANY_QUESTION if kept or budget_s > DEFAULT_CALIBRATE_BUDGET_S else FOR_SETTINGS
        given = (given or calibrate_program(trial, number, replaced, budget_s, aim)).replace(**settings)
        report(_SEARCHING, 1.0)
        with spare_cores():
            tuning = tune_scenario(given, cap, allow_reorder)
        if not check:
            return tuning
        checked = check_gain(tuning, trial, budget_s)
        if checked.same_samples is False and given.origin:
            tuning = tune_scenario(given.edit(origin={"split": REPEATS, "feeders": ()}), cap, allow_reorder)
    return tuning.with_check(checked)
