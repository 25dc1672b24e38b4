"""A calibration is a recording."""

from pathlib import Path

import pytest

import simloader

PIPELINES = Path(__file__).with_name("pipelines.py")
QUICK = ("--dataset", f"{PIPELINES}:loader", "--budget", "1.5")


def test_what_was_kept_fits_to_the_same_scenario_again(cli):
    flags = ("--step", f"{PIPELINES}:step", "--epochs", 3, "--storage", "nfs", "--num-workers", 5)
    calibrated = cli("calibrate", *QUICK, *flags, "--keep", "kept", "-o", "first.json", "--json").json
    explained = cli("explain", "kept", "-o", "again.json", "--json").json
    assert Path("first.json").read_text() == Path("again.json").read_text()
    assert (explained["kind"], explained["total_s"]) == ("simulated", calibrated["total_s"])
    assert cli("simulate", "kept", "--epochs", 2, "--json").json["batches"] * 3 == 2 * calibrated["batches"]

    refused = cli("calibrate", *QUICK, "--keep", "kept")
    assert refused.status == 2 and "--force" in refused.err
    assert cli("calibrate", "--dataset", f"{PIPELINES}:raising", "--keep", "kept", "--force").status == 1
    assert simloader.explain("kept").fit() == simloader.load("first.json")


def test_nothing_is_kept_among_the_data(tmp_path):
    with pytest.raises(simloader.InputError, match="would lie in the data"):
        simloader.calibrate(data=tmp_path, keep=tmp_path / "kept")


def test_a_hang_in_our_own_code_is_a_hang(monkeypatch):
    import time

    monkeypatch.setattr("simloader.capture.meter.fetch_meter.batch_shape", lambda _: time.sleep(600))
    with pytest.raises(simloader.HangError):
        simloader.calibrate(range(100), hang_after=1, progress=False)


def test_a_fault_of_our_own_is_not_called_the_users(monkeypatch):
    monkeypatch.setattr("simloader.capture.meter.fetch_meter.batch_shape", None)
    with pytest.raises(simloader.PipelineError, match="likely its own") as raised:
        simloader.calibrate(range(100), progress=False)
    assert "Your code" not in str(raised.value)
