import subprocess
import sys

import pytest

import simloader
from simloader.scenario.documents import EXAMPLES

KEYS = {"total_s", "total_range_s", "epoch_s", "batches", "samples_per_s", "wait_s", "wait_fraction", "stall_period"}
KEYS |= {"bottleneck", "peak_memory_bytes", "peak_shm_bytes", "findings"}


def test_flags_alone_describe_an_ideal_pipeline(cli):
    flags = ("--samples", 16, "--sample_time=1000ms", "--batch-size", 2, "--step-time", 0.5, "--num_workers", 3)
    summary = cli("simulate", *flags, "--json", "--waits").json
    assert summary.keys() >= KEYS
    assert summary["waits_s"] == [2, 0, 0, 0.5, 0, 0, 0.5, 0]
    assert (summary["total_s"], summary["total_range_s"], summary["peak_memory_bytes"]) == (7, [7, 7], None)


def test_the_command_and_python_agree(cli):
    summary = cli("simulate", "npy-volumes", "--no-in-order", "--storage", "nvme", "--json").json
    assert summary == simloader.simulate(simloader.example("npy-volumes"), in_order=False, storage="nvme").summary


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_answer_fits_one_screen(cli, name):
    lines = cli("simulate", name).out.splitlines()
    assert 3 < len(lines) <= 16 and max(map(len, lines)) <= 100
    assert "Peak memory" not in "".join(lines) and "Bottleneck" in cli("simulate", "-v", name).out


def test_the_strip_shows_every_nth_stall(cli):
    screen = cli("simulate", "every-nth").out
    assert "every 3rd batch" in screen
    assert screen.splitlines()[-3].split() == ["██", "··", "··", "██", "··", "··", "██", "··"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "simloader simulate every-nth"),
        (("every-nt",), "Did you mean 'every-nth'"),
        (("every-nth", "--num-workers", "-1"), "num_workers: '-1' is out of range"),
        (("every-nth", "--num-workers", "1e9"), "0 to 4,096"),
        (("every-nth", "--step-time", "nan"), "'nan' is not a time"),
        (("every-nth", "--sample-bytes", "3 parsecs"), "is not a size"),
        (("every-nth", "--batch-size", "99", "--drop-last"), "leaves no batch"),
        (("every-nth", "--ranks", "16000", "--num-workers", "4000"), "limit of 200,000"),
        (("every-nth", "--wrkers", "2"), "No such option"),
        ((".",), "Cannot read"),
    ],
)
def test_bad_input(cli, arguments, message):
    outcome = cli("simulate", *arguments, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_name_from_a_file_stays_text(cli):
    simloader.example("every-nth").but(name="[bold]x\x1b[2J:smile:").save("odd.json")
    assert "[bold]x\\x1b[2J:smile:" in cli("simulate", "odd.json").out


def test_a_run_that_would_fail_is_an_answer(cli):
    summary = cli("simulate", "npy-volumes", "--shm", "64MB", "--json").json
    assert summary["findings"][0]["code"] == "shm-too-small"
    assert summary["verdict"].startswith("This run would fail")


def test_simulating_imports_nothing_heavy_and_survives_an_ascii_terminal():
    code = "from simloader.cli.main import main; import sys; main(['simulate', 'every-nth']); print(*sys.modules)"
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env={"PYTHONIOENCODING": "ascii"}
    ).stdout
    assert "|| __ __ ||" in out
    assert not {"torch", "streamlit", "pandas", "matplotlib"} & set(out.split())
