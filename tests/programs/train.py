"""A training program that knows nothing of simloader, and saves a checkpoint however it ends."""

import argparse
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, get_worker_info


class Rows(Dataset):
    def __init__(self, length, sample_s=0.004, broken=None):
        self.length, self.sample_s, self.broken = length, sample_s, broken

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index == self.broken:
            raise KeyError("no such row")
        time.sleep(self.sample_s)
        return torch.full((4,), float(index))


class Held(Rows):
    pass


class Stream(IterableDataset):
    """It was told its number of workers, as timm's and many hand-written streams are."""

    def __init__(self, num_workers):
        self.num_workers = num_workers

    def __iter__(self):
        for index in range(get_worker_info().id, 4000, self.num_workers):
            time.sleep(0.004)
            yield torch.full((4,), float(index))


def tell(word):
    """Through a named pipe, since a trial would take a file away again."""
    if pipe := os.environ.get("TRAIN_TELLS"):
        Path(pipe).write_text(f"{word}\n")


def in_background(loader):
    batches = queue.Queue(4)

    def fill():
        for batch in loader:
            batches.put(batch)
        batches.put(None)

    threading.Thread(target=fill, daemon=True).start()
    yield from iter(batches.get, None)


def make_loader(given):
    if given.stream:
        return DataLoader(Stream(given.workers), batch_size=4, num_workers=given.workers)
    rows = Rows(given.samples, broken=given.broken)
    sampler = DistributedSampler(rows) if torch.distributed.is_initialized() and not given.dispatch else None
    if given.own_batches:
        return DataLoader(rows, batch_sampler=[[index, index + 1] for index in range(0, given.samples, 2)])
    return DataLoader(rows, batch_size=4, num_workers=given.workers, sampler=sampler)  # the training loader


def main():
    parser = argparse.ArgumentParser()
    for name, default in (("workers", 1), ("samples", 400), ("epochs", 1000), ("accumulate", 1), ("broken", None)):
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("thread", "stream", "own-batches", "checks-first", "daemon", "dispatch"):
        parser.add_argument(f"--{name}", action="store_true")
    given = parser.parse_args()
    model = torch.nn.Linear(4, 1)
    if given.dispatch:
        from accelerate import Accelerator, DataLoaderConfiguration

        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=True))
    elif "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    if given.daemon:
        sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        tell(sleeper.pid)
    tell(os.getpid())
    optimizer, loader = torch.optim.SGD(model.parameters(), lr=0.0), make_loader(given)
    if given.dispatch:
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if given.checks_first:  # with gradients enabled and more batches than an epoch, as the Trainer's evaluation may
        for batch in DataLoader(Held(given.samples, 0.0), batch_size=2):
            model(batch)
    try:
        for _ in range(given.epochs):
            for number, batch in enumerate(in_background(loader) if given.thread else loader, 1):
                model(batch).sum().backward()
                if number % given.accumulate == 0:
                    time.sleep(0.005 * given.accumulate)
                    optimizer.step()
    finally:
        tell("checkpoint")
        Path("checkpoint").touch()


if __name__ == "__main__":
    main()
