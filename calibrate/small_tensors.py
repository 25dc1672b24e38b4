"""Many small tensors in each sample: simloader calibrate --dataset calibrate/small_tensors.py:loader"""

import torch
from torch.utils.data import DataLoader, Dataset

FIELDS = 48


class Records(Dataset[dict[str, torch.Tensor]]):
    def __len__(self) -> int:
        return 20_000

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {f"field_{field}": torch.randn(64) for field in range(FIELDS)}


def loader() -> DataLoader[dict[str, torch.Tensor]]:
    return DataLoader(Records(), batch_size=32, shuffle=True)
