"""Workers that are threads or that loky starts, and one `record` for each task of a job."""

import os
import subprocess
import sys
import threading
from multiprocessing.context import SpawnContext

import pytest
import torch
from torch.utils.data import DataLoader

import simloader


class ThreadWorker(threading.Thread):
    pid = None

    def run(self):
        try:
            super().run()
        finally:
            torch.utils.data._utils.worker._worker_info = None


class ThreadContext(SpawnContext):
    """As MONAI's `use_thread_workers` has it."""

    _name = "threads"
    Process = ThreadWorker


def recorded(folder, loader):
    with simloader.record(folder) as recording:
        list(loader)
    return recording.run


def test_thread_workers_are_recorded_and_so_is_what_follows_them(tmp_path, monkeypatch):
    # Torch installs its signal handlers and its watch on the workers' pids only for processes.
    monkeypatch.setattr(torch.utils.data._utils.signal_handling, "_set_worker_signal_handlers", lambda: None)
    monkeypatch.setattr(torch.utils.data._utils.signal_handling, "_set_worker_pids", lambda *_: None)
    monkeypatch.setattr(torch.utils.data._utils.signal_handling, "_remove_worker_pids", lambda *_: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    threads = DataLoader(range(16), batch_size=2, num_workers=2, multiprocessing_context=ThreadContext())
    for name, loader in (("threads", threads), ("processes", DataLoader(range(16), batch_size=2, num_workers=2))):
        batches = recorded(tmp_path / name, loader).batches
        assert (list(batches.worker), list(batches.samples)) == ([0, 1] * 4, [2] * 8)


def test_a_fault_of_one_recording_is_not_the_next_ones(tmp_path, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("simloader.capture.feeds.torch_loader.settings_of", lambda _: 1 / 0)
        with simloader.record(tmp_path / "first"):
            list(DataLoader(range(4)))
    assert recorded(tmp_path / "second", DataLoader(range(4))).summary.batches == 4


@pytest.mark.slow
def test_lokys_workers_count_as_spawned(run, tmp_path):
    program = (
        "from loky.backend.context import get_context; from torch.utils.data import DataLoader\n"
        "list(DataLoader(range(6), num_workers=1, multiprocessing_context=get_context('loky')))"
    )
    assert run("-c", program, flags=["--json"]).summary["batches"] == 6
    assert simloader.explain(tmp_path / "rec").fit().loader.start_method == "spawn"


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores to bind to")
@pytest.mark.slow
def test_a_node_has_the_cores_and_memory_of_all_its_tasks(tmp_path):
    program = "from torch.utils.data import DataLoader; list(DataLoader(range(20)))"
    slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2", "SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "500"}
    tasks = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "simloader",
                "record",
                "--append",
                "-o",
                tmp_path,
                "--",
                sys.executable,
                "-c",
                program,
            ],
            env=os.environ | slurm | {"SLURM_PROCID": str(rank)},
            preexec_fn=lambda core=core: os.sched_setaffinity(0, [core]),
            stderr=subprocess.DEVNULL,
        )
        for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:2])
    ]
    assert [task.wait(240) for task in tasks] == [0, 0]
    scenario = simloader.explain(tmp_path).fit()
    assert (scenario.machine.cores, scenario.machine.memory, scenario.trainer.ranks) == (2, 1000 * 2**20, 2)
