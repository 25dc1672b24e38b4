import os
from pathlib import Path

import pytest

import simloader
from simloader.api import user_data
from simloader.trace.rows import MANIFEST


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def aged(path, seconds):
    os.utime(path, (moment := path.stat().st_mtime - seconds, moment))
    return path


def test_folders_of_one_name_keep_apart_and_the_newest_measurement_opens(tmp_path, monkeypatch):
    for parent in "ab":
        (tmp_path / parent / "work").mkdir(parents=True)
    monkeypatch.chdir("a/work")
    scenario = aged(user_data.keep_scenario(simloader.example("every-nth")), 10)
    (recording := user_data.new_recording_path()).mkdir()
    assert user_data.last_measured() == scenario and not scenario.parent.stat().st_mode & 0o077
    (recording / MANIFEST).touch()
    assert user_data.last_measured() == recording and not list(Path().iterdir())
    monkeypatch.chdir(tmp_path / "b" / "work")
    assert user_data.last_measured() is None


def test_the_oldest_make_room_but_nothing_that_may_be_in_use(monkeypatch):
    paths = [user_data.keep_text(f"{number}.log", "x" * 100) for number in range(4)]
    for path, days in zip(paths, (3, 2, 1), strict=False):
        aged(path, days * 86_400)
    monkeypatch.setattr(user_data, "_MOST_BYTES", 250)
    user_data.new_recording_path()
    assert [path.exists() for path in paths] == [False, False, True, True]
    monkeypatch.setattr(user_data, "_MOST_BYTES", 0)
    user_data.new_recording_path()
    assert [path.exists() for path in paths] == [False, False, False, True]
