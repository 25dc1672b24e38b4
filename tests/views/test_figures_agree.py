"""A figure is the same in every view, and no view says more than is known."""

import io
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simloader
from simloader.advice.assessing.log_fitting import overlay_waits
from simloader.advice.diagnosis.wait_breakdown import WorkersFinishTogether
from simloader.advice.tuning.sweep import glance, kept_changes, vary, worker_curve
from simloader.advice.tuning.worker_count import enough_workers, more_workers
from simloader.api.logged_run import open_log
from simloader.api.parallel import map_points
from simloader.scenario.documents import EXAMPLES
from simloader.scenario.keys import Origin
from simloader.scenario.units import format_bytes, format_speedup
from simloader.views.screens.calibration import describe_measurement
from simloader.views.screens.gain import gain_of
from simloader.views.screens.sweep import sweep_csv
from simloader.views.text import key_figures
from simloader.workspace.controls import spelled_value
from simloader.workspace.example_stories import STORIES

VOLUMES = simloader.example("npy-volumes")


def meter_log(first=1, last=52, every=1, batches=597, batch_s=21.4):
    """Four workers, and a step of 0.55 s."""
    run = simloader.simulate(samples=batches, max_batches=last, num_workers=4, sample_time=batch_s, step_time=0.55)
    waits_s = np.array(run.waits_s)
    means_s = np.cumsum(waits_s) / np.arange(1, last + 1)
    lines = (
        f"Epoch: [1][{row + 1}/{batches}]\tTime {waits_s[row] + 0.55:.3f} ({means_s[row] + 0.55:.3f})\t"
        f"Data {waits_s[row]:.3f} ({means_s[row]:.3f})\n"
        for row in range(first - 1, last, every)
    )
    return open_log(io.BytesIO("".join(lines).encode()), num_workers=4)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_story_saved_after_its_fix_opens(name, tmp_path):
    fixed = vary(simloader.example(name), STORIES[name].fix)
    fixed.save(tmp_path / "scenario.toml")
    assert glance(simloader.load(tmp_path / "scenario.toml"), {}).total_s == glance(fixed, {}).total_s


def test_a_cell_is_its_row_of_the_csv():
    ranges = {"num_workers": [2, 32], "prefetch_factor": [2, 8], "step_time": "1s"}
    table = pd.read_csv(io.BytesIO(sweep_csv(simloader.sweep(VOLUMES, samples=64_000, progress=False, **ranges))))
    assert table.error.notna().tolist() == [False, False, False, True]
    for row in table.to_dict("records"):
        *figures, problem = (cell := glance(VOLUMES, {name: row[name] for name in (*ranges, "samples")}))
        assert (problem is None) == pd.isna(row["error"])
        assert problem or figures == pytest.approx([row[name] for name in cell._fields[:-1]], rel=1e-9)


def test_an_interrupted_sweep_keeps_the_points_that_it_finished():
    def report(text, share):
        if share:
            raise KeyboardInterrupt

    kept = {}
    with pytest.raises(KeyboardInterrupt):
        map_points(abs, [-1, -2], str, report, keep=kept.__setitem__)
    assert kept == {-1: 1}


def test_a_cell_has_no_idle_time_without_an_accelerator():
    assert math.isnan(glance(VOLUMES, {}).accelerator_idle_fraction)


def test_a_preset_clears_only_the_figures_that_it_sets():
    typed = {"storage.total_rate": "80MB/s", "step_time": "1 s", "cores": "2", "batch_size": 4}
    assert kept_changes(typed, ["storage", "batch_size"]) == {"step_time": "1 s", "cores": "2"}
    assert kept_changes(typed, ["machine"]).keys() == typed.keys() - {"cores"}


def test_the_curve_shows_the_gain_that_tune_gives():
    curve, tuning = worker_curve(VOLUMES), simloader.tune(VOLUMES)
    assert curve.knee == tuning.settings["num_workers"]
    assert curve.points[curve.knee].samples_per_s / curve.points[6].samples_per_s == pytest.approx(tuning.speedup)


def test_every_view_asks_for_the_workers_that_end_a_logs_stall():
    run = meter_log()
    fitted = run.fit()
    assert dict(run.sections["What to do"])["What would help"].startswith("39 workers")
    assert more_workers(fitted) == more_workers(fitted.replace(num_workers=20)) == {"num_workers": 39}
    assert simloader.tune(fitted).settings["num_workers"] == 39
    stalls = [key_figures(simloader.simulate(fitted, num_workers=count).summary)["Stalls"] for count in (38, 39)]
    assert stalls == ["every 38 batches (too short to matter)", "none periodic"]


def test_no_more_workers_are_asked_for_than_the_cores_can_run():
    assert enough_workers(simloader.Scenario().replace(samples=600, sample_cpu=1.3, step_time=0.1, cores=5)) == 5


def test_a_period_that_cannot_be_seen_is_not_denied():
    windows = meter_log(last=200, every=10)
    too_short = simloader.simulate(samples=12, num_workers=8, sample_time=5, step_time=0.1)
    for summary in (windows.summary, windows.explained, too_short.summary):
        assert key_figures(summary)["Stalls"] == "cannot be seen" and not summary.stall_period_known


def test_a_scenario_from_a_log_claims_no_measurement():
    fitted = meter_log(batch_s=4).fit()
    assert describe_measurement(fitted, fitted.origin) == {"Fitted to": "the log. Nothing was measured."}


@pytest.mark.parametrize("every", [1, 10])
def test_a_late_excerpt_fills_its_charts(every):
    run = meter_log(first=400, last=500, every=every, batch_s=4)
    overlay = overlay_waits(run.log, run.fit())
    assert (overlay.first[0], overlay.last[-1]) == (400, 499) and np.isfinite(overlay.simulated_s).all()
    assert run.showing.waits["position"][[0, -1]].tolist() == [400, 499]
    assert run.summary.batches == 500


def test_a_stall_is_explained_by_the_epoch_that_has_it():
    run = simloader.simulate(VOLUMES, epochs=2, step_time=1)
    stall, table = run.causes.periodic_stall, run.batches
    assert isinstance(stall, WorkersFinishTogether) and stall.only_in == "first"
    later_waits_s = table.wait_s[(table.epoch == 0) & (table.batch > 0)]
    assert stall.load_s - stall.round_s == pytest.approx(6 * later_waits_s.mean(), rel=0.1)


def test_workers_that_would_hang_are_never_advised():
    scenario = simloader.example("raw-bytes")
    tuning = simloader.tune(scenario)
    assert tuning.settings["num_workers"] > 0 and tuning.settings["multiprocessing_context"] == "spawn"
    assert more_workers(scenario)["start_method"] == "spawn"
    assert simloader.plan(scenario, target=0.8).settings["multiprocessing_context"] == "spawn"
    assert "multiprocessing_context" not in simloader.tune(scenario, max_workers=0).settings
    forked = simloader.simulate(scenario, num_workers=2).summary
    assert forked.findings[0].code == "hang-after-fork" and "would fail" in forked.verdict
    mended = simloader.tune(scenario, num_workers=5)
    assert mended.settings["multiprocessing_context"] == "spawn" and not mended.best.findings


@pytest.mark.parametrize("name", ["npy-volumes", "npz-shards"])
def test_a_caption_counts_the_held_batches_that_the_picture_shows(name):
    scene = simloader.simulate(name).showing.scenes[0]
    told = [int(re.search(r"holds back (\d+)|$", text)[1] or 0) for text in scene.stalls.values()]
    steps = np.searchsorted(scene.queue["time_s"], list(scene.stall_moments_s.values()), "right")
    assert any(told) and told == np.append(0, scene.queue["held"])[steps].tolist()


def test_a_need_above_the_peak_is_explained():
    summary = simloader.simulate(VOLUMES, num_workers=32, prefetch_factor=8, samples=64_000).summary
    assert "slot full" in summary.findings[0].message
    assert f"the peak is {format_bytes(summary.peak_memory_bytes)}" in summary.findings[0].message


def test_a_loss_is_never_worded_as_a_gain():
    assert [format_speedup(ratio, "up to ") for ratio in (0.36, 1, 2)] == [
        "178% slower",
        "no faster",
        "up to 2x as fast",
    ]
    tuning = simloader.tune("every-nth")
    tuning.update(speedup=1.05, steady_speedup=1.05, speedup_range=[0.9, 1.2])
    assert "1.05x as fast (90%: 11% slower to 1.2x)" in gain_of(tuning).text


@pytest.mark.parametrize("settings", [{"num_workers": 1}, {"num_workers": 2, "samples": 1}, {"num_workers": 8}])
def test_no_screen_has_a_wrong_plural_or_a_gain_below_one(settings):
    ones = {"samples": 40, "batch_size": 1, "cores": 1, "sample_cpu": 0.02, "sample_time": 0.1, "step_time": 0.01}
    scenario = simloader.Scenario().replace(**ones | settings)
    answers = (simloader.explain(scenario), simloader.tune(scenario, max_workers=1), simloader.plan(scenario))
    text = " ".join(" ".join(map(repr, answers)).split())
    nouns = "worker|batche|core|sample|epoch|rank|shard|stage"
    assert not re.findall(rf"(?<![\d.,=])1 (?:(?:{nouns})s\b|worker (?:run|are|get)\b)|\b0\.\d+x|faster as", text)


@pytest.mark.parametrize(("device", "label"), [("host", "Training stands still"), ("cuda", "Accelerator idle")])
def test_no_view_names_an_accelerator_that_was_not_seen(cli, device, label):
    typed = simloader.example("every-nth").replace(samples=400)
    typed.but(origin=Origin(device=device, cores=8)).save("s.json")
    commands = (
        ["simulate", "-v"],
        ["explain", "-v"],
        ["tune", "-v"],
        ["sweep", "--over", "num_workers=2,3"],
        ["compare", "s.json"],
    )
    for verb, *rest in commands:
        words = " ".join(cli(verb, "s.json", *rest).out.split())
        assert label.split()[0] in words and ("accelerator" in words.lower()) == (device == "cuda"), words
    assert cli("report", "s.json", "-o", "r.html").status == 0
    page = Path("r.html").read_text()
    assert label in page and ("ccelerator idle" in page) == (device == "cuda")


@pytest.mark.parametrize(("sample_bytes", "state"), [(0, "waiting in the dataset"), ("1MB", "reading")])
def test_the_picture_shows_reading_only_where_a_read_was_seen(sample_bytes, state, tmp_path):
    typed = simloader.Scenario().replace(samples=12, num_workers=1, sample_wait="50ms", sample_bytes=sample_bytes)
    run = simloader.simulate(typed.but(origin=Origin(cores=2)))
    run.report(tmp_path / "run.html")
    assert set(re.findall(r"\(100% ([a-z ]+)\)", (tmp_path / "run.html").read_text())) == {state}
    assert ("storage" in run.explained.wait_causes_s) == (state == "reading")


def test_waiting_without_reads_is_a_delay_in_the_player_the_causes_and_the_box():
    explained = simloader.explain(Path(__file__).parents[1] / "released" / "saved" / "recording-2")
    shown, model = explained.run.showing.trace.batches, explained.run.fit()
    assert shown["read_s"].sum() == 0 and "storage" not in explained.wait_causes_s
    assert shown["delay_s"].sum() == pytest.approx(explained.run.batches.read_s.sum())
    assert explained.wait_causes_s["delay"] > 0
    assert spelled_value(model, "sample_time") == "8.5 ms"
    assert spelled_value(model.replace(sample_time="2ms"), "sample_time") == "2 ms"
