"""A command that is offered can be pasted, and a file of the wrong kind gets the command that it needs."""

import gzip
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import simloader
from simloader.scenario.schema import Origin

WAITS = "wait,step\n" + "".join(f"{0.5 * (batch % 3 == 0) if batch else 2},0.5\n" for batch in range(12))
PIPELINE = """
import time
from torch.utils.data import DataLoader

loader = DataLoader(range(24), batch_size=2, num_workers=1)
if __name__ == "__main__":
    for _ in loader:
        time.sleep(0.005)
"""


def offered(text):
    commands = text.replace("FILE.py:NAME", "train.py:loader").split("Next:\n")[1]
    return [shlex.split(line)[1:] for line in commands.splitlines()]


def save(flags=(), **settings):
    scenario = simloader.example("every-nth").replace(samples=24, sample_time="1ms", step_time="2ms", **settings)
    scenario.but(origin=Origin(flags=flags)).save("mine.json")


def test_a_recordings_commands_run_beside_files_of_the_usual_names(cli):
    for name in ("scenario.json", "report.html"):
        Path(name).write_text("taken")
    Path("train.py").write_text(PIPELINE)
    command = [sys.executable, "-m", "simloader", "record", "-v", "-o", "run", "--", sys.executable, "train.py"]
    verdict = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "Measured: range, 1 worker, batch 2" in verdict
    commands = [*offered(verdict), *offered(cli("tune", "run", "--max-workers", 2).out)]
    assert [(words[0], cli(*words).status) for words in commands] == [("explain", 0), ("report", 0), ("validate", 0)]


def test_tuning_several_nodes_offers_a_check_of_one_rank(cli):
    Path("train.py").write_text(PIPELINE)
    save(ranks=4, nodes=2)
    assert cli(*offered(cli("tune", "mine.json").out)[0], "--repeats", 1).status == 0


def test_a_new_step_time_replaces_the_measured_step_in_the_check(cli):
    save(flags=("--data", "photos", "--model", "cnn", "--device", "cpu"))
    words = offered(cli("tune", "mine.json", "--step-time", "5ms").out)[0]
    assert words[:6] == ["validate", "mine.json", "--data", "photos", "--step-time", "5ms"]


def test_validate_recalls_the_pipeline_and_does_not_run_it(cli):
    save(flags=("--dataset", "train.py:loader"))
    outcome = cli("validate", "mine.json")
    assert outcome.status == 2 and "was measured with: --dataset train.py:loader" in outcome.err


@pytest.mark.parametrize("command", ["simulate", "tune", "validate"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_log_given_for_a_scenario_gets_the_command_that_fits_one(cli, command, pack):
    Path("train.log").write_bytes(pack(WAITS.encode()))
    outcome = cli(command, "train.log")
    assert outcome.status == 2
    assert cli(*shlex.split(outcome.err.split("first: simloader ")[1])).status == 0
    assert simloader.load("scenario.json").loader.num_workers == 3


def test_every_view_of_tuning_says_what_a_log_left_to_assume(cli):
    Path("train.log").write_text(WAITS)
    cli("explain", "train.log", "-o", "fitted.json")
    cli("report", "fitted.json", "-o", "report.html")
    for text in (" ".join(cli("tune", "-v", "fitted.json").out.split()), Path("report.html").read_text()):
        assert "Assumed: batch_size = 1." in text and "This prediction goes beyond what was measured" in text


def test_help_spells_each_switch_in_full(cli):
    text = cli("simulate", "--help").out
    assert "--no-persistent-workers" in text and "…" not in text


def test_without_a_separator_the_programs_flags_stay_its_own(cli):
    Path("echo.py").write_text("import sys; print(sys.argv[1:])")
    outcome = cli("record", "--hang_after", 5, "-o", "run", sys.executable, "echo.py", "--batch_size", 4, "-o", "--")
    assert (outcome.status, outcome.out) == (0, "['--batch_size', '4', '-o', '--']\n")
