"""What `simloader run` tells a training process, and hears from it. Both go through files, so neither ever waits."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simloader.capture.system.vitals import read_text
from simloader.trace.rows import FREEZE_OBJECTS, PACK_BATCHES

ORDERS_FILE = "orders"
PACE_SUFFIX = ".pace"
LOOK_EVERY_S = 0.25
# Not persistent_workers: such workers would keep their seeds, and what they have read, from epoch to epoch.
SETTINGS = ("num_workers", "prefetch_factor")
SPARE_BUFFERS = 2  # of a worker that packs, beyond its prefetch: the loop's batch, and the one before it
STREAM_CURES = (PACK_BATCHES, FREEZE_OBJECTS)
STREAM = "it is a stream, whose order depends on its workers"


class Order(NamedTuple):
    """For one loader on all ranks of the node. Without `settings` it is to run as the program built it."""

    serial: int = 0
    settings: dict[str, Any] | None = None
    cures: tuple[str, ...] = ()
    may_draw: bool = True  # False for ranks that must get the same batches, which they would not if draws changed


class Pace(NamedTuple):
    """Of one loader. The sums begin once the order with this serial is in effect, and its workers have started."""

    number: int  # of the loader that now gives the batches, in the recording
    own_number: int
    serial: int
    changed_s: float
    changed_at_batch: int
    batches: int
    wait_s: float
    step_s: float
    refusal: str  # why it is left alone
    draws: bool  # the dataset was seen to draw random numbers
    harmful_cures: tuple[str, ...] = ()  # that changed a batch in the experiment, and are left out


def publish(path: Path, by_loader: Mapping[str, tuple[Any, ...]]) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(by_loader))
    draft.replace(path)


def read_orders(live_folder: str) -> dict[str, Order]:
    listed = json.loads(read_text(f"{live_folder}/{ORDERS_FILE}") or "{}")
    return {key: Order(*fields)._replace(cures=tuple(fields[2])) for key, fields in listed.items()}


def read_paces(live_folder: str) -> dict[str, dict[int, Pace]]:
    """By loader, and then by the rank's process."""
    paces: dict[str, dict[int, Pace]] = {}
    for path in Path(live_folder).glob(f"*{PACE_SUFFIX}"):
        for key, fields in json.loads(read_text(str(path)) or "{}").items():
            paces.setdefault(key, {})[int(path.stem)] = Pace(*fields)
    return paces
