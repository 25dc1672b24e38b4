"""For each built-in example, a title and the change that mends it. The example's description tells the rest."""

from typing import Any, NamedTuple


class Story(NamedTuple):
    title: str
    fix_label: str
    fix: dict[str, Any]
    lesson: str


STORIES = {
    "every-nth": Story(
        "Every Nth batch stalls",
        "Use 4 workers",
        {"num_workers": 4},
        "With cores and storage to spare, the workers needed are a batch's loading time over the step.",
    ),
    "npy-volumes": Story(
        "Six workers, one slow disk",
        "Move the files to NVMe",
        {"storage": "nvme"},
        "With no training step the loop always waits; what counts here is the total time.",
    ),
    "npz-shards": Story(
        "The deadlock that is a slow read",
        "Copy the shards to NVMe",
        {"storage": "nvme"},
        "Delivering out of order helps less, since the crowded file system is still the ceiling.",
    ),
    "zarr-skip": Story(
        "The second batch never comes",
        "Seek to each worker's share",
        {"sharding": "shards"},
        "In the dataset, index the array from the worker's first row instead of iterating up to it.",
    ),
    "raw-bytes": Story(
        "Fine without workers, hangs with them",
        "Spawn 2 workers, prefetch 8",
        {"num_workers": 2, "prefetch_factor": 8, "start_method": "spawn"},
        "Spawned workers each make their own pool. The example does not price their start-up.",
    ),
}
