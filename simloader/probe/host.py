"""Cores, memory and shared memory as the job really has them: affinity, container limits, Slurm."""

import os
import platform
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.trace.readings import Host


def describe_host(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> Host:
    cores = [float(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)]
    memory = [float(psutil.virtual_memory().total)]
    for group in _control_groups(root):
        quota = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0] > 0:
            cores.append(quota[0] / quota[1])
        memory += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    slurm = {key: int(value) for key, value in environment.items() if key[:6] == "SLURM_" and value.isdecimal()}
    if slurm.get("SLURM_CPUS_ON_NODE"):
        cores.append(slurm["SLURM_CPUS_ON_NODE"])
    if megabytes := slurm.get("SLURM_MEM_PER_NODE") or slurm.get("SLURM_MEM_PER_CPU", 0) * min(cores):
        memory.append(megabytes * 2**20)
    shm = root / "dev/shm"
    return Host(
        cores=min(cores),
        memory_bytes=int(min(memory)),
        shm_bytes=shutil.disk_usage(shm).total or None if shm.is_dir() else None,
        open_files=_open_files_limit(),
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    )


def _open_files_limit() -> int | None:
    if os.name != "posix":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if 0 < limit < 2**53 else None


def resident_bytes() -> float:
    """This process's memory, less the shared segments that it has mapped."""
    shared_bytes = 0
    with suppress(OSError, IndexError, ValueError):
        shared_bytes = int(Path("/proc/self/status").read_text().split("RssShmem:")[1].split()[0]) * 1024
    return float(psutil.Process().memory_info().rss - shared_bytes)


class Neighbours:
    """Watches how much of this job's cores other programs take."""

    def __init__(self) -> None:
        everywhere = range(psutil.cpu_count() or 1)
        self._cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everywhere)
        self._began_s, self._others_s = time.monotonic(), self._others_cpu_s()

    def _others_cpu_s(self) -> float:
        every_core = psutil.cpu_times(percpu=True)
        ours = [times for number, times in enumerate(every_core) if number in self._cores]
        cpu_s = sum(getattr(times, kind, 0.0) for times in ours for kind in ("user", "nice", "system", "steal"))
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                cpu_s -= sum(process.cpu_times()[:4])
        return float(cpu_s)

    def notes(self, cores: float) -> list[str]:
        taken = (self._others_cpu_s() - self._others_s) / max(time.monotonic() - self._began_s, 1.0)
        if len(self._cores) - taken > 0.85 * cores:
            return []
        return [
            f"Other programs kept {taken:.1f} cores busy meanwhile, which distorts the times. Repeat when it is quiet."
        ]


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors, in either version of cgroups."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            yield root / "sys/fs/cgroup" / controllers / group


def _numbers(path: Path) -> list[float]:
    """A limit file's numbers; none where it is missing or says "max"."""
    try:
        return [float(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
