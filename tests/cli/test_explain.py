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
    assert "unless the cores or the storage are full" in cli("explain", "fitted.json", "--json").json["verdict"]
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


def test_a_log_of_means_is_drawn_as_means_and_its_batches_stay_unknown():
    lines = [f"Epoch: [0]  [{step}/100]  eta: 0:01:00  time: 0.5000  data: 0.2000" for step in range(20, 100, 20)]
    run = simloader.explain(io.StringIO("\n".join(lines))).run
    assert run.batches.wait_s.isna().all()
    assert set(run.showing.waits["wait_s"].round(6)) == {0.2} and "means" in run.showing.title


def test_a_recording_is_explained_tuned_and_reported(cli):
    loop = "for _ in DataLoader(range(24), batch_size=2, num_workers=2): time.sleep(0.005)"
    program = f"import time; from torch.utils.data import DataLoader\n{loop}"
    command = [sys.executable, "-m", "simloader", "record", "-o", "run", "--", sys.executable, "-c", program]
    subprocess.run(command, check=True, capture_output=True)
    assert cli("explain", "run", "--json").json["batches"] == 12
    assert "Slowest batches" in cli("explain", "-v", "run", "--loader", 0).out
    assert "num_workers" in cli("tune", "run", "--json").json["settings"]
    assert cli("report", "run", "-o", "run.html").status == 0
    assert "explain -o" in cli("explain", "run", "--num-workers", 5).err
