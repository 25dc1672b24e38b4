"""PNG images kept in a database: simloader calibrate --dataset calibrate/sqlite_pngs.py:loader"""

import io
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "sqlite_pngs"
IMAGES = 600


def write_data() -> Path:
    path = FOLDER / "images.sqlite"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        (unfinished := path.with_suffix(".part")).unlink(missing_ok=True)
        with closing(sqlite3.connect(unfinished)) as database, database:
            database.execute("create table images (id integer primary key, png blob)")
            for number in range(IMAGES):
                random = np.random.default_rng(number)
                coarse = Image.fromarray(random.integers(0, 256, (24, 24, 3), np.uint8))
                coarse.resize(tuple(random.integers(96, 256, 2).tolist())).save(png := io.BytesIO(), "PNG")
                database.execute("insert into images values (?, ?)", (number, png.getvalue()))
        unfinished.rename(path)
    return path


class Images(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, path: Path, visits: int = 20) -> None:
        self.path = path
        self.visits = visits

    def __len__(self) -> int:
        return IMAGES * self.visits

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with closing(sqlite3.connect(self.path)) as database:
            (png,) = database.execute("select png from images where id = ?", (index % IMAGES,)).fetchone()
        pixels = np.array(Image.open(io.BytesIO(png)).resize((96, 96)))
        return torch.from_numpy(pixels).permute(2, 0, 1) / 255, index % 10


def loader() -> DataLoader[tuple[torch.Tensor, int]]:
    return DataLoader(Images(write_data()), batch_size=16, shuffle=True)
