"""The first batch comes and the second seems never to: simloader calibrate --dataset calibrate/zarr_skip.py:loader

Each worker reaches its share with islice, which reads and discards all rows before it. `fixed` seeks instead.
Only the array's first chunks are written; zarr gives the rest its fill value, so it takes little disk.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import zarr
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

STORE = Path(tempfile.gettempdir()) / "simloader-kit" / "skipped.zarr"
ROWS = 477_285_033
CHUNK_ROWS = 2000


def write_data() -> Path:
    if not (STORE / "zarr.json").exists():
        array = zarr.create_array(
            str(STORE), shape=(ROWS, 290), chunks=(CHUNK_ROWS, 290), dtype="float32", overwrite=True
        )
        array[: 4 * CHUNK_ROWS] = np.random.default_rng(0).normal(size=(4 * CHUNK_ROWS, 290)).round(1)
    return STORE


class Rows(IterableDataset[torch.Tensor]):
    def __init__(self, store: Path, rows: int = ROWS, seeks: bool = False) -> None:
        self.array = zarr.open_array(str(store), mode="r")
        self.rows = rows
        self.seeks = seeks

    def __len__(self) -> int:
        return self.rows

    def read_from(self, start: int) -> Iterator[np.ndarray]:
        for first in range(start, self.rows, CHUNK_ROWS):
            yield from self.array[first : min(first + CHUNK_ROWS, self.rows)]

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        start, end = self.rows * number // workers, self.rows * (number + 1) // workers
        if self.seeks:
            yield from map(torch.from_numpy, islice(self.read_from(start), end - start))
        else:
            yield from map(torch.from_numpy, islice(self.read_from(0), start, end))


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Rows(write_data()), batch_size=CHUNK_ROWS, num_workers=2)


def fixed() -> DataLoader[torch.Tensor]:
    return DataLoader(Rows(write_data(), seeks=True), batch_size=CHUNK_ROWS, num_workers=2)
