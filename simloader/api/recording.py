"""Recording a program that is left as it is."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from simloader.api.sources import named, parse_feed, parse_hang_after, parse_loader_number
from simloader.capture.config import RecorderConfig
from simloader.errors import InputError
from simloader.files import fresh_path
from simloader.flags import DEFAULT_HANG_AFTER_S, DEFAULT_MAX_SIZE, LOADER_NAMES
from simloader.probe.command import run_command
from simloader.probe.launch_folder import Launch
from simloader.scenario.settings import parse_settings
from simloader.scenario.units import parse_bytes, parse_count
from simloader.views.text import printable

if TYPE_CHECKING:
    from simloader.api.run import Run

Place = str | os.PathLike[str]


def say(text: str) -> None:
    """On standard error, which may be closed: standard output is the program's alone."""
    with suppress(OSError, ValueError):
        print(printable(text), file=sys.stderr, flush=True)


def _say_fault(fault: str) -> None:
    from simloader.advice.findings.in_recording import RecorderFault

    say(f"simloader: {RecorderFault(fault).sentence}")


class Recording:
    """Records every DataLoader that is iterated inside its `with` block. Afterwards `run` is the result."""

    def __init__(
        self,
        output: Place | None = None,
        *,
        hang_after: float | str = DEFAULT_HANG_AFTER_S,
        stop_after: int | str | None = None,
        max_size: int | str = DEFAULT_MAX_SIZE,
        force: bool = False,
        append: bool = False,
        stages: bool = False,
        loader: int | str | None = None,
        feed: str | None = None,
        **settings: Any,
    ) -> None:
        if force and append:
            raise InputError("--force replaces a recording and --append adds to one. Give only one of them.")
        self._hang_after_s = parse_hang_after(hang_after)
        self._stop_after = None if stop_after is None else named("stop_after", parse_count, stop_after, 1, 10**12)
        self._limit_bytes = int(named("max_size", parse_bytes, max_size, 64_000))
        self._force, self._append, self._stages = force, append, stages
        self._number, self._settings = parse_loader_number(loader), parse_settings(settings)
        self._feed = parse_feed(feed, self._number)
        self._gpu_price = self._settings.pop("gpu_price", None)
        if others := sorted(self._settings.keys() - LOADER_NAMES):
            raise InputError(f"{others[0]} is no setting of a DataLoader, so it cannot be replaced in a real run.")
        self.path = Path(output).expanduser() if output else fresh_path("recording", "")
        # The program may change the current folder.
        self._place = self.path.absolute()

    @cached_property
    def run(self) -> "Run":
        """The training loader's run: its `summary`, `batches` and `fit()`."""
        return self.loader(self._number)

    def loader(self, number: int | None) -> "Run":
        """Another loader's run. They are numbered from 0, in the order of their first use."""
        # Imported late: the model is not needed to start a program.
        from simloader.api.recorded_run import open_recording

        return open_recording(self._place, number, gpu_price=self._gpu_price)

    def _config_of(self, launch: Launch) -> RecorderConfig:
        config = launch.config(self._limit_bytes, self._stop_after)._replace(feed=self._feed)
        return config._replace(replace=self._settings, loader=self._number, samples_stages=self._stages)

    def _begin(self, launch: Launch) -> None:
        launch.begin(self._hang_after_s, lambda text: say(f"simloader: {text}"))

    def record_command(self, command: Sequence[str], keeps_stdout: bool) -> int:
        """The command's exit status, negative if a signal ended it."""
        if not command:
            raise InputError("Name the program to record: simloader record -- python train.py")
        launch = Launch(self.path, command, self._force, self._append)
        config = self._config_of(launch)
        try:
            status = run_command(command, config, keeps_stdout, lambda: self._begin(launch))
        except InputError:
            launch.abandon_unless_ended()
            raise
        if fault := launch.end(status):
            _say_fault(fault)
        return status

    def __enter__(self) -> Self:
        from simloader.capture.journal import absorb
        from simloader.capture.recorder import Recorder
        from simloader.capture.system.vitals import own_cores

        if Recorder.active is not None:
            raise InputError("This process is being recorded already. Use one recording at a time.")
        self._launch = Launch(self._place, sys.argv, self._force, self._append)
        config = self._config_of(self._launch)
        self._recorder, self._pid = Recorder(config, own_cores()), os.getpid()
        try:
            self._recorder.install()
        except Exception as fault:
            absorb(fault, config.live_folder)
        self._begin(self._launch)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> bool:
        from simloader.capture.meter.loop_meter import Enough

        if os.getpid() != self._pid:
            return False
        had_enough = isinstance(error, Enough)
        self._recorder.uninstall()
        if fault := self._launch.end(0 if error is None or had_enough else 1):
            _say_fault(fault)
        vars(self).pop("run", None)
        try:
            summary = self.run.summary
            untold = [each for each in summary.findings if each.message not in summary.verdict]
            notable = [f"- {each.message} [{each.code}]" for each in untold if each.code != "measurement"]
            say("\n".join([f"simloader: {summary.verdict}", *notable, f"Wrote {self.path}."]))
        except Exception as problem:  # The block's own outcome matters more than the verdict on it.
            say(f"simloader: {problem}")
        return had_enough


def record(
    output: Place | None = None,
    *,
    hang_after: float | str = DEFAULT_HANG_AFTER_S,
    stop_after: int | str | None = None,
    max_size: int | str = DEFAULT_MAX_SIZE,
    force: bool = False,
    append: bool = False,
    stages: bool = False,
    loader: int | str | None = None,
    feed: str | None = None,
    **settings: Any,
) -> Recording:
    """Record the loaders that a `with` block iterates into the folder `output`, and print the verdict.

    A wait of `hang_after` is reported and the block goes on. `stop_after` leaves it after so many batches.
    `max_size` bounds the disk use for each loader. `recording.run` has the summary, the batches and `fit()`.
    `stages` also samples where in the dataset a sample's time goes.
    `settings`, such as `num_workers`, replace those of the training loader, or of the one with the number `loader`.
    """
    return Recording(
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
