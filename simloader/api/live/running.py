"""A real run whose loaders are tuned as it goes."""

import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from simloader.api.live.tuner import tuning_beside
from simloader.api.recording import Place, Recording, say
from simloader.api.sources import Command, named, parse_command
from simloader.capture.config import RecorderConfig
from simloader.capture.live.orders import SETTINGS
from simloader.errors import InputError
from simloader.flags import DEFAULT_HANG_AFTER_S, DEFAULT_MAX_SIZE
from simloader.probe.launch_folder import Launch
from simloader.scenario.keys import MAX_WORKERS
from simloader.scenario.units import parse_count
from simloader.trace.changes import LoaderChanges, read_changes
from simloader.trace.summary import Record
from simloader.views.screens.live_run import change_record, closing_lines


class LiveRun(Recording):
    """`status` is the program's, negative if a signal ended it. `run` is the loader that gave most batches."""

    status: int
    _changes: list[LoaderChanges]

    def __init__(self, output: Place, max_workers: int | None, **options: Any) -> None:
        super().__init__(output, **options)
        self._max_workers, self._beside, self._changes = max_workers, ExitStack(), []

    @property
    def changes(self) -> list[Record]:
        """What was tried on each loader, in order, and how that ended."""
        return [change_record(loader, row) for loader in self._changes for row in loader.rows]

    def _config_of(self, launch: Launch) -> RecorderConfig:
        return super()._config_of(launch)._replace(is_steered=True)

    def _begin(self, launch: Launch) -> None:
        super()._begin(launch)
        self._folder, fixed = launch.folder, {name: self._settings[name] for name in SETTINGS if name in self._settings}
        try:
            self._beside.enter_context(tuning_beside(launch.folder, launch.live_folder, self._max_workers, fixed))
        except OSError as error:
            say(f"simloader: Nothing will be tuned, since no process could be started for that ({error.strerror}).")

    def train(self, command: list[str], details: str) -> None:
        with self._beside:
            self.status = self.record_command(command, keeps_stdout=True)
        try:
            self._changes = read_changes(self._folder)
            say("\n".join(closing_lines(self._changes, details)))
        except Exception as error:  # The program's status matters more than the words on it.
            say(f"simloader: {error}")


def _default_place() -> Path:
    """A home that is full or read-only must not keep a job from training."""
    from simloader.api.user_data import new_recording_path

    with suppress(OSError):
        if os.access((path := new_recording_path()).parent, os.W_OK):
            return path
    return Path(tempfile.mkdtemp(prefix="simloader-"), "recording")


def run(
    command: Command | None = None,
    output: Place | None = None,
    *,
    max_workers: int | str | None = None,
    hang_after: float | str = DEFAULT_HANG_AFTER_S,
    max_size: int | str = DEFAULT_MAX_SIZE,
    force: bool = False,
    loader: int | str | None = None,
    **settings: Any,
) -> LiveRun:
    """Run a training program to its end, and tune its loaders as it goes. It gets the same samples in the same order.

    `max_workers` is for each rank. `settings`, such as `num_workers`, are put into the training loader, or into the
    one with the number `loader`, and stay as they are. The recording goes to `output`, or to your data folder.
    """
    from simloader.views.text import command_line

    if sys.platform == "win32":
        raise InputError("simloader run needs Linux. `simloader record` works here, and can replace settings.")
    words = parse_command(command or [])
    cap = None if max_workers is None else named("max_workers", parse_count, max_workers, 0, MAX_WORKERS)
    options = {"hang_after": hang_after, "max_size": max_size, "force": force, "loader": loader}
    live = LiveRun(output or _default_place(), cap, **options, **settings)
    live.train(words, command_line("app", output) if output else "simloader app")
    return live
