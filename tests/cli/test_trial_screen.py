"""A program on trial: the one screen, its output, and what is kept for the app."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import simloader
from simloader.api.opening import OPEN_AT_START
from simloader.api.user_data import last_measured
from simloader.probe.trial.output import ProgramOutput

TRAIN = """
import sys, time, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 400
    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.zeros(3)
print("chatter\\n" * 300, sys.argv)
optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters(), lr=0.0)
loader = torch.utils.data.DataLoader(Rows(), batch_size=4)
for epoch in range(100):
    for batch in loader:
        optimizer.step()
"""
FAIL = "print('line\\n' * 200 + '\\x1b[31m--api-key hunter2hunter2', flush=True); 1 / 0"


def test_tune_prints_one_screen_and_the_app_opens_on_it(cli, monkeypatch):
    Path("train.py").write_text(TRAIN)
    outcome = cli("tune", "--budget", 0.5, "--", sys.executable, "train.py", "--hf-token", "ARGSECRET")
    lines = (outcome.err + outcome.out).splitlines()
    assert outcome.status == 0 and len(lines) <= 16, lines
    assert "chatter" not in "".join(lines) and os.listdir() == ["train.py"]  # noqa: PTH208
    log = Path(outcome.out.split("Its output: ")[1].strip()).expanduser()
    # Paths, commands and edits are never cut.
    assert not [line for line in lines if len(line) > 100 and log.name not in line and "train.py" not in line]
    assert log.read_text().count("chatter") == 300 and log.is_relative_to(os.environ["XDG_DATA_HOME"])
    assert all(not path.stat().st_mode & 0o077 and "SECRET" not in path.read_text() for path in log.parent.iterdir())
    assert simloader.load(last_measured()).trainer.epochs == 100

    started = []
    monkeypatch.setattr(subprocess, "run", lambda _, env, check: started.append(env) or SimpleNamespace(returncode=0))
    assert cli("app").status == 0 and json.loads(started[0][OPEN_AT_START])["source"] == str(last_measured())
    monkeypatch.chdir("..")
    assert cli("app").status == 0 and OPEN_AT_START not in started[1]


@pytest.mark.parametrize(("flags", "shown"), [((), range(15, 30)), (("-v",), [200])])
def test_the_end_of_a_failed_programs_output_is_shown_once_and_masked(cli, flags, shown):
    outcome = cli("calibrate", *flags, "--", sys.executable, "-c", FAIL)
    assert outcome.status == 1 and outcome.err.count("ZeroDivisionError") == 1 and "hunter2" not in outcome.err
    assert outcome.err.count("line\n") in shown


def test_a_home_that_cannot_be_written_costs_only_the_file(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    outcome = cli("tune", "--", sys.executable, "-c", FAIL)
    assert outcome.status == 1 and "ZeroDivisionError" in outcome.err and "tune.log" not in outcome.err


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_question_is_shown_and_its_answer_reaches_the_program(tmp_path):
    asking = "raise SystemExit('got ' + input('Overwrite the run? '))"
    command = [sys.executable, "-m", "simloader", "tune", "--hang-after", "20", "--", sys.executable, "-c", asking]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as tune:
        assert any(line.startswith("Overwrite the run?") for line in tune.stderr)
        tune.stdin.write("yes\n")
        tune.stdin.flush()
        assert "got yes" in tune.stderr.read()


def test_only_the_end_of_much_output_is_kept_and_a_bar_is_one_line():
    output = ProgramOutput(is_live=False)
    output.add(b"first\n" + b"filler\n" * 200_000)
    output.add(b" 10%\r 50%\r100%\n")
    assert output.text.endswith("filler\n100%\n") and "first" not in output.text and len(output.text) < 600_000
