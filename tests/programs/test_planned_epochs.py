"""The epochs that a loop's source shows, and the line that made its dataset."""

import runpy

import pytest

from simloader.capture.loaders.dataset_line import dataset_line
from simloader.capture.loaders.planned_epochs import planned_epochs

HEAD = """
import argparse, itertools
args = argparse.Namespace(epochs=90, start=10, dry_run=False)
config = {"train": {"epochs": 7}}
class Stopper: stop = False
def tqdm(items): yield from items
def endless(items):
    while True:
        yield from items
def train():
    for step, batch in enumerate(tqdm(loader)):
        if args.dry_run:
            break
"""
EPOCH = "\n    for batch in loader: pass"
LOOPS = {
    "for epoch in range(args.start, args.epochs + 1):\n    train()": 81,
    f"for epoch in tqdm(range(config['train']['epochs'])):{EPOCH}": 7,
    f"for epoch in range(int('5')):{EPOCH}": None,
    f"for epoch in range(10**9):{EPOCH}": None,
    f"for epoch in range(50):{EPOCH}\n    if Stopper.stop: break": None,
    f"while True:{EPOCH}": None,
    "for epoch in range(50):\n    for batch in loader:\n        if batch > 5: break": None,
    "for epoch in range(50):\n    for batch in itertools.islice(loader, 2):\n        pass": None,
    "batches = endless(loader)\nfor step in range(5000):\n    next(batches)": None,
    "for step in range(5000):\n    next(iter(loader))": None,
    "for epoch in range(5):\n    for phase in range(2):\n        train()": None,
}


class Seen(Exception):
    pass


class Loader:
    def __len__(self):
        return 10

    def __iter__(self):
        raise Seen(planned_epochs(self))


@pytest.mark.parametrize(("loop", "epochs"), LOOPS.items())
def test_epochs_are_told_only_where_the_source_leaves_no_doubt(loop, epochs, tmp_path, monkeypatch):
    (script := tmp_path / "train.py").write_text(HEAD + loop.replace("loader: pass", "loader:\n        pass"))
    monkeypatch.setattr("simloader.capture.loaders.planned_epochs.is_users_file", lambda file: file == str(script))
    with pytest.raises(Seen) as seen:
        runpy.run_path(str(script), {"loader": Loader()})
    assert seen.value.args == (epochs,)


def test_of_two_datasets_of_one_class_the_loaders_own_is_named(tmp_path, monkeypatch):
    (script := tmp_path / "data.py").write_text(
        "val = Folder()\ntrain = Folder()\nDataLoader(\n    train)\nDataLoader(other)\n"
    )
    sites = ((str(script), 1), (str(script), 2))
    monkeypatch.setattr("simloader.capture.loaders.dataset_line.building_sites", lambda name: sites)
    (loader := Loader()).dataset = []
    assert [dataset_line(loader, f"{script}:{line}") for line in (3, 5)] == [f"{script}:2", ""]
