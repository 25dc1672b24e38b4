"""Where an item comes from. Each source gives a scenario, and some also a run that really happened."""

import io
import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from simloader.advice.assessing.log_analysis import LogAnalysis
from simloader.api.logged_run import open_log, run_of_log
from simloader.api.recorded_run import open_loader, open_whole
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.files import read_bytes
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.trace.recording import Recording
from simloader.workspace.background import Task

LOG_FIELDS = ("wait_field", "time_field")
MOST_LOG_BYTES = 200 * 10**6  # A larger one is read where it lies.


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
    scenario: Scenario | None = None
    task: Task | None = None  # that measures it, in this app

    def model(self) -> Scenario:
        if self.scenario is None:
            raise InputError((self.task and self.task.problem) or "This folder is still being measured.")
        return self.scenario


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
        content = self.content
        if isinstance(content, Path):
            if not content.is_file() or content.stat().st_size > MOST_LOG_BYTES:
                return content
            content = read_bytes(content, MOST_LOG_BYTES)  # under its own name, and not that of its copy
        stream = io.BytesIO(content.encode(errors="replace") if isinstance(content, str) else content)
        stream.name = self.name
        return stream


@dataclass(eq=False)
class RecordingLoader(Source):
    """One of a recording's loaders. A list may hold many recordings, so each is read only when it is shown."""

    KIND = "Recording"
    name: str
    folder: Path
    number: int
    is_calibrated: bool
    recording_id: str  # which its loaders share
    _recording: Recording | None = None
    _priced: tuple[float, Run] | None = None

    @classmethod
    def opened(cls, name: str, folder: Path) -> "RecordingLoader":
        recording, number = open_whole(folder)
        return cls(name, folder, number, recording.loaders[number].is_calibrated, secrets.token_hex(4), recording)

    def sibling(self, number: int) -> "RecordingLoader":
        return replace(self, number=number, is_calibrated=self.recording.loaders[number].is_calibrated, _priced=None)

    @property
    def recording(self) -> Recording:
        self._recording = self._recording or open_whole(self.folder)[0]
        return self._recording

    @property
    def is_real(self) -> bool:
        return not self.is_calibrated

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
