"""Ranks that do what those on GPUs do. `rank_programs.py NAME FOLDER` under torchrun, with two ranks."""

import os
import sys
import time
from collections import deque

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, TensorDataset


class Stream(IterableDataset):
    def __init__(self, length, delay_s):
        self.length, self.delay_s = length, delay_s

    def __iter__(self):
        for _ in range(self.length):
            time.sleep(self.delay_s)
            yield torch.rand(4)


def ahead(rank):
    """Rank 0 launches up to 12 exchanges before rank 1 has answered one. Each tells of them through a pipe."""
    weights, pending = torch.nn.Parameter(torch.ones(4)), deque()
    optimizer, tells = torch.optim.SGD([weights], 0.0), os.open(sys.argv[2], os.O_WRONLY)
    loader = DataLoader(Stream((500, 70)[rank], (0.001, 0.05)[rank]))
    dist.barrier()
    time.sleep(0.3 * (not rank))
    for batch in loader:
        (weights * batch).sum().backward()
        optimizer.step()
        pending.append(dist.all_reduce(torch.zeros(1), async_op=True))
        os.write(tells, b"%d" % rank)
        if len(pending) > 12:
            pending.popleft().wait()


def split(_):
    """The same data on both ranks: first under tensor parallelism, then under FSDP, where that is a fault."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    torch.manual_seed(0)
    mesh, rows = init_device_mesh("cpu", (2,)), torch.randn(48, 6)
    for is_fsdp in (False, True):
        layer = torch.nn.Linear(6, 6)
        model = fully_shard(layer, mesh=mesh) if is_fsdp else parallelize_module(layer, mesh, ColwiseParallel())
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        for (batch,) in DataLoader(TensorDataset(rows), batch_size=3 + is_fsdp):
            model(batch).sum().backward()
            optimizer.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    globals()[sys.argv[1]](dist.get_rank())
    dist.destroy_process_group()
