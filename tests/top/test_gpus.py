"""Against a mock of NVIDIA's binding. None of this has met a real driver."""

import sys
from types import SimpleNamespace

import pytest

import simloader
from simloader.probe.watching import job_watch
from simloader.probe.watching.gpus import GpuWatch


class NVMLError(Exception):
    pass


def refuse(*_):
    raise NVMLError


@pytest.fixture
def driver(monkeypatch):
    """Takes each GPU's percent of use (None where it does not tell) and its processes."""

    def install(*gpus, **replaced):
        functions = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlDeviceGetCount": lambda: len(gpus),
            "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
            "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in gpu[1]],
            "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=8e9),
            "nvmlDeviceGetUtilizationRates": lambda gpu: refuse() if gpu[0] is None else SimpleNamespace(gpu=gpu[0]),
        }
        monkeypatch.setitem(sys.modules, "pynvml", SimpleNamespace(NVMLError=NVMLError, **functions | replaced))
        monkeypatch.setattr(job_watch, "uses_cuda", lambda pid: True)

    return install


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([(90, [5]), (30, [7])], [(1, 0.3, True)]),
        ([(90, [5, 7])], [(0, 0.9, False)]),
        ([(90, [5]), (0, [])], [(0, 0.9, False), (1, 0.0, False)]),
        ([(None, [7])], [(0, None, True)]),
    ],
)
def test_only_a_gpu_that_the_job_has_to_itself_is_its_own(gpus, expected, driver):
    driver(*gpus)
    watch = GpuWatch()
    watch.look(0.0, {7})
    assert [(use.number, use.busy_share, use.is_jobs) for use in watch.uses()] == expected


def test_a_wait_costs_nothing_while_the_gpu_is_busy(driver, start):
    driver((99, [pid := start()]))
    job = simloader.top(pid, seconds=1.2)
    assert job.wait_fraction > 0.5 and job.bottleneck == "trainer" and "GPU has work queued" in job.verdict
    assert job.gpus[0].busy_fraction == pytest.approx(0.99) and "busy 99%" in repr(job)


@pytest.mark.slow
def test_without_a_driver_the_loss_is_an_upper_bound(driver, start):
    driver(nvmlInit=refuse, nvmlShutdown=refuse)
    job = simloader.top(start(), seconds=1.2)
    assert job.gpus == [] and "upper-bound" in {finding.code for finding in job.findings}
