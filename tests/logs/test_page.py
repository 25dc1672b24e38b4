"""The app's page for logs."""

import re
import sys
from pathlib import Path

import pytest
import writers as w
from streamlit.testing.v1 import AppTest

from simloader.advice.assessing.log_fitting import overlay_waits

APP = Path(__file__).parents[2] / "app"


@pytest.fixture
def page(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))  # The app keeps its list there.
    # Streamlit puts its script in the place of the main module, which later tests' spawned processes would import.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    return AppTest.from_file(APP / "main.py", default_timeout=120).run().switch_page("screens/from_a_log.py").run()


def words(page):
    assert not page.exception
    shown = " ".join(element.value for element in (*page.markdown, *page.caption, *page.info, *page.error))
    return re.sub(r"\\(.)", r"\1", shown).replace("\u2060", "")


def test_pasted_waits_show_that_a_fourth_worker_ends_the_stall(page):
    page.button("log_example").click().run()
    assert "Predicted: The accelerator idles" in words(page) and "4 workers, if cores" in words(page)
    assert len(page.get("vega_lite_chart")) == 1
    page.number_input("log_try").set_value(4).run()
    assert "Predicted: The loader keeps up" in words(page)


def test_a_dropped_file_asks_for_what_it_lacks(page):
    page.file_uploader("log_upload 0").set_value(
        ("train.log", w.mmcv(w.simulated()).encode("utf-16"), "text/plain")
    ).run()
    assert "“Workers”" in words(page)
    page.text_input("log_num_workers").set_value("4").run()
    assert "Fitted to a log, not measured" in words(page)


def test_the_fields_can_be_named_after_a_refusal_lists_them(page):
    page.text_area("log_text").set_value(
        w.home_made(w.simulated(), line="step {step} t1={wait:.3f} t2={time:.3f}")
    ).run()
    assert "'t1', 't2'" in words(page)
    page.text_input("log_wait_field").set_value("t1")
    page.text_input("log_time_field").set_value("t2").run()
    assert "stalling at every 4th batch" in words(page)


def test_text_without_timings_gets_a_message(page):
    page.text_area("log_text").set_value("<b>hello</b>").run()
    assert "pasted log: no timings were found" in words(page)


@pytest.mark.parametrize(("write", "every"), [(w.meter, 1), (w.meter, 10), (w.mmcv, 50), (w.metric_logger, 50)])
def test_the_overlay_averages_the_simulation_over_the_logs_windows(write, every):
    run = w.read(write(w.simulated(), every), num_workers=4)
    overlay = overlay_waits(run.log, run.fit())
    truth_s = [
        w.simulated()[0].wait_s[int(first) : int(last) + 1].mean() for first, last in zip(*overlay[:2], strict=True)
    ]
    assert overlay.has_single_batches == (every == 1)
    assert overlay.logged_s == pytest.approx(truth_s, abs=0.02)
    assert overlay.simulated_s == pytest.approx(truth_s, abs=0.05)
