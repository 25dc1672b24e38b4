"""The command that watches a job that is already running."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import simloader
from simloader.cli import options
from simloader.cli.output import check_output, print_json, print_next, print_screen

if TYPE_CHECKING:
    from simloader.api.top import RunningJob


def top(
    pid: Annotated[
        str | None, typer.Argument(metavar="[PID]", help="The job's launcher, or a rank. Without it, all your jobs.")
    ] = None,
    seconds: Annotated[
        str | None, options.text_option("--seconds", "N", "Watch for so long, and give one answer.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="SCENARIO", help="Also write a rough scenario.")
    ] = None,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Watch a job that is already running, and say what limits it. Nothing is done to the job.

    It is live on a terminal, until Ctrl-C. Otherwise it gives one answer, after five seconds.
    """
    from simloader.views.text import command_line, printable

    if output:
        check_output(Path(output).expanduser(), None, force)
    if seconds is None and not (as_json or output) and sys.stdout.isatty():
        if job := _watch_live(pid):
            print_screen(job.layout())
        return
    job = simloader.top(pid) if seconds is None else simloader.top(pid, seconds=seconds)
    if as_json:
        print_json(job)
    else:
        print_screen(job.layout())
    if output:
        job.fit().save(output, force=force)
        if not as_json:
            print(f"\nWrote {printable(output)}, for process {job.pid}.")
            print_next(command_line("app", output))


def _watch_live(pid: str | None) -> "RunningJob | None":
    from simloader.api.top import LiveTop
    from simloader.views.layout.live import live_screen
    from simloader.views.screens.top import live_layout

    live = LiveTop(pid)
    with suppress(KeyboardInterrupt), live_screen() as screen:
        for jobs in live.screens():
            screen.show(live_layout(jobs, screen.rows))
    return live.answer()
