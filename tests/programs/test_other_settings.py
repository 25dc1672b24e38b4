"""Running a real program with other settings in its training loader."""

import sys
from pathlib import Path

import pytest

import simloader
from simloader.api.recorded_run import open_recording, read_loader
from simloader.fit.step import steps_of
from simloader.trace.replay import replay_of


def codes(summary):
    return [finding["code"] for finding in summary["findings"]]


def test_tune_checks_its_gain_against_real_runs(cli, train, told, was_stopped_for_good):
    tuning = cli("tune", "--check", "--budget", 1, "--max-workers", 3, "--json", *train()).json
    check = tuning["check"]
    assert tuning["settings"]["num_workers"] > 1 and was_stopped_for_good() and len(told()) == 1
    assert (check["current"]["kind"], check["best"]["kind"]) == ("measured", "measured")
    assert "settings-replaced" in codes(check["best"]) and "settings-replaced" not in codes(check["current"])
    assert all(check["measured_samples_per_s"]) and check["predicted_speedup"] > 1
    assert check["same_samples"] is True and check["compared_samples"] > 4
    assert [edit["setting"] for edit in tuning["edits"]][:1] == ["num_workers"]


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("--samples 28", 1),
        ("", 2),
        pytest.param("--thread", 1, marks=pytest.mark.slow),
        pytest.param("--accumulate 4 --checks-first", 1, marks=pytest.mark.slow),
        pytest.param("--dispatch", 2, marks=pytest.mark.slow),
    ],
)
def test_a_gain_is_measured_in_one_launch(cli, train, told, was_stopped_for_good, flags, ranks):
    check = cli("tune", "--check", "--budget", 1, "--max-workers", 3, "--json", *train(flags, ranks)).json["check"]
    assert check["error"] is None and check["measured_speedup"] and was_stopped_for_good() and len(told()) == ranks


def test_validate_runs_the_program_at_the_settings_that_it_predicted(cli, train, was_stopped_for_good):
    simloader.Scenario().replace(samples=400, batch_size=4, sample_time=0.004, step_time=0.005).save("s.toml")
    flags = ("--num-workers", 3, "--samples", 120, "--repeats", 1, "--json")
    comparison = cli("validate", "s.toml", *flags, *train("--checks-first")).json
    assert comparison["predicted"]["batches"] == comparison["measured"]["batches"] == 30 and was_stopped_for_good()
    assert any("num_workers=3" in finding["message"] for finding in comparison["measured"]["findings"])


def test_validate_refuses_what_is_the_programs_own(cli, train):
    outcome = cli("validate", "every-nth", "--step-time", "1ms", *train())
    assert outcome.status == 2 and "step_time is the program's own" in outcome.err


def test_record_replaces_settings_and_lets_the_program_end(cli, train):
    summary = cli("record", "-o", "rec", "--num-workers", 3, "--json", *train("--samples 48 --epochs 1")).json
    assert "settings-replaced" in codes(summary) and Path("checkpoint").exists()
    assert list(open_recording("rec").batches.worker) == [0, 1, 2] * 4


@pytest.mark.slow
def test_a_setting_that_cannot_be_replaced_is_named(cli, train):
    summary = cli("record", "--batch-size", 8, "--json", *train("--own-batches --samples 20 --epochs 1")).json
    assert summary["batches"] == 10 and "settings-not-replaced" in codes(summary)


@pytest.mark.slow
def test_a_dataset_that_was_built_for_its_workers_is_named(cli, train):
    summary = cli("record", "--num-workers", 1, "--stop-after", 8, "--json", *train("--stream --workers 2")).json
    assert "fixed-workers" in codes(summary)


THREADED_STEP = """
import torch
torch.set_num_threads(2)
model = torch.nn.Linear(1024, 1024)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for batch in torch.utils.data.DataLoader(torch.zeros(100_000, 1), batch_size=256, num_workers=1):
    model(batch.expand(-1, 1024)).sum().backward()
    optimizer.step()
"""


def test_a_step_that_uses_the_cores_is_timed_beside_workers_and_alone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # How many cores the step really gets here depends on the other tests.
    monkeypatch.setattr("simloader.fit.thresholds.PARALLEL_STEP", 0.0)
    # The program inherits files that libraries opened in earlier tests, and those pass for its dataset's.
    monkeypatch.setattr("simloader.probe.schedule.Schedule._would_spoil", False)
    Path("threaded.py").write_text(THREADED_STEP)
    scenario = simloader.calibrate(command=[sys.executable, "threaded.py"], budget=0.5, keep="kept", progress=False)
    (rank,) = read_loader(Path("kept"), None)[1].ranks
    (beside,), (alone,) = rank.passes_for("compete"), rank.passes_for("step")
    assert beside.loader.num_workers > 1 and alone.loader.num_workers == 0
    seen_s = steps_of([replay_of(alone, [])]).step_s.mean()
    assert scenario.trainer.step_s == pytest.approx(seen_s, rel=0.02)
