"""An iterable dataset over compressed shards: simloader calibrate --dataset calibrate/compressed_shards.py:loader"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "compressed_shards"
SHARDS = 24
ROWS = 128


def write_data() -> list[Path]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = [FOLDER / f"{number:03}.npz" for number in range(SHARDS)]
    for number, path in enumerate(paths):
        if not path.exists():
            np.savez_compressed(path, rows=np.random.default_rng(number).integers(0, 64, (ROWS, 40_000), np.int16))
    return paths


class Shards(IterableDataset[torch.Tensor]):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths) * ROWS

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers] if worker else self.paths:
            with np.load(path) as shard:
                rows = shard["rows"]
            for row in rows:
                yield torch.from_numpy(row).float()


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Shards(write_data()), batch_size=32)
