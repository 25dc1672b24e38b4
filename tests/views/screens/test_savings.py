from pathlib import Path

import pytest

import simloader
from simloader.api.reporting import tuning_and_savings

STARVED = Path(__file__).parents[2] / "record" / "saved" / "starved"
# Each of four ranks trains for 1 h, and loads for 3 h more.
IDLING = {
    "samples": 1440,
    "batch_size": 1,
    "sample_cpu": "30s",
    "step_time": "10s",
    "ranks": 4,
    "gpu_price": 2.5,
}


def sheet_of(run):
    return tuning_and_savings(run)[1]


def test_hours_and_cost_are_over_all_ranks():
    summary = simloader.simulate(**IDLING).summary
    assert [summary.gpu_hours, summary.idle_gpu_hours, summary.idle_cost] == pytest.approx([16, 12, 30])
    assert simloader.simulate(**IDLING | {"gpu_price": None}).summary.idle_cost is None


def test_savings_are_ranked_and_the_later_ones_come_on_top_of_the_settings():
    sheet = sheet_of(simloader.simulate(**IDLING, cores=8))
    assert "12 of 16 GPU-hours, at a cost of 30." in sheet.loss
    assert sheet.heading == ["Change", "Gain", "Time saved", "GPU-hours", "Cost"]
    # Eight cores take 6 GPU-hours, and no change can bring that below 4.
    assert sheet.rows[0][0].startswith("Loader settings: num_workers=")
    assert [float(cell) for cell in sheet.rows[0][3:]] == pytest.approx([10, 25], rel=0.02)
    assert [float(cell) for cell in sheet.rows[1][3:]] == pytest.approx([2, 5], rel=0.03)
    assert sheet.measured == ["Nothing."]
    assert any("typed in" in fact for fact in sheet.assumed)


def test_a_recording_is_measured_and_its_gains_are_not():
    sheet = sheet_of(simloader.explain(STARVED, gpu_price=3).run)
    assert "in a real run" in sheet.measured[0] and "simulated" in sheet.assumed[0]
    assert sheet.rows and sheet.heading[-1] == "Time saved"
    assert "too short to put a cost on" in sheet.loss


def test_the_report_has_the_savings_above_the_player(cli):
    flags = [word for key, value in IDLING.items() for word in (f"--{key}", value)]
    assert cli("report", "every-nth", *flags, "-o", "page.html").status == 0
    page = Path("page.html").read_text()
    assert page.index("GPU-hours, at a cost of") < page.index("What was assumed") < page.index('class="player')
