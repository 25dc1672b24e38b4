"""The meter and the probe beside a stand-in device, which refuses what would disturb a real one."""

import json
import os
import queue
import sys
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import simloader
from simloader.capture.inspection import contents
from simloader.capture.loaders import optimizer_steps
from simloader.capture.meter import device_clock

ROWS = TensorDataset(torch.zeros(64, 8))


def test_nothing_is_recorded_or_read_during_graph_capture(device, tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        for number, _ in enumerate(DataLoader(ROWS, batch_size=2)):
            device.is_capturing = 3 <= number < 6
            device.launch(0.002)
        device.wait()
    assert recording.run.summary.accelerator_idle_s is not None


def test_a_program_without_cuda_has_no_idle_time_and_cuda_stays_uninitialized(tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        list(DataLoader(ROWS, batch_size=2))
    assert recording.run.summary.accelerator_idle_fraction is None and not torch.cuda.is_initialized()


def test_behind_a_prefetch_thread_only_the_loop_records_events(device, tmp_path, monkeypatch):
    make_event, threads, batches = torch.cuda.Event, set(), queue.Queue(2)
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: threads.add(threading.get_ident()) or make_event())
    with simloader.record(tmp_path / "rec") as recording:
        filling = threading.Thread(
            target=lambda: [*map(batches.put, DataLoader(ROWS, batch_size=4)), batches.put(None)]
        )
        filling.start()
        for _ in iter(batches.get, None):
            device.launch(0.004)
            device.wait()
        filling.join()
    assert threads == {threading.get_ident()} and (recording.run.batches.device_s[1:] >= 0.004).all()


def test_the_device_is_the_one_that_the_optimizer_trains_on(device, monkeypatch):
    monkeypatch.setattr(optimizer_steps, "device", torch.device("cuda", 1))
    assert (device_clock.own_device(), device_clock.device_kind()) == (1, "cuda")
    monkeypatch.setattr(optimizer_steps, "device", torch.device("mps"))
    assert (device_clock.own_device(), device_clock.device_kind()) == (None, "mps")


def test_a_live_step_is_timed_and_validated_without_a_fork(device):
    pids = set()

    def step(batch):
        pids.add(os.getpid())
        batch.pop()
        device.launch(0.01)

    loader = DataLoader(ROWS, batch_size=4, num_workers=1)
    scenario = simloader.calibrate(loader, step=step, budget=1, progress=False)
    assert scenario.origin.device == "cuda" and not scenario.origin.is_device_untimed
    assert scenario.trainer.step_time.mean >= 0.0099 and scenario.trainer.sync_every == 0
    steps = len(device.ends_s)
    comparison = simloader.validate(scenario, loader, step=step, repeats=1, progress=False)
    assert comparison.measured.summary.accelerator_idle_s is not None
    assert pids == {os.getpid()} and len(device.ends_s) >= steps + 16
    assert "simloader" not in [thread.name for thread in threading.enumerate()]


def test_a_model_beside_a_live_loader_trains_in_this_process(device, monkeypatch):
    from simloader.probe import models

    calls = []
    monkeypatch.setattr(models.Training, "__call__", lambda *_: calls.append(time.sleep(0.002)))
    simloader.calibrate(DataLoader(ROWS, batch_size=4), model="mlp", device="cpu", budget=1, progress=False)
    assert calls


@pytest.mark.slow
def test_a_hang_in_this_process_is_reported_and_its_workers_are_ended(device):
    class Stuck(TensorDataset):
        def __getitem__(self, index):
            threading.Event().wait()

    scenario = simloader.Scenario().replace(samples=8, num_workers=1, step_time=0.001)
    with pytest.raises(simloader.HangError):
        simloader.validate(scenario, Stuck(torch.zeros(8)), step=lambda _: None, hang_after=1, progress=False)
    for worker in torch.multiprocessing.active_children():
        worker.join(10)  # A killed process takes a moment to go.
    assert not torch.multiprocessing.active_children()


def test_a_dataset_that_needs_the_device_is_measured_without_workers(device):
    class OnDevice(TensorDataset):
        def __getitem__(self, index):
            if torch.utils.data.get_worker_info():
                raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
            time.sleep(0.001)
            return super().__getitem__(index)

    scenario = simloader.calibrate(OnDevice(torch.zeros(400, 2)), batch_size=4, budget=1, progress=False)
    assert scenario.origin.workers == (0,) and simloader.tune(scenario, step_time=0.001).settings["num_workers"] == 0
    assert simloader.simulate(scenario, num_workers=2).summary.findings[0].code == "dataset-error"


def test_a_program_on_a_device_is_calibrated_on_its_clock(cli, stand_in):
    command = (sys.executable, stand_in.__file__, "--load", 0.01, "--step", 0.02, "--batches", 40, "--blocking-copy")
    assert cli("calibrate", "--budget", 1, "-o", "s.json", "--", *command).status == 0
    scenario = simloader.load("s.json")
    assert scenario.origin.device == "cuda" and scenario.trainer.step_time.mean >= 0.0199
    assert not scenario.origin.is_device_untimed and scenario.trainer.pinned_copy_rate is None


def test_the_pin_thread_runs_and_is_recorded(stand_in, monkeypatch, tmp_path):
    stand_in.pretend_pinning(monkeypatch.setattr)
    with simloader.record(tmp_path / "rec") as recording:
        names = {
            thread.name for _ in DataLoader(ROWS, 4, num_workers=2, pin_memory=True) for thread in threading.enumerate()
        }
    assert any("_pin_memory_loop" in name for name in names)
    assert list(recording.run.batches.worker) == [0, 1] * 8 and recording.run.fit().loader.pin_memory


@pytest.mark.skipif(torch.cuda.is_available(), reason="pinning takes effect here")
@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_pinning_that_had_no_effect_is_not_noted_as_pinning(tmp_path):
    with simloader.record(tmp_path / "rec") as recording:
        list(DataLoader(ROWS, 4, num_workers=1, pin_memory=True))
    assert not recording.run.fit().loader.pin_memory and "had no effect" in json.dumps(recording.run.summary)


def test_a_sparse_tensor_counts_as_its_indices_and_values():
    assert contents.batch_shape({"graph": torch.eye(100).to_sparse()}) == (2, 2 * 100 * 8 + 100 * 4, 0)


def test_each_timed_step_gets_containers_of_its_own():
    batch = {"x": torch.zeros(4), "more": [torch.eye(3).to_sparse()]}
    copy = contents.with_own_containers(batch)
    copy.pop("more").clear()
    copy["x"].unsqueeze_(0)
    assert (batch["x"].shape, len(batch["more"]), copy["x"].data_ptr()) == ((4,), 1, batch["x"].data_ptr())
