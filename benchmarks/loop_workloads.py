"""Training loops that time themselves, for benchmarks/loops.py. Each prints its stopwatch as a line of JSON.

python benchmarks/loop_workloads.py FEED [--producers N] [--seconds S] [--batches N]
"""

import argparse
import gc
import json
import multiprocessing
import queue
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset


def spin(seconds: float) -> None:
    until_s = time.thread_time() + seconds
    while time.thread_time() < until_s:
        pass


def make_batch(_: int = 0) -> list[list[float]]:
    time.sleep(0.034)
    spin(0.002)
    return [[1.0] * 8] * 4


def produce(batches: Any) -> None:
    while True:
        batches.put(make_batch())


class Stream(IterableDataset[torch.Tensor]):
    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            yield torch.tensor(make_batch())


class Model(torch.nn.Linear):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(0.01)
        return super().forward(batch)


def feed_of(kind: str, producers: int) -> Callable[[], Any]:
    if kind == "function":
        return iter(DataLoader(Stream(), None, num_workers=producers)).__next__ if producers else make_batch
    if kind == "pool":
        pool = multiprocessing.Pool(producers)
        results = pool.imap(make_batch, range(3000))
        return lambda: pool and next(results)
    batches: Any = queue.Queue(4) if kind == "threads" else multiprocessing.Queue(4)
    for _ in range(producers):
        runner = threading.Thread if kind == "threads" else multiprocessing.Process
        runner(target=produce, args=(batches,), daemon=True).start()
    return batches.get  # type: ignore[no-any-return]


def fed_loop(kind: str, producers: int, seconds: float) -> dict[str, float]:
    model, get = Model(8, 1), feed_of(kind, producers)
    model(torch.as_tensor(get())).sum().backward()
    began_s, waited_s, batches = time.monotonic(), 0.0, 0
    while time.monotonic() < began_s + seconds:
        asked_s = time.monotonic()
        batch = get()
        waited_s += time.monotonic() - asked_s
        model(torch.as_tensor(batch)).sum().backward()
        batches += 1
    total_s = time.monotonic() - began_s
    return {"wait": waited_s / total_s, "batches_per_s": batches / total_s}


def mixed_loop() -> dict[str, float]:
    """Seconds, by the name of the part."""
    model, times_s, lap_s = Model(8, 1), Counter[str](), [0.0]
    optimizer, data = torch.optim.SGD(model.parameters(), 0.0), TensorDataset(torch.zeros(240, 8))

    def lap(name: str) -> None:
        times_s[name] += (now_s := time.monotonic()) - lap_s[0]  # type: ignore[assignment]
        lap_s[0] = now_s

    def save() -> None:
        with tempfile.TemporaryFile() as file:
            torch.save([torch.zeros(1)] * 10 + [torch.zeros(1) for _ in range(3000)], file)

    lap_s[0] = time.monotonic()
    for _ in range(3):
        for number, (batch,) in enumerate(DataLoader(data, 4)):
            lap("waiting for data")
            model(batch).sum().backward()
            optimizer.step()
            lap("the step")
            spin(0.008)
            lap("spin()")
            if number % 20 == 10:
                save()
                lap("saving")
            if number % 15 == 5:
                gc.collect()
                lap("garbage collection")
        with torch.no_grad():
            for (batch,) in DataLoader(data, 6):
                model(batch)
        lap("validation")
    return dict(times_s)


def quick_loop(has_loader: bool, batches: int) -> dict[str, float]:
    """A step of fixed CPU time, which hardly feels the machine's noise. It keeps the GIL, which is the worst case."""
    model, data = torch.nn.Linear(8, 1), torch.zeros(batches, 4, 8)
    loader = iter(DataLoader(TensorDataset(data), None)) if has_loader else ((each,) for each in data)
    began_s = time.monotonic()
    for (batch,) in loader:
        model(batch).sum().backward()
        spin(0.02)
    return {"total_s": time.monotonic() - began_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feed")
    parser.add_argument("--producers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--batches", type=int, default=200)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.feed == "mixed":
        truth = mixed_loop()
    elif args.feed.startswith("quick"):
        truth = quick_loop(args.feed == "quick-loader", args.batches)
    else:
        truth = fed_loop(args.feed, args.producers, args.seconds)
    print(json.dumps(truth), file=sys.stderr)


if __name__ == "__main__":
    main()
