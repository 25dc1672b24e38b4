"""A real model that trains on the CPU, and so competes with its own workers.

simloader calibrate --dataset calibrate/cpu_training.py:loader --step calibrate/cpu_training.py:step
"""

from functools import cache

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Spectrograms(Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 20_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        spectrum = torch.stft(torch.randn(32_000), 512, 128, window=torch.hann_window(512), return_complex=True)
        return spectrum.abs().log1p()[None, :128, :128].contiguous(), index % 10


def loader() -> DataLoader[tuple[torch.Tensor, int]]:
    return DataLoader(Spectrograms(), batch_size=16, shuffle=True)


@cache
def training() -> tuple[nn.Module, torch.optim.Optimizer]:
    model = nn.Sequential(
        *(
            nn.Conv2d(1, 16, 3, 2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3, 2),
            nn.ReLU(),
        ),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def step(batch: tuple[torch.Tensor, torch.Tensor]) -> None:
    model, optimizer = training()
    inputs, labels = batch
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
