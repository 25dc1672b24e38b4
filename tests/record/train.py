"""A training program that knows nothing of simloader. It prints a checksum of its batches and random streams."""

import argparse
import random
import time
import warnings
import zlib

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    def __init__(self, length, sample_s=0.001):
        self.length = length
        self.sample_s = sample_s

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0.3 if index == 37 else self.sample_s)
        return torch.rand(4) + random.random() + np.random.rand(), index  # noqa: NPY002


def reseed(worker):
    random.seed(worker + 100)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--method")
    parser.add_argument("--persistent", action="store_true")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--status", type=int, default=0)
    given = parser.parse_args()
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)
    train = DataLoader(
        Noisy(48),
        batch_size=4,
        shuffle=True,
        num_workers=given.workers,
        multiprocessing_context=given.method,
        persistent_workers=given.persistent,
        worker_init_fn=reseed,
        pin_memory=True,  # warns, and names the line that it warns about
    )
    if torch.__version__ < "2.6":  # which pins nothing in silence
        warnings.warn("Nothing is pinned.", stacklevel=1)
    checksum = 0
    for epoch in range(given.epochs):
        for values, indices in train:
            checksum = zlib.crc32(values.numpy().tobytes() + indices.numpy().tobytes(), checksum)
            time.sleep(0.005)
        with torch.no_grad():
            for values, _ in DataLoader(Noisy(12), batch_size=4):
                checksum = zlib.crc32(values.numpy().tobytes(), checksum)
        print(epoch, checksum, torch.rand(1).item(), random.random(), train.worker_init_fn is reseed, flush=True)
    raise SystemExit(given.status)


if __name__ == "__main__":
    main()
