"""A training program with one cause of slow loading, or with its cure: causes_program.py KIND FOLDER [cured]

Each cure is the one that simloader describes. The step is a sleep.
"""

import functools
import io
import json
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, DistributedSampler

KIND, FOLDER, IS_CURED = sys.argv[1], Path(sys.argv[2]), sys.argv[3:] == ["cured"]


def written(name, write):
    if not (path := FOLDER / name).exists():
        write(path)
    return path


class Sized(Dataset):
    length = 1600

    def __len__(self):
        return self.length


class Labels(Sized):
    def __init__(self):
        table = {f"item{number}": number % 11 for number in range(36_000)}
        self.path = written("labels.json", lambda path: path.write_text(json.dumps(table)))

    def __getitem__(self, index):
        return json.loads(self.path.read_text())[f"item{index}"]


class KeptLabels(Labels):
    @functools.cached_property
    def kept(self):
        return json.loads(self.path.read_text())

    def __getitem__(self, index):
        return self.kept[f"item{index}"]


class Recordings(Sized):
    def __init__(self):
        noise = np.random.default_rng(0).random
        self.paths = [written(f"{n}.npy", lambda path: np.save(path, noise(8_000_000, np.float32))) for n in (0, 1)]

    def __getitem__(self, index):
        recording = np.load(self.paths[index % 2], mmap_mode="r" if IS_CURED else None)
        start = random.randrange(len(recording) - 8000)
        return torch.tensor(recording[start : start + 8000])


class Table(Sized):
    length = 38_400

    def __init__(self):
        import pandas

        self.frame = pandas.DataFrame({"x": np.arange(self.length) / 2, "y": np.arange(self.length) % 3, "site": "a"})
        self.columns = {name: self.frame[name].to_numpy() for name in self.frame}

    def __getitem__(self, index):
        if IS_CURED:
            return self.columns["x"][index], self.columns["y"][index]
        return tuple(self.frame.iloc[index][["x", "y"]])


def spectrum(index):
    signal = np.random.default_rng(index).random(2**18)
    return torch.from_numpy(np.abs(np.fft.rfft(signal))[:64].copy())


class Spectra(Sized):
    length = 320

    def __init__(self):
        self.cache = {}

    def __getitem__(self, index):
        if index not in self.cache:
            self.cache[index] = spectrum(index)
        return self.cache[index]


class SharedSpectra(Spectra):
    def __init__(self):
        self.cache = torch.zeros(self.length, 64, dtype=torch.float64).share_memory_()

    def __getitem__(self, index):
        if not self.cache[index, -1]:
            self.cache[index] = spectrum(index)
        return self.cache[index]


class Photos(Sized):
    length = 800

    def __init__(self):
        pixels = np.random.default_rng(0).integers(0, 255, (5, 24, 32, 3), dtype=np.uint8)
        self.files = [io.BytesIO() for _ in pixels]
        for each, file in zip(pixels, self.files, strict=True):
            Image.fromarray(each).resize((1024, 768), Image.BICUBIC).save(file, "JPEG")

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index % 5].getvalue()))
        if IS_CURED:
            image.draft("RGB", (96, 96))
        return torch.from_numpy(np.array(image.convert("RGB").resize((96, 96))))


class Crops(Sized):
    length = 640

    def __getitem__(self, index):
        tries = 0
        while (value := random.random()) < (index == 100) and not (IS_CURED and tries == 20):
            tries += 1
        return value


def noise_of_its_own():
    generator = random.Random(0)
    return lambda: (random if IS_CURED else generator).random()


class Noisy(Sized):
    length = 320
    noise = staticmethod(noise_of_its_own())

    def __getitem__(self, index):
        return index + self.noise()


class Numbers(Sized):
    length = 320

    def __getitem__(self, index):
        return index


# The dataset, its cured form, the batch size and the epochs
KINDS = {
    "repeated-work": (Labels, KeptLabels, 16, 1),
    "discarded-work": (Recordings, Recordings, 16, 1),
    "dataframe-rows": (Table, Table, 384, 1),
    "cache-lost": (Spectra, SharedSpectra, 16, 5),
    "draft-jpeg": (Photos, Photos, 16, 1),
    "repeated-epochs": (Numbers, Numbers, 16, 2),
    "same-random-stream": (Noisy, Noisy, 16, 1),
    "retry-loop": (Crops, Crops, 16, 1),
}
*classes, batch_size, epochs = KINDS[KIND]
dataset = classes[IS_CURED]()
sampler = DistributedSampler(dataset, 1, 0) if KIND == "repeated-epochs" else None
sets_epoch = sampler is not None and IS_CURED
loader = DataLoader(dataset, batch_size, shuffle=sampler is None, sampler=sampler, num_workers=2)
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.0)
began_s = time.monotonic()
for epoch in range(epochs):
    if sets_epoch:
        sampler.set_epoch(epoch)
    for _ in loader:
        time.sleep(0.01)
        optimizer.step()
print(time.monotonic() - began_s)
