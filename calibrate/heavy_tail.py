"""A few samples wait far longer than the rest: simloader calibrate --dataset calibrate/heavy_tail.py:loader"""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Lookups(Dataset[torch.Tensor]):
    """Each sample sleeps for its own log-normal time, as a lookup in a remote service might take."""

    def __init__(self, samples: int = 4000) -> None:
        self.waits_s = np.random.default_rng(0).lognormal(np.log(0.002), 1.2, samples)

    def __len__(self) -> int:
        return len(self.waits_s)

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.waits_s[index])
        return torch.full((256,), float(index))


def loader() -> DataLoader[torch.Tensor]:
    return DataLoader(Lookups(), batch_size=8, shuffle=True)
