from types import SimpleNamespace

import psutil
import pytest

from simloader.probe.schedule import FOR_ANY_QUESTION, Schedule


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
