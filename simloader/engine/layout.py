"""Which samples make up each fetch of an epoch, on one rank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simloader.scenario.schema import Scenario
from simloader.scenario.shard_split import deal_shards

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    """One entry for each fetch. An iterable dataset's are grouped by worker, in each worker's order."""

    samples: Counts  # read by the fetch
    position: Counts  # samples before it: in the epoch (map-style) or in its worker's stream (iterable)
    worker: Counts
    delivered: NDArray[np.bool_]  # False for a short batch that is read and then dropped


def worker_shares(scenario: Scenario, rank_samples: int) -> Counts:
    """How many samples each worker's copy of an iterable dataset yields."""
    workers, data = max(scenario.loader.num_workers, 1), scenario.data
    if data.sharding == "none":
        return np.full(workers, rank_samples)
    if data.sharding == "shards" and scenario.rank_shards:
        return deal_shards(rank_samples, -(-rank_samples // scenario.rank_shards), workers)
    return deal_shards(rank_samples, data.shard_samples if data.sharding == "shards" else 1, workers)


def busy_workers(scenario: Scenario) -> int:
    """On a rank, those that an iterable dataset has a shard for."""
    if scenario.data.kind == "map" or not scenario.loader.num_workers:
        return scenario.loader.num_workers
    return int(np.count_nonzero(worker_shares(scenario, scenario.rank_samples)))


def count_batches(scenario: Scenario, rank_samples: int) -> tuple[int, int]:
    """The batches that one rank's loop gets in an epoch and the samples in them, without laying them out."""
    size = scenario.loader.batch_size
    is_map = scenario.data.kind == "map"
    shares = [rank_samples] if is_map else worker_shares(scenario, rank_samples).tolist()
    if scenario.loader.drop_last:
        shares = [share - share % size for share in shares]
    batches, limit = sum(-(-share // size) for share in shares), scenario.trainer.max_batches
    if limit is not None and limit < batches:
        return limit, min(limit * size, sum(shares))
    return batches, sum(shares)


def lay_out(scenario: Scenario, rank_samples: int) -> Layout:
    loader, size = scenario.loader, scenario.loader.batch_size
    if scenario.data.kind == "map":
        shares = np.array([rank_samples - rank_samples % size if loader.drop_last else rank_samples])
    else:
        shares = worker_shares(scenario, rank_samples)
    if scenario.trainer.max_batches is not None:
        # A loop that breaks off leaves at most the window of prefetched batches unused.
        reach = scenario.trainer.max_batches + loader.num_workers * loader.prefetch_factor + 1
        shares = np.minimum(shares, min(reach * size, rank_samples))
    fetches = -(-shares // size)
    worker = np.repeat(np.arange(len(shares)), fetches)
    position = (np.arange(len(worker)) - np.repeat(np.cumsum(fetches) - fetches, fetches)) * size
    samples = np.minimum(size, shares[worker] - position)
    return Layout(samples, position, worker, (samples == size) | (not loader.drop_last))


def whole_epoch_batches(scenario: Scenario) -> int:
    """Of a rank, if the loop did not break the epoch off."""
    return count_batches(scenario.edit(trainer={"max_batches": None}), scenario.rank_samples)[0]
