"""Files that earlier releases wrote must open for good. Never edit one: a new format version adds its own.

Version 1 came from these commands, with the host's name and the script's folder taken out afterwards:

    simloader calibrate --data data --budget 2 --batch-size 8 --num-workers 2 --step-time 5ms
    simloader record -- python train.py     (the one in tests/record)
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import simloader
from simloader.scenario.schema import FORMAT_VERSION
from simloader.trace import rows

HERE = Path(__file__).parent
SCENARIO, RECORDING = HERE / "scenario-1.json", HERE / "recording-1"


def leaves(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {place: leaf for key, item in value.items() for place, leaf in leaves(item, (*path, key)).items()}


@pytest.mark.parametrize(
    ("pattern", "current"), [("scenario-*.json", FORMAT_VERSION), (f"recording-*/{rows.MANIFEST}", rows.VERSION)]
)
def test_every_format_version_has_a_saved_file(pattern, current):
    kept = sorted(json.loads(path.read_text())["version"] for path in HERE.glob(pattern))
    assert kept == list(range(1, current + 1)), f"Keep a file of format version {current} in tests/formats."


def test_the_scenario_opens_whole():
    scenario = simloader.load(SCENARIO)
    assert (scenario.data.samples, scenario.data.tensor_bytes, scenario.data.sample_cpu.mean) == (
        64,
        50_000,
        0.000235875475,
    )
    assert (scenario.loader.batch_size, scenario.loader.num_workers, scenario.loader.shuffle) == (8, 2, True)
    assert (scenario.trainer.step_time.mean, scenario.machine.cores) == (0.005, 2)
    assert scenario.machine.startup["spawn"].memory == 159_719_424
    assert scenario.origin.flags == ("--data", "data")
    stored, opened = leaves(json.loads(SCENARIO.read_text())), leaves(scenario.model_dump(mode="json"))
    del stored["version",]
    assert {place: opened.get(place) for place in stored} == stored


def test_the_recording_opens_whole(cli):
    summary = cli("explain", RECORDING, "--json", "--waits").json
    assert (summary["kind"], summary["batches"], summary["peak_memory_bytes"]) == ("measured", 24, 168_399_872)
    assert summary["epoch_s"] == pytest.approx([0.779613913, 1.21484555])
    assert summary["wait_s"] == pytest.approx(1.367042712)
    assert summary["waits_s"][:3] == pytest.approx([0.234879296, 0.014843, 0.000454])
    assert summary["findings"] == []
    assert cli("explain", RECORDING, "--loader", 1, "--json").json["batches"] == 6

    explanation = simloader.explain(RECORDING)
    batches, fitted = explanation.run.batches, explanation.fit()
    assert (batches.worker.tolist(), set(batches.samples)) == ([0, 1] * 12, {4})
    assert batches[["started_s", "ready_s", "cpu_s"]].notna().all(axis=None)
    assert (fitted.data.samples, fitted.loader.batch_size, fitted.loader.num_workers) == (48, 4, 2)


@pytest.mark.parametrize(("path", "batches"), [(SCENARIO, 8), (RECORDING, 24)], ids=["scenario", "recording"])
def test_the_commands_take_them(cli, path, batches):
    assert cli("explain", path, "--json").json["batches"] == batches
    predicted = cli("simulate", path, "--num-workers", 3, "--json").json
    assert (predicted["kind"], predicted["batches"]) == ("simulated", batches)
    (row,) = cli("sweep", path, "--over", "num_workers=3", "--json").json["rows"]
    assert row["total_s"] == predicted["total_s"] > 0
    assert [cli("report", path, "-o", name).status for name in ("run.csv", "run.html")] == [0, 0]
    assert len(pd.read_csv("run.csv")) == batches
    assert "Total time" in Path("run.html").read_text(encoding="utf-8")
