"""Commands that run a real DataLoader."""

import os
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import print_comparison, print_json, print_next, summary_json, validate_command
from simloader.errors import quote
from simloader.files import check_writable, fresh_path

_VALIDATE_BUDGET = options.seconds(flags.DEFAULT_VALIDATE_BUDGET_S)


def _destination(output: str | None, force: bool, data: str | None) -> Path:
    from simloader.api.sources import check_outside_data

    path = Path(output).expanduser() if output else fresh_path("scenario", ".json")
    check_outside_data(path, data)
    check_writable(path, force)
    return path


@options.with_settings(flags.CALIBRATE_NAMES)
def calibrate(
    settings: dict[str, Any],
    context: typer.Context,
    data: options.Data = None,
    dataset: options.Dataset = None,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="SCENARIO", help="The file to write: JSON, or TOML by its name."),
    ] = None,
    keep: options.Keep = None,
    command: options.ProgramAfterDashes = None,
    loader: options.LoaderNumber = None,
    feed: options.FeedName = None,
    step: options.Step = None,
    model: options.Model = None,
    device: options.Device = None,
    autocast: options.Autocast = None,
    reader: options.Reader = "auto",
    prefix_bytes: options.PrefixBytes = None,
    budget: options.Budget = options.CALIBRATE_BUDGET,
    hang_after: options.HangAfter = options.HANG_AFTER,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    waits: options.Waits = False,
    force: options.Force = False,
) -> None:
    """Measure a real pipeline for a few seconds, and write its scenario.

    Name a training program after two dashes (simloader calibrate -- python train.py), or give --data or --dataset.
    """
    from simloader.api.briefing import brief_on
    from simloader.cli.screen import Screen
    from simloader.views.snippets import settings_flags
    from simloader.views.text import command_line

    if context.args:
        word = context.args[0]
        if data or dataset:
            raise simloader.InputError(f"{quote(word)} follows no flag. Put quotes around a path that has spaces.")
        flag = "--dataset" if ".py:" in word else "--" if shutil.which(word) else "--data"
        words = context.args if flag == "--" else [word]
        raise simloader.InputError(f"Say what {quote(word)} is: {command_line('calibrate', flag, *words)}")
    path = _destination(output, force, data)
    pipeline: dict[str, Any] = {"data": data, "dataset": dataset, "prefix_bytes": prefix_bytes}
    pipeline |= {
        "reader": reader,
        "step": step,
        "model": model,
        "device": device,
        "autocast": autocast,
        "command": command or None,
        "loader": loader,
        "feed": feed,
    }
    screen = Screen(verbose)
    with screen.trial("calibrate", is_live=as_json):
        scenario = simloader.calibrate(
            **pipeline, keep=keep, force=force, budget=budget, hang_after=hang_after, **settings
        )
    if not output:
        path = fresh_path("scenario", ".json")  # another calibration may have taken the name meanwhile
    scenario.save(path, force=force)
    briefing = brief_on(scenario)
    if as_json:
        print_json(
            summary_json(briefing.run, waits)
            | {"scenario": str(path), "settings": briefing.settings, "stages": briefing.run.stages}
        )
        return
    name = os.path.join(os.curdir, path) if str(path).startswith("-") else path  # noqa: PTH118
    trial = settings_flags(briefing.trial)
    following = [command_line("simulate", name, *trial)]
    following += [] if scenario.own_feed else [validate_command(name, scenario, briefing.trial)]
    screen.show(briefing.parts, briefing.layout, wrote=path, following=following)


@options.with_settings(flags.REAL_NAMES)
def validate(
    settings: dict[str, Any],
    scenario: Annotated[str, typer.Argument(help="The scenario or recording to check.")],
    command: options.ProgramAfterDashes = None,
    loader: options.LoaderNumber = None,
    data: options.Data = None,
    dataset: options.Dataset = None,
    step: options.Step = None,
    model: options.Model = None,
    device: options.Device = None,
    autocast: options.Autocast = None,
    reader: options.Reader = "auto",
    prefix_bytes: options.PrefixBytes = None,
    repeats: Annotated[str, options.text_option("--repeats", "N", "Real runs to make.")] = str(flags.DEFAULT_REPEATS),
    tolerance: Annotated[
        str | None,
        options.text_option("--tolerance", "SHARE", "Exit with 1 if the error is larger: 0.1 or 10%."),
    ] = None,
    budget: options.Budget = _VALIDATE_BUDGET,
    hang_after: options.HangAfter = options.HANG_AFTER,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
    waits: options.Waits = False,
) -> None:
    """Predict a run, then run the real DataLoader and compare.

    Name a training program after two dashes (-- python train.py), or give --data or --dataset.
    """
    from simloader.api.sources import named
    from simloader.cli.screen import Screen
    from simloader.scenario.units import parse_share

    allowed = None if tolerance is None else named("tolerance", parse_share, tolerance)
    pipeline: dict[str, Any] = {"data": data, "reader": reader, "prefix_bytes": prefix_bytes}
    pipeline |= {
        "step": step,
        "model": model,
        "device": device,
        "autocast": autocast,
        "command": command or None,
        "loader": loader,
    }
    with Screen(verbose).trial("validate", is_live=as_json, is_brief=False):
        comparison = simloader.validate(
            scenario, dataset, **pipeline, repeats=repeats, budget=budget, hang_after=hang_after, **settings
        )
    print_comparison(comparison, as_json, waits)
    if allowed is not None and any(each.code == "other-data" for each in comparison.measured.summary.findings):
        typer.echo("The tolerance is not met, because the real run had other data than the scenario.", err=True)
        raise typer.Exit(1)
    if allowed is not None and abs(comparison.error) > allowed:
        typer.echo(f"The error of {comparison.error:+.1%} exceeds the tolerance of {allowed:.1%}.", err=True)
        raise typer.Exit(1)


def demo(as_json: options.Json = False, waits: options.Waits = False) -> None:
    """Write a small real data set, calibrate on it, predict a new setting, and run that for real."""
    print_comparison(simloader.demo(), as_json, waits)
    if not as_json:
        print_next("simloader calibrate --data YOUR_FOLDER --step-time 100ms", "simloader simulate every-nth")
