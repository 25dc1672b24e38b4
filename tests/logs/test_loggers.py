"""Each logger's figure is read by what it means."""

import numpy as np
import pytest
import writers as w
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import codes, read, rows, share, simulated

RUN = simulated()


@pytest.mark.parametrize(
    ("write", "every", "name"),
    [
        *((w.meter, every, "pytorch/examples meters") for every in (1, 4, 10)),
        *((w.meter_from_zero, every, "pytorch/examples meters") for every in (1, 10)),
        *((w.timm, every, "timm") for every in (1, 50)),
        *((w.metric_logger, every, "MetricLogger") for every in (1, 5, 10, 20)),
        *((w.mmengine, every, "mmengine") for every in (1, 5, 10)),
        (w.mmcv, 50, "mmcv"),
        (w.mmcv_json, 50, "mmcv"),
        (w.detectron2, 20, "detectron2"),
        (w.open_clip, 10, "open_clip"),
        (w.open_clip, 100, "open_clip"),
        (w.lerobot, 50, "LeRobot"),
        (w.yolox, 10, "YOLOX"),
        (w.paddle, 10, "Paddle"),
        (w.espnet, 5, "ESPnet"),
        (w.megatron, 10, "Megatron"),
        (w.megatron_by_rank, 1, "Megatron"),
        (w.dinov2, 10, "DINOv2"),
        (w.slowfast, 1, "PySlowFast"),
        (w.basicsr, 1, "BasicSR"),
        (w.coqui, 25, "Coqui's Trainer"),
        (w.mmengine_json, 1, "mmengine"),
        (w.mmengine_json, 10, "mmengine"),
        (w.home_made, 1, "a line for each step"),
        (w.table, 1, "table of waits"),
    ],
)
def test_the_totals_are_the_simulated_runs(write, every, name):
    run = read(write(RUN, every))
    summary = run.summary
    assert rows(run)["Format"] == name
    assert summary.batches == 400
    assert summary.wait_s == pytest.approx(sum(epoch.wait_s.sum() for epoch in RUN), rel=0.015)
    # mmcv's own sleep is part of the time, and no waiting.
    assert summary.total_s == pytest.approx(sum(epoch.time_s.sum() for epoch in RUN) + 4 * (name == "mmcv"), rel=0.01)
    assert summary.wait_fraction == pytest.approx(share(RUN), abs=0.01)
    assert summary.stall_period == (4 if every == 1 else None)
    assert summary.bottleneck == "unknown"
    assert "cannot tell whether" in summary.verdict and "simloader tune -- python" in rows(run)["To find out"]


@settings(max_examples=120)
@given(
    write=st.sampled_from([w.meter, w.meter_from_zero, w.timm, w.open_clip, w.metric_logger, w.mmengine, w.yolox]),
    every=st.sampled_from([1, 2, 5, 10]),
    seed=st.integers(0, 2**16),
    epochs=st.integers(1, 3),
)
def test_any_waits_add_up(write, every, seed, epochs):
    random = np.random.default_rng(seed)
    run = [w.of_waits(random.exponential(2, 120) * (random.random(120) < 0.3), 0.25)[0] for _ in range(epochs)]
    summary = read(write(run, every)).summary
    assert (summary.batches, len(summary.epoch_s)) == (120 * epochs, epochs)
    # MetricLogger's last window of an epoch overlaps the one before it by a batch.
    slack_s = 0.0005 * summary.batches + (write is w.metric_logger) * sum(
        epoch.wait_s[-20:].sum() / 20 + epoch.wait_s[-20] for epoch in run
    )
    assert summary.wait_s == pytest.approx(sum(epoch.wait_s.sum() for epoch in run), abs=slack_s)


def test_lines_that_all_print_zero_hide_no_waiting():
    text = "".join(line for line in w.meter(simulated(workers=2)).splitlines(True)[9::10])
    assert text.count("Data  0.000") == 40
    run = read(text)
    assert run.summary.wait_fraction == pytest.approx(share(simulated(workers=2)), abs=0.005)
    assert run.summary.stall_period is None and "The period" in rows(run)


def test_a_windows_mean_is_never_a_batchs_wait():
    run = read(w.mmcv(RUN))
    assert run.waits_s is None
    assert len(run.batches) == 400 and run.batches.wait_s.isna().all()
    assert "Wait before each batch" not in repr(run) and "Mean wait" in repr(run)
    assert read(w.meter(RUN)).waits_s == pytest.approx(np.concatenate([epoch.wait_s for epoch in RUN]), abs=5e-4)


@pytest.mark.parametrize(("write", "every"), [(w.metric_logger, 50), (w.metric_logger, 15), (w.mmengine, 50)])
def test_windows_that_leave_gaps_give_an_estimate_and_no_totals(write, every):
    truth = simulated(batches=1000, workers=5, batch_s=3.0)
    run = read(write(truth, every))
    assert run.summary.wait_fraction == pytest.approx(share(truth), abs=0.02)
    assert (run.summary.total_s, run.summary.wait_s, run.summary.batches) == (None, None, 2000)
    assert "partial-log" in codes(run) and "about" in run.summary.verdict


def test_mmengines_window_comes_from_its_configuration_and_not_from_the_models():
    heading = "    window_size=7,\nlog_processor = dict(by_epoch=True, type='LogProcessor', window_size=50)\n"
    run = read(heading + w.mmengine(RUN, 50, window=50))
    assert run.summary.wait_s == pytest.approx(sum(epoch.wait_s.sum() for epoch in RUN), rel=0.001)
    assert "validation" in rows(run)["Left out"]


def test_medians_tell_no_share():
    run = read(w.detectron2_metrics(RUN))
    summary = run.summary
    assert (summary.wait_fraction, summary.wait_s, summary.total_s, summary.stall_period) == (None,) * 4
    assert summary.bottleneck == "unknown" and "median" in summary.verdict and run.waits_s is None


def test_detectron2s_time_follows_the_timestamps_past_midnight_but_not_through_an_evaluation():
    truth = w.of_waits([0.0] * 400 + [0.6] * 400, 0.3)
    for pause_s in (0, 600):
        run = read(w.detectron2(truth, pause_s=pause_s))
        assert run.summary.total_s == pytest.approx(480, abs=2)
        assert run.log.loop.windows[-19:].share == pytest.approx(2 / 3, abs=0.01) and "waits-rise" in codes(run)


@pytest.mark.parametrize(("heading", "every", "skipped"), [("", 200, 0), ("", 200, 7), ("'log_freq': 250,\n", 250, 5)])
def test_lerobots_rounded_steps_are_counted(heading, every, skipped):
    lines = w.lerobot(w.of_waits([0.1] * 6000, 0.3), every).splitlines(True)[skipped:]
    summary = read(heading + "".join(lines)).summary
    assert (summary.batches, summary.wait_fraction) == (6000 - skipped * every, pytest.approx(0.25))


def test_open_clips_counter_gives_the_samples():
    summary = read(w.open_clip(RUN)).summary
    assert summary.samples_per_s == pytest.approx(400 * 256 / summary.total_s)


def test_lightnings_nested_rows_are_not_added_up():
    run = read(w.lightning(RUN))
    assert run.summary.wait_fraction == pytest.approx(share(RUN), abs=0.001)
    assert (run.summary.batches, run.summary.stall_period, run.summary.epoch_s) == (400, None, [None, None])


def test_meters_that_are_reset_elsewhere():
    truth = simulated(batches=101, spread=0.5)
    whole = w.as_one(truth)[0]
    for recent in (lambda end, count: slice(0, end), lambda end, count: slice(end - min(count, 10), end)):
        lines = [
            f"Epoch: [{number}][{count - 1}/101] Time {whole.time_s[end - 1]:.3f} "
            f"({whole.time_s[recent(end, count)].mean():.3f}) Data {whole.wait_s[end - 1]:.3f} "
            f"({whole.wait_s[recent(end, count)].mean():.3f})\n"
            for number in range(2)
            for count in range(1, 102, 10)
            for end in [101 * number + count]
        ]
        assert read("".join(lines)).summary.wait_s == pytest.approx(whole.wait_s.sum(), abs=0.11)


@pytest.mark.parametrize(
    "line",
    [
        "step {step} datatime {wait:.4f} steptime {rest:.4f}",
        "Step: {step}, Data Time: {wait:.4f}s, Batch Time: {time:.4f}s, loss: 0.25",
        "iter={step} data_ms={wait_ms:.1f} compute_ms={rest_ms:.1f} gpu=85%",
        "[{step}/200] wait {wait_ms:.1f} ms | step {rest_ms:.1f} ms",
        "batch {step}: data loading took {wait:.4f} seconds, total {time:.4f} seconds",
        "it {step} data {wait:.4e} time {time:.4e}",
        "step {step} data_time {wait:.4f} step_time {time:.4f}",
        "step {step} data_time {wait:.4f} time {rest:.4f}",
        "data_time: {wait:.4f} forward time: 9.9 time: {time:.4f}",
        "step {step} avg data time 9.9 data time {wait:.4f} time {time:.4f}",
        '{{"step": {step}, "data_time": {wait}, "step_time": {rest}}}',
        "{{'step': {step}, 'train/data_time': {wait}, 'train/batch_time': {time}}}",
        "{clock:%Y-%m-%d %H:%M:%S.%f} INFO step {step} datatime {wait:.4f}",
        "{step}: data_wait {wait:.4f} gpu_time {rest:.4f}",
    ],
)
def test_home_made_lines(line):
    summary = read(w.home_made(RUN[:1], line=line)).summary
    assert (summary.batches, summary.stall_period) == (200, 4)
    assert summary.wait_fraction == pytest.approx(share(RUN[:1]), abs=0.001)


def test_steps_printed_now_and_then_tell_no_share():
    run = read("".join(w.home_made(simulated(workers=2)[:1]).splitlines(True)[9::10]))
    assert (run.summary.wait_fraction, run.summary.bottleneck) == (None, "unknown")
    assert "between the printed steps" in run.summary.verdict


@pytest.mark.parametrize("write", [w.paddleclas, w.basicsr, w.coqui])
def test_a_running_mean_shows_a_stall_that_comes_late(write):
    truth = w.of_waits([0.001] * 541 + [0.5] * 60, 0.1)
    run = read(write(truth, 20))
    assert run.summary.wait_fraction == pytest.approx(share(truth), abs=0.01)
    assert "waits-rise" in codes(run) and "unexplained-time" not in codes(run)


def test_basicsrs_timers_start_afresh_after_201_batches():
    truth = w.of_waits(np.repeat([0.0, 0.4, 0.1, 0.0], 250), 0.2)
    assert read(w.basicsr(truth, 10)).summary.wait_s == pytest.approx(125, abs=1.5)


def test_basicsrs_timestamps_show_the_time_that_its_timers_leave_out():
    run = read(w.basicsr(w.of_waits([0.001] * 50, 0.2) * 12, 100, between_epochs_s=30))
    assert run.summary.bottleneck == "unknown" and "unexplained-time" in codes(run)


def test_a_progress_bars_redrawn_figures_count_once():
    waits_s = [2.0, *[0, 0, 0.5] * 5]
    bar = "\r 10%|█   | {}/16 [00:05<00:40, 2.10it/s, data_time={:.2f}, loss=0.3]"
    text = "".join(bar.format(step, wait_s) + bar.format(step + 1, wait_s) for step, wait_s in enumerate(waits_s))
    assert read(text + "\n").waits_s == waits_s
