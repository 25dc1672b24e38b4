"""The GPUs' use, as NVIDIA's driver counts it. Asking it takes no memory on a GPU, and runs nothing there."""

from collections import deque
from collections.abc import Collection
from contextlib import suppress
from statistics import fmean
from typing import Any

from simloader.capture.system.vitals import read_text
from simloader.trace.watched import GpuUse


def uses_cuda(pid: int) -> bool:
    return "/libcuda.so" in read_text(f"/proc/{pid}/maps")


class GpuWatch:
    """It sees nothing where the driver's library is missing, or refuses."""

    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._handles: list[Any] = []
        self._looks: deque[tuple[float, GpuUse]] = deque()
        self._is_open = False
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._is_open = True
            self._handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))

    def look(self, moment_s: float, pids: Collection[int]) -> None:
        nvml = self._nvml
        for number, handle in enumerate(self._handles):
            users, busy_share, memory_bytes = set(), None, 0
            with suppress(nvml.NVMLError):
                users = {process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle)}
            with suppress(nvml.NVMLError):
                memory_bytes = nvml.nvmlDeviceGetMemoryInfo(handle).used
            with suppress(nvml.NVMLError):
                busy_share = nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            # The use of a GPU that others share says nothing about this job.
            is_jobs = bool(users) and users <= set(pids)
            self._looks.append((moment_s, GpuUse(number, busy_share, memory_bytes, is_jobs)))

    def forget(self, before_s: float) -> None:
        while self._looks and self._looks[0][0] < before_s:
            self._looks.popleft()

    def uses(self) -> list[GpuUse]:
        """Of the job's own GPUs, or of all where none is known to be."""
        uses = []
        for number, last in {use.number: use for _, use in self._looks}.items():
            shares = [use.busy_share for _, use in self._looks if use.number == number and use.busy_share is not None]
            uses.append(last._replace(busy_share=fmean(shares) if shares else None))
        return [use for use in uses if use.is_jobs] or uses

    def close(self) -> None:
        if self._is_open:
            self._nvml.nvmlShutdown()
