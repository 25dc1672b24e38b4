"""A stream of compressed JSON lines, which every worker reads whole to parse only its own.

simloader calibrate --dataset calibrate/json_lines.py:loader
"""

import gzip
import json
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "json_lines"
LINES = 2560


def write_data() -> Path:
    path = FOLDER / "series.jsonl.gz"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with gzip.open(unfinished := path.with_suffix(".part"), "wt", compresslevel=1) as file:
            for number in range(LINES):
                values = np.random.default_rng(number).normal(size=1500).round(3).tolist()
                print(json.dumps({"label": number % 10, "values": values}), file=file)
        unfinished.rename(path)
    return path


class Series(IterableDataset[tuple[torch.Tensor, int]]):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return LINES

    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        worker = get_worker_info()
        with gzip.open(self.path) as file:
            for line in islice(file, worker.id, None, worker.num_workers) if worker else file:
                record = json.loads(line)
                yield torch.tensor(record["values"]), record["label"]


def loader() -> DataLoader[tuple[torch.Tensor, int]]:
    return DataLoader(Series(write_data()), batch_size=32)
