"""The command that trains for real, and tunes the program's loaders as it goes."""

from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.record_command import end_as_program


@options.with_settings(flags.LOADER_NAMES)
def run(
    settings: dict[str, Any],
    command: options.Program = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="RECORDING", help="The folder for its recording.")
    ] = None,
    max_workers: Annotated[
        str | None, options.text_option("--max-workers", "N", "The most workers a rank may have.")
    ] = None,
    hang_after: options.HangAfter = options.HANG_AFTER,
    loader: options.LoaderNumber = None,
    force: options.Force = False,
) -> None:
    """Run a training program to its end, faster: its loaders are tuned as it goes, and give the same samples.

    Loader flags fix a setting of the training loader.
    """
    limits: dict[str, Any] = {"max_workers": max_workers, "hang_after": hang_after, "loader": loader, "force": force}
    end_as_program(simloader.run(command, output, **limits, **settings).status, "run")
