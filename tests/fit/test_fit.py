"""Fitting, on recordings made up from known costs. No clock runs here."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from simloader import explain, simulate
from simloader.scenario.schema import Loader
from simloader.trace import rows
from simloader.trace.row_lines import line_of

SIZE = 4
LOADER = Loader(batch_size=SIZE)


@dataclass
class MadeUp:
    """One pass. Each fetch is delivered as it ends, unless `loop_rows` tells the loop's side."""

    workers: int
    cache: str = "warm"
    purpose: str = "load"
    reached_end: bool = False
    fetches: list = field(default_factory=list)
    loop_rows: list = field(default_factory=list)

    def files(self):
        fetches = sorted(self.fetches, key=lambda fetch: fetch.end_s)
        turns = [
            rows.TurnRow(0, batch, batch, fetch.worker, fetch.number, 0.0, fetch.end_s, fetch.end_s, next_cpu_s=1e-3)
            for batch, fetch in enumerate(fetches)
        ]
        end_s = fetches[-1].end_s if fetches else self.loop_rows[-1].delivered_s
        end = rows.EndRow(0, end_s, end_s, "exhausted" if self.reached_end else "dropped")
        files = {"loop": [rows.BeginRow(0, 0.0, 0.0, 0.0, True), *(self.loop_rows or turns), end]}
        for fetch in fetches:
            files.setdefault(f"worker{fetch.worker}" if self.workers else "loop", []).append(fetch)
        return files


def make_pass(workers, cost, cache="warm", purpose="load", fetches=12):
    """`cost(worker, number, workers, samples)` gives a fetch's CPU and waiting. Two cores are shared fairly."""
    made = MadeUp(workers, cache, purpose)
    for worker in range(workers) if workers else [-1]:
        start_s = 0.0
        for number in range(fetches):
            samples = 1 if purpose == "split" and number % 2 else SIZE
            cpu_s, wait_s = map(float, cost(worker, number, workers, samples))
            queued_s = cpu_s * (max(1, workers / 2) - 1) if cpu_s > wait_s else 0.0
            end_s = start_s + cpu_s + wait_s + queued_s
            row = rows.FetchRow(0, worker, number, samples, start_s, end_s, cpu_s, queued_s, process_cpu_s=cpu_s)
            made.fetches.append(row._replace(read_bytes=10_000 * samples, shape=(2, 100 * samples, 0)))
            start_s = end_s
    return made


def step_pass(host_s, cpu_s, device_s=None):
    """A list of each, one entry for a step."""
    made, asked_s = MadeUp(0, purpose="step"), np.cumsum([0.0, *host_s]).tolist()
    for batch, step_s in enumerate(device_s or []):
        made.loop_rows.append(rows.DeviceRow(0, batch, 0.0, step_s))
    for batch, (now_s, step_cpu_s) in enumerate(zip(asked_s, [rows.NOT_READ, *cpu_s], strict=True)):
        turn = rows.TurnRow(0, batch, batch, -1, batch, now_s, now_s, now_s)
        made.loop_rows.append(turn._replace(step_cpu_s=step_cpu_s, step_queued_s=0.0))
    return made


def fit_passes(passes, is_iterable=False, loader=LOADER, **facts):
    def write(path, listed):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(map(line_of, listed)))

    with tempfile.TemporaryDirectory() as name:
        folder, loaders = Path(name), []
        (folder / "recording.json").write_text(json.dumps({"format": "simloader-recording", "version": 2}))
        for number, made in enumerate(passes):
            settings = loader.but(num_workers=made.workers).model_dump()
            place = {"rank": 0, "ranks": 1, "host": "node", "pid": 1, "clock_offset_s": 1e9, "cores": [0, 1]}
            about = {"dataset": "test", "site": "", "samples": None, "dataset_samples": None, "system": ""}
            loaders.append(
                rows.LoaderRow(number, settings=settings, is_iterable=is_iterable, pass_number=number, **place, **about)
            )
            for lane, listed in made.files().items():
                write(folder / "launch" / "node-1" / f"{number}-{lane}.jsonl", listed)
        write(folder / "launch" / "node-1" / "loaders.jsonl", loaders)
        plans = [rows.PassRow(number, made.purpose, made.cache) for number, made in enumerate(passes)]
        calibration = rows.CalibrationRow("test", loader=loader.model_dump(), **{"samples": 1000} | facts)
        launch = rows.LaunchRow("", "node", 1, "", 2.0, 2**34, None)
        write(folder / "launch" / "launch.jsonl", [launch, *plans, calibration, rows.ExitRow(0)])
        return explain(folder).fit()


def fit(cost, more=(), **facts):
    return fit_passes([*(make_pass(workers, cost) for workers in (1, 2, 8, 1)), *more], **facts)


def test_cpu_crowding_and_a_dearer_first_batch():
    scenario = fit(lambda _, number, workers, __: ((0.04 + 0.02 * (number == 0)) * (1.25 if workers == 8 else 1), 0))
    data = scenario.data
    assert (data.sample_cpu.mean, data.first_batch_cpu, data.sample_wait.mean) == approx((0.01, 0.02, 0))
    assert np.array(scenario.machine.crowding) == approx(np.array([(0.5, 1), (1, 1), (4, 1.25)]))
    assert (data.sample_bytes.mean, data.batch_tensors, data.tensor_bytes) == (10_000, 2, 100)


@pytest.mark.parametrize(
    ("slowdown", "streams", "crowding"),
    [({}, None, 0), ({8: 2}, 4, 0), ({2: 2, 8: 8}, 1, 0), ({2: 2**1.2, 8: 8**1.2}, 1, 0.2)],
)
def test_waiting_that_grows_with_readers_gives_the_ceiling(slowdown, streams, crowding):
    scenario = fit(lambda _, __, workers, ___: (0, 0.1 * slowdown.get(workers, 1)))
    assert scenario.data.sample_wait.mean == approx(0.025)
    assert (scenario.machine.storage.streams, scenario.machine.storage.crowding) == approx(
        (streams, crowding), abs=0.01
    )


def test_noisy_waiting_is_no_ceiling():
    random = np.random.default_rng(0)
    for _ in range(10):
        assert fit(lambda *_: (0, random.lognormal(-3, 0.8))).machine.storage.streams is None


def test_cold_and_warm_are_kept_apart():
    cold = [make_pass(workers, lambda *_: (0.004, 0.3), "cold") for workers in (1, 8)]
    scenario = fit(lambda *_: (0.004, 0.1), cold, found_cache="cold")
    assert (scenario.data.sample_wait.mean, scenario.data.cold_wait.mean) == approx((0.025, 0.05))
    assert (scenario.machine.cache, scenario.origin.caches) == ("cold", ("warm", "cold"))


def test_a_cached_sample_of_data_that_cannot_fit_is_not_passed_off_as_the_whole():
    assert "does not fit" in fit(lambda *_: (0.04, 0), samples=10**9).origin.notes[0]


def test_a_cost_for_each_batch_is_told_from_the_cost_for_each_sample():
    def cost(_, __, ___, samples):
        return 0, 0.05 + 0.01 * samples

    data = fit(cost, [make_pass(1, cost, purpose="split")]).data
    assert (data.batch_wait, data.sample_wait.mean) == approx((0.05, 0.01))


def test_a_streams_refills_keep_their_rhythm():
    data = fit(lambda _, number, *__: (0.004, 0.6 * (number % 3 == 0)), is_iterable=True).data
    assert (data.shard_samples, data.sample_wait.mean, data.first_batch_time) == approx((12, 0.05, 0))
    assert data.sample_wait.values[:13] == approx([0.15] * 4 + [0] * 8 + [0.15])


@pytest.mark.parametrize(("long", "warm_s"), [("cold", 0.6), ("cold", 0.15), ("warm", 0.15)])
def test_a_refill_waits_less_in_a_warm_cache_only_as_far_as_one_was_seen_to(long, warm_s):
    def stream(cache, refill_s):
        def cost(_, number, *__):
            return 0.004, refill_s * (number % 3 == 0)

        return make_pass(1, cost, cache, fetches=12 if cache == long else 2)

    data = fit_passes([stream("cold", 0.6), stream("warm", warm_s)], is_iterable=True, found_cache=long).data
    assert (data.sample_wait.mean, data.cold_wait.mean) == approx((warm_s / 12, (0.6 - warm_s) / 12))


def test_a_hiccup_is_no_refill():
    def stream(usual_s, hiccup_s):
        def cost(_, number, *__):
            return usual_s * (5 if number == 0 else 1) + hiccup_s * (number == 7), 0

        return make_pass(1, cost)

    def shard_samples(*passes):
        return fit_passes(passes, is_iterable=True).data.shard_samples

    assert shard_samples(stream(0.01, 0.2), stream(0.01, 0.2), stream(0.01, 0.2)) == 28
    assert shard_samples(stream(0.01, 0.2), stream(0.01, 0), stream(0.01, 0)) == 1
    assert shard_samples(stream(2e-5, 2e-4)) == 1


@pytest.mark.parametrize(
    ("refill_batches", "batches", "sharding", "shard_samples"),
    [
        (4, (8, 4), "shards", 16),
        (4, (6, 6), "even", 16),
        (None, (8, 4), "shards", 16),
        (None, (12, 0), "shards", 48),
        (None, (6, 6), "shards", 1),
    ],
)
def test_a_stream_is_divided_as_its_workers_were_seen_to(refill_batches, batches, sharding, shard_samples):
    def cost(_, number, *__):
        return 0.004, 0.6 * bool(refill_batches and number % refill_batches == 0)

    passes = [make_pass(workers, cost) for workers in (1, 2, 1)]
    passes[1].fetches = [fetch for fetch in passes[1].fetches if fetch.number < batches[fetch.worker]]
    for record in passes:
        record.reached_end = True
    scenario = fit_passes(passes, is_iterable=True, samples=None)
    assert (scenario.data.sharding, scenario.data.shard_samples) == (sharding, shard_samples)
    workers = list(simulate(scenario, num_workers=2).batches.worker)
    assert (workers.count(0), workers.count(1)) == batches


@pytest.mark.parametrize(
    ("cpu_s", "factor", "sharding"), [(0.01, 2, "stride"), (0.01, 1.3, "shards"), (1e-5, 2, "shards")]
)
def test_workers_that_discard_are_told_from_crowding_and_from_noise(cpu_s, factor, sharding):
    passes = [make_pass(1, lambda *_: (cpu_s, 0)), make_pass(2, lambda *_: (factor * cpu_s, 0))]
    assert fit_passes(passes, is_iterable=True).data.sharding == sharding


def test_a_stream_that_mostly_waits_does_not_discard_because_its_cpu_time_doubles():
    passes = [make_pass(1, lambda *_: (0.001, 0.02)), make_pass(8, lambda *_: (0.0025, 0.02))]
    assert fit_passes(passes, is_iterable=True).data.sharding == "shards"


def test_cheap_discarding_shows_in_the_bytes_that_are_read():
    alone, crowd = make_pass(1, lambda *_: (0.01, 0)), make_pass(8, lambda *_: (0.0135, 0))
    assert fit_passes([alone, crowd], is_iterable=True).data.sharding == "shards"
    crowd.fetches = [fetch._replace(read_bytes=8 * fetch.read_bytes) for fetch in crowd.fetches]
    scenario = fit_passes([alone, crowd], is_iterable=True)
    assert (scenario.data.sharding, scenario.machine.crowding) == ("stride", ())
    assert scenario.data.discard_share == approx(0.05)


def test_workers_that_skip_to_their_share():
    data = fit(
        lambda worker, number, workers, _: (0.04 + (number == 0) * worker * 1000 / workers * 0.01, 0), is_iterable=True
    ).data
    assert (data.sharding, data.discard_share) == ("skip", approx(1, rel=0.02))


def test_an_unknown_length_is_said_to_be_unknown():
    assert "--samples" in fit(lambda *_: (0.04, 0), is_iterable=True, samples=None, distinct_samples=99).origin.notes[0]


def test_a_step_on_a_device():
    step = step_pass([2.0, 0.01, 0.01, 0.01], [0.01] * 4, [2.1, 0.1, 0.1, 0.1])
    trainer = fit(lambda *_: (0.04, 0), [step], device="cuda", copy_rate=5e9, pinned_copy_rate=2e10).trainer
    assert (trainer.step_time.mean, trainer.step_cpu.mean, trainer.first_step_time) == approx((0.1, 0.01, 2))
    assert (trainer.sync_every, trainer.steps_in_flight, trainer.sync_spin) == (0, 4, 0)


def test_the_copy_in_a_timed_step_is_not_counted_twice():
    step = step_pass([0.1] * 8, [0.1] * 8, [0.1] * 8)
    scenario = fit(lambda *_: (0.04, 0), [step], device="cuda", copy_rate=400 / 0.03, pinned_copy_rate=400 / 0.01)
    assert scenario.trainer.step_time.mean == approx(0.07) and not scenario.trainer.non_blocking
    steps_s = [simulate(scenario, pin_memory=each).batches.step_s.median() for each in (False, True)]
    assert steps_s == approx([0.1, 0.08])


def test_a_host_that_spins_in_a_synchronize_does_no_work():
    trainer = fit(lambda *_: (0.04, 0), [step_pass([0.1] * 8, [0.1] * 8, [0.1] * 8)], device="cuda").trainer
    assert (trainer.step_time.mean, trainer.step_cpu.mean, trainer.sync_every, trainer.sync_spin) == approx(
        (0.1, 0, 1, 1)
    )


def test_a_step_on_the_cpu_after_steps_that_warm_up():
    step = step_pass([3.1, 0.6, *[0.1] * 6], [3.1, 0.6, *[0.2] * 6])
    trainer = fit(lambda *_: (0.04, 0), [step], device="cpu").trainer
    assert (trainer.step_time.mean, trainer.step_cpu.mean, trainer.step_threads) == approx((0, 0.2, 2))
    assert trainer.first_step_time == approx(3.5)


def test_loading_without_workers_has_a_price_of_its_own():
    assert fit(lambda *_: (0.04, 0), [make_pass(0, lambda *_: (0.03, 0))]).data.inline_cpu_ratio == approx(0.75)


def test_the_error_of_a_cost_is_that_of_its_passes():
    passes = [make_pass(1, lambda *_, cost_s=cost_s: (cost_s, cost_s)) for cost_s in (0.04, 0.06, 0.04, 0.06)]
    origin = fit_passes(passes).origin
    # Four passes, each 20% off their mean: a standard deviation of 23%, over the root of four
    assert origin.wait_error == approx(0.1155, abs=1e-3)
    # A core's changing speed does not even out, so it adds the whole deviation, less the luck of so many fetches.
    luck = 0.2**2 / sum(len(each.fetches) for each in passes)
    assert origin.cpu_error == approx((0.1155**2 + 0.231**2 - luck) ** 0.5, abs=1e-3)
    assert fit(lambda *_: (0.04, 0)).origin.cpu_error == 0


@pytest.mark.parametrize(("gap_s", "receive_s", "busy_s"), [(0.06, 0.03, 0), (0, 0.001, 0.029)])
def test_one_setting_tells_a_dear_hand_over_from_a_busy_sender(gap_s, receive_s, busy_s):
    made = make_pass(1, lambda *_: (0.04, 0))
    made.fetches = [
        fetch._replace(start_s=fetch.start_s + fetch.number * gap_s, end_s=fetch.end_s + fetch.number * gap_s)
        for fetch in made.fetches
    ]
    made.loop_rows = [
        turn._replace(receipt_start_s=turn.asked_s + 0.005, receipt_end_s=turn.asked_s + 0.035, receipt_cpu_s=1e-3)
        for turn in made.files()["loop"][1:-1]
    ]
    scenario = fit_passes([made])
    handover, shape = scenario.machine.handover, scenario.data.shape(SIZE)
    assert (handover.receive.of(*shape), handover.busy.of(*shape)) == approx((receive_s, busy_s), rel=0.02, abs=1e-5)


def test_fresh_memory_has_the_price_that_was_measured():
    assert fit(lambda *_: (0.04, 0), fresh_gigabyte_s=0.9).machine.fault_time == approx(9e-10)


@pytest.mark.parametrize(("preloads", "boot_cpu_s"), [(False, 2), (True, 0)])
def test_a_fork_server_that_imports_the_script_spares_its_workers(preloads, boot_cpu_s):
    scenario = fit(lambda *_: (0.04, 0), import_cpu_s=2.0, server_preloads=preloads)
    assert scenario.machine.startup["forkserver"].boot_cpu == approx(boot_cpu_s)


def test_the_users_settings_override_what_is_fitted():
    scenario = fit(lambda *_: (0.04, 0), given={"step_time": 0.25, "samples": 77, "ranks": 2})
    assert (scenario.trainer.step_time.mean, scenario.data.samples, scenario.trainer.ranks) == (0.25, 77, 2)
