"""A reading is checked against the timestamps and a replay, and claims no more than the log shows."""

import json

import numpy as np
import pytest
import writers as w
from writers import codes, read, rows, share, simulated

import simloader
from simloader import InputError
from simloader.logs import loops, source

CALM = w.of_waits([0.001] * 200, 0.5)
STAMPED = "{clock:%Y-%m-%d %H:%M:%S} step {step} data_time {wait:.3f} "


def test_stalls_between_the_printed_batches_show_in_the_timestamps():
    write = w.slowfast
    truth = w.of_waits([9.0, 0.0] * 100, 0.5)
    explanation = simloader.explain(read(write(truth * 2)))
    assert (explanation.bottleneck, explanation.wait_fraction, explanation.max_speedup) == ("unknown", None, None)
    assert (
        explanation.findings[0].code == "unexplained-time" and "90% of the time is unexplained" in explanation.verdict
    )
    assert "unexplained-time" not in codes(read(write(CALM * 2)))


@pytest.mark.parametrize(
    "text",
    [
        w.home_made(CALM, line=STAMPED + "step_time 0.100"),
        w.home_made(CALM, line="[{clock:%H:%M:%S}] Epoch: [0][{step}/200] Time 0.100 (0.100) Data 0.001 (0.001)"),
        w.home_made(CALM, line='{{"step": {step}, "data_time": 0.001, "time": 0.1, "timestamp": "{clock}"}}'),
        "timestamp,step,wait_s,step_s\n" + w.home_made(CALM, line="{clock},{step},0.001,0.1"),
        "step,wait_s,step_s,timestamp\n" + "".join(f"{step},0.001,0.1,{1.7e9 + step / 2}\n" for step in range(200)),
    ],
    ids=range(5),
)
def test_no_all_clear_where_most_of_the_time_is_in_no_figure(text):
    run = read(text)
    assert run.summary.bottleneck == "unknown" and "80% of the time is unexplained" in run.summary.verdict
    assert "keeps up" not in repr(run) and "Largest possible gain" not in rows(run)


def test_timestamps_that_agree_leave_the_all_clear():
    for text in (w.home_made(CALM, line=STAMPED + "time {time:.3f}"), w.paddle(CALM * 3), w.megatron(CALM)):
        assert (read(text).summary.bottleneck, read(text).summary.findings) == ("trainer", [])


def test_figures_that_exceed_the_timestamps_are_not_trusted():
    run = read(w.home_made(CALM, line=STAMPED + "step_time {rest_ms:.1f}"))
    assert run.summary.bottleneck == "unknown" and "cannot be trusted" in run.summary.verdict


@pytest.mark.parametrize(("write", "every"), [(w.meter, 1), (w.meter, 10), (w.mmcv, 10), (w.metric_logger, 20)])
@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_a_fitted_scenario_replays_its_log(write, every, spread):
    truth = simulated(spread=spread)
    run = read(write(truth, every), num_workers=4, step_time=9)
    origin = run.fit().origin
    assert origin.observed_s == pytest.approx(sum(epoch.time_s.sum() for epoch in truth), rel=0.01)
    assert origin.replayed_s == pytest.approx(origin.observed_s, rel=0.05) and "poor-fit" not in codes(run)


def test_a_log_that_no_scenario_replays_says_so_first_and_promises_nothing():
    run = read(w.meter(simulated(epochs=1, batch_s=2.0) + simulated(epochs=1, batch_s=8.0)), num_workers=4)
    explanation = simloader.explain(run)
    assert run.fit().origin.is_poor_fit and explanation.findings[0].code == "poor-fit"
    assert explanation.max_speedup is None and not {"Largest possible gain", "What would help"} & set(rows(run))
    assert "no gain is promised" in explanation.verdict.split(".")[0]


@pytest.mark.parametrize("window", [10, 20, 50, 100])
def test_mmengines_window_is_found_from_its_means(window):
    truth = simulated(batches=60, epochs=3, spread=0.1)
    run = read(w.mmengine_json(truth, window=window))
    assert run.waits_s == pytest.approx(np.concatenate([epoch.wait_s for epoch in truth]), abs=1e-6)
    assert (run.summary.stall_period, len(run.summary.epoch_s)) == (4, 3)


def test_a_wrong_window_invents_no_period():
    random = np.random.default_rng(1)
    truth = [w.of_waits([*random.normal(5, 0.2, 7), 1.0], 0.5)[0] for _ in range(9)]
    run = read(w.mmengine_json(truth, window=50))
    assert (run.summary.batches, run.summary.stall_period) == (72, None)
    assert run.summary.wait_fraction == pytest.approx(share(truth)) and rows(run)["Workers"].startswith("not known")


def test_short_epochs_in_mmengines_text_are_more_than_start_up():
    truth = w.of_waits([7.0, 6.0, 6.5, 6.2, 1.0], 0.5) * 12
    run = read(w.mmengine(truth, every=1, window=50))
    assert (run.summary.batches, run.summary.wait_fraction) == (60, pytest.approx(share(truth), abs=1e-3))
    assert "over 48 batches" in rows(run)["Steady state"]
    assert read(w.mmengine(w.of_waits([0.1] * 45, 0.3) * 6, every=100)).summary.batches == 270


def test_one_line_an_epoch_counts_all_its_batches_and_validation_stays_apart():
    run = read(w.mmengine_json(w.of_waits([0.1] * 45, 0.3) * 6, every=45))
    assert (run.summary.batches, run.summary.wait_fraction) == (270, pytest.approx(0.25))
    assert rows(run)["Start-up"] == "no line covers it" and rows(run)["Left out"].startswith("validation, waiting 60%")


def test_a_rare_stall_is_no_worker_count():
    run = read(w.table(w.of_waits([5.0, *[0.0] * 199] * 5, 0.1)))
    assert run.summary.stall_period == 200 and rows(run)["Workers"].startswith("not known")


def test_common_keys_name_no_logger():
    records = [{"iteration": step, "data_time": 0.1, "time": 0.4, "total_loss": 1.5} for step in range(30)]
    run = read("\n".join(map(json.dumps, records)))
    assert (rows(run)["Format"], run.summary.wait_fraction) == ("a line for each step", pytest.approx(0.25))


LAUNCH = w.of_waits([30.0] + [0.0] * 40, 0.2)


@pytest.mark.parametrize(
    ("text", "batches"),
    [
        (w.dinov2(LAUNCH) * 3, 123),
        (w.dinov2(LAUNCH).splitlines(True)[0] * 2 + w.dinov2(LAUNCH), 43),
        (w.dinov2(LAUNCH) * 2 + w.dinov2(LAUNCH, first=30), 123),
        (w.meter(LAUNCH) * 3, 123),
        (w.megatron(LAUNCH, 1) * 3, 123),
        (w.metric_logger(LAUNCH, 10).replace("Epoch: [0]", "Training").replace("/41]", "/9000]") * 3, 123),
    ],
    ids=range(6),
)
def test_launches_are_not_epochs(text, batches):
    run = read(text)
    assert (run.summary.batches, run.summary.wait_s) == (batches, pytest.approx(90, abs=0.1))
    assert run.summary.epoch_s == [pytest.approx(run.summary.total_s)] and "3 launches" in rows(run)["Entries"]
    assert "slow-start" not in codes(run)


def test_equal_passes_without_a_label_are_epochs():
    assert len(read(w.home_made(LAUNCH, line="step {step} data_time {wait} time {time}") * 3).summary.epoch_s) == 3


@pytest.mark.parametrize(
    ("heading", "line", "waits_s"),
    [
        ("", "step {step} data_time {wait:.3f} time {time:.3f}", [0.6, 0, 0]),
        ("step,wait_s,time_s\n", "{step},{wait:.3f},{time:.3f}", [0, 0.6, 0]),
        ("gradient_accumulation_steps=3\n", "step {step} data_time {wait:.3f} time {time:.3f}", [0.2] * 3),
        ("", "12:{minute:02}:{second:02} step {step} data_time {wait:.3f} time {time:.3f}", [0.2] * 3),
    ],
)
def test_lines_that_count_optimizer_steps_are_each_a_batch(heading, line, waits_s, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(loops, "HELD_LINES", 1)
    monkeypatch.setattr(loops, "_LEAST_LINES", 30)
    text = heading + "".join(
        line.format(step=batch // 3, wait=wait_s, time=wait_s + 0.8, minute=batch // 60, second=batch % 60) + "\n"
        for batch, wait_s in enumerate(waits_s * 40)
    )
    run = read(text)
    assert (run.summary.batches, run.summary.wait_s, run.summary.total_s) == pytest.approx((120, 24, 120))
    assert len(run.summary.epoch_s) == 1 and rows(run)["Workers"].startswith("not known")


@pytest.mark.parametrize(
    ("text", "garbled"),
    [
        (w.home_made(simulated()), ["step 7 datatime nan", "step 8 datatime -0.5", "step 9 datatime 1e30"]),
        (w.meter(simulated()), ["Epoch: [0][ 7/200] Time nan (nan) Data nan (nan)"]),
        (w.paddle(simulated()), ["[TRAIN] epoch: 1, iter: 7/9000, batch_cost: 0.5, reader_cost: nan"]),
        (w.table(simulated()), ["0,7,0.5,0.3,0.1,oops", "connection lost"]),
        ("My run 7\n" + w.home_made(simulated(), line="{wait:.3f}"), ["0.4x7"]),
    ],
    ids=range(5),
)
def test_skipped_lines_are_counted(text, garbled):
    lines = text.splitlines()
    run = read("\n".join([*lines[:5], *garbled, *lines[5:], ""]))
    (message,) = [finding.message for finding in run.summary.findings if finding.code == "skipped-lines"]
    assert message.startswith(f"{len(garbled)} line") and message.endswith("See line 6.")
    assert "skipped-lines" not in codes(read(text))


def test_no_more_workers_are_advised_than_an_epoch_has_batches():
    run = read(w.meter(simulated(batches=10, epochs=4, workers=2, batch_s=9.0)), num_workers=2)
    assert rows(run)["What would help"].startswith("10 workers")
    assert simloader.tune(run.fit()).settings["num_workers"] <= 10


@pytest.mark.parametrize("pattern", ["{}\n", "{:.1f}\n", "{}, ", "{1},{0}\n"])
@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("title", ["", "class label\n", "data\n"])
def test_class_labels_are_no_waits(pattern, classes, title):
    labels = np.random.default_rng(0).integers(classes, size=60)
    with pytest.raises(InputError):
        read(title + "".join(map(pattern.format, labels, range(60))))


@pytest.mark.parametrize("text", ["300, 0, 0, 290, 0, 0, 310, 0", "wait_s\n3\n1\n4\n1\n", "waits = [3, 1, 4, 1]"])
def test_whole_numbers_are_waits_if_they_look_it_or_say_so(text):
    assert read(text).summary.wait_s in (900, 9)
