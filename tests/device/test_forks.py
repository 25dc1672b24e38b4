"""Processes that are forked after CUDA has started must not free what the training process has left as garbage."""

import gc
import multiprocessing
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import simloader
from simloader.capture.system.forking import sparing_garbage

PROGRAM = """
import gc, multiprocessing, os, sys, time
import torch, stand_in_gpu
from test_forks import LikeCudaTensor

device, PID = stand_in_gpu.install(), os.getpid()

class Collecting(stand_in_gpu.Slow):
    def __getitem__(self, index):
        if os.getpid() != PID:
            gc.collect(1)
        return super().__getitem__(index)

gc.disable()
with_workers = 0
for _ in torch.utils.data.DataLoader(Collecting(600, 0.05)):
    LikeCudaTensor()
    device.launch(0.005)
    device.wait()
    # The experiment has three processes, and the scout one.
    with_workers += len(multiprocessing.active_children()) > 4
    if with_workers == 40:
        break
multiprocessing.set_start_method("spawn")  # It raises if the default has been asked for.
sys.exit(with_workers < 40)
"""


class LikeCudaTensor:
    def __init__(self):
        self.pid, self.cycle = os.getpid(), self

    def __del__(self):
        if os.getpid() != self.pid:
            os._exit(7)


@pytest.fixture
def garbage():
    kept = LikeCudaTensor()
    gc.collect()  # Now it is old, and no quick collection takes it.
    del kept
    yield
    gc.collect()


@pytest.mark.parametrize(("forking", "status"), [(sparing_garbage, 0), (nullcontext, 7)])
def test_a_child_never_frees_the_garbage_that_it_inherits(device, garbage, forking, status):
    def child():
        gc.collect()
        os._exit(0 if gc.isenabled() else 8)

    process = multiprocessing.get_context("fork").Process(target=child)
    with forking():
        process.start()
    process.join()
    assert process.exitcode == status and gc.isenabled()


@pytest.mark.slow
def test_a_live_loader_is_calibrated_beside_such_garbage(device, garbage):
    assert simloader.calibrate(DataLoader(torch.zeros(64, 2), 4), budget=1, progress=False).loader.batch_size == 4


@pytest.mark.slow
def test_run_adds_workers_beside_such_garbage(cli, stand_in, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{Path(stand_in.__file__).parent}:{Path(__file__).parent}")
    Path("train.py").write_text(PROGRAM)
    outcome = cli("run", "-o", "rec", "--", sys.executable, "train.py")
    assert outcome.status == 0, outcome
