"""The entry point: it gathers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated

import typer

import simloader
from simloader.cli import (
    advising,
    comparing,
    measuring,
    predicting,
    record_command,
    run_command,
    showing,
    sweeping,
    top_command,
)
from simloader.cli.options import Command
from simloader.cli.output import print_json

_OBJECTS_A_COLLECTION = 100_000  # imports and recordings make many objects and little garbage

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
    },
)
for _command in (
    measuring.demo,
    measuring.calibrate,
    predicting.simulate,
    measuring.validate,
    advising.explain,
    advising.tune,
    run_command.run,
    predicting.plan,
    sweeping.sweep,
    record_command.record,
    top_command.top,
    comparing.compare,
    showing.report,
    showing.app,
):
    _parsing = {
        # calibrate has its own message for a path that lacks its flag.
        "allow_extra_args": _command is measuring.calibrate,
        # From the program's name on, every word is the program's.
        "allow_interspersed_args": _command not in (record_command.record, run_command.run),
    }
    app.command(cls=Command, context_settings=_parsing)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"simloader {simloader.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Measure a PyTorch data pipeline, simulate it, and see why it stalls."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    own_arguments = list(takewhile(lambda word: word != "--", arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if argv is None and threading.current_thread() is threading.main_thread():
        # Unwinding lets temporary files and workers be cleaned up.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        atexit.register(gc.freeze)  # Python's last collections would walk through them all.
    try:
        typer.main.get_command(app)(arguments, prog_name="simloader")
    except SystemExit as ending:
        return int(ending.code or 0)
    except simloader.SimloaderError as error:
        from simloader.views.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        if isinstance(error, simloader.PipelineError) and "--json" in own_arguments:
            print_json({"findings": [{"code": error.code, "message": str(error)}]})
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
