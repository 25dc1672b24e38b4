"""What validate refuses, and what it notices about its real runs."""

import pytest
import torch
from torch.utils.data import TensorDataset

import simloader
from simloader.scenario.schema import Origin, Scenario

QUICK = {"repeats": 1, "progress": False}
ROWS = Scenario().replace(samples=32, batch_size=8, tensor_bytes=400, sample_cpu="10us", step_time="1ms")
MEASURED = ROWS.but(origin=Origin(source="Rows", cores=2))


@pytest.mark.parametrize(
    "unreal", [{"sample_wait": 1}, {"threads": 2}, {"shards": 4}, {"sync_every": 0}, {"validation_samples": 8}]
)
def test_keys_that_a_real_run_cannot_apply_are_refused(unreal):
    with pytest.raises(simloader.InputError, match=f"{next(iter(unreal))} cannot be changed in a real run"):
        simloader.validate(ROWS, range(32), **unreal)


@pytest.mark.parametrize(("width", "is_other"), [(100, False), (1000, True)])
def test_other_data_is_noticed(width, is_other):
    findings = simloader.validate(MEASURED, TensorDataset(torch.zeros(32, width)), **QUICK).measured.summary.findings
    assert [each.code for each in findings if "4 kB instead of 400 B" in each.message] == ["other-data"] * is_other
    assert any(each.code == "other-data" for each in findings) == is_other


@pytest.mark.parametrize(("now_s", "step_time", "told"), [(2.0, 0, "100% longer"), (1.02, 0, None), (2.0, 0.02, None)])
def test_a_change_in_the_speed_of_the_cores_is_told_where_it_matters(monkeypatch, now_s, step_time, told):
    monkeypatch.setattr("simloader.probe.validation.time_reference_work", lambda: now_s)
    scenario = MEASURED.edit(origin={"reference_s": 1.0}).replace(step_time=step_time)
    findings = simloader.validate(scenario, TensorDataset(torch.zeros(32, 100)), **QUICK).measured.summary.findings
    messages = [each.message for each in findings if each.code == "machine-speed"]
    assert [told in message for message in messages] == [True] * bool(told)


class CachedFile:
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return len(self.path.read_bytes())


def test_a_cold_cache_is_not_claimed_where_the_files_stayed_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("os.posix_fadvise", lambda *_: None)
    (path := tmp_path / "rows").write_bytes(bytes(50_000))
    measured = simloader.validate(ROWS.replace(sample_bytes=50_000), CachedFile(path), cache="cold", **QUICK).measured
    assert "may have been warm" in str(measured.summary.findings)
