"""Problems that PyTorch users reported, each with its right answer. What a report leaves open is assumed."""

import pytest
from pytest import approx

from simloader import Scenario, explain, simulate, tune


def pipeline(**settings):
    return Scenario().replace(**settings)


def codes(records):
    return [record.code for record in records]


def test_every_nth_needs_a_fourth_worker_and_nothing_else():
    tuning = tune("every-nth")
    assert tuning.settings == {"num_workers": 4, "prefetch_factor": 2, "persistent_workers": False, "pin_memory": False}
    assert (tuning.speedup, tuning.remedies) == (approx(7 / 6), [])
    assert "The 3 workers each take 2 s" in " ".join(repr(explain("every-nth")).split())


def test_a_grid_search_gains_little_where_moving_the_data_gains_fivefold():
    slow_share = {"name": "shared disk", "latency": "5ms", "stream_rate": "60MB/s", "total_rate": "200MB/s"}
    scenario = pipeline(
        samples=40_000, batch_size=64, num_workers=8, sample_bytes="2MB", sample_cpu="20ms", step_time=0.125,
        cores=20, storage=slow_share,
    )  # fmt: skip
    tuning = tune(scenario, max_workers=20)
    assert tuning.speedup < 1.11
    assert (tuning.remedies[0].code, tuning.remedies[0].speedup) == ("faster-storage", approx(5, rel=0.1))
    assert tuning.remedies[0].num_workers <= 20


def test_npz_shards_get_a_figure_for_storage_mapping_and_a_cache():
    tuning = tune("npz-shards")
    assert tuning.remedies[0].code == "faster-storage" and tuning.settings["num_workers"] <= 4
    assert {"smaller-shards", "cache"} <= set(codes(tuning.remedies + tuning.futile))


def test_zarr_skip_is_told_to_seek():
    assert tune("zarr-skip").remedies[0].code == "seek"


def test_imagenet_on_a_hard_disk_cannot_be_helped_by_workers():
    scenario = pipeline(
        samples=1_281_167, batch_size=256, num_workers=4, sample_bytes="110kB", sample_cpu="8ms", step_time=0.4,
        cores=12, memory="32GB", storage="hdd", shuffle=True,
    )  # fmt: skip
    four, ten = simulate(scenario).summary, simulate(scenario, num_workers=10).summary
    assert (four.bottleneck, ten.bottleneck, ten.total_s) == ("storage", "storage", approx(four.total_s, rel=0.01))
    assert tune(scenario).settings["num_workers"] <= 4


@pytest.mark.parametrize(
    ("cost", "bottleneck", "remedies"),
    [
        ({"sample_cpu": 2.4, "cores": 4}, "cpu", {"more-cores", "cheaper-decoding"}),
        ({"sample_bytes": "60MB", "storage": {"name": "disk", "total_rate": "100MB/s"}}, "storage", {"faster-storage"}),
    ],
)
def test_the_same_waits_have_different_causes_and_prefetch_helps_neither(cost, bottleneck, remedies):
    scenario = pipeline(samples=128 * 80, batch_size=128, num_workers=4, step_time=1.76, **cost)
    run, tuning = simulate(scenario), tune(scenario)
    assert (run.summary.stall_period, run.waits_s[8]) == (4, approx(300, rel=0.01))
    assert explain(run).bottleneck == bottleneck
    assert tuning.settings["prefetch_factor"] in (2, None) and tuning.settings["num_workers"] <= 4
    assert tuning.remedies[0].code in remedies


def test_among_settings_that_differ_by_noise_the_cheapest_is_taken():
    scenario = pipeline(samples=1000, step_time=1.159, sample_cpu=0.075, num_workers=4, cores=8)
    assert simulate(scenario, num_workers=0).summary.total_s == approx(1234)
    assert 1 <= tune(scenario).settings["num_workers"] <= 2
    assert "The loader keeps up." in explain(scenario).verdict


def test_spawned_workers_start_one_after_another_so_they_should_persist():
    scenario = pipeline(
        samples=400, epochs=10, num_workers=16, start_method="spawn", sample_time=1, step_time=0.07,
        startup={"spawn": {"boot_cpu": 3.3, "serial": True}},
    )  # fmt: skip
    run, tuning = simulate(scenario), tune(scenario)
    assert (run.waits_s[0], run.summary.bottleneck) == (approx(50, rel=0.1), "startup")
    assert tuning.settings["persistent_workers"]
    assert any("seeded once" in note for note in tuning.notes)


def test_most_workers_never_get_a_batch():
    scenario = pipeline(samples=700, batch_size=128, num_workers=16, sample_time=0.1, step_time=0.1)
    finding = simulate(scenario).summary.findings[0]
    assert finding.code == "idle-workers" and "10 of 16" in finding.message
    assert tune(scenario).settings["num_workers"] <= 6


RF_DETR = pipeline(
    samples=16_000, batch_size=16, cores=32, sample_cpu="24.5ms", sample_tensors=7, batch_tensors=2, num_workers=16,
    tensor_bytes=66e6 / 16, handover={"receive": {"tensor": "0.25ms"}, "free": {"byte": 3e-10}, "pin": {"byte": 3e-10}},
)  # fmt: skip


@pytest.mark.parametrize(("pin_memory", "reported"), [(False, (163, 315, 329, 303)), (True, (160, 236, 232, 226))])
def test_beyond_eight_workers_the_receiver_is_the_limit_and_pinning_lowers_it(pin_memory, reported):
    runs = [simulate(RF_DETR, num_workers=workers, pin_memory=pin_memory) for workers in (4, 8, 16, 32)]
    assert [run.summary.samples_per_s for run in runs] == approx(reported, rel=0.1)
    assert runs[2].summary.bottleneck == "transfer"


def test_many_small_tensors_should_be_packed_and_not_pinned():
    tuning = tune(RF_DETR, pin_memory=True)
    assert (tuning.settings["pin_memory"], tuning.remedies[0].code) == (False, "fewer-tensors")
    assert 7 <= tuning.settings["num_workers"] <= 9


def test_in_memory_tensors_want_no_workers():
    scenario = pipeline(
        samples=10_000, sample_cpu="139us", num_workers=1, cores=8, handover={"receive": {"batch": "0.6ms"}}
    )
    assert simulate(scenario).summary.total_s == approx(6.01, rel=0.01)
    tuning = tune(scenario)
    assert (tuning.settings["num_workers"], tuning.settings["prefetch_factor"]) == (0, None)
    assert tuning.best.total_s == approx(1.39)


def test_too_little_shared_memory_is_said_before_any_worker_starts():
    scenario = pipeline(
        samples=640, batch_size=32, tensor_bytes="50MB", sample_cpu=0.01, step_time=1, num_workers=2, shm="64MB"
    )
    finding = simulate(scenario).summary.findings[0]
    assert finding.code == "shm-too-small" and "8 GB" in finding.message
    assert tune(scenario).settings["num_workers"] == 0


def test_workers_with_thread_pools_should_limit_them_first():
    scenario = pipeline(samples=640, num_workers=32, threads=64, cores=64, sample_cpu=1, step_time=0.01)
    assert codes(simulate(scenario).summary.findings) == ["thread-oversubscription"]


def test_mlperf_unet3d_passes_only_on_storage_that_is_fast_enough():
    scenario = pipeline(
        samples=3500, batch_size=7, num_workers=4, step_time=0.323, sample_bytes={"mean": "146.6MB", "spread": 0.466}
    )
    fast, slow = (simulate(scenario, storage=preset).summary for preset in ("lustre", "nfs"))
    assert fast.accelerator_idle_s / fast.total_s < 0.1 < slow.accelerator_idle_s / slow.total_s
    assert "extrapolated" in codes(slow.findings) and slow.total_range_s[1] > 1.5 * slow.total_s
