"""The first bytes of many small files: simloader calibrate --dataset calibrate/raw_files.py:loader"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "raw_files"
FILES = 10_000
PREFIX_BYTES = 4096


def write_data() -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        if not (path := FOLDER / f"{number:05}.bin").exists():
            path.write_bytes(np.random.default_rng(number).bytes(2 * PREFIX_BYTES))
    return FOLDER


class Prefixes(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path, visits: int = 6) -> None:
        self.folder = folder
        self.visits = visits

    def __len__(self) -> int:
        return FILES * self.visits

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with (self.folder / f"{index % FILES:05}.bin").open("rb") as file:
            return torch.frombuffer(bytearray(file.read(PREFIX_BYTES)), dtype=torch.uint8), index % 2


def loader() -> DataLoader[tuple[torch.Tensor, int]]:
    return DataLoader(Prefixes(write_data()), batch_size=256, shuffle=True)
