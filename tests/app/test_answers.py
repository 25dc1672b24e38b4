"""An answer reads the same in the app, the report and a notebook."""

import html
import json
import sys

import numpy as np
import pytest

import simloader
from simloader.api.opening import OPEN_AT_START
from simloader.api.user_data import keep_scenario
from simloader.api.validating import Comparison
from simloader.trace.findings import Note
from simloader.views.layout.blocks import Verdict
from simloader.workspace.validation import Validation

PROGRAM = """
import argparse, time, torch

class Remote:
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.ones(8)

parser = argparse.ArgumentParser()
parser.add_argument("--num-workers", type=int)
args = parser.parse_args()
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(Remote(), batch_size=8, num_workers=args.num_workers):
    model(batch).sum().backward()
    optimizer.step()
    time.sleep(0.03)
"""


def test_a_run_is_drawn_across_its_loaders_with_its_change_marked(live_recording):
    runs = [simloader.explain(live_recording, loader=number).run for number in (0, 1)]
    (chart,) = runs[0].pace_charts
    assert runs[1].pace_charts == [chart]
    ((moment_s, label),), edges_s, speeds = chart.marks, np.array(chart.edges_s), np.array(chart.samples_per_s)
    assert label == "7 workers in place of 1" and chart.rows[0][2:] == ("81.3 → 467", "84% → 10%", "5.7x as fast")
    assert speeds @ np.diff(edges_s) == pytest.approx(16 * sum(run.summary.batches for run in runs))
    is_before = edges_s[1:] <= moment_s
    assert [np.median(speeds[is_before]), np.median(speeds[~is_before])] == pytest.approx([81.3, 467], rel=0.1)


def test_the_report_a_notebook_and_the_app_show_it(live_recording, tmp_path, visit, monkeypatch):
    explained = simloader.explain(live_recording)
    explained.run.report(tmp_path / "run.html")
    for page in ((tmp_path / "run.html").read_text(), explained._repr_html_(), explained.run._repr_html_()):
        assert page.count("81.3 → 467") == page.count('alt="Samples a second over the run"') == 1
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(live_recording)}))
    app = visit()
    assert "467" in app.table[0].value.to_string() and len(app.get("vega_lite_chart")) == 1


@pytest.mark.slow
def test_the_users_command_is_on_watch_on_advice_in_the_report_and_in_a_notebook(tmp_path, visit, monkeypatch):
    (tmp_path / "train.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    tuning = simloader.tune(command=[sys.executable, "train.py", "--num-workers", "0"], budget="4s", progress=False)
    command = f"train.py --num-workers {tuning.settings['num_workers']}"
    assert tuning.has_change and command in tuning._repr_html_()
    simloader.simulate(tuning.given).report("run.html")
    assert command in (tmp_path / "run.html").read_text().partition('class="player"')[0]
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(keep_scenario(tuning.given))}))
    for page in (None, "advice"):
        assert command in visit(page).code[0].value


def test_the_runs_time_and_a_cause_with_its_cure_are_shown_once_everywhere(tmp_path, visit, monkeypatch):
    cause = {"code": "repeated-work", "form": "member", "cpu_share": 0.7, "subject": "Vocabulary()", "file": "a.py"}
    parts = [{"name": "loading", "share": 0.7}, {"name": "saving", "share": 0.3, "file": "a.py", "line": 90}]
    data = {"samples": 400, "sample_cpu": "10ms", "stages": [{"name": "Vocabulary", "cpu_share": 0.9}]}
    origin = {"causes": [cause], "run_time": {"total_s": 9, "parts": parts}}
    scenario = simloader.Scenario.model_validate({"data": data, "origin": origin}).replace(step_time="1ms", cores=1)
    scenario.save(tmp_path / "scenario.json")
    tuning = simloader.tune(scenario, progress=False)
    (cure,) = (each for each in tuning.remedies if each.code == "repeated-work")
    simloader.simulate(scenario).report(tmp_path / "run.html")
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(tmp_path / "scenario.json")}))
    app = visit("advice")
    drawn = [each.value.replace("\\", "").replace("\u2060", "") for each in (*app.markdown, *app.code)]
    report = html.unescape((tmp_path / "run.html").read_text())
    for page in (report, html.unescape(tuning._repr_html_()), " ".join(drawn)):
        assert page.count("saving (a.py:90)") == page.count(cure.snippet.strip()) == 1
    assert report.index(cure.snippet) > report.index("<h2>What to change</h2>")


def test_a_comparison_leads_with_the_whole_run():
    before = simloader.simulate(samples=300, batch_size=30, sample_cpu="5ms", step_time="20ms")
    changes = {"num_workers": 2, "start_method": "spawn", "prefetch_factor": 3, "step_time": "21ms", "cores": 7}
    after = simloader.simulate(before.scenario.replace(startup={"spawn": {"boot_time": 3}}), **changes)
    found = simloader.compare(before, after, tolerance="5%")
    assert found.whole_run_speedup == pytest.approx(after.summary.samples_per_s / before.summary.samples_per_s)
    whole, steady, settings, *_, gate = found.sentences
    assert "slower over the whole run" in whole and "steady speed" in steady and "as fast" in steady
    assert all(f"{name} from" in settings for name in changes)
    assert found.passed and "The whole run is" in gate


def test_a_validation_on_other_data_says_that_first_also_once_it_is_kept(tmp_path):
    run = simloader.simulate("every-nth")
    measured = run.with_notes(Note("These are other files.", code="other-data"))
    comparison = Comparison(run, measured, (measured,))
    for name, text in Validation.of(comparison).files().items():
        (tmp_path / name).write_text(text)
    for layout in (comparison.layout(), Validation.read(tmp_path).layout()):
        assert layout.only(Verdict).blocks == (Verdict("These are other files."),)
    assert "off by" not in repr(comparison) and repr(comparison).count("other files") == 1
