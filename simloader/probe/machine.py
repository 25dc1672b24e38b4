"""Cores, memory and shared memory as the job really has them: affinity, container limits, Slurm."""

import mmap
import os
import random
import shutil
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from simloader.capture.system.failure_facts import open_files_limit
from simloader.capture.system.vitals import own_cores, read_text
from simloader.trace.recording import Host

_TOUCHED_BYTES = 2**22
_TRIALS = 3
_REFERENCE_BYTES = 2**17


def describe_host(
    root: Path = Path("/"),
    environment: Mapping[str, str] = os.environ,
    is_bound: bool = True,
    pid: int | str = "self",
    affinity: Collection[int] = (),
) -> Host:
    """Unless `is_bound`, the limits are those that this process shares with the job's other tasks on the node.

    `pid` and `affinity` give another process's cores and memory.
    """
    affinity = affinity or own_cores()
    cores = [float((is_bound and len(affinity)) or os.cpu_count() or 1)]
    memory = [float(psutil.virtual_memory().total)]
    for group in control_groups(root, pid):
        quota = numbers_in(group / "cpu.max") or (
            numbers_in(group / "cpu.cfs_quota_us") + numbers_in(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0] > 0:
            cores.append(quota[0] / quota[1])
        memory += numbers_in(group / "memory.max") + numbers_in(group / "memory.limit_in_bytes")
    slurm = {key: int(value) for key, value in environment.items() if key.startswith("SLURM_") and value.isdecimal()}
    if slurm.get("SLURM_CPUS_ON_NODE"):
        cores.append(slurm["SLURM_CPUS_ON_NODE"])
    if megabytes := slurm.get("SLURM_MEM_PER_NODE") or slurm.get("SLURM_MEM_PER_CPU", 0) * min(cores):
        memory.append(megabytes * 2**20)
    shm = root / "dev/shm"
    shm_bytes = shutil.disk_usage(shm).total or None if shm.is_dir() else None
    threads_per_core = _threads_per_core(root, min(cores), affinity)
    return Host(min(cores), int(min(memory)), shm_bytes, open_files_limit(), threads_per_core)


def free_memory_bytes(root: Path = Path("/")) -> float:
    """What the job can still take. Files in the page cache give way."""
    free_bytes = [float(psutil.virtual_memory().available)]
    for group in control_groups(root):
        for limit in numbers_in(group / "memory.max") + numbers_in(group / "memory.limit_in_bytes"):
            words = read_text(str(group / "memory.stat")).split()
            used = dict(zip(words[::2], words[1::2], strict=False))
            names = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")
            free_bytes.append(limit - sum(float(used.get(name, 0)) for name in names))
    return min(free_bytes)


def _threads_per_core(root: Path, cores: float, affinity: Collection[int]) -> float:
    """A quota on a larger machine spreads over its physical cores, so its threads need not share any."""
    try:
        siblings = {
            (root / f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text() for core in affinity
        }
    except OSError:
        return 1.0
    return round(max(1.0, min(cores, len(affinity)) / len(siblings)), 2) if siblings else 1.0


def resident_bytes(pid: int) -> float:
    """A process's memory, less the shared segments that it has mapped."""
    shared_bytes = 0
    with suppress(OSError, IndexError, ValueError):
        shared_bytes = int(Path(f"/proc/{pid}/status").read_text().split("RssShmem:")[1].split()[0]) * 1024
    return float(psutil.Process(pid).memory_info().rss - shared_bytes)


def time_fresh_gigabyte() -> float:
    """What fresh memory costs to touch and to give back. It differs threefold between machines."""
    times_s = []
    for _ in range(_TRIALS):
        began_s = time.thread_time()
        # Not through malloc, which may hand out pages that it has touched before.
        with mmap.mmap(-1, _TOUCHED_BYTES, access=mmap.ACCESS_COPY) as memory:
            memory[:: mmap.PAGESIZE] = bytes(_TOUCHED_BYTES // mmap.PAGESIZE)
        times_s.append(time.thread_time() - began_s)
    return median(times_s) / _TOUCHED_BYTES * 1e9


def time_reference_work() -> float:
    """The CPU time of a fixed task, which follows the speed of the cores and not that of Python."""
    content, times_s = bytes(byte % 16 for byte in random.Random(0).randbytes(_REFERENCE_BYTES)), []
    for _ in range(_TRIALS):
        began_s = time.thread_time()
        zlib.compress(content)
        times_s.append(time.thread_time() - began_s)
    return median(times_s)


def control_groups(root: Path, pid: int | str = "self") -> Iterator[Path]:
    """A process's groups and their ancestors, in either version of cgroups."""
    try:
        lines = (root / f"proc/{pid}/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            yield root / "sys/fs/cgroup" / controllers / group


def numbers_in(path: Path) -> list[float]:
    """A limit file's numbers; none where it is missing or says "max"."""
    try:
        return [float(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
