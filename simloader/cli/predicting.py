"""Commands that need only a scenario."""

from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import print_json, summary_json


@options.with_settings(flags.FLAG_NAMES)
def simulate(
    settings: dict[str, Any],
    scenario: Annotated[
        str | None,
        typer.Argument(help="A TOML or JSON file, or every-nth, npy-volumes, npz-shards, zarr-skip or raw-bytes."),
    ] = None,
    every_event: Annotated[
        bool, options.switch("--every-event", "Never extend a long run from its beginning.")
    ] = False,
    loader: options.LoaderNumber = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    waits: options.Waits = False,
) -> None:
    """Predict a run. Flags override the scenario; with none, they describe an ideal pipeline."""
    if scenario is None and not settings:
        raise simloader.InputError(
            "Nothing to simulate. Name a scenario (try: simloader simulate every-nth), or describe a pipeline "
            "with flags such as --sample-time 10ms --batch-size 32 --step-time 0.1."
        )
    from simloader.api.explaining import run_screen
    from simloader.cli.screen import Screen
    from simloader.views.progress import show_progress_if_slow

    screen = Screen(verbose)
    with screen.working(), show_progress_if_slow(True) as report:
        run = simloader.simulate(scenario, every_event=every_event or waits, loader=loader, progress=report, **settings)
        summary = summary_json(run, waits)
    if as_json:
        print_json(summary)
    else:
        screen.show(lambda: run_screen(run), run.layout)


@options.with_settings(flags.FLAG_NAMES)
def plan(
    settings: dict[str, Any],
    scenario: Annotated[str | None, typer.Argument(help="A scenario, an example's name or a recording.")] = None,
    target: Annotated[
        str, options.text_option("--target", "SHARE", "How busy the accelerators are to be.")
    ] = flags.DEFAULT_TARGET,
    loader: options.LoaderNumber = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find the least cores, workers, memory and storage that keep a node's accelerators busy.

    Flags describe where you are going: simloader plan my.json --machine dgx-h100 --storage s3 --scale-step 0.33
    """
    if scenario is None and not settings:
        raise simloader.InputError(
            "Nothing to plan for. Name a scenario, or describe a pipeline with flags such as "
            "--sample-cpu 10ms --batch-size 256 --step-time 100ms --ranks 8."
        )
    from simloader.cli.screen import Screen
    from simloader.views.screens.plan import plan_parts

    screen = Screen(verbose)
    with screen.working():
        found = simloader.plan(scenario, target=target, loader=loader, **settings)
    if as_json:
        print_json(found)
    else:
        screen.show(lambda: plan_parts(found.found, found.given, found.verdict, found.shown_findings), found.layout)
