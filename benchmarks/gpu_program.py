"""The training script of gpu_check.py: a residual network on JPEGs, with autocast, GradScaler and pinned batches.

It knows nothing of simloader, and writes what it measured itself to --truth. With --stand-in the network is tiny and
runs on the CPU, and each step also launches work on calibrate/stand_in_gpu.py's device, which is no GPU.
"""

import argparse
import json
import sys
import time
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

IMAGES, SAMPLES, CLASSES = 64, 400_000, 100
CAPTURED_STEP = 3
STAND_IN_STEP_S, STAND_IN_READ_S = 0.04, 0.05


def write_images(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(IMAGES):
        noise = np.random.default_rng(number).integers(0, 256, (120, 160, 3), np.uint8)
        Image.fromarray(noise).resize((640, 480)).save(folder / f"{number}.jpg", quality=90)


class Photos(Dataset):
    def __init__(self, folder, side, read_s):
        self.folder, self.side, self.read_s = folder, side, read_s

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        if self.read_s:
            time.sleep(self.read_s)
        left, top = torch.randint(100, (2,)).tolist()
        with Image.open(self.folder / f"{index % IMAGES}.jpg") as image:
            crop = image.resize((self.side, self.side), box=(left, top, left + 380, top + 380))
        return torch.from_numpy(np.array(crop)), index


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        layers = [[nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)] for _ in range(2)]
        self.layers = nn.Sequential(*layers[0], nn.ReLU(), *layers[1])

    def forward(self, features):
        return (features + self.layers(features)).relu()


class Training:
    """Few, large kernels, so that the device and not the host sets the step's time."""

    def __init__(self, args, stand_in):
        self.stand_in, self.device = stand_in, "cpu" if stand_in else "cuda"
        width, depth = (4, 1) if stand_in else (256, 6)
        head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))
        model = nn.Sequential(nn.Conv2d(3, width, 4, 4), *(Block(width) for _ in range(depth)), *head)
        self.model = model.to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
        self.scaler = torch.amp.GradScaler(self.device, init_scale=256.0)
        if args.distributed:
            backend = "gloo" if stand_in else "nccl"
            torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
            self.model = DistributedDataParallel(self.model)
        if args.compile:
            self.model = torch.compile(self.model, backend="eager" if stand_in else "inductor")
        self.graph = self.static = None
        self.kernels_s = []  # of the stand-in

    def backward(self, images, indices):
        with torch.autocast(self.device, torch.float16, enabled=not self.stand_in, cache_enabled=False):
            loss = nn.functional.cross_entropy(self.model(images.permute(0, 3, 1, 2) / 255), indices % CLASSES)
        self.scaler.scale(loss).backward()

    def capture(self, batch):
        if self.stand_in:
            self.stand_in.is_capturing = True
            self.backward(*batch)
            self.stand_in.is_capturing = False
            return
        self.static, side = [part.cuda() for part in batch], torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.backward(*self.static)
        torch.cuda.current_stream().wait_stream(side)
        self.optimizer.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        # The loader's pin thread goes on allocating meanwhile.
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            self.backward(*self.static)

    def step(self, batch):
        if self.graph:
            for static, part in zip(self.static, batch, strict=True):
                static.copy_(part, non_blocking=True)
            self.graph.replay()
        else:
            if self.stand_in:
                self.stand_in.launch(STAND_IN_STEP_S)
                self.kernels_s.append(self.stand_in.ends_s[-1] - STAND_IN_STEP_S)
            self.optimizer.zero_grad()
            self.backward(*(part.to(self.device, non_blocking=True) for part in batch))
        if self.stand_in:
            self.stand_in.wait()  # as GradScaler does, to see whether a gradient overflowed
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def finish(self):
        self.stand_in.wait() if self.stand_in else torch.cuda.synchronize()


def write_stand_in_trace(path, turns, kernels_s):
    """The profiler cannot see the stand-in, so its true timeline is written in the profiler's form."""
    spans = [("kernel", "stand-in", start_s, start_s + STAND_IN_STEP_S) for start_s in kernels_s[-len(turns) :]]
    for number, (asked_s, delivered_s, done_s) in enumerate(turns):
        spans.append(("user_annotation", "enumerate(DataLoader)#__next__", asked_s, delivered_s))
        spans.append(("user_annotation", f"ProfilerStep#{number}", asked_s, done_s))
    events = [
        {"ph": "X", "cat": kind, "name": name, "pid": 0, "tid": 0, "ts": 1e6 * from_s, "dur": 1e6 * (to_s - from_s)}
        for kind, name, from_s, to_s in spans
    ]
    path.write_text(json.dumps({"traceEvents": events}))


def train(args, training, dataset, batch_size, settings):
    """One epoch's beginning, and its speed past the workers' start."""
    order = torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(0)).tolist()
    if settings:
        loader = DataLoader(dataset, sampler=order, **{"batch_size": batch_size, "pin_memory": True, **settings})
    else:
        loader = DataLoader(dataset, batch_size, sampler=order, num_workers=args.workers, pin_memory=True)
    starting, round_batches = 1 + loader.num_workers * (loader.prefetch_factor or 0), max(1, loader.num_workers)
    turns, seen, asked_s = [], [], time.monotonic()
    for number, batch in enumerate(islice(loader, args.steps)):
        delivered_s = time.monotonic()
        seen += batch[1].tolist()
        if args.graph and number == CAPTURED_STEP:
            training.capture(batch)
        training.step(batch)
        turns.append((asked_s, delivered_s, asked_s := time.monotonic()))
        if number == starting and args.ready:
            args.ready.touch()
        is_whole_round = number > starting and (number - starting) % round_batches == 0
        if is_whole_round and asked_s - turns[starting][2] > args.seconds:
            break
    stop_s = time.monotonic() - asked_s
    training.finish()

    def pace(first):
        time_s, later = turns[-1][2] - turns[first][2], turns[first + 1 :]
        wait_s = sum(delivered_s - asked_s for asked_s, delivered_s, _ in later)
        return {"samples_per_s": len(later) * batch_size / time_s, "wait_fraction": wait_s / time_s}

    truth = pace(min(starting, len(turns) - 2)) | {"last_quarter": pace(3 * len(turns) // 4 - 1)}
    return turns, truth | {"stop_s": stop_s, "is_in_order": seen == order[: len(seen)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--settings", type=json.loads, help="a list of DataLoader arguments, to run one after another")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="past the workers' start")
    for flag in ("--compile", "--graph", "--distributed", "--stand-in"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--truth", "--profile", "--ready"):
        parser.add_argument(flag, type=Path)
    args, stand_in = parser.parse_args(), None
    if args.stand_in:
        sys.path.append(str(Path(__file__).parents[1] / "calibrate"))
        import stand_in_gpu

        torch.set_num_threads(1)
        stand_in = stand_in_gpu.Device()
    dataset, batch_size = (
        (Photos(args.images, 16, STAND_IN_READ_S), 2) if args.stand_in else (Photos(args.images, 224, 0), 64)
    )
    training = Training(args, stand_in)
    for _ in range(3):  # so that neither the profiler nor a timed run holds the compiler
        training.step(torch.utils.data.default_collate([dataset[index] for index in range(batch_size)]))
    training.finish()
    profiler = torch.profiler.profile() if args.profile else nullcontext()
    with profiler:
        if stand_in:  # Only now, as torch's own compiler and profiler would take it for real.
            stand_in_gpu.install(device=stand_in)
            stand_in_gpu.pretend_pinning()
        runs = [train(args, training, dataset, batch_size, each) for each in args.settings or [{}]]
    if args.profile:
        profiler.export_chrome_trace(str(args.profile))
        if stand_in:
            write_stand_in_trace(args.profile, runs[0][0], training.kernels_s)
    if args.truth:
        args.truth.write_text(json.dumps([truth for _, truth in runs]))
    if args.distributed:
        torch.distributed.destroy_process_group()
    if stand_in and stand_in.refusals:
        sys.exit(f"The stand-in refused {stand_in.refusals}.")


if __name__ == "__main__":
    main()
