import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import loky
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import simloader
from simloader.api import parallel
from simloader.api.process_pool import process_pool

RANGES = {"num_workers": [-1, 2, 6], "seed": [0, 1], "samples": 512}


class Fatal:
    """A value that kills the process that receives it."""

    def __reduce__(self):
        return os._exit, (9,)


def spawning_pool(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def workers_of(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * any("popen_loky" in word for word in child.cmdline())
    return found


@pytest.fixture(scope="module")
def serial():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "START_S", float("inf"))
        return simloader.sweep("npy-volumes", **RANGES)


@pytest.fixture
def eager(monkeypatch):
    """Processes pay at once, on a machine of two cores."""
    monkeypatch.setattr(parallel, "START_S", 0.0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


def test_own_processes_give_the_same_table_and_are_gone_afterwards(serial, eager):
    seen = []
    table = simloader.sweep(
        "npy-volumes", progress=lambda _, share: seen.append((share, len(workers_of(psutil.Process())))), **RANGES
    )
    pd.testing.assert_frame_equal(table, serial, check_exact=True)
    assert seen == [(0, 0), *((done / 6, 2) for done in range(1, 7))]
    assert not workers_of(psutil.Process())


@pytest.mark.parametrize(
    ("point_s", "points", "here", "pools"),
    [(0.125, 17, 17, 0), (0.125, 18, 2, 1), (9, 2, 2, 0), (9, 3, 1, 1)],
)
def test_a_sweep_moves_to_processes_once_the_rest_would_take_two_seconds(point_s, points, here, pools, monkeypatch):
    clock, started = [0.0], []

    def point(_):
        clock[0] += point_s
        return os.getpid()

    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(parallel, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(parallel, "process_pool", lambda count: started.append(count) or process_pool(count))
    pids = parallel.map_points(point, range(points), str, print)
    assert (pids.count(os.getpid()), len(started)) == (here, pools)
    assert not workers_of(psutil.Process())


def test_one_usable_core_turns_the_processes_off(eager, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 1)
    assert parallel.map_points(lambda _: os.getpid(), range(3), str, print) == [os.getpid()] * 3


def refuse(*_, **__):
    raise OSError("No semaphores here")


@pytest.mark.parametrize("step", ["loky.ProcessPoolExecutor", "simloader.api.process_pool._serve"])
def test_processes_that_cannot_start_are_an_error_with_its_remedy(step, eager, monkeypatch):
    monkeypatch.setattr(step, refuse)
    with pytest.raises(simloader.SimloaderError, match="LOKY_MAX_CPU_COUNT=1"):
        simloader.sweep("every-nth", seed=[0, 1])


def test_a_process_that_may_have_no_children_does_the_work_itself(serial, eager, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)  # noqa: SLF001
    pd.testing.assert_frame_equal(simloader.sweep("npy-volumes", **RANGES), serial, check_exact=True)


@pytest.mark.parametrize("make", [ThreadPoolExecutor, spawning_pool])
def test_an_executor_changes_nothing(make, serial):
    with make(2) as executor:
        pd.testing.assert_frame_equal(
            simloader.sweep("npy-volumes", executor=executor, **RANGES), serial, check_exact=True
        )
    with pytest.raises(simloader.InputError, match="takes no work"):
        simloader.sweep("npy-volumes", executor=executor, **RANGES)


def test_what_a_stopped_executor_leaves_is_simulated_on_this_machine(serial, eager):
    class Stopping(ThreadPoolExecutor):
        def submit(self, *task):
            future = super().submit(*task)
            self.shutdown()
            return future

    said = []
    table = simloader.sweep("npy-volumes", executor=Stopping(1), progress=lambda text, _: said.append(text), **RANGES)
    pd.testing.assert_frame_equal(table, serial, check_exact=True)
    assert "The executor stopped. The other 5 are simulated on this machine." in said


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_table_and_survives_a_death(serial, tmp_path):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=tmp_path,
        scheduler_kwargs={"allowed_failures": 0, "dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster) as client:
        table = simloader.sweep("npy-volumes", executor=client.get_executor(), **RANGES)
        assert any(client.run(lambda: "simloader.api.sweep_point" in sys.modules).values())
        found = parallel.map_points(lambda n: n or os._exit(9), [1, 0, 2, 3, 4], str, print, client.get_executor())
    pd.testing.assert_frame_equal(table, serial, check_exact=True)
    assert "KilledWorker" in found.pop(1)
    assert found == [1, 2, 3, 4]


@pytest.mark.parametrize("is_own", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_death_costs_only_its_own_row(is_own, eager):
    with spawning_pool(2) as executor:
        table = simloader.sweep("every-nth", executor=None if is_own else executor, seed=[0, Fatal(), 1, 2, 3, 4, 5])
    assert "died" in table.error[1]
    assert table.drop(1).error.isna().all()
    assert table.drop(1).total_s.tolist() == [7] * 6


def test_progress_can_be_turned_off(capsys, all_work_is_slow):
    simloader.sweep("every-nth", seed=[0, 1])
    assert "2 of 2" in capsys.readouterr().err
    simloader.sweep("every-nth", seed=[0, 1], progress=False)
    assert capsys.readouterr() == ("", "")


UNGUARDED = """
import loky, simloader
loky.cpu_count = lambda: 2
print("began", flush=True)

def report(text, share):
    if loky.backend.get_context().active_children():
        print("shared", flush=True)

try:
    simloader.sweep("npy-volumes", seed=range(20_000), progress=report)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("is_killed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_script_needs_no_guard_and_its_end_leaves_no_worker(is_killed, tmp_path):
    (tmp_path / "study.py").write_text(UNGUARDED)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "study.py"], cwd=tmp_path, start_new_session=True, **pipes) as script:
        try:
            assert [script.stdout.readline(), script.stdout.readline()] == ["began\n", "shared\n"]
            assert len(workers_of(psutil.Process(script.pid))) == 2
            script.kill() if is_killed else os.killpg(script.pid, signal.SIGINT)
            # The pipes close only once every process that inherited them has ended.
            out, err = script.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
    assert "began" not in out
    # At exit loky can race with itself over a semaphore, and warns.
    complaints = [line for line in err.splitlines() if "resource_tracker" not in line and "warnings.warn" not in line]
    assert is_killed or (out.endswith("interrupted\n") and not complaints)


def test_ctrl_c_cancels_what_an_executor_has_not_begun():
    begun, may_end = [], threading.Event()

    def interrupt(_, share):
        if share:
            raise KeyboardInterrupt

    def point(number):
        begun.append(number)
        return number == 0 or may_end.wait(60)

    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(KeyboardInterrupt):
            parallel.map_points(point, range(100), str, interrupt, executor)
        may_end.set()
    assert begun in ([0], [0, 1])
