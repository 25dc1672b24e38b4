"""`calibrate -- COMMAND` on a real program."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import simloader

QUICK = ("--budget", 1, "-o", "s.json", "--json")


def test_a_program_is_measured_at_its_training_loader_and_stopped_for_good(cli, train, was_stopped_for_good):
    outcome = cli("calibrate", *QUICK, "--keep", "kept", *train("--checks-first --daemon --accumulate 4"))
    assert outcome.json["batches"] == 100 and "This really runs" in outcome.err
    assert was_stopped_for_good()
    scenario = simloader.load("s.json")
    assert (scenario.name, scenario.loader.batch_size, scenario.trainer.accumulate) == ("Rows", 4, 4)
    assert scenario.trainer.step_s > 0 and max(scenario.origin.workers) > 1
    file, _, line = scenario.origin.built_at.rpartition(":")
    assert "# the training loader" in Path(file).read_text().splitlines()[int(line) - 1]
    assert simloader.explain("kept").fit() == scenario


@pytest.mark.slow
def test_a_loader_behind_a_prefetch_thread(cli, train, was_stopped_for_good):
    assert cli("calibrate", *QUICK, *train("--thread --epochs 2")).status == 0 and was_stopped_for_good()
    scenario = simloader.load("s.json")
    assert scenario.trainer.thread_buffer == 4 and max(scenario.origin.workers) > 1


def test_a_short_program_is_stopped_before_its_last_step(cli, train, was_stopped_for_good):
    assert cli("calibrate", *QUICK, *train("--samples 48 --epochs 1")).json["batches"] == 12
    assert was_stopped_for_good()


def test_the_user_may_name_another_loader(cli, train):
    assert cli("calibrate", *QUICK, "--loader", 0, *train("--checks-first")).status == 0
    assert simloader.load("s.json").name == "Held"


def test_ranks_probe_together(cli, train, told, was_stopped_for_good):
    assert cli("calibrate", *QUICK, *train(ranks=2)).json["batches"] == 50 and was_stopped_for_good()
    scenario = simloader.load("s.json")
    assert (scenario.trainer.ranks, scenario.data.samples, len(told())) == (2, 400, 2)
    assert all(workers % 2 == 0 for workers in scenario.origin.workers)


@pytest.mark.slow
def test_dispatched_batches_are_one_loader_for_all_ranks(cli, train, was_stopped_for_good):
    summary = cli("calibrate", *QUICK, *train("--dispatch", ranks=2)).json
    assert any("feeds all 2 ranks" in finding["message"] for finding in summary["findings"])
    scenario = simloader.load("s.json")
    assert (scenario.trainer.ranks, scenario.data.samples) == (1, 400) and was_stopped_for_good()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_simloader_ends_the_program_too(tmp_path, monkeypatch, train, told, was_stopped_for_good, number):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "simloader", "calibrate", *map(str, train("--daemon"))]
    deadline_s = time.monotonic() + 120
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len(told()) < 2:
            assert time.monotonic() < deadline_s
            time.sleep(0.05)
        process.send_signal(number)
    while not was_stopped_for_good():
        assert time.monotonic() < deadline_s and "checkpoint" not in told()
        time.sleep(0.05)


def test_a_dataset_that_fails_is_named(cli, train):
    outcome = cli("calibrate", *QUICK, *train("--broken 9"))
    assert outcome.status == 1 and "dataset-error" in outcome.out
    assert "sample 9" in outcome.err and "no such row" in outcome.err and not Path("s.json").exists()


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ("raise SystemExit(5)", 1, "status 5"),
        ("import time; time.sleep(600)", 3, "hang"),
        ("print('done')", 2, "never imported torch"),
        ("import torch", 2, "iterated no torch DataLoader"),
    ],
)
def test_a_program_that_cannot_be_measured_is_told_why(cli, code, status, words):
    outcome = cli("calibrate", "--hang-after", 2, "--", sys.executable, "-c", code)
    assert outcome.status == status and words in outcome.err, outcome.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("flags", [("--data", "."), ("--model", "mlp"), ("--dataset", "a.py:b")])
def test_a_program_brings_its_own_data_and_step(cli, train, flags):
    outcome = cli("calibrate", "-o", "../s.json", *flags, *train())
    assert outcome.status == 2 and f"{flags[0]} cannot go with it" in outcome.err and not list(Path().iterdir())
