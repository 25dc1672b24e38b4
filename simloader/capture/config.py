"""What the meter is asked to do. These travel to other processes as plain tuples."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

CONFIG_VARIABLE = "SIMLOADER_RECORD"
# In a trial: the first Python among a process's ancestors, or the nearest that loaded torch
FAMILY_VARIABLE = "SIMLOADER_FAMILY"
BOOT_FILE = Path(__file__).with_name("boot") / "sitecustomize.py"

# The meter's levels of detail
WATCH = "watch"  # within a hundredth of the run's time, for a program that goes on training
TIME = "time"  # every counter at every batch, each sample's own time, and the files that are opened
INSPECT = "inspect"  # a checksum of every sample and frequent looks at memory, which spoil the times
STAGES = "stages"  # as `WATCH`, with the loading thread's stack sampled every millisecond


class RecorderConfig(NamedTuple):
    folder: str
    live_folder: str  # on this machine, for the watchdog; empty if there is none
    limit_bytes: int  # for each loader on each rank
    stop_after: int | None = None
    # Settings to put into the training loader, or into the one with the number `loader`
    replace: dict[str, Any] | None = None
    loader: int | None = None
    # With an address, the program is stopped for the probe once its step is known.
    probe_address: str | None = None
    samples_stages: bool = False
    is_steered: bool = False  # `simloader run` may change its loaders
    # Of a trial: where its ledger lies, simloader's host, and how long to wait for an optimizer step and for `loader`
    trial_folder: str = ""
    host: str = ""
    budget_s: float = 0.0
    hang_after_s: float = 0.0
    # The user's command, masked, and where it was given: a loader's settings are traced back to it
    command: tuple[str, ...] = ()
    command_folder: str = ""
    feed: str = ""  # the function or FILE:LINE that gives the loop its batches, if the user named it


class PassMark(NamedTuple):
    """Set on a loader that the probe built."""

    number: int
    detail: str
    probes: int | None = None  # the number of the program's own loader that it varies
    # Where the pass's step runs on CUDA. Other passes leave CUDA alone, as their process may have been forked.
    cuda_device: int | None = None


PASS_MARK = "_simloader_pass"


class AddedMark(NamedTuple):
    """Set on a loader that `simloader run` built."""

    continues: int  # the number of the program's own loader
    cures: tuple[str, ...]


ADDED_MARK = "_simloader_added"


class MeterConfig(NamedTuple):
    """What a worker needs to know to record itself."""

    stem: str  # of the loader's files
    live_stem: str
    limit_bytes: float
    epoch: int
    rank: int
    loop_pid: int
    detail: str
    checks_repeats: bool
    stops_early: bool  # it is simloader that will leave the loader in mid-epoch
    tick_s: float = 0.0  # between two samples of the stack; 0 is none
    compares_batches: bool = False  # with those of other ranks

    @property
    def live_folder(self) -> str:
        return self.live_stem and str(Path(self.live_stem).parent)
