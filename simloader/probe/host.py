"""Cores, memory and shared memory as the job really has them: affinity, container limits, Slurm."""

import os
import platform
import shutil
from collections.abc import Iterator, Mapping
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
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    )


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
