"""The command that records a training program."""

import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simloader import flags
from simloader.cli import options
from simloader.cli.output import print_json, summary_json
from simloader.files import fresh_path

if TYPE_CHECKING:
    from simloader.api.recording import Recording


@options.with_settings(flags.LOADER_NAMES | {"gpu_price"})
def record(
    settings: dict[str, Any],
    command: options.Program = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="RECORDING", help="The folder to write.")
    ] = None,
    hang_after: options.HangAfter = options.HANG_AFTER,
    stop_after: Annotated[
        str | None, options.text_option("--stop-after", "N", "End the program after so many batches, for a quick look.")
    ] = None,
    max_size: Annotated[
        str, options.text_option("--max-size", "SIZE", "Disk for each loader and rank; then the oldest rows go.")
    ] = flags.DEFAULT_MAX_SIZE,
    append: Annotated[bool, options.switch("--append", "Add to a recording, as a node that starts late.")] = False,
    stages: Annotated[bool, options.switch("--stages", "Also sample where a sample's time goes.")] = False,
    loader: options.LoaderNumber = None,
    verbose: options.Verbose = False,
    feed: options.FeedName = None,
    as_json: options.Json = False,
    waits: options.Waits = False,
    force: options.Force = False,
) -> None:
    """Run a training program unchanged, record its loaders, and say what limits it.

    Loader flags replace the training loader's settings for this run, so that advice can be tried without an edit.
    """
    from simloader.api.recording import Recording, say

    recording = Recording(
        output,
        hang_after=hang_after,
        stop_after=stop_after,
        max_size=max_size,
        force=force,
        append=append,
        stages=stages,
        loader=loader,
        feed=feed,
        **settings,
    )
    status = recording.record_command(command or [], keeps_stdout=not as_json)
    try:
        _print_verdict(recording, verbose, as_json, waits)
    except Exception as error:  # The program's status is passed on, whatever became of its recording.
        say(f"simloader: {error}")
        if as_json:
            print_json({"findings": [{"code": "measurement", "message": str(error)}]})
    end_as_program(status, "record")


def end_as_program(status: int, own_name: str) -> None:
    if status < 0 and sys.argv[1:2] == [own_name]:
        _die_by(-status)
    raise typer.Exit(128 - status if status < 0 else status)


def _print_verdict(recording: "Recording", verbose: bool, as_json: bool, waits: bool) -> None:
    from simloader.api.explaining import run_screen
    from simloader.api.recording import say
    from simloader.cli.screen import Screen
    from simloader.views.text import command_line

    if as_json:
        print_json(summary_json(recording.run, waits) | {"recording": str(recording.path)})
        return
    run, screen = recording.run, Screen(verbose, stderr=True, used_lines=1)
    say("")
    name = os.path.join(os.curdir, recording.path) if str(recording.path).startswith("-") else recording.path  # noqa: PTH118
    following = (
        command_line("explain", name, "-o", fresh_path("scenario", ".json")),
        command_line("report", name, "-o", fresh_path("report", ".html")),
    )
    details = command_line("explain", "-v", name)
    screen.show(lambda: run_screen(run), run.layout, wrote=recording.path, details=details, following=following)


def _die_by(number: int) -> None:
    """End as the program did: shells and schedulers tell a signal from a status."""
    import resource

    with suppress(OSError, ValueError):
        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
