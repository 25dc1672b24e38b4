"""Small pipelines, healthy and faulty, that the tests name on the command line."""

import os
import signal
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


class Sleepy(Dataset):
    def __init__(self, fault=None):
        self.fault = fault

    def __len__(self):
        return 400

    def __getitem__(self, index):
        if self.fault:
            self.fault(index)
        time.sleep(0.002)
        return torch.full((100,), index), index


class Stream(IterableDataset):
    def __init__(self, is_sharded):
        self.is_sharded = is_sharded

    def __iter__(self):
        worker = get_worker_info()
        yield from range(worker.id, 60, worker.num_workers) if worker and self.is_sharded else range(60)


def loader():
    print("a line of the user's own")
    return DataLoader(Sleepy(), batch_size=4, shuffle=True, num_workers=3, prefetch_factor=5, collate_fn=list)


def grouped():
    return DataLoader(Sleepy(), batch_sampler=[[0, 1], [2, 3], [4, 5]])


def unbatched():
    return DataLoader(Sleepy(), batch_size=None)


def step(batch):
    torch.ones(64, 64) @ torch.ones(64, 64)


def raise_error(index):
    raise KeyError("no such label")


def die(index):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(index):
    time.sleep(3600)


def announce(index):
    Path("started").touch()


plain = Sleepy()
sharded, unsharded = Stream(True), Stream(False)
raising = Sleepy(raise_error)
dying = Sleepy(die)
hanging = Sleepy(hang)
unpicklable = Sleepy(lambda index: None)
announcing = Sleepy(announce)
number = 7


def crashing():
    os.kill(os.getpid(), signal.SIGSEGV)
