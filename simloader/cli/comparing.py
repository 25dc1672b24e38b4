"""The command that sets two runs side by side."""

from typing import Annotated

import typer

import simloader
from simloader.cli import options
from simloader.cli.output import print_json, print_screen


def compare(
    before: Annotated[str, typer.Argument(help="A recording, a scenario or an example's name.")],
    after: Annotated[str, typer.Argument(help="The same, after a change.")],
    tolerance: Annotated[
        str | None,
        options.text_option(
            "--tolerance", "SHARE", "Exit with 1 if AFTER is slower by more than this and the noise: 5%."
        ),
    ] = None,
    loader: options.LoaderNumber = None,
    markdown: Annotated[bool, options.switch("--markdown", "Print Markdown, for a pull request.")] = False,
    as_json: options.Json = False,
) -> None:
    """Set two recordings or scenarios side by side, and say what changed."""
    if markdown and as_json:
        raise simloader.InputError("--markdown and --json both take standard output. Give only one of them.")
    comparison = simloader.compare(before, after, tolerance=tolerance, loader=loader)
    if as_json:
        print_json(comparison)
    elif markdown:
        print(comparison.markdown(), end="")
    else:
        print_screen(comparison.layout())
    if tolerance is not None and not comparison.passed:
        if as_json or markdown:
            typer.echo(comparison.sentences[-1], err=True)
        # A gate that cannot decide must not pass, nor claim a regression.
        raise typer.Exit(simloader.InputError.exit_status if comparison.passed is None else 1)
