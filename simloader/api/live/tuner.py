"""The process that tunes a real run's loaders. Nothing that befalls it reaches the training."""

import json
import math
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from simloader.api.live.pilot import Pilot
from simloader.capture.journal import Journal, absorb
from simloader.capture.live.orders import LOOK_EVERY_S, ORDERS_FILE, Order, Pace, publish, read_paces
from simloader.errors import InputError
from simloader.trace.rows import LAUNCH_FILE

_NICENESS = 5
_LEAST_FREE_SHARE = 0.25  # of the memory that was free before workers were added
_LEAST_FREE_BYTES = 2**31  # With more than this nothing is at risk within a tick.
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from simloader.api.live.tuner import main; main()"


@contextmanager
def tuning_beside(
    launch_folder: Path, live_folder: str, max_workers: int | None, fixed: dict[str, Any]
) -> Iterator[None]:
    """It ends with the block, or with this process."""
    plan = json.dumps([str(launch_folder), live_folder, max_workers, fixed])
    process = subprocess.Popen(
        [sys.executable, "-c", _START, json.dumps(sys.path), plan],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        process.kill()
        process.communicate()


def _choose(
    path: Path, limits: tuple[Any, ...], paces: dict[int, Pace], from_s: float, present: Order
) -> tuple[Order | None, str]:
    from simloader.api.live.choosing import Limits, choose

    try:
        return choose(path, paces, from_s, present, Limits(*limits))
    except (InputError, ValueError, LookupError):
        return None, "too few of its batches could be measured"


def _is_memory_short(first_free_bytes: list[float]) -> bool:
    from simloader.probe.machine import free_memory_bytes

    first_free_bytes[:] = first_free_bytes or [free_memory_bytes()]
    return free_memory_bytes() < min(_LEAST_FREE_SHARE * first_free_bytes[0], _LEAST_FREE_BYTES)


def _steer(launch_folder: Path, live_folder: str, limits: tuple[Any, ...]) -> None:
    journal, choose = Journal(launch_folder / LAUNCH_FILE, math.inf, ""), partial(_choose, launch_folder.parent, limits)
    pilots: dict[str, Pilot] = {}
    published: dict[str, Order] = {}
    first_free_bytes: list[float] = []
    while not select.select([sys.stdin], [], [], LOOK_EVERY_S / 2)[0]:
        is_short = any(pilot.is_changed for pilot in pilots.values()) and _is_memory_short(first_free_bytes)
        for key, paces in read_paces(live_folder).items():
            pilot = pilots[key] = pilots.get(key) or Pilot(paces, choose, journal.add)
            if is_short and pilot.is_changed:
                pilot.give_up(paces, "memory was running short")
            pilot.tick(paces)
            if published.get(key, Order()) != pilot.order:
                published[key] = pilot.order
                publish(Path(live_folder, ORDERS_FILE), published)


def main() -> None:
    launch_folder, live_folder, *limits = json.loads(sys.argv[2])
    for name in ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):  # A scheduler means the program by these.
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    with suppress(OSError):
        os.nice(_NICENESS)
    try:
        _steer(Path(launch_folder), live_folder, tuple(limits))
    except Exception as fault:
        absorb(fault, live_folder)
