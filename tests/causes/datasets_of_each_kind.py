"""Small loaders, each with one known fault or with none. Each function gets an empty folder."""

import functools
import hashlib
import io
import json
import random
import time
import zipfile
from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset


class Samples(Dataset):
    def __init__(self, load, length=400):
        self.load, self.length = load, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


def shuffled(dataset, **settings):
    return DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2, **settings)


def spectrum(index):
    return np.abs(np.fft.rfft(np.random.default_rng(index).random(2**16)))[:160].copy()


def jpeg(seed, size=(320, 240)):
    pixels = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size, Image.BICUBIC).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def write_labels(folder, name="labels.json"):
    (folder / name).write_text(json.dumps({f"item{number}": number % 11 for number in range(6000)}))
    return folder / name


# Work that is the same for every sample


def parses_labels(folder):
    path = write_labels(folder)

    def load(index):
        with path.open() as file:
            labels = json.load(file)
        return labels[f"item{index}"]

    return shuffled(Samples(load))


class Keys(Dataset):
    def __init__(self):
        self.table = {f"key{number}": number for number in range(150_000)}

    def __len__(self):
        return 400

    def __getitem__(self, index):
        return self.table[list(self.table.keys())[index]]


def copies_keys(_):
    return shuffled(Keys())


def opens_archive(folder):
    with zipfile.ZipFile(path := folder / "all.zip", "w") as archive:
        for number in range(400):
            archive.writestr(str(number), str(number))

    def load(index):
        with zipfile.ZipFile(path) as archive:
            return int(archive.read(str(index)))

    return shuffled(Samples(load))


def builds_table_in_loop(_):
    words = [f"w{number}" for number in range(20_000)]

    def load(index):
        table = {}
        for number, word in enumerate(words):
            table[word] = number
        return table[f"w{index}"]

    return shuffled(Samples(load))


class Words(IterableDataset):
    def __init__(self):
        self.words = [f"w{number * 7919 % 20_000}" for number in range(20_000)]

    def __iter__(self):
        for number in range(500):
            yield sorted(self.words)[number]


def streams_and_sorts(_):
    return DataLoader(Words(), batch_size=8)


# Work that is dropped


def write_recordings(folder):
    for number in range(4):
        np.save(folder / f"{number}.npy", np.random.default_rng(number).random(1_000_000, dtype=np.float32))


def crops_recordings(folder):
    write_recordings(folder)

    def load(index):
        recording, start = np.load(folder / f"{index % 4}.npy"), random.randrange(990_000)
        return recording[start : start + 8000].copy()

    return shuffled(Samples(load))


def decodes_all_frames(_):
    clips = [[jpeg(40 * clip + frame, (96, 96)) for frame in range(40)] for clip in range(3)]

    def load(index):
        frames = []
        for content in clips[index % 3]:
            frames.append(np.asarray(Image.open(io.BytesIO(content)).convert("RGB")))
        return np.stack(frames[index % 20 :: 20])

    return shuffled(Samples(load))


def collates_without_pictures(_):
    pictures = [jpeg(number, (640, 480)) for number in range(5)]

    def load(index):
        return {"camera": Image.open(io.BytesIO(pictures[index % 5])).convert("RGB"), "action": index}

    return shuffled(Samples(load), collate_fn=lambda samples: torch.tensor([each["action"] for each in samples]))


# Caches


class Caching(Dataset):
    def __init__(self, most=None):
        self.seen, self.most = OrderedDict(), most

    def __len__(self):
        return 400

    def __getitem__(self, index):
        if index not in self.seen:
            self.seen[index] = spectrum(index)
            if self.most and len(self.seen) > self.most:
                self.seen.popitem(last=False)
        return self.seen[index]


def caches_in_dictionary(_):
    return shuffled(Caching())


def memoizes(_):
    return shuffled(Samples(functools.cache(spectrum)))


def caches_in_list(_):
    slots = [None] * 400

    def load(index):
        if slots[index] is None:
            slots[index] = spectrum(index)
        return slots[index]

    return shuffled(Samples(load))


# Errors and draws


def replaces_broken_samples(_):
    def load(index):
        while True:
            try:
                return int("broken" if index % 2 else index)
            except ValueError:
                index = random.randrange(400)

    return shuffled(Samples(load))


def hides_generator(_):
    def noise():
        generator = random.Random(3)
        while True:
            yield generator.random()

    draws = noise()
    return shuffled(Samples(lambda index: index + next(draws)))


def decodes_large_jpegs(_):
    pictures = [jpeg(number, (960, 720)) for number in range(5)]

    def load(index):
        picture = Image.open(io.BytesIO(pictures[index % 5])).convert("RGB").resize((64, 64))
        return np.asarray(picture)[:, :: random.choice([1, -1])].copy()

    return shuffled(Samples(load))


# Sound ones


def computes(_):
    return shuffled(Samples(spectrum))


def draws_noise(_):
    def load(_):
        return torch.randn(200_000)[:5].clone() + np.random.default_rng().random(100_000).mean()

    return shuffled(Samples(load))


def passes_time(_):
    block = bytes(500_000)

    def spin():
        until_s = time.thread_time() + 0.002
        while time.thread_time() < until_s:
            pass
        return torch.zeros(3)

    def load(index):
        hashlib.sha256(block)
        return spin() + index

    return shuffled(Samples(load))


def reads_two_tables(folder):
    paths = [write_labels(folder, "first.json"), write_labels(folder, "second.json")]

    def labels_in(path):
        return json.loads(path.read_text())

    def load(index):
        return labels_in(paths[index // 200])[f"item{index}"]

    return DataLoader(Samples(load), batch_size=8)


def fills_a_fresh_copy(_):
    template = np.ones(1_500_000)

    def load(index):
        copied = template.copy()
        copied[0] = index
        return copied[:4]

    return shuffled(Samples(load))


def averages_recordings(folder):
    crops_recordings(folder)
    return shuffled(Samples(lambda index: np.load(folder / f"{index % 4}.npy").reshape(100, -1).mean(axis=1)))


def caches_the_latest(_):
    return shuffled(Caching(most=32))


def memoizes_a_few(_):
    return shuffled(Samples(functools.lru_cache(maxsize=32)(spectrum)))


def shares_its_cache(_):
    held = torch.zeros(400, 160, dtype=torch.float64).share_memory_()

    def load(index):
        if not held[index, -1]:
            held[index] = torch.from_numpy(spectrum(index))
        return held[index]

    return shuffled(Samples(load))


def looks_up_words(_):
    known = {number: number for number in range(0, 300, 2)}

    def load(index):
        found = []
        for word in range(index, index + 300):
            try:
                found.append(known[word % 300])
            except KeyError:
                found.append(-1)
        return found

    return shuffled(Samples(load))


# Work for a whole batch, and in other styles


def collates_with_a_new_table(_):
    words = [f"w{number}" for number in range(60_000)]

    def collate(indices):
        table = {word: number for number, word in enumerate(words)}
        return [table[f"w{number}"] for number in indices]

    return shuffled(range(400), collate_fn=collate)


class Batches(Samples):
    def __init__(self, load):
        super().__init__(load)
        self.words = [f"w{number * 7919 % 20_000}" for number in range(20_000)]

    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):
        words = sorted(self.words)
        return [(words[index], self.load(index)) for index in indices]


def sorts_for_each_batch(_):
    return shuffled(Batches(int))


def sorts_once_for_a_large_batch(_):
    return DataLoader(Batches(lambda index: np.random.default_rng(index).random(20_000).sum()), batch_size=400)


def sorts_in_a_lambda(_):
    words = [f"w{number * 7919 % 20_000}" for number in range(20_000)]
    return shuffled(Samples(lambda index: sorted(words)[index]))


class Shards(Dataset):
    def __len__(self):
        return 100_000

    def choose(self, index):
        self.shard = index // 5000

    def read(self):
        return spectrum(self.shard)

    def __getitem__(self, index):
        self.choose(index)
        return self.read()[index % 160]


def keeps_its_shard_in_an_attribute(_):
    return DataLoader(Shards(), batch_size=8)


def crops_at_the_least_value(folder):
    write_recordings(folder)

    def load(index):
        recording = np.load(folder / f"{index % 4}.npy")
        return recording[recording.argmin() :][:100].copy()

    return shuffled(Samples(load))
