"""JPEG decoding with augmentation: simloader calibrate --dataset calibrate/jpeg_images.py:loader"""

import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data import DataLoader, Dataset

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "jpeg_images"
FILES = 1200


def write_data() -> list[Path]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = [FOLDER / f"{number:05}.jpg" for number in range(FILES)]
    for number, path in enumerate(paths):
        if not path.exists():
            rng = np.random.default_rng(number)
            size = (int(rng.integers(320, 640)), int(rng.integers(240, 480)))
            Image.fromarray(rng.integers(0, 256, (60, 80, 3), np.uint8)).resize(size).save(path, quality=90)
    return paths


class Images(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, paths: list[Path], side: int = 160) -> None:
        self.paths = paths
        self.side = side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.paths[index]) as stored:
            image = ImageOps.fit(stored.convert("RGB"), (self.side, self.side), bleed=random.uniform(0, 0.2))
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.7, 1.3))
        if random.random() < 0.5:
            image = ImageOps.mirror(image)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255, index % 10


def loader() -> DataLoader[tuple[torch.Tensor, int]]:
    return DataLoader(Images(write_data()), batch_size=16, shuffle=True)
