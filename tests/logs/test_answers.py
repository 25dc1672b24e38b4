"""What is said about a log, and the scenario that is fitted to it."""

import subprocess
import sys

import numpy as np
import pytest
import writers as w
from writers import codes, read, rows, share, simulated

import simloader
from simloader import InputError

EVERY_NTH = "2.10, 0, 0, 0.47, 0, 0, 0.50, 0"


def test_three_workers_waits_show_that_four_end_the_stall(tmp_path):
    run = read(EVERY_NTH, step_time="500ms", batch_size=2)
    assert rows(run)["Workers"] == "3, assumed from the stall period"
    assert rows(run)["What would help"].startswith("4 workers")
    run.fit().save(tmp_path / "fitted.toml")
    scenario = simloader.load(tmp_path / "fitted.toml")
    assert (scenario.data.samples, scenario.data.sample_time.mean) == (16, pytest.approx(1, rel=0.01))
    assert simloader.simulate(scenario).waits_s == pytest.approx(run.waits_s, abs=0.02)
    assert simloader.simulate(scenario, num_workers=4).waits_s == pytest.approx([2.1] + [0] * 7, abs=0.01)
    assert "not measured" in scenario.origin.notes[0] and "3 workers" in scenario.origin.notes[1]


@pytest.mark.parametrize(("write", "every"), [(w.meter, 1), (w.meter, 10), (w.metric_logger, 10), (w.mmcv, 50)])
@pytest.mark.parametrize("workers", [0, 3])
def test_a_fitted_scenario_predicts_other_worker_counts(write, every, workers):
    scenario = read(write(simulated(workers=workers), every), num_workers=workers).fit()
    for other in (workers, 5, 8):
        truth_s = sum(epoch.time_s.sum() for epoch in simulated(workers=other))
        predicted = simloader.simulate(scenario, num_workers=other)
        # Without workers the simulated start-up, which is a worker's, is not in the log.
        assert predicted.summary.total_s == pytest.approx(truth_s - 10 * (workers == 0 < other), rel=0.04)


def test_uneven_costs_are_fitted_as_uneven():
    scenario = read(w.meter(simulated(batches=600, spread=1.0)), num_workers=4).fit()
    assert scenario.data.sample_time.spread == 1.0
    assert scenario.data.sample_time.mean == pytest.approx(2, rel=0.12)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (EVERY_NTH, {}, "Give the logged run's --step-time"),
        (w.mmcv(simulated()), {}, "Give the logged run's --num-workers"),
        (w.meter(simulated(workers=8)), {"num_workers": 8}, "hardly waited"),
        (w.detectron2_metrics(simulated()), {"num_workers": 4}, "does not tell how long"),
        (w.lightning(simulated()), {"num_workers": 4}, "totals"),
    ],
    ids=range(5),
)
def test_too_little_for_a_scenario(text, flags, message):
    with pytest.raises(InputError, match=message):
        read(text, **flags).fit()


@pytest.mark.parametrize(
    ("heading", "workers"),
    [
        ("Namespace(batch_size=64, workers=6, persistent_workers=1)", "6, named in the log"),
        ("data = dict(samples_per_gpu=2, workers_per_gpu=6)", "6, named in the log"),
        ("DATALOADER:\n  NUM_WORKERS: 6", "6, named in the log"),
        ('{"n_threads": 6}', "6, named in the log"),
        ("python train.py --num-workers 0", "0, named in the log"),
        ("test_dataloader = dict(\n    num_workers=2,\ntrain_dataloader = dict(\n    num_workers=6,", "6, named"),
        ("Consider increasing the value of the `num_workers` argument` to `num_workers=15`", "4, assumed"),
        ("num_workers=2\nnum_workers=4", "4, assumed from the stall period"),
        ("num_workers=2\nnum_workers=3", "the log names 2 and 3"),
    ],
)
def test_where_the_worker_count_comes_from(heading, workers):
    text = f"{heading}\n{w.meter(simulated())}"
    assert rows(read(text))["Workers"].startswith(workers)
    assert rows(read(text, num_workers="4"))["Workers"] == "4, from --num-workers"


def test_start_up_is_kept_apart_from_the_steady_state():
    run = read(w.meter(simulated(workers=8, startup_s=50.0)))
    assert rows(run)["Start-up"].startswith("52 s of waiting for the first batch")
    assert rows(run)["Steady state"].startswith("waiting under 1%")
    assert run.summary.bottleneck == "startup"
    assert rows(run)["Largest possible gain"].startswith(
        f"{1 / (1 - share(simulated(workers=8, startup_s=50.0))):.1f}x"
    )


@pytest.mark.parametrize("step_s", [None, 0.05, 0.5])
def test_jitter_is_no_stall(step_s):
    waits_s = [1.5, *[0.0002, 0.0005, 0.001, 0.0038] * 200]
    summary = read("\n".join(map(str, waits_s)), step_time=step_s).summary
    assert (summary.stall_period, summary.bottleneck, summary.findings) == (None, "trainer", [])


@pytest.mark.parametrize(("write", "every"), [(w.meter, 1), (w.meter, 10), (w.mmcv, 20)])
def test_a_cache_that_warms_after_the_first_epoch(write, every):
    run = read(write(simulated(epochs=1, spread=0.3) + simulated(batch_s=0.5, startup_s=0.0), every))
    assert "After about the 1st epoch" in run.summary.findings[0].message and "waits-fall" in codes(run)


def test_a_buffer_that_drains():
    run = read(w.meter(w.of_waits([30] + [0] * 23 + [4, *[0] * 7] * 8, 0.5)))
    assert run.summary.stall_period == 8 and "waits-rise" in codes(run)
    assert 16 <= int(run.summary.findings[0].message.split()[3].rstrip(",")) <= 25


def test_a_change_within_a_later_epoch_says_where():
    run = read(w.table(w.of_waits([0.01] * 200, 0.1) + w.of_waits([0.01] * 150 + [0.2] * 50, 0.1)))
    (message,) = [each.message for each in run.summary.findings if each.code == "waits-rise"]
    assert message.startswith("After about batch 150 of the 2nd epoch, the mean wait goes from 10 ms to 200 ms")


def test_chance_is_no_change():
    for seed in range(40):
        random = np.random.default_rng(seed)
        waits_s = random.exponential(2, 300) * (random.random(300) < (0.03, 0.3)[seed % 2])
        assert not {"waits-rise", "waits-fall"} & codes(read(w.table(w.of_waits(waits_s, 0.2)))), seed


@pytest.mark.parametrize(("write", "every"), [(w.meter, 5), (w.meter, 10), (w.yolox, 10), (w.metric_logger, 10)])
def test_a_period_longer_than_the_print_interval_is_seen(write, every):
    assert read(write(simulated(batches=400, workers=16, batch_s=9.0), every)).summary.stall_period == 16


@pytest.mark.parametrize("times_s", [[14.0] * 200, ([0.3] * 30 + [14.0] * 20) * 4])
def test_slow_iterations_without_data_time_are_never_called_healthy(times_s):
    run = read(w.yolox([w.Epoch(np.full(200, 0.001), np.array(times_s))]))
    assert run.summary.bottleneck == "unknown" and "slow-steps" in codes(run)
    assert "another rank's may" in run.summary.verdict and "keeps up" not in repr(run)


def test_a_log_is_answered_without_torch(tmp_path):
    (tmp_path / "train.log").write_text(w.meter(simulated()))
    program = (
        "import sys; from simloader.api.logged_run import open_log; run = open_log(sys.argv[1]); run.fit(); repr(run); "
        "print(run.summary.stall_period, 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program, tmp_path / "train.log"], capture_output=True, text=True)
    assert printed.stdout == "4 False\n", printed.stderr


def test_a_step_time_that_replaces_the_logs_own_is_noted():
    scenario = read(w.mmcv(simulated()), num_workers=4, step_time=0.4).fit()
    assert scenario.trainer.step_s == 0.4 and "replaces the log's own, which is 300 ms" in scenario.origin.notes[-1]
