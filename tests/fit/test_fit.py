"""Fitting, on readings made up from known costs."""

import numpy as np
import pytest
from pytest import approx

from simloader import simulate
from simloader.fit.scenario import fit_scenario
from simloader.scenario.schema import Loader
from simloader.trace.readings import FetchReading, Host, Pass, Readings, Receipt, StepReading, Turn

SIZE = 4


def make_pass(workers, cost, cache="warm", purpose="load", fetches=12):
    """`cost(worker, number, workers, samples)` gives a fetch's CPU and waiting. Two cores are shared fairly."""
    record = Pass(Loader(num_workers=workers, batch_size=SIZE), purpose, cache)
    for worker in range(workers):
        now_s = 0.0
        for number in range(fetches):
            samples = 1 if purpose == "split" and number % 2 else SIZE
            cpu_s, wait_s = cost(worker, number, workers, samples)
            queued_s = cpu_s * (max(1, workers / 2) - 1) if cpu_s > wait_s else 0.0
            fields = dict.fromkeys(FetchReading._fields, 0) | {
                "sample_wall_s": [],
                "sample_cpu_s": [],
                "files": [],
                "problems": [],
            }
            fields |= {
                "worker": worker,
                "number": number,
                "samples": samples,
                "shape": (2, 100 * samples, 0),
                "digest": "",
            }
            fields |= {
                "start_s": now_s,
                "end_s": (now_s := now_s + cpu_s + wait_s + queued_s),
                "cpu_s": cpu_s,
                "queued_s": queued_s,
            }
            record.fetches.append(FetchReading(**fields | {"read_bytes": 10_000 * samples}))
            record.turns.append(Turn(now_s, now_s, 1e-3, 0, 0, 0))
    record.fetches.sort(key=lambda fetch: fetch.start_s)
    return record


def fit(cost, more=(), **facts):
    passes = [make_pass(workers, cost) for workers in (1, 2, 8, 1)]
    facts = {"is_iterable": False, "samples": 1000} | facts
    return fit_scenario(
        Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), passes=[*passes, *more], **facts)
    )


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


def test_a_hiccup_is_no_refill():
    def stream(usual_s, hiccup_s):
        def cost(_, number, *__):
            return usual_s * (5 if number == 0 else 1) + hiccup_s * (number == 7), 0

        return make_pass(1, cost)

    def shard_samples(*passes):
        host = Host(2, 2**34, None, "")
        readings = Readings("test", host, Loader(batch_size=SIZE), True, samples=1000, passes=list(passes))
        return fit_scenario(readings).data.shard_samples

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
    scenario = fit_scenario(Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), True, passes=passes))
    assert (scenario.data.sharding, scenario.data.shard_samples) == (sharding, shard_samples)
    workers = list(simulate(scenario, num_workers=2).batches.worker)
    assert (workers.count(0), workers.count(1)) == batches


@pytest.mark.parametrize(
    ("cpu_s", "slowness", "sharding"), [(0.01, 1, "stride"), (0.01, 2, "shards"), (1e-5, 1, "shards")]
)
def test_workers_that_discard_are_told_from_a_slow_spell_and_from_noise(cpu_s, slowness, sharding):
    passes = [
        at_pace(make_pass(1, lambda *_: (cpu_s, 0)), 50e-6),
        at_pace(make_pass(2, lambda *_: (2 * cpu_s, 0)), 50e-6 * slowness),
    ]
    readings = Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), True, samples=1000, passes=passes)
    assert fit_scenario(readings).data.sharding == sharding


def test_cheap_discarding_shows_in_the_bytes_that_are_read():
    alone, crowd = make_pass(1, lambda *_: (0.01, 0)), make_pass(8, lambda *_: (0.0135, 0))
    readings = Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), True, 1000, passes=[alone, crowd])
    assert fit_scenario(readings).data.sharding == "shards"
    crowd.fetches = [fetch._replace(read_bytes=8 * fetch.read_bytes) for fetch in crowd.fetches]
    scenario = fit_scenario(readings)
    assert (scenario.data.sharding, scenario.data.discard_share, scenario.machine.crowding) == (
        "stride",
        approx(0.05),
        (),
    )


def test_workers_that_skip_to_their_share():
    data = fit(
        lambda worker, number, workers, _: (0.04 + (number == 0) * worker * 1000 / workers * 0.01, 0), is_iterable=True
    ).data
    assert (data.sharding, data.discard_share) == ("skip", approx(1, rel=0.02))


def test_an_unknown_length_is_said_to_be_unknown():
    assert "--samples" in fit(lambda *_: (0.04, 0), is_iterable=True, samples=None, distinct_samples=99).origin.notes[0]


def test_a_step_on_a_device_and_one_on_the_cpu():
    on_device = StepReading("cuda", 2.1, [0.01] * 3, [0.01] * 3, [0.1] * 3, False, 5e9, 2e10, 8e9)
    trainer = fit(lambda *_: (0.04, 0), step=on_device).trainer
    assert (trainer.step_time.mean, trainer.step_cpu.mean, trainer.first_step_time) == approx((0.1, 0.01, 2))
    assert trainer.sync_every > 1 and trainer.pinned_copy_rate == 2e10
    trainer = fit(lambda *_: (0.04, 0), step=StepReading("cpu", 0.1, [0.1] * 3, [0.2] * 3, [])).trainer
    assert (trainer.step_time.mean, trainer.step_cpu.mean, trainer.step_threads) == approx((0, 0.2, 2))


def at_pace(record, yardstick_s):
    record.fetches = [fetch._replace(yardstick_s=yardstick_s) for fetch in record.fetches]
    return record


def test_a_spell_of_a_faster_machine_is_no_property_of_the_loader():
    def paced(workers, slowness):
        record = at_pace(make_pass(max(workers, 1), lambda *_: (0.04 * slowness, 0)), 50e-6 * slowness)
        record.loader = Loader(num_workers=workers, batch_size=SIZE)
        return record

    passes = [paced(1, 0.7), paced(1, 1.3), paced(1, 0.7), paced(1, 1.3), paced(0, 0.6)]
    facts = {"samples": 1000, "import_cpu_s": 2 * 0.6**0.8, "import_yardstick_s": 30e-6}
    scenario = fit_scenario(
        Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), False, passes=passes, **facts)
    )
    assert scenario.data.inline_cpu_ratio == approx(1, abs=0.02)
    assert scenario.machine.startup["spawn"].boot_cpu == approx(2)
    assert scenario.origin.yardstick_time == 50e-6
    assert "speed changed 1.9-fold" in scenario.origin.notes[0]


def test_workers_that_wake_on_a_slow_core_do_not_make_imports_dearer():
    passes = [at_pace(make_pass(1, lambda *_: (0.0004, 0.04)), 80e-6) for _ in range(2)]
    facts = {"samples": 1000, "import_cpu_s": 2, "import_yardstick_s": 55e-6}
    readings = Readings("test", Host(2, 2**34, None, ""), Loader(batch_size=SIZE), False, passes=passes, **facts)
    assert fit_scenario(readings).machine.startup["spawn"].boot_cpu == approx(2, rel=0.01)


@pytest.mark.parametrize(("shuffle", "swing"), [(True, 1), (False, 1.5)])
def test_a_slow_pass_makes_no_slow_samples_unless_the_data_may_be_sorted(shuffle, swing):
    passes = [make_pass(1, lambda *_, cpu_s=cpu_s: (cpu_s, 0), fetches=200) for cpu_s in (0.04, 0.06, 0.04, 0.06)]
    loader = Loader(batch_size=SIZE, shuffle=shuffle)
    readings = Readings("test", Host(2, 2**34, None, ""), loader, False, samples=1000, passes=passes)
    cost = fit_scenario(readings).data.sample_cpu
    assert (cost.mean, max(cost.values) / min(cost.values)) == approx((0.0125, swing), rel=0.01)


@pytest.mark.parametrize(("gap_s", "receive_s", "busy_s"), [(0.06, 0.03, 0), (0, 0.001, 0.029)])
def test_one_setting_tells_a_dear_hand_over_from_a_busy_sender(gap_s, receive_s, busy_s):
    record = make_pass(1, lambda *_: (0.04, 0))
    record.fetches = [
        fetch._replace(start_s=fetch.start_s + fetch.number * gap_s, end_s=fetch.end_s + fetch.number * gap_s)
        for fetch in record.fetches
    ]
    record.receipts = [Receipt(0, fetch.end_s + 0.005, fetch.end_s + 0.035, 1e-3) for fetch in record.fetches]
    readings = Readings("test", Host(2, 2**34, None, ""), record.loader, False, samples=1000, passes=[record])
    scenario = fit_scenario(readings)
    handover, shape = scenario.machine.handover, scenario.data.shape(SIZE)
    assert (handover.receive.of(*shape), handover.busy.of(*shape)) == approx((receive_s, busy_s), rel=0.02, abs=1e-5)


def test_fresh_memory_has_the_price_that_was_measured():
    assert fit(lambda *_: (0.04, 0), fault_times_s=[8e-10, 1e-9]).machine.fault_time == approx(9e-10)


@pytest.mark.parametrize(("preloads", "boot_cpu_s"), [(False, 2), (True, 0)])
def test_a_fork_server_that_imports_the_script_spares_its_workers(preloads, boot_cpu_s):
    scenario = fit(lambda *_: (0.04, 0), import_cpu_s=2, server_preloads=preloads)
    assert scenario.machine.startup["forkserver"].boot_cpu == approx(boot_cpu_s)


def test_the_range_allows_for_a_garbage_collection_in_every_forked_worker():
    def high_s(objects):
        scenario = fit(lambda *_: (0.04, 0), tracked_objects=objects)
        return simulate(scenario, num_workers=8, samples=64).summary.total_range_s[1]

    # Eight collections of 0.26 s on two cores
    assert high_s(200_000) - high_s(0) == approx(1.04, abs=0.1)
