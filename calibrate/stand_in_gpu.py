"""A training loop on a stand-in for an asynchronous GPU, whose true idle time is known.

    simloader record -- python calibrate/stand_in_gpu.py --load 0.06 --step 0.05 --workers 1

Launches return at once, and the stand-in works them off on a clock of its own. It tests the logic of a tool that
watches the loop, and is no evidence about real CUDA. It refuses what would disturb a real program or fail on a real
device, and lists each refusal in the line of JSON that the script prints.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

QUEUE_STEPS = 4  # that the launch queue holds


class Stream:
    def __init__(self, device: "Device") -> None:
        self.device, self.ends_s = device, [0.0]

    def synchronize(self) -> None:
        self.device.refuse("a synchronize")


class Device:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.stream = Stream(self)  # the current one
        self.is_capturing = False
        self.refusals: list[str] = []

    @property
    def ends_s(self) -> list[float]:
        return self.stream.ends_s

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    def refuse(self, what: str) -> NoReturn:
        self.refusals.append(what)
        raise RuntimeError(f"The stand-in device refuses {what}.")

    def check_process(self) -> None:
        if os.getpid() != self.pid:
            self.refuse("use after a fork")

    def launch(self, seconds: float) -> None:
        self.wait(QUEUE_STEPS - 1)
        self.ends_s.append(max(self.ends_s[-1], time.monotonic()) + seconds)

    def wait(self, steps_left: int = 0) -> None:
        """The program's own way to synchronize, as .item() or a blocking copy is."""
        self.check_process()
        time.sleep(max(0.0, self.ends_s[max(0, len(self.ends_s) - 1 - steps_left)] - time.monotonic()))

    def all_reduce(self) -> None:
        end_s = torch.tensor(self.ends_s[-1], dtype=torch.float64)
        torch.distributed.all_reduce(end_s, torch.distributed.ReduceOp.MAX)
        self.ends_s[-1] = float(end_s)


class Event:
    def __init__(self, device: Device) -> None:
        device.check_process()
        self.device, self.moment_s = device, float("inf")

    def record(self, stream: object = None) -> None:
        if self.device.is_capturing:
            self.device.refuse("an event during graph capture")
        self.moment_s = max(getattr(stream, "ends_s", self.device.ends_s)[-1], time.monotonic())

    def query(self) -> bool:
        self.device.check_process()
        if self.device.is_capturing:
            self.device.refuse("a query during graph capture")
        return time.monotonic() >= self.moment_s

    def synchronize(self) -> None:
        self.device.refuse("a synchronize")

    def elapsed_time(self, later: "Event") -> float:
        if not (self.query() and later.query()):
            self.device.refuse("an event that is read too early")
        return 1000 * (later.moment_s - self.moment_s)


def install(replace: Callable[[Any, str, Any], None] = setattr, device: Device | None = None) -> Device:
    device = device or Device()

    def checked(answer: Callable[[], Any]) -> Callable[..., Any]:
        def call(*_: object, **__: object) -> Any:
            device.check_process()
            return answer()

        return call

    synchronize = checked(lambda: device.refuse("a synchronize"))
    for name, function in {
        "is_initialized": lambda: os.getpid() == device.pid,
        "current_device": checked(lambda: 0),
        "current_stream": checked(lambda: device.stream),
        "is_current_stream_capturing": checked(lambda: device.is_capturing),
        "get_device_name": checked(lambda: "stand-in"),
        "synchronize": synchronize,
        "Event": checked(lambda: Event(device)),
    }.items():
        replace(torch.cuda, name, function)
    return device


def pretend_pinning(replace: Callable[[Any, str, Any], None] = setattr) -> None:
    """Lets torch's own pin thread run. Its queueing and its share of the GIL are real; its copy is a plain one."""
    replace(torch.accelerator, "is_available", lambda: True)
    replace(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device("cuda"))
    replace(torch.accelerator, "current_device_index", lambda: 0)
    replace(torch.accelerator, "set_device_index", lambda _: None)
    replace(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.clone())


class Slow(Dataset[torch.Tensor]):
    def __init__(self, length: int, load_s: float) -> None:
        self.length, self.load_s = length, load_s

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.load_s)
        return torch.zeros(8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", type=float, nargs="+", default=[0.06], help="seconds for a batch, on each rank")
    parser.add_argument("--step", type=float, default=0.05, help="the device's seconds for a batch")
    parser.add_argument("--launch", type=float, default=0.008, help="the host's seconds for a batch")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--batches", type=int, default=100)
    parser.add_argument("--sync-every", type=int, default=0, help="wait for the device after so many steps")
    parser.add_argument("--blocking-copy", action="store_true", help="wait for the device before each step")
    args = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        torch.distributed.barrier()
    dataset, device = Slow(args.batches * ranks, args.load[rank % len(args.load)]), install()
    loader = DataLoader(dataset, num_workers=args.workers, sampler=DistributedSampler(dataset, ranks, rank))
    began_s = time.monotonic()
    for number, _ in enumerate(loader, 1):
        if args.blocking_copy:
            device.wait()
        device.launch(args.step)
        time.sleep(args.launch)
        if ranks > 1:
            device.all_reduce()
        if args.sync_every and number % args.sync_every == 0:
            device.wait()
    device.wait()
    total_s = time.monotonic() - began_s
    if rank == 0:
        truth = {"total_s": total_s, "idle_s": total_s - args.batches * args.step, "refusals": device.refusals}
        print(json.dumps(truth), file=sys.stderr)
    if ranks > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
