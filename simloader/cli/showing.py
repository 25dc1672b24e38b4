"""Commands that show a run."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import simloader
from simloader import flags
from simloader.cli import options
from simloader.cli.output import check_output

_LOOPBACK = "127.0.0.1"
_FILE_HELP = "A scenario, an example's name, a recording, a training log or a profiler trace."


@options.with_settings(flags.FLAG_NAMES)
def report(
    settings: dict[str, Any],
    file: Annotated[str, typer.Argument(help=_FILE_HELP)],
    output: Annotated[
        str,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help=".html, .png, .svg, .gif, .csv, .json for Perfetto, or .speedscope.json.",
        ),
    ],
    loader: options.LoaderNumber = None,
    wait_field: options.WaitField = None,
    time_field: options.TimeField = None,
    force: options.Force = False,
) -> None:
    """Write a run as an offline page with the player, a picture, a GIF, a table of batches or a Perfetto trace."""
    from simloader.api.opening import open_run
    from simloader.api.reporting import check_destination, write_report
    from simloader.scenario.units import format_bytes
    from simloader.views.text import printable

    path = Path(output).expanduser()
    check_destination(path, force)
    check_output(path, file, force)
    run = open_run(file, loader, wait_field=wait_field, time_field=time_field, **settings)
    notes = write_report(run, path, force)
    print(f"Wrote {printable(str(path))} ({format_bytes(path.stat().st_size)}).", *notes, sep="\n")


def app_script() -> Path:
    """An installed package carries the app inside itself; a checkout has it next to the package."""
    package = Path(simloader.__file__).parent
    inside = package / "app" / "main.py"
    return inside if inside.is_file() else package.parent / "app" / "main.py"


@options.with_settings(flags.FLAG_NAMES)
def app(
    settings: dict[str, Any],
    file: Annotated[str | None, typer.Argument(help=_FILE_HELP)] = None,
    port: Annotated[str | None, options.text_option("--port", "N", "Default: the first free one from 8501.")] = None,
    host: Annotated[str, options.text_option("--host", "ADDRESS", "The address to listen on.")] = _LOOPBACK,
    browser: Annotated[bool, options.switch("--browser/--no-browser", "Open the page in a browser.")] = True,
) -> None:
    """Open the app: watch a pipeline stall, and try what ends it.

    Without a file, it opens what was last measured in this folder, or else an example.
    """
    from simloader.api.opening import OPEN_AT_START, open_run
    from simloader.api.sources import named
    from simloader.api.user_data import last_measured, name_of_measurement
    from simloader.scenario.units import parse_count

    command = [sys.executable, "-P", "-m", "streamlit", "run", str(app_script()), f"--server.address={host}"]
    if port is not None:
        command.append(f"--server.port={named('port', parse_count, port, 1, 65535)}")
    if not browser:
        command.append("--server.headless=true")
    environment, name = dict(os.environ), None
    if file is None and (last := last_measured()):
        file, name = str(last), name_of_measurement(last)
        typer.echo(
            "This opens what was last measured in this folder. For an example: simloader app every-nth", err=True
        )
    if file is not None or settings:
        source = file or "every-nth"
        open_run(source, **settings)  # a bad file is reported here, before a server starts
        environment[OPEN_AT_START] = json.dumps({"source": source, "settings": settings, "name": name})
    if host not in (_LOOPBACK, "localhost"):
        command.append("--server.allowedHosts=*")
        typer.echo("Whoever can reach this address can see your list, and have the app read your files.", err=True)
    # As on Ctrl-C, the server ends with this command, and does not go on serving the list unseen.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = subprocess.run(command, env=environment, check=False).returncode
    except KeyboardInterrupt:
        status = 0
    finally:
        signal.signal(signal.SIGTERM, previous)
    raise typer.Exit(status)
