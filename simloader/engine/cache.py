"""Caches: which reads reach the storage, and what the dataset's own cache saves."""

import numpy as np

from simloader.engine.memory import resident_bytes
from simloader.scenario.schema import Scenario
from simloader.trace.tables import Floats

_LEAST_REMAINDER = 1e-12  # of an epoch, so that its very end divides by no zero


def cacheable_share(scenario: Scenario) -> float:
    """The share of the data that one node's free memory can hold."""
    data_bytes = scenario.data.samples * scenario.data.sample_bytes.mean
    if scenario.machine.memory is None or data_bytes == 0:
        return 1.0
    return float(np.clip((scenario.machine.memory - resident_bytes(scenario)) / data_bytes, 0.0, 1.0))


def uncached_share(scenario: Scenario, epoch: int) -> float:
    """Of a sample's cost, what the dataset's own cache leaves in this epoch."""
    data, loader = scenario.data, scenario.loader
    is_shared = data.cache_scope == "shared"
    if not (epoch and data.cached_share) or not (is_shared or loader.persistent_workers or not loader.num_workers):
        return 1.0
    # A shuffle deals a sample to any of the caches, and each has only what it happened to get before.
    caches = scenario.trainer.ranks * (1 if is_shared else max(1, loader.num_workers)) if loader.shuffle else 1
    return 1 - data.cached_share * (1 - (1 - 1 / caches) ** epoch)


def miss_chance(scenario: Scenario, epoch: int, progress: Floats) -> Floats:
    """The chance that a sample is not cached, when `progress` of the epoch is done."""
    is_warm = scenario.machine.cache == "warm"
    if not scenario.machine.storage.cached or (epoch == 0 and not is_warm):
        return np.ones_like(progress)
    fits, nodes = cacheable_share(scenario), scenario.trainer.nodes
    if not scenario.loader.shuffle:
        # A node rereads its own part in the same order, so each page is evicted just before it is needed.
        return np.full_like(progress, 0.0 if fits * nodes >= 1 else 1.0)
    if nodes > 1:
        # Each epoch deals a node other samples; it has only those that it happened to get before.
        seen = 1.0 if is_warm else 1 - (1 - 1 / nodes) ** epoch
        return np.full_like(progress, 1 - min(seen, fits))
    if fits >= 1:
        return np.zeros_like(progress)
    # Under least-recently-used eviction, this epoch's reads push the last epoch's out.
    return 1 - np.clip((fits - progress) / np.maximum(1 - progress, _LEAST_REMAINDER), 0.0, 1.0)
