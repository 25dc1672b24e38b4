"""Logs that have only a clock, and figures that a log's own clock and counter overrule."""

import datetime
import json

import numpy as np
import pytest
import writers as w
from writers import codes, read, rows

import simloader
from simloader import InputError
from simloader.logs import loops, source


def times(count=240, step_s=0.2, period=0, stall_s=0.0):
    times_s = step_s * np.random.default_rng(0).uniform(0.97, 1.03, count)
    return times_s + stall_s * (np.arange(count) % (period or count + 1) == 0)


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


def rate(per_s):
    return f"{per_s:5.2f}it/s" if per_s >= 1 else f"{1 / per_s:5.2f}s/it"


def bar(times_s, title="Epoch 0: ", smoothing=0.3, total=None, after=lambda count: ""):
    """Drawn at most ten times a second. Without smoothing, the rate is the mean since the start."""
    total = total or len(times_s)
    text, drawn, drawn_s, steps, seconds = f"\r{title}  0%|  | 0/{total} [00:00<?, ?it/s]", 0, 0.0, 0.0, 0.0
    for count, now_s in enumerate(np.cumsum(times_s), 1):
        if now_s - drawn_s >= 0.1 or count == total:
            kept = 1 - smoothing
            steps, seconds = kept * steps + count - drawn, kept * seconds + now_s - drawn_s
            drawn, drawn_s, per_s = count, now_s, count / now_s if count == total else steps / seconds
            text += f"\r{title}{100 * count // total:3}%|█▍| {count}/{total} [{clock(now_s)}<01:00, {rate(per_s)}]"
        text += after(count)
    return text + "\n"


def lightning(times_s):
    return bar(times_s, smoothing=0).replace("s]", "s, v_num=3, val_loss=0.25]")


def rich(times_s):
    ends_s = enumerate(np.cumsum(times_s), 1)
    return "".join(f"Epoch 0/9 ━━╸━ {n}/{len(times_s)} 0:{clock(s)} • 0:00:12 {n / s:.2f}it/s\n" for n, s in ends_s)


def keras(times_s, is_old=False):
    text, total, ends_s = "Epoch 1/5\n", len(times_s), np.cumsum(times_s)
    for count, now_s in enumerate(ends_s, 1):
        mean_s = (now_s - ends_s[0]) / (count - 1) if count > 1 else now_s
        left_s = int(mean_s * (total - count))
        left = clock(left_s).lstrip("0") if left_s > 60 else f"{left_s}s"
        pace = f"{mean_s:.0f}s/step" if mean_s >= 1 else f"{1000 * mean_s:.0f}ms/step"
        text += f"\b\b\r{count:4}/{total} " + (f"[==>...] - ETA: {left}" if is_old else f"━━━━ {left} {pace}")
    return f"{text}\r{total}/{total} {'[======] -' if is_old else '━━━━'} {ends_s[-1]:.0f}s {pace} - loss: 0.5\n"


def stamped(times_s, every=1, line="{clock:%Y-%m-%d %H:%M:%S} INFO step {step} loss 0.25", began_s=0, first=0):
    return "".join(
        line.format(clock=w.BEGAN + datetime.timedelta(seconds=began_s + end_s), step=first + step, ms=1000 * time_s)
        + "\n"
        for step, (time_s, end_s) in enumerate(zip(times_s, np.cumsum(times_s), strict=True))
        if step % every == 0
    )


def nanogpt(times_s, every=1, heading=""):
    return stamped(times_s, every, heading + "iter {step}: loss 2.5000, time {ms:.2f}ms, mfu 31.00%")


def pace(run):
    return run.observed.log.pace


@pytest.mark.parametrize(
    ("write", "step_s", "period", "stall_s"),
    [
        (bar, 0.2, 4, 0.5),
        (bar, 0.02, 16, 0.7),
        (bar, 2.0, 6, 9.0),
        (lambda times_s: bar(times_s, smoothing=0.9), 0.2, 8, 4.0),
        (lambda times_s: bar(times_s, title="").replace("/240 [", "it [").replace("<01:00", ""), 0.2, 8, 4.0),
        (lightning, 0.2, 8, 0.6),
        (rich, 0.3, 8, 5.0),
        (keras, 0.1, 8, 2.0),
        (stamped, 0.3, 8, 6.0),
        (stamped, 0.2, 8, 1.7),
        (lambda times_s: stamped(times_s, 5), 0.3, 30, 20.0),
        (nanogpt, 0.1, 4, 0.3),
        (
            lambda times_s: "".join(f"step {n} elapsed {s:.2f}s\n" for n, s in enumerate(np.cumsum(times_s))),
            0.1,
            4,
            0.3,
        ),
    ],
)
def test_a_clock_gives_the_step_and_the_stalls_with_their_period_and_cost(write, step_s, period, stall_s):
    truth_s = times(step_s=step_s, period=period, stall_s=stall_s)
    run = read(write(truth_s))
    summary = run.explained
    assert (summary.wait_fraction, summary.wait_s, summary.max_speedup, run.waits_s) == (None,) * 4
    assert (summary.stall_period, summary.bottleneck) == (period, "unknown")
    assert pace(run).step_s == pytest.approx(step_s, rel=0.1)
    assert pace(run).stalls.total_wait_s == pytest.approx(stall_s * (240 // period - 1), rel=0.08)
    assert "not proven" in summary.verdict and "stalls" in codes(run)
    with pytest.raises(InputError, match="does not tell how long"):
        run.fit()


@pytest.mark.parametrize("write", [bar, lightning, rich, keras, lambda each: keras(each, True), stamped, nanogpt])
@pytest.mark.parametrize("step_s", [0.04, 0.7])
def test_even_steps_have_no_stalls_and_clear_no_loader(write, step_s):
    run = read(write(times(step_s=step_s)))
    assert (run.summary.stall_period, run.summary.bottleneck, codes(run)) == (None, "unknown", set())
    assert run.summary.total_s == pytest.approx(240 * step_s, abs=1.5)
    assert "cannot be known" in run.summary.verdict and "keeps up" not in repr(run)


@pytest.mark.parametrize("every", [1, 5])
def test_stalls_that_come_by_chance_have_no_period(every):
    for seed in range(8):
        truth_s = times(600) + 8.0 * (np.random.default_rng(seed).random(600) < 0.03)
        assert read(stamped(truth_s, every)).summary.stall_period is None, seed


@pytest.mark.parametrize("heading", ["", "{clock:%Y-%m-%d %H:%M:%S} "])
def test_a_pause_for_evaluation_is_no_stall(heading):
    truth_s = times(200, 0.8)
    truth_s[100] += 50
    lines = nanogpt(truth_s, 10, heading).splitlines(True)
    evaluation = "2024-03-10 00:00:30 " * bool(heading) + "step 100: train loss 2.5, val loss 2.6\nsaving checkpoint\n"
    run = read("".join([*lines[:10], evaluation, *lines[10:]]))
    assert (len(pace(run).stalls), pace(run).pauses.wait_s.tolist()) == (0, [pytest.approx(50, abs=1.1)])
    assert "evaluation or checkpoints" in run.summary.verdict and (run.summary.total_s is None) == (not heading)


def test_validations_bars_are_timed_and_other_bars_left_out():
    others = bar(times(5000, 0.001), "train: Scanning labels: ") + bar(times(3, 40), "Loading checkpoint shards: ")
    whole = "".join(bar(times(50), f"Epoch {n}: ") + bar(times(20, 0.25), "Validating: ") for n in range(3))
    finished = "".join(line + "\n" for line in whole.splitlines() if "100%" in line)
    for text in (others + whole, finished):
        run = read(text)
        assert (run.summary.batches, len(run.summary.epoch_s)) == (150, 3)
        assert "Validation takes 33%" in run.summary.verdict and "slow-validation" in codes(run)
    with pytest.raises(InputError, match="no timings"):
        read(others)


def test_a_bar_of_epochs_around_the_bars_of_batches():
    text = bar([20.0] * 4, "", after=lambda _: "\n" + bar(times(100), ""))
    assert (read(text).summary.batches, len(read(text).summary.epoch_s)) == (400, 4)


@pytest.mark.parametrize(
    "remark", ["[Worker 2]: Load time: 55.5s\n", "Load time: 55.5s\n", "data_time: 55.5\n", "data_time: 0.001\n"]
)
def test_a_timer_that_is_not_the_loops_is_no_wait(remark):
    truth_s = times(period=24, stall_s=20)
    run = read(bar(truth_s, after=lambda count: f"Shards left: {count}\n{remark}" * (count % 24 == 0)))
    assert (run.summary.batches, run.summary.wait_s, run.summary.stall_period) == (240, None, 24)
    assert run.summary.total_s == pytest.approx(truth_s.sum(), abs=1)


@pytest.mark.parametrize("figures", ["loss 0.52 data 0.31 pde 0.21", "loss 0.52 load 0.93", "files left: 75"])
def test_a_figure_that_may_be_anything_is_no_wait(figures):
    with pytest.raises(InputError, match="--wait-field"):
        read("".join(f"step {step} {figures}\n" for step in range(20)))
    assert read(stamped(times(), line="{clock} step {step} " + figures)).summary.wait_s is None


def test_a_word_in_a_report_is_no_title_of_a_column():
    report = "It hangs whenever the data loading starts\n\n" + "[Worker 1]: Shards still left: 12\n" * 9
    with pytest.raises(InputError, match="no timings"):
        read(report)
    assert read(report + bar(times())).summary.batches == 240


def test_a_wait_that_is_longer_than_the_clock_allows_is_none_unless_the_user_names_it():
    text = stamped(times(), line="{clock:%H:%M:%S} step {step} data_time {ms:.1f}")
    run = read(text)
    assert (run.summary.wait_s, run.summary.bottleneck) == (None, "unknown") and "data_time:ms" in repr(run)
    assert "cannot be trusted" in read(text, wait_field="data_time").summary.verdict
    assert read(text, wait_field="data_time:ms").summary.wait_fraction == pytest.approx(1, abs=0.03)


def test_a_bar_beside_the_lines_forbids_an_all_clear():
    line = "\nstep {} data_time 0.001 time 0.200\n".format
    assert read(bar(times(), after=line)).summary.bottleneck == "trainer"
    run = read(bar(times(step_s=1.0), after=line))
    assert run.summary.bottleneck == "unknown" and "unexplained-time" in codes(run)


def test_waits_that_nothing_counts_give_no_all_clear():
    assert read("data_time: 0.001 time: 0.2\n" * 50).summary.bottleneck == "unknown"
    run = read("".join(f"Step {step}\n  data_time: 0.001\n" for step in range(100, 900, 100)))
    assert (run.summary.bottleneck, run.summary.wait_s) == ("unknown", None)


def test_a_second_launch_is_no_stall_and_has_its_own_step():
    run = read(stamped(times(100, 0.5)) + stamped(times(100, 3.0), began_s=9000, first=80))
    assert "2 launches" in rows(run)["Entries"] and "stalls" not in codes(run)
    assert run.summary.total_s == pytest.approx(99 * 3.5, abs=3) and "launch 2" in run.summary.findings[-1].message


def test_a_slower_launch_is_not_blamed_on_another_rank():
    run = read("".join(w.dinov2(w.of_waits([1.0] + [0.0001] * 60, step_s)) for step_s in (0.2, 4.0, 0.2)))
    assert run.summary.bottleneck == "trainer" and "rank's may" not in run.summary.verdict
    assert "4 s in launch 2" in run.summary.findings[-1].message and "slow-steps" not in codes(run)


def test_launches_that_died_at_once_or_have_other_process_numbers_are_no_ranks():
    text = w.meter(w.of_waits([9.0] + [0.0] * 40, 0.2), 10)
    first = text.splitlines(True)[0]
    assert "3 launches" in rows(read(first * 2 + text))["Entries"]
    run = read("".join(text.replace("Epoch", f"(pid={pid}) Epoch") for pid in (71, 95)))
    assert "2 launches" in rows(run)["Entries"] and "Ranks" not in rows(run)


def test_a_long_bar_keeps_its_totals_however_it_is_cut(monkeypatch):
    truth_s = times(1500, period=8, stall_s=3)
    monkeypatch.setattr(source, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(loops, "HELD_LINES", 300)
    monkeypatch.setattr(loops, "MAX_TRACE_BATCHES", 200)
    summary = read(bar(truth_s) + bar(truth_s, "Epoch 1: ")).summary
    assert (summary.batches, summary.stall_period) == (3000, 8)
    assert summary.epoch_s == pytest.approx([truth_s.sum()] * 2, abs=1.5)


@pytest.mark.parametrize("write", [bar, keras, stamped, nanogpt])
def test_a_damaged_clock_gives_sane_figures_or_a_message(write):
    whole, random = write(times(20, period=4, stall_s=3)), np.random.default_rng(0)
    for _ in range(40):
        text = whole[: random.integers(40, len(whole))]
        for start in random.integers(0, len(text), 3):
            text = (
                text[:start] + random.choice(["", "\n", "0", "9" * 30, "/0", "-"]) + text[start + random.integers(4) :]
            )
        try:
            run = read(text)
        except InputError:
            continue
        json.dumps(run.summary, allow_nan=False)
        assert run.summary.batches > 0 and run.summary.wait_s is None and repr(run), text


def test_every_view_of_a_clock_opens(tmp_path):
    run = read(bar(times(40, period=4, stall_s=3)))
    for suffix in ("html", "csv"):
        run.report(tmp_path / f"report.{suffix}")
        assert (tmp_path / f"report.{suffix}").stat().st_size
    assert (
        "leaves 79% of the time unexplained"
        in simloader.explain(read(bar(times(40, 0.2, 4, 3)), step_time=0.2)).verdict
    )
