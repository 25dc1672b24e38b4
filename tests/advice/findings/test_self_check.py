"""Answers that notice when they cannot be trusted. A saved recording is edited into each case."""

import json
import shutil
from pathlib import Path

import pytest

import simloader
from simloader.probe.machine_watch import throttled_s
from simloader.trace.interference import Interference

STARVED = Path(__file__).parents[2] / "released" / "saved" / "recording-2"


def codes(summary):
    return [finding.code for finding in summary.findings]


def write_recording(folder, *, cpu_s, wait_s=0.0, queued_s=0.0, unseen_s=0.0, machine=None, has_proc=True, workers=2):
    """Workers make 40 batches, side by side, for a step of 1 ms. `machine` has sums for each second."""
    process, fetch_s = folder / "node-1" / "node-2", cpu_s + wait_s + queued_s
    process.mkdir(parents=True)
    shutil.copy(STARVED / "recording.json", folder)
    turns, fetches, asked_s = [], [[] for _ in range(workers)], 100.0
    for batch in range(40):
        number, worker = divmod(batch, workers)
        start_s = 100 + number * (fetch_s + unseen_s)
        fetch = {"start_s": start_s, "end_s": start_s + fetch_s, "cpu_s": cpu_s, "queued_s": queued_s, "samples": 8}
        fetches[worker].append({"row": "fetch", "epoch": 0, "worker": worker, "number": number, **fetch})
        fetches[worker][-1]["read_bytes"] = 10**6
        delivered_s = max(asked_s, start_s + fetch_s + unseen_s)
        turn = {"batch": batch, "task": batch, "worker": worker, "fetch": number, "dispatched_s": 100.0}
        turns.append({"row": "turn", "epoch": 0, **turn, "asked_s": asked_s, "delivered_s": delivered_s})
        asked_s = delivered_s + 0.001
    launch = {"command": "train", "host": "node", "pid": 1, "job": "", "cores": 2, "core_ids": [0, 1]}
    launch |= {"row": "launch", "memory_bytes": 2**34, "shm_bytes": 2**32, "has_proc": has_proc}
    looks = [
        {"row": "machine", "moment_s": 100 + at_s, **{name: at_s * rate for name, rate in (machine or {}).items()}}
        for at_s in ((0, asked_s - 100) if machine else ())
    ]
    loader = {"row": "loader", "number": 0, "dataset": "Rows", "site": "", "is_iterable": False, "samples": 320}
    loader |= {"settings": {"batch_size": 8, "num_workers": workers, "start_method": "fork"}, "dataset_samples": 320}
    loader |= {"rank": 0, "ranks": 1, "host": "node", "pid": 2, "clock_offset_s": 1e9, "cores": [0, 1], "system": ""}
    begin = {"row": "begin", "epoch": 0, "start_s": 100, "launched_s": 100, "launch_cpu_s": 0, "has_new_workers": True}
    end = {"row": "end", "epoch": 0, "left_s": asked_s, "end_s": asked_s, "reason": "exhausted"}
    files = {
        process.parent / "launch.jsonl": [launch, *looks, {"row": "exit", "status": 0}],
        process / "loaders.jsonl": [loader],
        process / "0-loop.jsonl": [begin, *turns, end],
        **{process / f"0-worker{worker}.jsonl": rows for worker, rows in enumerate(fetches)},
    }
    for path, rows in files.items():
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_a_model_that_replays_its_recording_promises_gains(tmp_path):
    recording = write_recording(tmp_path, cpu_s=0.01, wait_s=0.2)
    tuning = simloader.tune(recording)
    assert "poor-fit" not in codes(tuning.current) and tuning.speedup > 2
    assert tuning.given.origin.replayed_s == pytest.approx(20 * 0.21, rel=0.05)


@pytest.mark.parametrize("unseen_s", [0.05, 0.6])
def test_a_model_that_misses_its_recording_says_so_first_and_promises_nothing(tmp_path, cli, unseen_s):
    recording = write_recording(tmp_path / "rec", cpu_s=0.01, wait_s=0.2, unseen_s=unseen_s)
    assert cli("explain", recording, "-o", "fitted.json").status == 0
    tuning, explained = simloader.tune("fitted.json"), simloader.explain("fitted.json")
    for summary in (simloader.explain(recording), explained, tuning.current):
        assert codes(summary)[0] == "poor-fit" and summary.verdict.startswith("The model does not fit")
    assert (tuning.speedup, tuning.remedies, tuning.scenario) == (1, [], tuning.given)
    assert (explained.max_speedup, explained.relief_gains, explained.bottleneck) == (None, {}, "unknown")
    assert explained.total_range_s[1] > 20 * (0.21 + unseen_s)
    assert "as fast" not in cli("tune", recording).out


@pytest.mark.parametrize(
    ("costs", "machine", "words"),
    [
        ({"queued_s": 0.1}, {"busy_s": 2, "own_s": 1}, "Other programs kept 1.0 of 2 cores busy"),
        ({"wait_s": 0.1}, {"busy_s": 1, "own_s": 1, "stolen_s": 1}, "took 50%"),
        ({"wait_s": 0.1}, {"busy_s": 1, "own_s": 1, "throttled_s": 0.9}, "CPU quota"),
    ],
)
def test_a_busy_machine_is_not_blamed_on_storage_or_on_the_cores(tmp_path, costs, machine, words):
    explained = simloader.explain(write_recording(tmp_path, cpu_s=0.1, **costs, machine=machine))
    assert words in next(finding.message for finding in explained.findings if finding.code == "busy-machine")
    assert "The cores are the limit" not in explained.verdict and explained.bottleneck != "storage"
    assert "storage" not in explained.wait_causes_s
    assert "busy-machine" in codes(simloader.simulate(explained.fit()).summary)


def test_a_job_that_fills_its_own_cores_is_limited_by_them(tmp_path):
    explained = simloader.explain(write_recording(tmp_path, cpu_s=0.2, machine={"busy_s": 2, "own_s": 1.95}))
    assert explained.bottleneck == "cpu" and "busy-machine" not in codes(explained)


@pytest.mark.parametrize(
    ("usable_cores", "foreign_cores", "job_cores", "is_crowded"),
    [(2, 0.1, 2, False), (2, 1.0, 2, True), (64, 30, 4, False), (64, 12, 64, False)],
)
def test_other_programs_count_where_they_take_the_jobs_cores(usable_cores, foreign_cores, job_cores, is_crowded):
    assert Interference(usable_cores, foreign_cores, own_cores=1).is_crowded(job_cores) == is_crowded


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job", {"job/cpu.max": "50000 100000", "job/cpu.stat": "nr_periods 90\nnr_throttled 30\n"}),
        ("3:cpu:/job", {"cpu/cpu.cfs_period_us": "100000", "cpu/cpu.stat": "nr_throttled 30\n"}),
    ],
)
def test_throttling_is_read_from_either_kind_of_control_group(tmp_path, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert throttled_s(tmp_path) == 3.0


def test_without_schedstat_queueing_is_not_storage(tmp_path):
    """Eight workers on two cores each take four times their CPU time."""
    explained = simloader.explain(write_recording(tmp_path, cpu_s=0.1, wait_s=0.3, workers=8, has_proc=False))
    assert explained.bottleneck == "cpu" and explained.fit().data.sample_wait.mean == 0


def test_without_schedstat_waiting_that_may_be_queueing_gets_no_storage_advice(tmp_path):
    recording = write_recording(tmp_path, cpu_s=0.1, wait_s=0.3, workers=1, has_proc=False)
    tuning = simloader.tune(recording, max_workers=1)
    assert not {"faster-storage", "read-ahead"} & {remedy.code for remedy in tuning.remedies + tuning.futile}
