"""The GPU check's own bookkeeping, with small programs in place of its parts."""

import json
import runpy
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
CHECK, PARTS = (runpy.run_path(str(ROOT / "benchmarks" / f"gpu_{name}.py")) for name in ("check", "parts"))
PART = """
import sys, time
open(sys.argv[1], "w").write(sys.argv[2] + "\\n")
exec(sys.argv[3])
"""


def test_the_limits_leave_time_for_the_archive():
    assert sum(CHECK["LIMITS_S"].values()) <= 8 * 60 - 30 and CHECK["LIMITS_S"].keys() <= PARTS.keys()


@pytest.mark.parametrize(("ours", "passes"), [(104, True), (94, False), (None, False), (float("nan"), False)])
def test_a_figure_that_is_off_or_missing_fails(ours, passes):
    assert PARTS["near"]("speed", ours, 100, 0.05, True)["passed"] == passes


def test_both_files_are_written_whatever_becomes_of_a_part(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    cases = {
        "out of time": (True, "time.sleep(600)"),
        "crashed": (True, "1/0"),
        "failed": (False, ""),
        "passed": (True, ""),
    }

    def commands(work):
        return {
            name: (
                [sys.executable, "-c", PART, work / f"{name}.rows", json.dumps({"passed": passed}), code],
                0.5 if "sleep" in code else 60,
            )
            for name, (passed, code) in cases.items()
        }

    assert not CHECK["check"](tmp_path / "out", commands, tmp_path, True)
    results = json.loads((tmp_path / "out" / "gpu-check.json").read_text())
    assert [part["outcome"] for part in results["parts"].values()] == list(cases) and "no GPU" in results["device"]
    assert results["parts"]["crashed"]["rows"] == [{"passed": True}]
    with tarfile.open(tmp_path / "out" / "recordings.tar.gz") as archive:
        assert "recordings/out of time.log" in archive.getnames()


def test_the_wheels_hold_every_dependency_of_the_commands():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (ROOT / "benchmarks" / "requirements-gpu-check.txt").read_text().splitlines()
    unlisted = {Requirement(each).name for each in needed} - set(listed)
    assert unlisted == {"altair", "matplotlib", "streamlit", "numpy", "torch"}  # for plots, or there already
