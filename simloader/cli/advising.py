"""Commands that say why a run is slow and what to change."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import simloader
from simloader.cli import options
from simloader.cli.output import check_output, print_json, print_next, print_screen, summary_json


@options.with_settings(*options.ALL_SETTINGS)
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
    explanation = simloader.explain(sys.stdin.buffer if file in (None, "-") else file, loader=loader, **settings)
    if output:
        explanation.fit().save(output, force=force)
    if as_json:
        print_json(summary_json(explanation.run, waits) | explanation)
        return
    print_screen(explanation._screen())
    if output:
        print(f"\nWrote {printable(output)}.")
        print_next(command_line("tune", output))
    elif explanation.run.scenario and explanation.bottleneck != "trainer" and file not in (None, "-"):
        from simloader.views.advice import settings_flags

        print_next(command_line("tune", file, *settings_flags(settings)))


@options.with_settings(*options.ALL_SETTINGS)
def tune(
    settings: dict[str, Any],
    scenario: Annotated[str, typer.Argument(help="A scenario file, or an example's name.")],
    max_workers: Annotated[
        str | None, options.text_option("--max-workers", "N", "The most workers a rank may have.")
    ] = None,
    allow_reorder: Annotated[bool, typer.Option("--allow-reorder", help="Batches may come in any order.")] = False,
    as_json: options.Json = False,
) -> None:
    """Find the best loader settings within your limits, and rank what else would help."""
    from simloader.views.advice import changed_settings, settings_flags
    from simloader.views.text import command_line

    tuning = simloader.tune(scenario, max_workers=max_workers, allow_reorder=allow_reorder, **settings)
    if as_json:
        print_json(tuning)
        return
    print_screen(tuning._screen())
    runnable = {key: value for key, value in settings.items() if key in options.flags_of(*options.REAL_SETTINGS)}
    flags = settings_flags(runnable | changed_settings(tuning._given, tuning.scenario))
    origin = tuning.scenario.origin
    pipeline = origin.flags if origin and origin.flags else ("--dataset", "FILE.py:NAME")
    print_next(command_line("validate", scenario, *pipeline, *flags))
