"""Commands that say why a run is slow and what to change."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import check_output, print_json, print_next, print_screen, summary_json, validate_command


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
    as_json: options.Json = False,
    waits: options.Waits = False,
    force: options.Force = False,
) -> None:
    """Say what limits a scenario, a recording, a training log or a profiler trace."""
    from simloader.views.text import command_line, printable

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
    print_screen(explanation.layout())
    if output:
        print(f"\nWrote {printable(output)}.")
        print_next(command_line("tune", output))
    elif explanation.run.scenario and explanation.run.scenario.undecoded:
        return
    elif explanation.run.scenario and explanation.bottleneck != "trainer" and file not in (None, "-"):
        from simloader.views.snippets import settings_flags

        print_next(command_line("tune", file, *settings_flags(settings)))
    elif explanation.kind == "measured" and explanation.bottleneck not in ("trainer", "unknown") and loader is None:
        print_next(command_line("tune", file))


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
    keep: options.Keep = None,
    budget: options.Budget = options.CALIBRATE_BUDGET,
    hang_after: options.HangAfter = options.HANG_AFTER,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Find the best loader settings within your limits, and rank what else would help.

    Name a scenario, or a training program after two dashes: simloader tune --check -- python train.py
    """
    from simloader.views.snippets import changed_settings, settings_flags
    from simloader.views.text import command_line

    program: dict[str, Any] = {"command": command or None, "check": check, "loader": loader, "keep": keep}
    program |= {"force": force, "budget": budget, "hang_after": hang_after}
    tuning = simloader.tune(scenario, max_workers=max_workers, allow_reorder=allow_reorder, **program, **settings)
    if as_json:
        print_json(tuning)
        return
    print_screen(tuning.layout())
    changes = changed_settings(tuning.given, tuning.scenario)
    if not command:
        print_next(validate_command(scenario, tuning.scenario, settings | changes))
    elif tuning.has_change and not check:
        given = settings_flags(
            settings | {"loader": loader, "max_workers": max_workers, "allow_reorder": allow_reorder or None}
        )
        print_next(command_line("tune", "--check", *given, "--", *command))
    elif changes and not (tuning.feeding.changes or tuning.was_slower):
        number = tuning.given.origin.loader_number if tuning.given.origin else loader
        flags_given = settings_flags(changes | {"loader": number or loader})
        print_next(
            command_line("record", *flags_given, "--", *command),
            heading="To train for real, to the end, with these settings:",
        )
