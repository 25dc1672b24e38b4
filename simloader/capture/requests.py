"""What the probe asks of the process that holds the pipeline, and what that answers. Nothing here imports torch."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from simloader.capture.config import TIME
from simloader.trace.rows import FailureRow


class Hello(NamedTuple):
    """The first message of each process."""

    pid: int


class Stopped(NamedTuple):
    """A program has been stopped at this loader."""

    loader: int
    is_probed: bool


class Open(NamedTuple):
    """Answered by PipelineFacts."""

    changes: dict[str, Any]  # to the loader's own settings


class PipelineFacts(NamedTuple):
    settings: dict[str, Any]
    name: str
    is_iterable: bool
    is_batched: bool  # False for batch_size=None: the dataset's items are batches already
    samples: int | None  # in an epoch on this rank, where that can be told without running one
    has_step: bool = False
    is_on_device: bool = False  # the dataset holds tensors on an accelerator, which a worker cannot read
    open_files: int | None = None  # the limit
    used_files: int = 0
    # Of a built-in reader
    reader: str = ""
    shard_samples: int | None = None
    loads_whole_shards: bool = False


class StandIn(NamedTuple):
    """In place of a training step: so long in all, of which `threads` are busy for `busy_s`."""

    step_s: float
    busy_s: float = 0.0
    threads: float = 1.0


class RunPass(NamedTuple):
    """One metered run of a real DataLoader, answered by PassDone.

    An epoch ends with its data, after `most_batches`, or once it has had both its `seconds` and its `least_batches`.
    """

    number: int
    settings: dict[str, Any]
    detail: str = TIME
    seconds: float = math.inf
    least_batches: int = 0
    most_batches: int | None = None
    epochs: int = 1
    step: StandIn | bool = False  # True is the user's own
    # A map-style pass reads samples that none has read yet, at most `most_samples` of them, unless it repeats so
    # many tasks of an earlier pass, or runs real epochs of `epoch_samples` in the pipeline's own order.
    most_samples: float = math.inf
    repeats: tuple[int, int] | None = None
    epoch_samples: int | None = None
    seed: int = 0
    splits: bool = False
    # The stopped program's own loop takes the batches. `others` are settings of the other loaders that feed it.
    in_program: bool = False
    others: tuple[tuple[int, dict[str, Any]], ...] = ()


class TimeStep(NamedTuple):
    """Passes of the training step alone, on copies of the latest batch. Answered by StepDone."""

    number: int
    # Of the passes that only a step on CUDA may need
    again_number: int
    pinned_number: int
    seconds: float


class PassDone(NamedTuple):
    samples_taken: int  # by all passes so far


class StepDone(NamedTuple):
    facts: dict[str, Any]  # fields of a CalibrationRow


class GiveBatch(NamedTuple):
    """Answered by the latest batch, pickled, for a step that must run in the caller's own process."""


class Finish(NamedTuple):
    """Answered by fields of a CalibrationRow."""


class Heartbeat(NamedTuple):
    """A sign of life while a request is worked on. The first step may compile a model, and so take far longer."""

    is_first_step: bool = False


class BadInput(NamedTuple):
    message: str


class Failed(NamedTuple):
    failure: FailureRow


class TestSplit(NamedTuple):
    """Whether the dataset divides itself among up to so many workers. Answered by fields of a CalibrationRow."""

    workers: int
    seconds: float


class CompareSamples(NamedTuple):
    """At two numbers of workers. Answered by SamplesCompared."""

    workers: tuple[int, int]
    seconds: float


class SamplesCompared(NamedTuple):
    is_same: bool | None
    samples: int


class FindCauses(NamedTuple):
    """Experiments on the dataset, for about so long in all. Answered by fields of a CalibrationRow."""

    seconds: float
    sample_s: float  # as it was measured
    # Whether a notable part of that is under the user's own lines, and in decoding images with Pillow
    is_own_code_slow: bool
    decodes_images: bool
