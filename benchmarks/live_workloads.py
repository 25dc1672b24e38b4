"""Training programs for benchmarks/live.py. A sleep stands in for the accelerator, and each prints its own pace.

python live_workloads.py NAME --steps N [--workers N] [--prefetch N]
python live_workloads.py NAME --seconds S --grid 0x2 4x2 ...
"""

import argparse
import gc
import io
import json
import multiprocessing
import sys
import time
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate

LENGTH = 100_000


class Samples(Dataset):
    def __len__(self):
        return LENGTH


class Remote(Samples):
    def __getitem__(self, index):
        time.sleep(0.012)
        return torch.full((64,), float(index))


class Stragglers(Samples):
    def __getitem__(self, index):
        time.sleep(0.4 if index % 101 == 0 else 0.003)
        return torch.full((64,), float(index))


class Photos(Samples):
    def __init__(self):
        pixels = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
        Image.fromarray(pixels).resize((800, 600)).save(file := io.BytesIO(), "JPEG", quality=90)
        self.jpeg = file.getvalue()

    def __getitem__(self, index):
        return torch.from_numpy(np.array(Image.open(io.BytesIO(self.jpeg)).resize((96, 96))))


class Detection(Samples):
    def __getitem__(self, index):
        boxes = 1 + index % 9
        sizes = {"boxes": (boxes, 4), "labels": boxes, "area": boxes, "iscrowd": boxes, "image_id": 1, "size": 2}
        return torch.ones(3, 64, 64), {
            name: torch.ones(size if type(size) is tuple else (size,)) for name, size in sizes.items()
        }


class DecodedDetection(Photos, Detection):
    def __getitem__(self, index):
        return Photos.__getitem__(self, index), Detection.__getitem__(self, index)[1]


class Projections(Samples):
    """NumPy's BLAS starts a thread for each core, in every worker."""

    def __init__(self):
        self.bank = np.random.default_rng(0).integers(0, 9, (192, 192)).astype(np.float32)

    def __getitem__(self, index):
        return torch.from_numpy(sum((self.bank + index % 7 + shift) @ self.bank for shift in range(8))[0])


class Volumes(Samples):
    def __init__(self):
        from monai.data import MetaTensor

        self.kind = MetaTensor

    def __getitem__(self, index):
        meta = {f"key{number}": np.full(4, index, np.float32) for number in range(40)}
        return {name: self.kind(torch.ones(1, 32, 32, 32), meta=meta) for name in ("image", "label")}


class Arrays(Samples):
    def __getitem__(self, index):
        return np.full((3, 256, 256), index, np.float32)


class Tidy(Samples):
    def __getitem__(self, index):
        time.sleep(0.001)
        if index % 8 == 0:
            gc.collect()
        return torch.full((16,), float(index))


class Clips(Samples):
    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.empty(1500, 3, 64, 64, dtype=torch.uint8)[:4].fill_(index % 256)


def monai_collate(samples):
    from monai.data import list_data_collate

    return list_data_collate(samples)


class Workload(NamedTuple):
    kind: type
    batch_size: int
    workers: int
    step_s: float
    collate: object = default_collate
    environment: tuple[tuple[str, str], ...] = ()


WORKLOADS = {
    "remote": Workload(Remote, 16, 1, 0.03),
    "stragglers": Workload(Stragglers, 16, 1, 0.03),
    "no-workers": Workload(Photos, 16, 0, 0.08),
    "detection": Workload(Detection, 16, 2, 0.01, list),
    "decoded-detection": Workload(DecodedDetection, 16, 2, 0.04, list),
    "monai": Workload(Volumes, 2, 2, 0.01, monai_collate),
    "numpy": Workload(Arrays, 16, 2, 0.01, np.stack),
    "collections": Workload(Tidy, 8, 1, 0.01),
    "views": Workload(Clips, 4, 2, 0.01, list),
    "threads": Workload(Projections, 16, 2, 0.01),
    "affinity": Workload(Photos, 16, 2, 0.01, environment=(("OMP_PROC_BIND", "true"),)),
    "healthy": Workload(Remote, 4, 4, 0.03),
    "cores": Workload(Photos, 16, 3, 0.005),
}


def loader_of(name, workers, prefetch=2):
    workload = WORKLOADS[name]
    return DataLoader(
        workload.kind(),
        workload.batch_size,
        shuffle=True,
        num_workers=workers,
        prefetch_factor=prefetch if workers else None,
        collate_fn=workload.collate,
    )


def train(given, workers, prefetch):
    torch.manual_seed(0)
    step_s, loader, moments_s = WORKLOADS[given.name].step_s, loader_of(given.name, workers, prefetch), []
    while len(moments_s) < given.steps and (not moments_s or moments_s[-1] - moments_s[0] < given.seconds):
        for _ in loader:
            moments_s.append(time.monotonic())
            time.sleep(step_s)
            if len(moments_s) >= given.steps or moments_s[-1] - moments_s[0] >= given.seconds:
                break
    half = len(moments_s) // 2
    steady_s = (moments_s[-1] - moments_s[half]) / (len(moments_s) - 1 - half)
    print(json.dumps({"first_s": moments_s[0], "last_s": moments_s[-1], "steady_s": steady_s}), flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--prefetch", type=int, default=2)
    parser.add_argument("--grid", nargs="+", metavar="WORKERSxPREFETCH")
    given = parser.parse_args()
    if not given.grid:
        train(given, WORKLOADS[given.name].workers if given.workers is None else given.workers, given.prefetch)
        return
    WORKLOADS[given.name].kind()  # Its imports are made once, and each setting gets a fresh copy of this process.
    for pair in given.grid:
        process = multiprocessing.get_context("fork").Process(target=train, args=(given, *map(int, pair.split("x"))))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
