"""One command opens every kind of file."""

import io
import subprocess
import sys
from pathlib import Path

import simloader

WAITS = "2.10\n0\n0\n0.47\n0\n0\n0.50\n0\n"


def test_a_log_is_explained_fitted_and_tuned(cli):
    Path("waits.txt").write_text(WAITS)
    explained = cli("explain", "waits.txt", "--step-time", 0.5, "-o", "fitted.json", "--json").json
    assert (explained["kind"], explained["stall_period"]) == ("logged", 3)
    assert cli("tune", "fitted.json", "--max-workers", 4, "--json").json["best"]["stall_period"] is None
    assert cli("explain", "fitted.json", "--json").json["kind"] == "simulated"
    assert cli("report", "waits.txt", "-o", "log.html").status == 0


def test_standard_input_needs_no_torch():
    code = "import sys; from simloader.cli.main import main; main(['explain']); print('torch' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], input=WAITS, capture_output=True, text=True).stdout
    assert "every 3" in out and out.endswith("False\n")


def test_python_takes_streams():
    assert simloader.explain(io.StringIO(WAITS)).stall_period == 3
    assert simloader.explain(io.BytesIO(b"[data]\nsamples = 3\nsample_time = 1\n")).total_s == 3


def test_the_input_is_never_overwritten(cli):
    Path("waits.txt").write_text(WAITS)
    assert cli("explain", "waits.txt", "--step-time", 0.5, "-o", "./waits.txt", "--force").status == 2
    assert Path("waits.txt").read_text() == WAITS


def test_a_mistyped_scenario_and_a_plain_folder_get_their_own_messages(cli):
    Path("typed.txt").write_text("[loader]\nnum_wrkers = 2\n")
    assert "Did you mean 'num_workers'" in cli("explain", "typed.txt").err
    assert "calibrate --data" in cli("explain", ".").err


def test_the_report_has_the_advice(cli):
    cli("report", "every-nth", "-o", "report.html")
    page = Path("report.html").read_text()
    assert "Nothing is special about every 3rd batch" in page and "num_workers=4" in page
