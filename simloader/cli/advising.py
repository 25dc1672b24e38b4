"""Commands that say why a run is slow and what to change."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import check_output, print_json, summary_json, validate_command

if TYPE_CHECKING:
    from simloader.scenario.schema import Scenario


@options.with_settings(flags.FLAG_NAMES)
def explain(
    settings: dict[str, Any],
    file: Annotated[
        str | None,
        typer.Argument(
            help="A scenario, an example's name, a recording, a log or a profiler trace; - for standard input."
        ),
    ] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="SCENARIO", help="Fit a scenario to the run, and write it.")
    ] = None,
    loader: options.LoaderNumber = None,
    wait_field: options.WaitField = None,
    time_field: options.TimeField = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    waits: options.Waits = False,
    force: options.Force = False,
) -> None:
    """Say what limits a scenario, a recording, a training log or a profiler trace."""
    from simloader.cli.screen import Screen
    from simloader.views.snippets import settings_flags
    from simloader.views.text import command_line

    if file is None and sys.stdin.isatty():
        raise simloader.InputError(
            "Nothing to explain. Name a file (try: simloader explain every-nth), or pipe in a log."
        )
    if output:
        check_output(Path(output).expanduser(), file, force)
    source = sys.stdin.buffer if file in (None, "-") else file
    explanation = simloader.explain(source, loader=loader, wait_field=wait_field, time_field=time_field, **settings)
    if output:
        explanation.fit().save(output, force=force)
    if as_json:
        print_json(summary_json(explanation.run, waits) | explanation)
        return
    scenario, following = explanation.run.scenario, []
    if output:
        following = [command_line("tune", output)]
    elif scenario and not scenario.undecoded and explanation.bottleneck != "trainer" and file not in (None, "-"):
        following = [command_line("tune", file, *settings_flags(settings))]
    elif explanation.kind == "measured" and explanation.bottleneck not in ("trainer", "unknown") and loader is None:
        following = [command_line("tune", file)]
    Screen(verbose).show(explanation.parts, explanation.layout, wrote=output, following=following)


@options.with_settings(flags.FLAG_NAMES)
def tune(
    settings: dict[str, Any],
    scenario: Annotated[str | None, typer.Argument(help="A scenario, an example's name or a recording.")] = None,
    command: options.ProgramAfterDashes = None,
    check: Annotated[bool, options.switch("--check", "Then run the program at both settings, and compare.")] = False,
    max_workers: Annotated[
        str | None, options.text_option("--max-workers", "N", "The most workers a rank may have.")
    ] = None,
    allow_reorder: Annotated[bool, options.switch("--allow-reorder", "Batches may come in any order.")] = False,
    loader: options.LoaderNumber = None,
    feed: options.FeedName = None,
    keep: options.Keep = None,
    budget: options.Budget = options.CALIBRATE_BUDGET,
    hang_after: options.HangAfter = options.HANG_AFTER,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Find the best loader settings within your limits, and rank what else would help.

    Name a scenario, or a training program after two dashes: simloader tune --check -- python train.py
    """
    from simloader.cli.screen import Screen
    from simloader.views.screens.tuning import tuning_parts
    from simloader.views.snippets import changed_settings

    program: dict[str, Any] = {"command": command or None, "check": check, "loader": loader, "keep": keep}
    program |= {"force": force, "budget": budget, "hang_after": hang_after, "feed": feed}
    screen = Screen(verbose)
    with screen.trial("tune", is_live=as_json) if command else screen.working():
        tuning = simloader.tune(scenario, max_workers=max_workers, allow_reorder=allow_reorder, **program, **settings)
    is_kept = bool(command) and _keep(tuning.given)
    if as_json:
        print_json(tuning)
        return
    changes, following = changed_settings(tuning.given, tuning.scenario), []
    can_check = not tuning.given.own_feed
    pointers = (
        [("To measure the gain", "add --check")] if command and can_check and tuning.has_change and not check else []
    )
    pointers += [("What-ifs", "simloader app")] if is_kept else []
    if not command and can_check:
        following = [validate_command(scenario, tuning.scenario, settings | changes)]
    screen.show(lambda: tuning_parts(tuning), tuning.layout, pointers=pointers, following=following)


def _keep(scenario: "Scenario") -> bool:
    """For the app. A home that cannot be written to costs only that."""
    from simloader.api.user_data import keep_scenario
    from simloader.views.run_length import whole_run

    with suppress(OSError, simloader.InputError):
        return bool(keep_scenario(whole_run(scenario)))
    return False
