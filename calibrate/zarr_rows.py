"""Rows of a compressed zarr array: simloader calibrate --dataset calibrate/zarr_rows.py:loader"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import zarr
from torch.utils.data import DataLoader, Dataset

STORE = Path(tempfile.gettempdir()) / "simloader-kit" / "rows.zarr"
ROWS = 20_000


def write_data() -> Path:
    if not (STORE / "zarr.json").exists():
        values = np.random.default_rng(0).normal(size=(ROWS, 290)).round(1).astype(np.float32)
        zarr.create_array(str(STORE), data=values, chunks=(200, 290))
    return STORE


class Rows(Dataset[torch.Tensor]):
    def __init__(self, store: Path) -> None:
        self.array = zarr.open_array(str(store), mode="r")

    def __len__(self) -> int:
        return self.array.shape[0]

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(np.asarray(self.array[index]))


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Rows(write_data()), batch_size=16, shuffle=True)
