"""A collate function whose arrays and strings go through the pipe, not through shared memory.

simloader calibrate --dataset calibrate/pipe_collate.py:loader
"""

from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset[tuple[Any, str]]):
    def __len__(self) -> int:
        return 20_000

    def __getitem__(self, index: int) -> tuple[Any, str]:
        sound = np.random.default_rng(index).standard_normal(48_000, np.float32)
        return sound, f"transcript of clip {index} " * 20


def collate(samples: list[tuple[Any, str]]) -> dict[str, Any]:
    return {"sound": np.stack([sound for sound, _ in samples]), "text": [text for _, text in samples]}


def loader() -> DataLoader[tuple[Any, str]]:
    return DataLoader(Clips(), batch_size=16, shuffle=True, collate_fn=collate)
