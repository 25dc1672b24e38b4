"""On a real CUDA device. benchmarks/gpu_check.py runs these; elsewhere they are skipped."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import simloader

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
QUICK = {"budget": 2, "progress": False}


@pytest.fixture
def loader():
    torch.zeros(1, device="cuda")  # From here on a forked process cannot use CUDA.
    return DataLoader(TensorDataset(torch.zeros(512, 3, 128, 128)), batch_size=32, num_workers=1)


def step_on(device, non_blocking=False):
    square = torch.ones(4096, 4096, device=device)

    def step(batch):
        batch[0].to(device, non_blocking=non_blocking)
        for _ in range(8):
            square @ square

    return step


def test_a_model_beside_a_live_loader(loader):
    scenario = simloader.calibrate(loader, model="cnn", **QUICK)
    assert scenario.origin.device == "cuda" and not scenario.origin.is_device_untimed
    assert scenario.trainer.step_time.mean > 0


@pytest.mark.parametrize("non_blocking", [False, True])
def test_the_copy_is_priced_apart_from_the_step(loader, non_blocking):
    trainer = simloader.calibrate(loader, step=step_on("cuda", non_blocking), **QUICK).trainer
    assert trainer.non_blocking == non_blocking and trainer.sync_every == 0
    assert trainer.copy_rate > 0 and trainer.pinned_copy_rate > 0


def test_validate_takes_a_live_step_and_pins(loader):
    scenario = simloader.calibrate(loader, step=(step := step_on("cuda", True)), **QUICK)
    measured = simloader.validate(scenario, loader, step=step, pin_memory=True, repeats=1, progress=False).measured
    assert measured.summary.accelerator_idle_s is not None and measured.fit().loader.pin_memory


def test_a_dataset_on_the_device_is_measured_without_workers():
    dataset = TensorDataset(torch.zeros(4096, 8, device="cuda"))
    assert simloader.calibrate(dataset, batch_size=32, **QUICK).origin.most_workers == 0


def test_recording_does_not_disturb_graph_capture(loader, tmp_path):
    total, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with simloader.record(tmp_path / "rec"):
        batches = iter(DataLoader(range(8)))
        next(batches)
        with torch.cuda.graph(graph):
            next(batches)
            total += 1
        for _ in batches:
            graph.replay()
    assert total.item() == 6


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_step_on_the_second_device_is_timed_there(loader):
    steps_s = [
        simloader.calibrate(loader, step=step_on(device), device=device, **QUICK).trainer.step_time.mean
        for device in ("cuda:0", "cuda:1")
    ]
    assert steps_s[1] > steps_s[0] / 10
