"""Works with no workers and hangs with any: simloader calibrate --dataset calibrate/raw_bytes_hang.py:loader

Files are read many at a time through asyncio and a thread pool. The parent uses the pool first, to look at a
sample, and a pool's threads do not survive a fork. `fixed` makes its pool in each worker.
"""

import asyncio
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FOLDER = Path(tempfile.gettempdir()) / "simloader-kit" / "raw_bytes"
FILES = 512
PREFIX_BYTES = 4096
AT_ONCE = 64


def write_data() -> list[Path]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = [FOLDER / f"{number:05}.bin" for number in range(FILES)]
    for number, path in enumerate(paths):
        if not path.exists():
            path.write_bytes(np.random.default_rng(number).bytes(2 * PREFIX_BYTES))
    return paths


def read_prefix(path: Path) -> torch.Tensor:
    with path.open("rb") as file:
        return torch.frombuffer(bytearray(file.read(PREFIX_BYTES)), dtype=torch.uint8)


async def read_all(pool: ThreadPoolExecutor, paths: list[Path]) -> list[torch.Tensor]:
    loop = asyncio.get_running_loop()
    return await asyncio.gather(*(loop.run_in_executor(pool, read_prefix, path) for path in paths))


class Prefixes(IterableDataset[torch.Tensor]):
    def __init__(self, paths: list[Path], pool: ThreadPoolExecutor | None) -> None:
        self.paths = paths
        self.pool = pool

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        paths = self.paths[worker.id :: worker.num_workers] if worker else self.paths
        pool = self.pool or ThreadPoolExecutor(2)
        for start in range(0, len(paths), AT_ONCE):
            yield from asyncio.run(read_all(pool, paths[start : start + AT_ONCE]))


def loader() -> DataLoader[torch.Tensor]:
    dataset = Prefixes(write_data(), ThreadPoolExecutor(2))
    next(iter(dataset))
    return DataLoader(dataset, batch_size=32, num_workers=2, multiprocessing_context="fork")


def fixed() -> DataLoader[torch.Tensor]:
    return DataLoader(Prefixes(write_data(), None), batch_size=32, num_workers=2)
