"""What the supervised process is asked to do. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simloader.scenario.schema import Scenario

READERS = ("auto", "files", "npz-shards", "npz-samples", "tar", "zarr", "hdf5", "raw")


@dataclass(frozen=True)
class Source:
    """Where batches come from: `data` for a built-in reader, or `dataset`, a name or the object itself."""

    data: str | None = None
    reader: str = "auto"
    prefix_bytes: int | None = None
    dataset: Any = None

    @property
    def label(self) -> str:
        if self.data is not None:
            return Path(self.data).name
        return Path(self.dataset).name if isinstance(self.dataset, str) else type(self.dataset).__name__


@dataclass(frozen=True)
class StepSource:
    """The training step: `function` (a name, or the function itself) or a built-in `model`."""

    function: Any = None
    model: str | None = None
    device: str | None = None

    @property
    def is_given(self) -> bool:
        return self.function is not None or self.model is not None

    @property
    def is_live(self) -> bool:
        return callable(self.function)


@dataclass(frozen=True)
class Calibration:
    source: Source
    step: StepSource
    budget_s: float
    # Loader settings that the user gave, and --samples
    settings: dict[str, Any] = field(default_factory=dict)
    # For a step that the caller times in its own process
    returns_batch: bool = False


@dataclass(frozen=True)
class Validation:
    source: Source
    step: StepSource
    scenario: Scenario
    repeats: int


Job = Calibration | Validation
