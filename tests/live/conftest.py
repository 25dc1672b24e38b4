import time

import pytest

from simloader.capture.config import RecorderConfig
from simloader.capture.live import proof, steering, switch
from simloader.capture.live.orders import Order
from simloader.capture.recorder import Recorder
from simloader.capture.system.vitals import own_cores


class Steer:
    """Stands in for the tuner: the test gives the orders, at the moments that it chooses."""

    def __init__(self, director):
        self._director, self._serial = director, 0

    @property
    def loaders(self):
        return list(self._director._steered.values())  # noqa: SLF001

    def order(self, workers=None, prefetch=2, cures=(), may_draw=True):
        self._serial += 1
        settings = workers and {"num_workers": workers, "prefetch_factor": prefetch}
        for steered in self.loaders:
            steered.order = Order(self._serial, settings, cures, may_draw)

    @property
    def refusal(self):
        return self.loaders[0].refusal

    @property
    def is_changed(self):
        pace = self.loaders[0].pace
        return pace.number != pace.own_number


@pytest.fixture
def steered(tmp_path, monkeypatch):
    """Runs a function of a Steer as `simloader run` would run it. The experiment is awaited, so nothing is timed."""
    verdict = proof.Proof.verdict

    def awaited(self):
        while (found := verdict(self)) is None:
            time.sleep(0.005)
        return found

    monkeypatch.setattr(proof.Proof, "verdict", awaited)

    def run(train):
        (live := tmp_path / f"live{time.monotonic_ns()}").mkdir()
        switch.director = director = steering.Steering(str(live), own_cores())
        recorder = Recorder(RecorderConfig(str(live), str(live), 2**24, is_steered=True), [])
        recorder.install()
        try:
            result = train(steer := Steer(director))
        finally:
            recorder.uninstall()
            switch.director = None
        assert not (live / "fault").exists(), (live / "fault").read_text()
        return result, steer

    return run
