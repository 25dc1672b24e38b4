"""What is concluded from made-up looks and figures, which no busy machine can change."""

import pytest

from simloader.api.top import RunningJob
from simloader.probe.watching.activity import loop_states, worker_states
from simloader.probe.watching.proc import Look
from simloader.probe.watching.sampler import Tick, WorkerLook
from simloader.trace.interference import Interference
from simloader.trace.recording import Host
from simloader.trace.rows import VitalsRow
from simloader.trace.watched import Lane, Usage, Waiting, WatchedJob, WatchedRank
from simloader.views.layout.terminal import as_text
from simloader.views.screens.top import LiveJob, live_layout


def watched(workers, shares, waiting, cores=8, batches=100, ranks=1, others=0.0, growth_bytes=0, queued=0.0):
    """Five seconds, in which the workers spent these shares of their time."""
    cpu_s = 5 * workers * (shares.get("computing", 0) - queued)
    usage = Usage(5.0, batches, batches, worker_cpu_s=cpu_s, worker_queued_s=5 * workers * queued)
    lanes = [Lane(2, [max(shares, key=shares.get)] * 9, shares)] * workers
    loop = Lane(1, ["waiting"] * 9, {"waiting": waiting.share})
    every = [
        WatchedRank(n, loop, lanes, waiting, usage, usage, shares, workers, since_batch_s=0.0) for n in range(ranks)
    ]
    sizes = [(moment_s, 10**9 + moment_s * growth_bytes) for moment_s in range(60)]
    memory = [VitalsRow(-1, 1, moment_s, size, size, 0, 0, 0, 0, []) for moment_s, size in sizes]
    interference = Interference(cores, others, ranks * cpu_s / 5)
    return WatchedJob(1, ["python", "train.py"], 5.0, every, Host(cores, 64 * 10**9, None), interference, memory)


@pytest.mark.parametrize(
    ("job", "bottleneck", "workers"),
    [
        (watched(2, {"computing": 1}, Waiting(0.6)), "workers", 5),
        (watched(2, {"computing": 1}, Waiting(0.8), ranks=2), "workers", 4),
        (watched(8, {"computing": 1, "idle": 0}, Waiting(0.6), cores=4, queued=0.5), "cpu", 8),
        (watched(2, {"computing": 1}, Waiting(0.6), others=6.0), "cpu", 2),
        (watched(4, {"reading": 0.9, "computing": 0.1}, Waiting(0.6)), "storage", None),
        (watched(4, {"idle": 0.9, "computing": 0.1}, Waiting(0.7, 0, 0.7, 0.7)), "transfer", 4),
        (watched(4, {"idle": 0.5, "computing": 0.5}, Waiting(0.01)), "trainer", 4),
        # Eight slow workers deliver together, and the watch fell between two stalls.
        (watched(8, {"computing": 1}, Waiting(0.0), batches=7), "unknown", None),
    ],
)
def test_the_bottleneck_and_the_workers(job, bottleneck, workers):
    answer = RunningJob(job, [])
    assert (answer.bottleneck, answer.suggested_num_workers) == (bottleneck, workers)


def test_steady_growth_of_memory_says_when_it_ends():
    answer = RunningJob(watched(1, {"idle": 1}, Waiting(0.0), growth_bytes=10**8), [])
    assert answer.memory_growth_bytes_per_s == pytest.approx(1e8)
    assert [each.code for each in answer.findings] == ["memory-growth"] and "571 s" in answer.findings[0].message


def test_a_large_job_fits_the_terminal():
    job = watched(12, {"idle": 0.5, "computing": 0.5}, Waiting(0.01), ranks=8, cores=96)
    lines = as_text(live_layout([LiveJob(job, RunningJob(job, []))], rows=30)).splitlines()
    assert len(lines) <= 30 and any("rank 7" in line for line in lines) and any(" more" in line for line in lines)


def test_behind_a_pin_thread_only_the_sleeps_that_it_ends_are_waits():
    # For each look: the loop's sleep, the pin thread's turns, and whether a GPU's backward pass runs
    looks = [(1, 1, 0), (1, 1, 0), (2, 1, 0), (2, 1, 0), (3, 2, 1), (3, 2, 1), (4, 3, 0), (5, 3, 0)]
    ticks = [
        Tick(n / 100, Look("lock" if sleep < 5 else "running", sleep), Look("poll", pin), bool(backward), {})
        for n, (sleep, pin, backward) in enumerate(looks)
    ]
    assert loop_states(ticks, loading=set(range(8)), starting=set(), resting=set())[1] == {2: "loading", 3: "loading"}


def test_a_workers_poll_is_idling_only_after_a_batch():
    # For each look: the worker, and its feeder's turns
    looks = [("running", 1, 1), ("poll", 1, 1), ("running", 2, 1), ("poll", 2, 2), ("running", 3, 2)]
    ticks = [
        Tick(n / 100, Look("running", 1), None, False, {9: WorkerLook(Look(wait, turns), sent)})
        for n, (wait, turns, sent) in enumerate(looks)
    ]
    assert worker_states(9, ticks) == ["computing", "reading", "computing", "idle", "computing"]
