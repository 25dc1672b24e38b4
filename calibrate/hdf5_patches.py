"""Patches cut from a compressed HDF5 image: simloader calibrate --dataset calibrate/hdf5_patches.py:loader"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "hdf5_patches"
SIDE = 4096
PATCH = 128


def write_data() -> Path:
    path = FOLDER / "survey.h5"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with h5py.File(unfinished := path.with_suffix(".part"), "w") as file:
            counts = np.random.default_rng(0).poisson(100, (SIDE, SIDE)).astype(np.int16)
            file.create_dataset("counts", data=counts, chunks=(PATCH, PATCH), compression="gzip")
        unfinished.rename(path)
    return path


class Patches(Dataset[torch.Tensor]):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return 20_000

    def __getitem__(self, index: int) -> torch.Tensor:
        top, left = np.random.default_rng(index).integers(SIDE - PATCH, size=2)
        with h5py.File(self.path) as file:
            patch = file["counts"][top : top + PATCH, left : left + PATCH]
        return torch.from_numpy(patch).float().log1p()


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Patches(write_data()), batch_size=16, shuffle=True)
