from types import SimpleNamespace

import psutil
import pytest

from simloader.probe.schedule import FOR_ANY_QUESTION, Schedule
from simloader.trace.rows import FetchRow


@pytest.mark.parametrize(
    ("cores", "memory_bytes", "ranks", "open_files", "crowds"),
    [
        (2, 1e12, 1, None, [2, 8]),
        (128, 1e12, 1, None, [128, 512]),
        (128, 1e12, 8, 1024, [16, 64]),
        (128, 1e6, 1, None, []),
        (64, 1e12, 1, 1024, [64, 133]),
    ],
)
def test_the_crowds_follow_the_cores_as_far_as_the_limits_allow(
    monkeypatch, cores, memory_bytes, ranks, open_files, crowds
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=memory_bytes))
    schedule = SimpleNamespace(
        _host=SimpleNamespace(cores=cores, memory_bytes=memory_bytes, shm_bytes=None),
        _supervisor=SimpleNamespace(pids=range(ranks)),
        _pipeline=SimpleNamespace(open_files=open_files, used_files=20),
        _boot_s=0.01,
        _budget_s=10,
        _aim=FOR_ANY_QUESTION,
    )
    first = SimpleNamespace(
        fetches=[SimpleNamespace(shape=(1, 10**6, 0), cpu_s=0.01)], measured=SimpleNamespace(vitals=[], sampler_s=0)
    )
    assert Schedule._crowds(schedule, first) == crowds


@pytest.mark.parametrize(("again_s", "found"), [((0.4, 1e-6, 1e-6), "warm"), ((0.01, 1e-4, 1e-4), "cold")])
def test_a_stream_is_cold_only_if_its_refill_waits_less_the_second_time(again_s, found):
    def pass_of(waits_s):
        fetches = [FetchRow(0, 0, number, 4, 0.0, 0.04 + wait_s, 0.04, 0.0) for number, wait_s in enumerate(waits_s)]
        return SimpleNamespace(fetches=fetches, came_from_disk=False)

    schedule = SimpleNamespace(
        _pipeline=SimpleNamespace(is_iterable=True),
        _repeat=lambda *_, **__: pass_of(again_s),
        _lone=1,
        _is_hurried=False,
    )
    Schedule._find_cache(schedule, pass_of((0.4, 1e-4, 1e-4, 0.4)))
    assert schedule._found == found
