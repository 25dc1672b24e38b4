"""The released finding codes, each provoked through a public call where that is quick."""

import io
import shutil
from pathlib import Path

import pytest

import simloader
from simloader.capture.system.heartbeat import Card
from simloader.hangs.hang_causes import cause_of_hang
from simloader.hangs.hang_report import Frame, Hang
from simloader.hangs.process_state import ProcessState

SAVED = Path(__file__).parent / "saved"
SMALL = {"samples": 64, "batch_size": 4, "num_workers": 2, "sample_cpu": "1ms", "step_time": "1ms"}
PREDICTED = {
    "shm-too-small": {"batch_tensors": 1, "tensor_bytes": "1MB", "shm": "1MB"},
    "memory-too-small": {"worker_memory": "1GB", "memory": "1GB"},
    "too-many-open-files": {"sample_tensors": 100, "tensor_bytes": 800, "open_files": 64},
    "duplicate-data": {"kind": "iterable", "sharding": "none"},
    "slow-start": {"kind": "iterable", "sharding": "skip"},
    "thread-oversubscription": {"threads": 8, "cores": 2},
    "idle-workers": {"num_workers": 20},
    "cached": {"sample_bytes": "1kB", "storage": "ssd", "cache": "warm"},
    "extended": {"samples": 10**8},
}


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])


LOGGED = {
    "waits-rise": table("wait_s,step_s", [(0.001 if batch < 100 else 0.5, 0.1) for batch in range(200)]),
    "waits-fall": table("wait_s,step_s", [(0.5 if batch < 100 else 0.001, 0.1) for batch in range(200)]),
    "slow-steps": table("wait_s,step_s", [(0.0001, 0.1 if batch % 4 else 2.0) for batch in range(200)]),
    "slow-rank": table(
        "batch,rank,wait_s,step_s",
        [(batch, rank, 0.4 * rank, 0.5 - 0.4 * rank) for batch in range(50) for rank in (0, 1)],
    ),
    "other-loader": table(
        "batch,phase,wait_s,step_s",
        [(batch, phase, wait_s, 0.1) for phase, wait_s in (("train", 0.001), ("val", 2.0)) for batch in range(50)],
    ),
    # MetricLogger's means cover the last 20 batches of each 100.
    "partial-log": "".join(
        f"Epoch: [0]  [{batch}/1000]  eta: 0:01:00  time: 0.2000  data: 0.1000\n" for batch in range(0, 1000, 100)
    ),
}
CALIBRATED = {"memory-growth": "copying", "cpu-affinity": "pinned_down"}
# A recording holds a hang's code as text, so these start from what the watchdog sees of a worker.
FORKED = Card(1, 0, 0, False, 0.0, [], ["guard"], ["/lib"])
STUCK_WORKERS = {
    "hang-after-fork": ProcessState(FORKED, "blocked", call="lock", frames=[Frame("data.py", 7, "get", "with guard:")]),
    "slow-read": ProcessState(FORKED, "reading", read_target="a.npz"),
}


def codes(summary):
    return [finding.code for finding in summary.findings]


@pytest.mark.parametrize("code", PREDICTED)
def test_a_prediction_gives(code):
    assert code in codes(simloader.simulate(**SMALL | PREDICTED[code]).summary)


@pytest.mark.parametrize(("code", "change"), [("extrapolated", {"storage": "s3"}), ("step-scaled", {"batch_size": 16})])
def test_a_change_to_a_measured_scenario_gives(code, change):
    assert code in codes(simloader.simulate(SAVED / "scenario-1.json", **change).summary)


@pytest.mark.parametrize("code", LOGGED)
def test_a_log_gives(code):
    assert code in codes(simloader.explain(io.BytesIO(LOGGED[code].encode())))


def test_a_note_on_how_it_was_measured_keeps_its_code():
    assert "measurement" in codes(simloader.explain(SAVED / "recording-1-rotated"))


@pytest.mark.parametrize("code", CALIBRATED)
def test_a_kept_calibration_gives(kept, code):
    assert code in codes(simloader.explain(kept(CALIBRATED[code])))


@pytest.mark.parametrize("code", STUCK_WORKERS)
def test_a_stuck_worker_gives(code):
    worker = STUCK_WORKERS[code]
    assert Hang(60, cause_of_hang([worker]), (worker.snapshot(),)).code == code


def test_a_lost_file_gives_its_code(tmp_path):
    copy = shutil.copytree(SAVED / "recording-2", tmp_path / "copy")
    next(copy.rglob("0-worker1.jsonl")).unlink()
    assert "partial-recording" in codes(simloader.explain(copy))
