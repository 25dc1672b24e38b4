"""Under torchrun: times plain DataLoaders on ranks that exchange a gradient over gloo. Arguments as truth.py."""

import json
import sys
import time

import torch
import torch.distributed as dist
import truth
from torch.utils.data import DistributedSampler, Subset

GRADIENT = torch.zeros(10_000)


def run(base, setting):
    some = Subset(base.dataset, range(setting["samples"]))
    loader = truth.make_loader(base, setting, DistributedSampler(some, seed=time.time_ns() % 1000))
    dist.barrier()
    began_s = time.perf_counter()
    for number, _ in enumerate(loader, start=1):
        time.sleep(setting["step_time"])
        if number % setting.get("accumulate", 1) == 0:
            dist.all_reduce(GRADIENT)
    dist.barrier()
    return time.perf_counter() - began_s


def time_exchange():
    times_s = []
    for _ in range(40):
        time.sleep(0.005)
        dist.barrier()
        began_s = time.perf_counter()
        dist.all_reduce(GRADIENT)
        times_s.append(time.perf_counter() - began_s)
    return sum(times_s) / len(times_s)


if __name__ == "__main__":
    base_loader = truth.workload.loader()
    truth.warm_up(base_loader)
    dist.init_process_group("gloo")
    result = {"reduce_s": time_exchange(), "totals_s": [run(base_loader, one) for one in json.loads(sys.argv[2])]}
    if dist.get_rank() == 0:
        print(json.dumps(result))
    dist.destroy_process_group()
