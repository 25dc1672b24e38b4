"""Training jobs for benchmarks/top.py, each with a stopwatch around its wait for data. None imports simloader."""

import importlib
import os
import select
import socket
import sys
import threading
import time
import warnings
from pathlib import Path

import torch
import torch.distributed
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

sys.path.insert(0, str(Path(__file__).parents[1] / "calibrate"))
from stand_in_gpu import pretend_pinning

warnings.filterwarnings("ignore", message="This DataLoader will create")


def spin(seconds):
    end_s = time.thread_time() + seconds
    while time.thread_time() < end_s:
        pass


STEPS = {
    "sleep": time.sleep,
    "spin": spin,
    "lock": threading.Event().wait,
    "poll": lambda seconds: select.poll().poll(1000 * seconds),
}


class Costly:
    def __init__(self, kind, batch_s):
        self.kind, self.batch_s = kind, batch_s

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        STEPS[self.kind](self.batch_s / 4)
        return torch.zeros(3, 32, 32), index


def make_loader(workload="", kind="spin", batch_s=0.0, batches=50_000, **settings):
    base = importlib.import_module(workload).loader() if workload else DataLoader(Costly(kind, batch_s), 4)
    if not isinstance(base.dataset, IterableDataset):
        settings["sampler"] = RandomSampler(base.dataset, replacement=True, num_samples=batches * base.batch_size)
    return DataLoader(base.dataset, base.batch_size, collate_fn=base.collate_fn, **settings)


def train(log, step_s=0.0, step="sleep", ranks=1, rank=0, **settings):
    """Writes when it asked for each batch and when it had it, until it is ended."""
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
        torch.distributed.init_process_group("gloo", f"file://{log}.store", rank=rank, world_size=ranks)
    if settings.get("pin_memory"):
        pretend_pinning()
    loader = make_loader(**settings)
    own_step = getattr(sys.modules.get(settings.get("workload")), "step", None)
    with Path(f"{log}.{rank}").open("w", buffering=1) as file:
        asked_s = time.monotonic()
        while True:
            for batch in loader:
                file.write(f"{asked_s} {time.monotonic()}\n")
                own_step(batch) if own_step else STEPS[step](step_s)
                if ranks > 1:
                    torch.distributed.all_reduce(torch.zeros(1))
                del batch  # Freeing it belongs to the step, as in every wait that simloader reports.
                asked_s = time.monotonic()


def run(log, ranks=1, **settings):
    os.setsid()
    for rank in range(ranks if ranks > 1 else 0):
        if not os.fork():
            train(log, ranks=ranks, rank=rank, **settings)
    os.wait() if ranks > 1 else train(log, **settings)
