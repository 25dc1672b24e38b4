"""How much memory a run needs on one node."""

import math
from typing import NamedTuple

import numpy as np

from simloader.scenario.schema import Scenario
from simloader.scenario.typical import FILES_PER_WORKER, startup_of
from simloader.trace.tables import Columns, Floats, Trace

_OWN_FILES = 32


class Peaks(NamedTuple):
    """None where the scenario does not say how large its batches or processes are."""

    memory_bytes: int | None
    shm_bytes: int | None
    pinned_bytes: int | None


def _processes_bytes(scenario: Scenario) -> float:
    """The processes of one node, without any sample."""
    workers_bytes = scenario.loader.num_workers * (scenario.data.worker_memory + startup_of(scenario).memory)
    return scenario.trainer.ranks_per_node * (scenario.trainer.process_memory + workers_bytes)


def _most_loading_samples(scenario: Scenario) -> int:
    """On one node, while every worker, or loop without any, holds a batch's samples to collate."""
    loaders = scenario.trainer.ranks_per_node * max(1, scenario.loader.num_workers)
    return loaders * min(scenario.loader.batch_size, scenario.rank_samples)


def resident_bytes(scenario: Scenario) -> float:
    """The processes of one node, with the samples that they collate."""
    sample_bytes = scenario.data.tensor_bytes + scenario.data.pipe_bytes
    return _processes_bytes(scenario) + _most_loading_samples(scenario) * sample_bytes


def full_window(scenario: Scenario) -> tuple[float, float]:
    """Memory and shared memory with every slot full, as after any pause of the loop: what a run must have."""
    data, loader = scenario.data, scenario.loader
    slots = loader.num_workers * loader.prefetch_factor + 1
    samples = scenario.trainer.ranks_per_node * min(slots * loader.batch_size, scenario.rank_samples)
    shm_bytes = samples * data.tensor_bytes if loader.num_workers else 0.0
    return resident_bytes(scenario) + samples * (data.tensor_bytes + data.pipe_bytes), shm_bytes


def open_files_needed(scenario: Scenario) -> int:
    """In a rank's own process, if all prefetched batches arrive before the one that the loop waits for."""
    loader = scenario.loader
    tensors = scenario.data.shape(loader.batch_size)[0] if loader.num_workers else 0
    # The pin thread lets each batch's descriptors go at once, as does a loop that takes batches as they come.
    waits_in_order = loader.in_order and not loader.pin_memory
    held = (loader.num_workers - 1) * loader.prefetch_factor + 2 if waits_in_order else 2
    return round(_OWN_FILES + FILES_PER_WORKER * loader.num_workers + max(held, 2 * loader.prefetch_factor) * tensors)


def peaks_of(scenario: Scenario, trace: Trace) -> Peaks:
    data, loader = scenario.data, scenario.loader
    if data.tensor_bytes + data.pipe_bytes == 0:
        known = scenario.trainer.process_memory + data.worker_memory > 0
        return Peaks(round(resident_bytes(scenario)) if known else None, None if loader.num_workers else 0, None)
    on_node = trace.batches["rank"] < scenario.trainer.ranks_per_node
    batches = {name: values[on_node] for name, values in trace.batches.items()}
    # In a folded run one rank stands for all.
    copies = scenario.trainer.ranks_per_node / (batches["rank"].max(initial=0) + 1)
    held_samples, loading_samples = (samples * copies for samples in _most_samples_held(batches))
    tensor_bytes = held_samples * data.tensor_bytes
    shm_bytes = tensor_bytes if loader.num_workers else 0.0
    pinned_bytes = 0.0
    if loader.pin_memory and tensor_bytes:
        # Torch rounds pinned blocks up to a power of two, and keeps them.
        batch_bytes = data.tensor_bytes * loader.batch_size
        pinned_bytes = held_samples / loader.batch_size * 2 ** math.ceil(math.log2(batch_bytes))
    most_samples = _most_loading_samples(scenario)
    # A worker whose slots are full has let its tensors go, so not all of them hold some at the peak.
    loading_bytes = min(loading_samples, most_samples) * data.tensor_bytes + most_samples * data.pipe_bytes
    held_bytes = max(tensor_bytes, pinned_bytes) + held_samples * data.pipe_bytes
    memory_bytes = _processes_bytes(scenario) + loading_bytes + held_bytes
    return Peaks(round(memory_bytes), round(shm_bytes), round(pinned_bytes))


def _most_samples_held(batches: Columns) -> tuple[float, float]:
    """The most samples in batches, and what those that await collation add to that peak.

    A batch exists from its collation until the loop has the next one.
    """
    if len(batches["batch"]) == 0:
        return 0.0, 0.0
    has_next = np.append(np.diff(batches["batch"]) == 1, False)
    freed_s = np.where(has_next, np.roll(batches["delivered_s"], -1), batches["delivered_s"] + batches["step_s"])

    def peak(*lives_s: tuple[Floats, Floats]) -> float:
        begins_s, ends_s = zip(*lives_s, strict=True)
        sizes = np.tile(batches["samples"], len(lives_s))
        order = np.argsort(np.concatenate(begins_s + ends_s), kind="stable")
        return float(np.cumsum(np.concatenate((sizes, -sizes))[order]).max())

    collated_s, loading_s = (batches["ready_s"], freed_s), (batches["started_s"], batches["ready_s"])
    held = peak(collated_s)
    return held, peak(collated_s, loading_s) - held
