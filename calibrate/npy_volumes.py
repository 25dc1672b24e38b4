"""Large .npy volumes: simloader calibrate --dataset calibrate/npy_volumes.py:loader"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "npy_volumes"
FILES = 400


def write_data() -> list[Path]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = [FOLDER / f"{number:05}.npy" for number in range(FILES)]
    for number, path in enumerate(paths):
        if not path.exists():
            np.save(path, np.random.default_rng(number).integers(-128, 128, (30, 300, 300), np.int8))
    return paths


class Volumes(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path], visits: int = 3) -> None:
        self.paths = paths * visits

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(np.load(self.paths[index]))


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Volumes(write_data()), batch_size=8, shuffle=True)
