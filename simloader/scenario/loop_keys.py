"""The tables of a scenario's origin that come from the loop's own profile."""

from pathlib import PurePath
from typing import Annotated

from simloader.scenario.fields import Seconds, Share, Table, one_of, whole

FUNCTION, THREADS, PROCESSES, UNSEEN = "function", "threads", "processes", "unseen"


class _AtLine(Table):
    file: str = ""
    line: Annotated[int, whole(0, 10**9)] = 0

    @property
    def place(self) -> str:
        return f"{PurePath(self.file).name}:{self.line}" if self.file else ""


class LoopPart(_AtLine):
    """A part of the measured run's time."""

    name: str = ""
    share: Share = 0.0
    is_loss: bool = False  # neither loading nor the step, and large enough to act on


class RunTime(Table):
    """Where a measured run's time went. A trial's leaves out start-up and warm-up, as the run's length is unknown."""

    total_s: Seconds = 0.0
    parts: tuple[LoopPart, ...] = ()
    is_trial: bool = False
    unseen: str = ""  # what a trial ended too early for


class OwnFeed(_AtLine):
    """What feeds the loop in place of a DataLoader's workers. The scenario's workers are its producers."""

    kind: Annotated[str, one_of(FUNCTION, THREADS, PROCESSES, UNSEEN)] = FUNCTION
    call: str = ""
    library: str = ""
    is_in_loader: bool = False  # a DataLoader without workers only passes its batches on
    # More threads would only wait for the GIL.
    most_threads: Annotated[int, whole(0, 10**6)] | None = None
