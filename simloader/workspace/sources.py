"""Where an item comes from. Each source gives a scenario, and some also a run that really happened."""

import io
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from simloader.advice.assessing.log_analysis import LogAnalysis
from simloader.api.logged_run import open_log, run_of_log
from simloader.api.recorded_run import open_loader
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.trace.recording import Recording
from simloader.workspace.background import Task

LOG_FIELDS = ("wait_field", "time_field")


class Source:
    KIND: ClassVar[str]

    def model(self) -> Scenario:
        """Raises InputError where there is none, or none yet."""
        raise NotImplementedError

    @property
    def is_real(self) -> bool:
        """Whether it tells of a run that really happened."""
        return False

    def real_run(self, gpu_price: float | None = None) -> Run:
        raise InputError("Nothing was recorded of this pipeline.")


@dataclass(eq=False)
class ScenarioFile(Source):
    KIND = "Scenario"
    scenario: Scenario

    def model(self) -> Scenario:
        return self.scenario


class Example(ScenarioFile):
    KIND = "Example"


@dataclass(eq=False)
class MeasuredFolder(Source):
    KIND = "Folder"
    folder: str
    task: Task[Scenario]

    def model(self) -> Scenario:
        if self.task.result is None:
            raise InputError(self.task.problem or "This folder is still being measured.")
        return self.task.result


def _with_settings(run: Run, settings: dict[str, str]) -> Run:
    """The same log, without reading it again."""
    analysis = run.observed.log if run.observed else None
    return run_of_log(LogAnalysis(analysis.log, parse_settings(settings))) if analysis and settings else run


@dataclass(eq=False)
class TrainingLog(Source):
    """`boxes` say how the logged run was set up, and what the log calls its figures."""

    KIND = "Log"
    name: str
    content: str | bytes | Path  # pasted, uploaded or named
    boxes: dict[str, str] = field(default_factory=dict)
    # Reading is slow and fitting runs many simulations, so the latest of each is kept with the boxes that it used.
    _read: tuple[dict[str, str], Run] | None = None
    _set_up: tuple[dict[str, str], Run] | None = None

    @property
    def is_real(self) -> bool:
        return True

    @property
    def was_never_readable(self) -> bool:
        if self._read is None:
            with suppress(InputError):
                self.real_run()
        return self._read is None

    def real_run(self, gpu_price: float | None = None) -> Run:
        typed = {name: value for name, value in self.boxes.items() if value != ""}
        fields = {name: value for name, value in typed.items() if name in LOG_FIELDS}
        settings = {name: value for name, value in typed.items() if name not in LOG_FIELDS}
        if self._read is None or self._read[0] != fields:
            self._read = fields, open_log(self._opened(), **fields)
        if self._set_up is None or self._set_up[0] != typed:
            self._set_up = typed, _with_settings(self._read[1], settings)
        return self._set_up[1]

    def model(self) -> Scenario:
        return self.real_run().fit()

    def _opened(self) -> Path | io.BytesIO:
        if isinstance(self.content, Path):
            return self.content
        stream = io.BytesIO(self.content.encode(errors="replace") if isinstance(self.content, str) else self.content)
        stream.name = self.name
        return stream


@dataclass(eq=False)
class RecordingLoader(Source):
    """One of a recording's loaders. `unpacked` holds an upload's files for as long as they are needed."""

    KIND = "Recording"
    name: str
    recording: Recording
    number: int
    unpacked: TemporaryDirectory[str] | None = None
    _priced: tuple[float, Run] | None = None

    @property
    def is_real(self) -> bool:
        return not self.recording.loaders[self.number].is_calibrated

    @cached_property
    def _run(self) -> Run:
        return open_loader(self.recording, self.recording.loaders[self.number])

    def real_run(self, gpu_price: float | None = None) -> Run:
        if gpu_price is None:
            return self._run
        if self._priced is None or self._priced[0] != gpu_price:
            loader = self.recording.loaders[self.number]
            self._priced = gpu_price, open_loader(self.recording, loader, gpu_price=gpu_price)
        return self._priced[1]

    def model(self) -> Scenario:
        return self._run.fit()
