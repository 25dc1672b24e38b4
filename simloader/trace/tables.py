"""The trace: flat tables of what happened, one type for simulated and real runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Columns = dict[str, NDArray[Any]]
Floats = NDArray[np.float64]

TRAINER = -1  # the `worker` of a batch that the loop loaded itself, and the loop's lane
UNKNOWN = -2  # in a whole-number column, what the source cannot tell; other columns use NaN

COUNT_COLUMNS = (
    "rank",
    "epoch",
    "batch",  # position in the order of delivery, within the epoch
    "task",  # position in the order of dispatch
    "worker",
    "samples",
)
TIME_COLUMNS = (
    # Moments, in seconds since the first iter(loader)
    "dispatched_s",
    "started_s",
    "ready_s",
    "asked_s",  # for an epoch's first batch, when iter(loader) was called
    "delivered_s",
    # The loop's durations
    "wait_s",
    "receive_s",  # the part of the wait spent taking batches over
    "sampler_s",  # the part of the wait in which the sampler drew indices
    "step_s",  # from delivery until the loop asks again
    "free_s",  # the part of the step spent freeing the batch before
    "copy_s",  # the part of the step in which a copy to the accelerator held the host
    # The accelerator's durations
    "idle_s",  # with nothing to do, before this batch
    "device_s",  # its work on this batch
    "peers_s",  # waiting for other ranks, after that
    # How the time from started_s to ready_s was spent
    "read_s",
    "delay_s",
    "core_wait_s",
    "cpu_s",
    "send_s",
)


class Span(NamedTuple):
    """Something an actor did that no batch accounts for: starting, stopping, validating."""

    rank: int
    worker: int
    state: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Trace:
    """`batches` is sorted by rank, epoch and batch. Times count from the first `iter(loader)`."""

    kind: Literal["simulated", "measured", "logged"]
    batches: Columns
    epoch_ends_s: tuple[float, ...]
    spans: tuple[Span, ...] = ()
    # The first node's busy cores and busy share of storage, as steps: time_s, cores, storage.
    usage: Columns = field(default_factory=dict)
    # For each epoch on rank 0, where a device was timed: its work outside these batches, and its wait for other loaders
    other_work_s: tuple[float, ...] = ()
    other_idle_s: tuple[float, ...] = ()

    def rank(self, rank: int = 0) -> Columns:
        rows = self.batches["rank"] == rank
        return self.batches if rows.all() else {name: values[rows] for name, values in self.batches.items()}

    def without_reads(self) -> "Trace":
        """For a run in which no read was seen: its waiting is the dataset's own, and not the storage's."""
        read_s, delay_s = self.batches["read_s"], self.batches["delay_s"]
        return replace(self, batches=self.batches | {"read_s": 0 * read_s, "delay_s": read_s + np.nan_to_num(delay_s)})


def batch_table(known: Mapping[str, ArrayLike]) -> Columns:
    """A full, sorted table from the columns that a source can give; `wait_s` is the least."""
    rows = np.size(known["wait_s"])
    given: dict[str, ArrayLike] = {"rank": 0, "epoch": 0, "batch": np.arange(rows), **known}
    table: Columns = {}
    for names, missing, dtype in ((COUNT_COLUMNS, UNKNOWN, np.int64), (TIME_COLUMNS, np.nan, np.float64)):
        for name in names:
            table[name] = np.broadcast_to(np.asarray(given.get(name, missing), dtype=dtype), rows)
    order = np.lexsort((table["batch"], table["epoch"], table["rank"]))
    return {name: values[order] for name, values in table.items()}
