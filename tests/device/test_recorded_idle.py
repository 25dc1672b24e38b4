"""What is concluded from recordings of a stand-in device. No clock runs here."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import simloader


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    shutil.unpack_archive(Path(__file__).with_name("saved.tar.xz"), folder, filter="data")
    return folder


@pytest.mark.parametrize(
    "name", ["hidden", "partly-hidden", "starved", "far-ahead", "every-step", "every-tenth", "two-ranks"]
)
def test_the_idle_time_is_the_devices_and_its_causes_add_up(saved, name):
    truth, explanation = json.loads((saved / f"{name}.json").read_text()), simloader.explain(saved / name)
    assert explanation.accelerator_idle_s == approx(truth["idle_s"], rel=0.05, abs=0.02 * truth["total_s"])
    assert explanation.accelerator_idle_fraction == approx(explanation.accelerator_idle_s / explanation.total_s)
    assert sum(explanation.wait_causes_s.values()) == approx(explanation.accelerator_idle_s)
    assert "The accelerator idles" in explanation.verdict and not truth["refusals"]


def test_loading_that_the_device_hides_leaves_nothing_to_gain(saved):
    explanation, tuning = simloader.explain(saved / "hidden"), simloader.tune(saved / "hidden")
    assert explanation.wait_fraction > 0.7 and explanation.bottleneck == "trainer"
    assert explanation.max_speedup < 1.03 and (tuning.speedup, tuning.remedies) == (1, [])


def test_a_partly_hidden_wait_gains_only_the_idle_time(saved):
    explanation, tuning = simloader.explain(saved / "partly-hidden"), simloader.tune(saved / "partly-hidden")
    assert explanation.wait_fraction > 0.8 and explanation.bottleneck == "workers"
    assert tuning.speedup == approx(0.07 / 0.05, rel=0.05)


@pytest.mark.parametrize(
    ("name", "sync_every", "steps_in_flight", "launch_s"),
    [
        ("hidden", 0, 1, 0.008),
        ("starved", 0, 1, 0.008),
        ("far-ahead", 0, 4, 0.008),
        ("every-step", 1, None, 0),
        ("every-tenth", 10, 1, 0.008),
    ],
)
def test_the_step_is_the_devices_and_the_host_runs_ahead_as_seen(saved, name, sync_every, steps_in_flight, launch_s):
    trainer = simloader.explain(saved / name).fit().trainer
    assert (trainer.sync_every, trainer.steps_in_flight) == (sync_every, steps_in_flight)
    assert trainer.step_time.mean == approx(0.05, rel=0.03)
    assert trainer.launch_time + trainer.step_cpu.mean == approx(launch_s, abs=0.003)


def test_waiting_for_another_ranks_data_is_idle_time(saved):
    explanation = simloader.explain(saved / "two-ranks")
    assert explanation.wait_fraction < 0.1 and explanation.accelerator_idle_fraction > 0.4
    assert next(iter(explanation.wait_causes_s)) == "other_ranks" and explanation.verdict.startswith("Rank 1")
    assert explanation.fit().trainer.step_time.mean == approx(0.05, rel=0.05)


def test_a_recording_does_not_price_pinning(saved):
    scenario = simloader.explain(saved / "partly-hidden").fit()
    for is_pinned in (True, False):
        tuning = simloader.tune(scenario, pin_memory=is_pinned)
        assert tuning.settings["pin_memory"] == is_pinned
        assert any("pinning" in finding.message for finding in tuning.best.findings) == is_pinned


def test_a_device_that_was_not_timed_makes_every_gain_an_upper_bound(saved, tmp_path, cli):
    copy = shutil.copytree(saved / "partly-hidden", tmp_path / "mps")
    (loop,) = copy.rglob("0-loop.jsonl")
    lines = [line for line in loop.read_text().splitlines(keepends=True) if '"row":"device"' not in line]
    loop.write_text("".join(lines).replace('"uses_cuda":true,"device":"cuda"', '"uses_cuda":false,"device":"mps"'))
    assert simloader.explain(copy).accelerator_idle_s is None
    for command in (("explain",), ("tune",), ("simulate",), ("sweep", "--over", "num_workers=1,2")):
        words = " ".join(cli(command[0], copy, *command[1:] or ["-v"]).out.split())
        assert "MPS device" in words and "upper bounds" in words
        assert "at most" in words or command[0] in ("simulate", "sweep")
