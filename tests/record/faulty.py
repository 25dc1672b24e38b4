"""Pipelines with one real fault each, and healthy ones that resemble them."""

import functools
import mmap
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

# These hold lambdas and locks, which only a fork hands on.
multiprocessing.set_start_method("fork", force=True)


class Calling(Dataset):
    def __init__(self, load, length=100_000):
        self.load = load
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


class Yielding(IterableDataset):
    """`stream` is a function of the worker's number and the number of workers."""

    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.stream(*((worker.id, worker.num_workers) if worker else (0, 1))))


class Locked(Dataset):
    def __init__(self):
        self.lock = threading.Lock()
        holder = threading.Thread(target=self.lock.acquire)
        holder.start()
        holder.join()

    def __len__(self):
        return 100

    def __getitem__(self, index):
        with self.lock:
            return index


def shards(paths):
    def stream(worker, workers):
        for path in paths[worker::workers]:
            with open(path, "rb") as file:  # noqa: PTH123
                content = file.read()
            yield from np.frombuffer(content, np.uint8)[:8].tolist()

    return Yielding(stream)


def stuck_shard():
    """One shard is a named pipe that nobody writes to: its read is a real one, and does not return."""
    paths = [Path(f"{number}.npz") for number in range(64)]
    for path in paths[:-1]:
        np.savez(path, rows=np.zeros(8))
    os.mkfifo(paths[-1])
    os.open(paths[-1], os.O_RDWR)
    return shards([paths[0], paths[-1], *paths[1:-1]])


def waiting_for_good(index):
    threading.Event().wait()


def truncated_map(index):
    with tempfile.TemporaryFile() as file:
        file.truncate(8192)
        mapped = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        return mapped[5000]


def leaking_files(index):
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    return len([os.open(os.devnull, os.O_RDONLY) for _ in range(300)])


def bad_label(index):
    return {number: 0 for number in range(40) if number != 21}[index]


def skipping(worker, workers):
    def rows():
        for row in range(10**6):
            time.sleep(0.002)
            yield row

    return islice(rows(), 150 * worker, 150 * worker + 8)


def shuffled_apart(worker, workers):
    """Each worker shuffles the shards by its own seed, and then takes its share."""
    order = list(range(12))
    random.Random(worker).shuffle(order)
    return (torch.full((3,), 20 * shard + row) for shard in order[worker::workers] for row in range(20))


def copying():
    texts = [f"{number:0100}" for number in range(1_500_000)]

    def load(index):
        time.sleep(0.004)
        start = index * 1000 % len(texts)
        return sum(map(len, texts[start : start + 1000]))

    return Calling(load)


@functools.cache
def matrices():
    """Large, so that the second thread has a real share of the work, and reused, so that memory stays level."""
    return torch.ones(700, 700), torch.ones(700, 700)


def threaded(index):
    torch.set_num_threads(2)
    factor, product = matrices()
    return torch.mm(factor, factor, out=product).sum().item()


def on_one_core(worker):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


locked = Locked
never = Calling(waiting_for_good)
killed = Calling(lambda index: os.kill(os.getpid(), signal.SIGKILL))
bus_error = Calling(truncated_map)
out_of_files = Calling(leaking_files)
mislabelled = DataLoader(Calling(bad_label, 40), batch_size=4)
unsendable = DataLoader(Calling(lambda index: threading.Lock()), collate_fn=list)
large = Calling(lambda index: torch.zeros(2**22))
large_by_feeder = DataLoader(large, collate_fn=list)
pinned_down = DataLoader(Calling(lambda index: time.sleep(0.001) or index), worker_init_fn=on_one_core)
multiplying = Calling(threaded)
overlapping = DataLoader(Yielding(shuffled_apart), batch_size=20)

if __name__ == "__main__":
    for _ in DataLoader(globals()[sys.argv[1]], num_workers=2):
        time.sleep(0.01)
