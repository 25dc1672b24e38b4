"""The diagnosis of a hang or a failure from given evidence, with no process and no clock."""

import pickle

import pytest

from simloader.capture.system.heartbeat import Card
from simloader.hangs.failure_causes import explain_failure
from simloader.hangs.hang_causes import cause_of_hang, explain_hang
from simloader.hangs.hang_report import Frame, Hang, WatchedHang
from simloader.hangs.process_counters import ProcessCounters, is_computing_between
from simloader.hangs.process_state import ProcessState
from simloader.trace.rows import FailureRow

LOCKING = [Frame("data.py", 7, "__getitem__", "with self.guard:")]
IN_POOL = [Frame("/lib/threading.py", 1, "wait", ""), Frame("/lib/concurrent/futures/_base.py", 1, "result", "")]
IN_LOOP = [Frame("/lib/selectors.py", 1, "select", ""), Frame("/lib/asyncio/base_events.py", 1, "run_forever", "")]
IN_TASK = [Frame("/lib/threading.py", 1, "wait", ""), Frame("/lib/concurrent/futures/thread.py", 1, "run", "")]
IDLE_POOL = [Frame("/lib/concurrent/futures/thread.py", 1, "_worker", "")]
SAMPLING = [Frame("/lib/simloader/capture/stages/sampler.py", 1, "_sample", "")]


def worker(number, state, lost_threads=(), held_locks=(), **seen):
    return ProcessState(Card(1, number, 0, False, 0.0, list(lost_threads), list(held_locks), ["/lib"]), state, **seen)


@pytest.mark.parametrize(
    ("processes", "code", "words"),
    [
        (
            [worker(0, "idle"), worker(1, "blocked", held_locks=["guard"], call="lock", frames=LOCKING)],
            "hang-after-fork",
            "worker 1 waits, using no CPU, on the lock `guard`",
        ),
        (
            [worker(number, "blocked", lost_threads=["saver"], call="lock", frames=LOCKING) for number in range(3)],
            "hang-after-fork",
            "workers 0 to 2 wait, using no CPU, on a lock that none of its own threads is working under. "
            "The parent's thread saver",
        ),
        (
            [worker(0, "blocked", lost_threads="abcd", frames=IN_POOL)],
            "hang-after-fork",
            "worker 0 waits, using no CPU, on a thread pool or an event loop. "
            "The parent had 4 threads for such work at the fork (a, b, c, ...)",
        ),
        (
            # Another of its threads is at work, and may yet end the wait.
            [worker(0, "blocked", lost_threads=["pool"], frames=IN_POOL, other_stacks=[LOCKING])],
            "hang",
            "cannot be told",
        ),
        (
            [worker(0, "reading", read_target="a.npz"), worker(1, "idle"), worker(2, "dead")],
            "slow-read",
            "worker 0 is in a slow read of a.npz. "
            "Batches come in order, so that holds up the finished batches of worker 1.",
        ),
        (
            [worker(-1, "reading", read_target="a.npz")],
            "slow-read",
            "the loop is in a slow read of a.npz. Move the data",
        ),
        (
            [worker(-1, "reading", read_target="a.npz")],
            "slow-read",
            "the loop: reading a.npz, and no data arrives",
        ),
        (
            [worker(0, "reading"), worker(1, "computing"), worker(2, "idle")],
            "hang",
            "The loop waits for workers 0, 1. "
            "Batches come in order, so that holds up the finished batches of worker 2.",
        ),
        ([worker(0, "idle"), worker(1, "idle")], "hang", "at pin_memory.\n  workers 0, 1: idle"),
    ],
)
def test_the_cause_follows_from_the_evidence(processes, code, words):
    hang = Hang(60, cause_of_hang(processes), tuple(process.snapshot() for process in processes))
    assert pickle.loads(pickle.dumps(hang)) == hang
    assert hang.code == code and words in hang.sentence


@pytest.mark.parametrize(
    ("seen", "code"),
    [
        ({"other_stacks": [IN_LOOP]}, "hang"),
        ({"other_stacks": [IN_TASK]}, "hang"),
        ({"wakeups": 30}, "hang"),
        ({"call": "sleep"}, "hang"),
        ({"other_stacks": [IDLE_POOL]}, "hang-after-fork"),
        ({"other_stacks": [SAMPLING]}, "hang-after-fork"),
    ],
)
def test_the_fork_is_blamed_only_where_nothing_can_end_the_wait(seen, code):
    assert cause_of_hang([worker(0, "blocked", lost_threads=["io"], frames=IN_POOL, **seen)]).code == code


@pytest.mark.parametrize(
    ("cpu_s", "queued_s", "running_before", "running_after", "is_computing"),
    [
        (0.5, {}, set(), set(), True),
        (0.03, {1: 0.3, 2: 0.4}, set(), set(), True),
        (0.0, {}, {2}, {2}, True),
        (0.01, {}, set(), {2}, True),
        (0.0, {}, set(), {1}, False),
        (0.01, {1: 0.1}, set(), set(), False),
    ],
)
def test_a_worker_that_queues_for_a_core_is_computing(cpu_s, queued_s, running_before, running_after, is_computing):
    before = ProcessCounters(5.0, 0, 0, {1: 0.0, 3: 9.0}, running_before)
    after = ProcessCounters(5.0 + cpu_s, 0, 0, queued_s, running_after)
    assert is_computing_between(before, after, elapsed_s=1.0) == is_computing


def test_a_recorded_hang_names_its_rank(tmp_path):
    hang = explain_hang(tmp_path, loop_pid=1, waited_s=30, workers=4)
    watched = WatchedHang(hang, pid=1, loader=0, rank=3, since_s=0)
    assert watched.code == "hang" and watched.sentence.startswith("Rank 3: No batch came for 30 s. 4 workers of 4 ")


@pytest.mark.parametrize(
    ("exit_code", "oom_kills", "how", "words"),
    [
        (3, 0, " with status 3", "Look for an exit()"),
        (-9, 1, ": it was killed by SIGKILL", "killed a process for lack of memory"),
        (-9, 0, ": it was killed by SIGKILL", "counted no kill"),
        (-9, None, ": it was killed by SIGKILL", "Memory may have run out"),
        (-11, 0, ": it was killed by SIGSEGV", "crash in a C library"),
        (-15, 0, ": it was killed by SIGTERM", "time limit"),
    ],
)
def test_a_death_is_told_by_its_exit_code(exit_code, oom_kills, how, words):
    death = explain_failure(FailureRow("died", 2, str(exit_code), "", "", None, None, None, oom_kills))
    assert death.code == "worker-died" and death.sentence.startswith(f"Worker 2 died{how}.")
    assert words in death.sentence


@pytest.mark.parametrize(
    ("source", "lost", "own", "parents", "words"),
    [
        ("return wrap_df(ldf.collect())", 2, 1, ["polars-0", "python"], "inside polars, using no CPU"),
        ("return wrap_df(ldf.collect())", 2, 0, ["python"], "started native threads"),
        ("return wrap_df(ldf.collect())", 0, 0, [], "cannot be told"),
        ("return wrap_df(ldf.collect())", 2, 1, ["python"], "cannot be told"),
        ("self.guard.acquire()", 2, 0, ["python"], "cannot be told"),
    ],
)
def test_a_native_pool_that_was_lost_in_the_fork(source, lost, own, parents, words):
    frames = [Frame("/lib/site-packages/polars/frame.py", 1, "collect", source)]
    stuck = worker(0, "blocked", call="lock", frames=frames, native_threads=own, parents_threads=parents)
    stuck.card = stuck.card._replace(lost_native_threads=lost)
    assert words in cause_of_hang([stuck]).sentence
