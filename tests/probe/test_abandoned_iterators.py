"""Garbage that holds a DataLoader's iterator must not be collected in the probe's workers."""

import subprocess
import sys

import pytest

PIPELINE = """
import gc
from torch.utils.data import DataLoader


class Collecting:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if index == 0:
            gc.collect()
        return index


def abandoning():
    loader = DataLoader(Collecting(), batch_size=4, num_workers=1, multiprocessing_context="fork")
    cycle = [iter(loader)]
    cycle.append(cycle)
    gc.collect()  # makes it old, as an iterator that an exception kept would be
    return loader
"""


@pytest.mark.parametrize(
    "call",
    [
        "calibrate(abandoning(), budget=0.5)",
        "calibrate('pipeline.py:abandoning', budget=0.5)",
        "validate('every-nth', abandoning(), step_time=0.001, repeats=1)",
    ],
)
def test_no_stray_traceback(tmp_path, call):
    (tmp_path / "pipeline.py").write_text(PIPELINE)
    code = f"import simloader; from pipeline import abandoning; simloader.{call}"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
