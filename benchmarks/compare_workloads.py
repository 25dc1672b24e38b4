"""Training programs for compare.py: python compare_workloads.py NAME SLOWED_STAGE|none [BATCHES STEP_S OPTIMIZER]

`clocked` has stages whose CPU time is set by the thread's clock. `photos` decodes and augments real JPEGs, so its
speed follows the machine's. Slowing a stage adds 15% to a sample's time. This file imports no simloader.
"""

import io
import sys
import time
from contextlib import nullcontext
from functools import cache

import numpy as np
import torch
from model_workloads import spin_until
from PIL import Image, ImageEnhance, ImageFilter
from torch.utils.data import DataLoader, Dataset

PLANTED = 0.15
BATCH_SIZE, BATCHES = 8, 80


class Transform:
    """The one that is slowed takes `extra_s` longer: a share of what the sample before took without that."""

    extra_s = 0.0

    def work_on(self):
        if self.extra_s:
            spin_until(time.thread_time() + self.extra_s)


class Fetch(Transform):
    def __call__(self, shares):
        time.sleep(0.001 * shares[0] + self.extra_s)
        return shares


class Decode(Transform):
    def __call__(self, shares):
        spin_until(time.thread_time() + 0.002 * shares[1] + self.extra_s)
        return shares


class Resize(Transform):
    def __call__(self, shares):
        spin_until(time.thread_time() + 0.0012 * shares[2] + self.extra_s)
        return shares


class Jitter(Transform):
    def __call__(self, shares):
        spin_until(time.thread_time() + 0.0006 * shares[3] + self.extra_s)
        return torch.zeros(3, 32, 32)


class ReadJpeg(Transform):
    def __call__(self, shares):
        self.work_on()
        return Image.open(io.BytesIO(jpeg())).convert("RGB")


class Crop(Transform):
    def __call__(self, image):
        self.work_on()
        return image.resize((160, 160), Image.Resampling.BILINEAR, box=(20, 20, 460, 340))


class Blur(Transform):
    def __call__(self, image):
        self.work_on()
        return image.filter(ImageFilter.GaussianBlur(1.0))


class Colour(Transform):
    def __call__(self, image):
        self.work_on()
        image = ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(1.2)).enhance(0.9)
        return torch.from_numpy(np.asarray(image.reduce(5), np.float32).transpose(2, 0, 1))


STAGES = {"clocked": (Fetch, Decode, Resize, Jitter), "photos": (ReadJpeg, Crop, Blur, Colour)}


@cache
def jpeg():
    rng, file = np.random.default_rng(0), io.BytesIO()
    smooth = np.array(Image.fromarray(rng.integers(0, 236, (24, 32, 3), np.uint8)).resize((480, 360)))
    Image.fromarray(smooth + rng.integers(0, 20, smooth.shape, np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


class Samples(Dataset):
    """Without a seed each run draws its own costs, as a shuffled data set does."""

    def __init__(self, name, slowed, samples, seed=None):
        self.transforms = [stage() for stage in STAGES[name]]
        self.slowed = next((each for each in self.transforms if type(each).__name__ == slowed), None)
        self.shares = np.random.default_rng(seed).gamma(10, 0.1, (samples, 4)).tolist()
        jpeg()

    def __len__(self):
        return len(self.shares)

    def __getitem__(self, index):
        start_s, sample = time.perf_counter(), self.shares[index]
        for transform in self.transforms:
            sample = transform(sample)
        if self.slowed:
            self.slowed.extra_s = PLANTED * (time.perf_counter() - start_s - self.slowed.extra_s)
        return sample


def train(name, slowed, batches=BATCHES, step_s=0.01, optimizer="", around_step=lambda model: nullcontext()):
    """Prints its own samples a second, past the first eight batches. An optimizer adds seconds of imports."""
    torch.set_num_threads(1)
    loader = DataLoader(Samples(name, slowed, int(batches) * BATCH_SIZE), batch_size=BATCH_SIZE, num_workers=1)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 4))
    optimizer = optimizer and getattr(torch.optim, optimizer)(model.parameters(), lr=1e-6)
    ends_s = []
    for batch in loader:
        with around_step(model):
            model.zero_grad()
            model(batch).sum().backward()
            time.sleep(float(step_s))
            if optimizer:
                optimizer.step()
        ends_s.append(time.perf_counter())
    print("samples_per_s", BATCH_SIZE * (len(ends_s) - 9) / (ends_s[-1] - ends_s[8]), flush=True)


if __name__ == "__main__":
    train(*sys.argv[1:])
