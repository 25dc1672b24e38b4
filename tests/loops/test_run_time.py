"""Where a run's time goes beside loading."""

import gc
import importlib.util
import io
import json
import time
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from simloader.views.playback.player import player_data


def rows(count, batch_size=4):
    return DataLoader(TensorDataset(torch.zeros(count, 3)), batch_size)


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)

    def forward(self, batch):
        time.sleep(0.01)
        return super().forward(batch)


def train(after_step, batches=30):
    net = Net()
    for number, (batch,) in enumerate(rows(4 * batches)):
        net(batch).sum().backward()
        after_step(number)  # after the step


def messages(explained, code):
    return " ".join(each.message for each in explained.findings if each.code == code)


def score(_):
    until_s = time.monotonic() + 0.03
    while time.monotonic() < until_s:
        pass


def test_a_slow_line_is_named_also_in_the_fitted_scenario(recorded, line_of):
    explained, place = recorded(lambda: train(score)), f"test_run_time.py:{line_of('after the step')}"
    assert place in messages(explained, "slow-loop") and place in explained.verdict
    assert "The loader keeps up." not in explained.verdict and "Where the whole run's" in str(explained)
    assert "slow-loop" in dict(explained.fit().origin.findings)


def test_a_collection_in_each_step_is_named(recorded):
    explained = recorded(lambda: train(lambda _: gc.collect(), batches=12))
    assert "Take gc.collect() out of the loop" in messages(explained, "slow-loop")


def test_a_loop_that_only_trains_has_no_loss(recorded):
    def loop():
        for (batch,) in rows(120):
            Net()(batch).sum().backward()
            time.sleep(0.02)

    explained = recorded(loop)
    assert explained.loop[0].name == "the step" and not messages(explained, "slow-loop")


class SlowDisk(io.BytesIO):
    def flush(self):
        time.sleep(0.1)


def test_a_checkpoint_is_named_with_its_rhythm_and_drawn(recorded):
    explained = recorded(lambda: train(lambda number: number % 10 == 5 and torch.save(1, SlowDisk()), batches=50))
    assert messages(explained, "slow-loop").startswith("Saving") and "every 10th batch" in messages(
        explained, "slow-loop"
    )
    played = json.loads(player_data(explained.run.showing))
    assert played["states"].index("saving") in played["scenes"][0]["activity"]["state"]


def test_validation_at_batch_size_one_is_named(recorded, line_of):
    def loop():
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), 0.0)
        for _ in range(2):
            for (batch,) in rows(40):
                net(batch).sum().backward()
                optimizer.step()
            with torch.no_grad():
                for (batch,) in rows(40, batch_size=1):  # the validation loader
                    net(batch)

    message = messages(recorded(loop), "slow-validation")
    assert f":{line_of('the validation loader')} " in message and "hold 1 sample" in message


def test_an_evaluation_without_a_loader_is_validation(recorded):
    @torch.no_grad()
    def evaluate():
        for _ in range(20):
            Net()(torch.zeros(1, 3))

    assert messages(recorded(lambda: train(lambda number: number % 10 == 5 and evaluate())), "slow-validation")


@pytest.fixture
def device(monkeypatch):
    spec = importlib.util.spec_from_file_location("gpu", Path(__file__).parents[2] / "calibrate" / "stand_in_gpu.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    yield (installed := module.install(monkeypatch.setattr))
    assert not installed.refusals


def test_waiting_for_the_device_is_no_loss_and_neither_is_work_behind_it(recorded, device):
    def loop():
        net = Net()
        for (batch,) in rows(80):
            net(batch).sum().backward()
            device.launch(0.12)
            score(0)
            device.wait()

    assert not messages(recorded(loop), "slow-loop")


def test_a_function_that_loads_while_the_device_works_costs_nothing(recorded, device):
    def draw():
        time.sleep(0.01)
        return torch.zeros(2, 3)

    def loop():
        net = torch.nn.Linear(3, 1)
        for _ in range(25):
            net(draw()).sum().backward()
            device.launch(0.06)

    assert recorded(loop).bottleneck == "trainer"
