import pytest

from simloader.probe.host import Neighbours, describe_host


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
            "sys/fs/cgroup/job/step/memory.max": "1000000",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000000",
        },
    ],
)
def test_container_limits(files, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    host = describe_host(tmp_path, {})
    assert (host.cores, host.memory_bytes, host.shm_bytes) == (0.5, 1_000_000, None)


def test_slurm_limits(tmp_path):
    host = describe_host(tmp_path, {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "100"})
    assert (host.cores, host.memory_bytes) == (1, 100 * 2**20)


@pytest.mark.parametrize(("others_cpu_s", "notes"), [(0.0, 0), (1e6, 1)])
def test_a_busy_machine_is_mentioned(others_cpu_s, notes, monkeypatch):
    readings = iter([0.0, others_cpu_s])
    monkeypatch.setattr(Neighbours, "_others_cpu_s", lambda _: next(readings))
    assert len(Neighbours().notes(1)) == notes
