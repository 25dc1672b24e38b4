"""A search that is shared among processes."""

import os
import sys
import time

import loky
import psutil
import pytest

import simloader
from simloader.api import spare_cores
from simloader.api.tuning import tune_scenario
from simloader.engine import forecast
from simloader.engine.cores import side_by_side, spare
from simloader.engine.lru_cache import LruCache

UNEVEN = simloader.Scenario().replace(
    samples=40, sample_cpu={"mean": 0.01, "spread": 1}, step_time=0.002, cores=2, num_workers=1
)


def test_another_core_changes_no_result_and_may_be_lost(monkeypatch):
    def tuned_afresh():
        monkeypatch.setattr(forecast, "_RECENT", LruCache(10**6, 1000))
        return tune_scenario(UNEVEN)

    alone, owner, switch_s = tuned_afresh(), os.getpid(), sys.getswitchinterval()
    monkeypatch.setattr(spare_cores, "WORTH_S", 0.0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    with spare_cores.spare_cores():
        deadline_s = time.monotonic() + 120
        while side_by_side() < 2:
            if time.monotonic() > deadline_s:
                pytest.fail("No process started.")
            time.sleep(0.05)
        own, other = spare().map(lambda _: os.getpid(), [0, 1])
        assert own == owner != other
        assert spare().map(abs, range(-7, 0)) == [7, 6, 5, 4, 3, 2, 1]
        assert tuned_afresh() == alone
        assert spare().map(lambda item: item if os.getpid() == owner else os._exit(1), [1, 2, 3]) == [1, 2, 3]
        assert side_by_side() == 1
    assert not psutil.pid_exists(other) and sys.getswitchinterval() == pytest.approx(switch_s)
