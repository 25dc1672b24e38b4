"""Each experiment on datasets whose fault is known, and on sound ones that resemble them."""

import random
import time

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from simloader.capture.passes.experiments.causes import find_causes
from simloader.capture.passes.experiments.child import CAN_FORK
from simloader.capture.passes.pipeline import pipeline_of
from simloader.capture.requests import FindCauses

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="The experiments fork.")
OFFERS = ("cache-prefix", "draft-jpeg")  # which say nothing against a dataset


def causes_of(loader, sample_s=1e-4, seconds=20.0):
    """The time is ample, so that the machine's load decides nothing. An experiment ends when it is done."""
    pipeline = pipeline_of(loader)
    request = FindCauses(seconds, sample_s, is_own_code_slow=True, decodes_images=True)
    return find_causes(pipeline, pipeline.settings, request, False, lambda: None)["causes"]


def faults(causes):
    return {cause.code: cause for cause in causes if cause.code not in OFFERS}


@pytest.mark.parametrize(
    ("name", "code", "subject"),
    [
        ("parses_labels", "repeated-work", "json.load(file)"),
        ("copies_keys", "repeated-work", "list(self.table.keys())"),
        ("opens_archive", "repeated-work", "zipfile.ZipFile(path)"),
        ("builds_table_in_loop", "repeated-work", "for number, word in enumerate(words)"),
        ("streams_and_sorts", "repeated-work", "sorted(self.words)"),
        ("collates_with_a_new_table", "repeated-work", "enumerate(words)"),
        ("sorts_for_each_batch", "repeated-work", "sorted(self.words)"),
        ("sorts_in_a_lambda", "repeated-work", "sorted(words)"),
        ("crops_recordings", "discarded-work", "np.load("),
        ("decodes_all_frames", "discarded-work", "Image.open("),
        ("collates_without_pictures", "discarded-work", "Image.open("),
        ("caches_in_dictionary", "cache-lost", "dataset.seen"),
        ("memoizes", "cache-lost", "dataset.load"),
        ("caches_in_list", "cache-lost", "slots"),
        ("replaces_broken_samples", "retry-loop", ""),
        ("hides_generator", "same-random-stream", ""),
    ],
)
def test_a_fault_is_found_with_its_expression(loaders, tmp_path, name, code, subject):
    found = faults(causes_of(loaders[name](tmp_path), 1.0 if code == "cache-lost" else 1e-4))
    assert list(found) == [code] and subject in found[code].subject


@pytest.mark.parametrize(
    "name",
    [
        "computes",
        "draws_noise",
        "passes_time",
        "reads_two_tables",
        "fills_a_fresh_copy",
        "averages_recordings",
        "caches_the_latest",
        "memoizes_a_few",
        "shares_its_cache",
        "looks_up_words",
        "sorts_once_for_a_large_batch",
        "keeps_its_shard_in_an_attribute",
        "crops_at_the_least_value",
    ],
)
def test_a_sound_dataset_gets_none(loaders, tmp_path, name):
    assert not faults(causes_of(loaders[name](tmp_path), 1.0 if "cache" in name or "memo" in name else 1e-4))


def test_large_jpegs_get_their_size_and_a_cache_its_memory(loaders, tmp_path):
    found = {cause.code: cause for cause in causes_of(loaders["decodes_large_jpegs"](tmp_path))}
    assert (found["draft-jpeg"].detail, found["draft-jpeg"].number) == ("960x720", 64)
    assert found["cache-prefix"].size_bytes == 64 * 64 * 3


def test_the_dataset_is_left_as_it_was(loaders, tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(256)) * 40)
    dataset = loaders["Caching"]()
    with (tmp_path / "rows").open("rb", buffering=0) as file:

        def load(index):
            (tmp_path / f"made{index}").write_text("")
            return dataset[index], file.read(1), random.random()

        before = random.getstate(), torch.get_rng_state(), load.__code__
        causes_of(DataLoader(loaders["Samples"](load)))
        assert file.tell() == 0 and not dataset.seen and [path.name for path in tmp_path.iterdir()] == ["rows"]
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])
    assert load.__code__ is before[2]


def test_a_dataset_that_never_answers_is_given_up(loaders):
    assert causes_of(DataLoader(loaders["Samples"](lambda _: time.sleep(1e6))), seconds=0.1) == ()


class Stream(IterableDataset):
    def __init__(self, is_shared=False):
        self.epoch = torch.zeros(()).share_memory_() if is_shared else 0

    def set_epoch(self, epoch):
        self.epoch += epoch - self.epoch

    def __iter__(self):
        return iter(random.Random(int(self.epoch)).sample(range(100), 100))


class Numbers(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return index


class OneSeed:
    def __iter__(self):
        return iter(torch.randperm(100, generator=torch.Generator().manual_seed(4)).tolist())


class ByLength:
    def __iter__(self):
        return iter(sorted(range(100), key=lambda index: index * 37 % 100))


PROGRAM = """
for epoch in range(2, EPOCHS + 1):
    {line}
    for batch in stop(loader):
        pass
"""
PERSISTENT = {"num_workers": 1, "persistent_workers": True}


def distributed(**settings):
    return DataLoader(Numbers(), sampler=DistributedSampler(Numbers(), 1, 0, **settings))


@pytest.mark.parametrize(
    ("loader", "line", "form"),
    [
        (distributed(), "pass", "untold"),
        (distributed(), "if not EPOCHS: loader.sampler.set_epoch(epoch)", "untold"),
        (distributed(), "loader.sampler.set_epoch(epoch)", None),
        (distributed(shuffle=False), "pass", None),
        (DataLoader(Stream()), "pass", "untold"),
        (DataLoader(Stream(), **PERSISTENT), "loader.dataset.set_epoch(epoch)", "unsent"),
        (DataLoader(Stream(), **PERSISTENT), "loader.dataset.epoch = epoch", "unsent"),
        (DataLoader(Stream(is_shared=True), **PERSISTENT), "loader.dataset.set_epoch(epoch)", None),
        (DataLoader(Stream(), num_workers=1), "loader.dataset.set_epoch(epoch)", None),
        (DataLoader(Numbers(), sampler=OneSeed()), "pass", "seeded"),
        (DataLoader(Numbers(), sampler=ByLength()), "pass", None),
        (DataLoader(Numbers(), shuffle=True), "torch.manual_seed(0)", "reseeded"),
        (DataLoader(Numbers(), shuffle=True), "torch.manual_seed(epoch)", None),
    ],
)
def test_the_next_epoch_is_foreseen(tmp_path, monkeypatch, loader, line, form):
    assert [cause.form for cause in causes_in_loop(tmp_path, monkeypatch, loader, line)] == [form] * bool(form)


@pytest.mark.parametrize(
    ("batch_size", "line", "batches"),
    [
        (1, "for batch in other: pass", [100]),
        (2, "stop(other)", [50]),
        (10, "for batch in other: pass", []),
        (1, "for batch in other: break", []),
        (1, "if epoch % 5 == 0: stop(other)", []),
        (1, "next(iter(other))", []),
    ],
)
def test_a_pass_in_small_batches_is_foreseen(tmp_path, monkeypatch, batch_size, line, batches):
    loader, other = DataLoader(Numbers(), 10), DataLoader(Numbers(), batch_size)
    found = causes_in_loop(tmp_path, monkeypatch, loader, "pass", f"    {line}", other)
    assert [cause.number for cause in found] == batches


def causes_in_loop(tmp_path, monkeypatch, loader, line, ending="", other=None):
    def stop(loader):
        pipeline = pipeline_of(loader)
        found.update(find_causes(pipeline, pipeline.settings, FindCauses(20, 1, False, False), True, lambda: None))
        raise SystemExit

    found, program = {}, tmp_path / "train.py"
    program.write_text(PROGRAM.format(line=line) + ending)
    # Only the program's file is the user's: this one mentions set_epoch too.
    monkeypatch.setattr("simloader.capture.passes.experiments.next_epoch.is_users_file", str(program).__eq__)
    monkeypatch.setattr(
        "simloader.capture.passes.experiments.next_epoch._OWN_MODULES", ("torch.", "simloader.", __name__)
    )
    with torch.random.fork_rng(), pytest.raises(SystemExit):
        exec(compile(program.read_text(), program, "exec"), {"EPOCHS": 8, "torch": torch} | locals())
    return found["causes"]
