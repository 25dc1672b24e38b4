"""The list on disk, and the links into it."""

import shutil
import tempfile
from pathlib import Path

import pytest

import simloader
from simloader.api import user_data
from simloader.errors import InputError
from simloader.workspace.item_list import ItemList
from simloader.workspace.opening import open_path, open_upload
from simloader.workspace.visit import Visit

RECORDING = Path(__file__).parents[1] / "released" / "saved" / "recording-2"
WAITS = "2.10, 0, 0, 0.47, 0, 0, 0.50, 0"


def started():
    return ItemList(user_data.app_list_folder())


def shown(items, link=None):
    visit = Visit(items)
    visit.follow(link or {})
    items.sync()
    visit.link()
    return visit


def changing(visit, name, value):
    visit.item.change(name, value)
    visit.items.sync()
    return visit.link()


def test_every_kind_of_item_outlasts_the_app_and_its_own_file(tmp_path, monkeypatch, staged):
    (given := tmp_path / "given").mkdir()
    staged.save(given / "mine.toml")
    (given / "waits.txt").write_text(WAITS)
    packed = Path(shutil.make_archive(given / "packed", "zip", RECORDING))
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    items = started()
    open_path(items, str(given / "mine.toml")).fix({"num_workers": 4})
    open_path(items, str(given / "waits.txt")).source.boxes["step_time"] = "0.5"
    open_upload(items, "waits.log", WAITS.encode())
    items.other_loader(open_upload(items, "run.zip", packed.read_bytes()).source, 1)
    Visit(items).try_example_log()
    items.examples["raw-bytes"].boxes["target"] = 90
    items.sync()
    shutil.rmtree(given)
    monkeypatch.setattr(user_data, "_MOST_BYTES", -1)
    monkeypatch.setattr(user_data, "_IN_USE_S", -1e9)
    user_data.new_recording_path()

    again = started()
    assert not items.problems and not again.problems and not list(Path(tempfile.tempdir).iterdir())
    assert [item.label for item in again.own] == [item.label for item in items.own] and len(again.own) == 6
    assert [item.real_run().summary for item in again.own[:-1]] == [item.real_run().summary for item in items.own[:-1]]
    assert (again.own[-1].scenario(), again.own[-1].pinned_scenario()) == (staged.replace(num_workers=4), staged)
    assert again.examples["raw-bytes"].boxes == {"target": 90}
    assert again.other_loader(again.own[1].source, 0) is again.own[2]
    folder = user_data.app_list_folder()
    assert not [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]
    assert simloader.load(again.own[-1].path) == staged
    assert simloader.explain(folder / again.own[2].id / "recording").total_s == simloader.explain(RECORDING).total_s


def test_a_pasted_secret_is_not_saved():
    Visit(items := started()).paste_log(
        "api_key=abcdef0123456789\n" + "\n".join(f"step {step} data_time 0.5" for step in range(3))
    )
    (copy,) = user_data.app_list_folder().glob("*/pasted.log")
    assert "abcdef0123456789" not in copy.read_text()
    assert started().own[0].real_run().waits_s == items.own[0].real_run().waits_s == [0.5] * 3


def test_a_removal_can_be_undone_after_a_restart_until_it_is_old():
    items = started()
    for name in ("old", "new"):
        items.remove(open_upload(items, name, WAITS.encode()))
    items.removed[-1].removed_s -= 31 * 86_400
    items.sync()
    again = started()
    assert ([item.name for item in again.removed], again.own) == (["new"], [])
    again.restore(again.removed[0])
    again.sync()
    assert started().own[0].real_run().summary.batches == 8
    assert len(list(user_data.app_list_folder().glob("*/"))) == 1


def test_two_apps_keep_each_others_changes():
    first, second = started(), started()
    for name, value in (("num_workers", 5), ("epochs", 2), ("num_workers", 6), ("prefetch_factor", 4)):
        first.examples["every-nth"].change(name, value)
        first.sync()
        first, second = second, first
    open_upload(second, "waits", WAITS.encode())
    first.sync()
    for items in (first, second, started()):
        assert items.examples["every-nth"].changes == {"num_workers": 6, "epochs": 2, "prefetch_factor": 4}
        assert [item.name for item in items.own] == ["waits"]


def test_a_damaged_item_is_told_of_and_left_on_disk():
    items = started()
    damaged, whole = (open_upload(items, name, WAITS.encode()) for name in ("damaged", "whole"))
    (file := user_data.app_list_folder() / damaged.id / "item.json").write_text("{")
    again = started()
    assert [item.id for item in again.own] == [whole.id] and damaged.id in again.problems[0] and file.read_text() == "{"


def test_a_list_that_cannot_be_saved_says_so_and_still_works(tmp_path):
    (tmp_path / "file").touch()
    items = ItemList(tmp_path / "file" / "app")
    assert open_upload(items, "waits", WAITS.encode()).real_run().summary.batches == 8
    assert "will be lost" in items.problems[0]


def test_an_older_link_does_not_undo_even_a_reset():
    visit = shown(started())
    older = changing(visit, "num_workers", 5)
    changing(visit, "num_workers", 3)
    reloaded = shown(started(), older)
    assert reloaded.item.changes == {} and reloaded.has_older_link
    reloaded.open_older_link()
    assert reloaded.item.changes == {"num_workers": 5} and shown(started()).item.changes == {}


def test_back_undoes_this_tabs_changes_but_no_other_tabs():
    visit = shown(items := started())
    first, second = changing(visit, "num_workers", 5), changing(visit, "num_workers", 6)
    shown(items)
    for link, workers in ((first, 5), (second, 6)):
        visit.follow(link)
        assert visit.link() == link and visit.item.changes == {"num_workers": workers}
    changing(shown(items), "num_workers", 8)
    visit.link()
    visit.follow(first)
    assert visit.item.changes == {"num_workers": 8}


def test_anothers_link_opens_beside_ones_own_changes_and_only_once():
    changing(shown(items := started()), "num_workers", 5)
    for _ in range(2):
        assert shown(items, {"example": "every-nth", "num_workers": "12"}).item.scenario().loader.num_workers == 12
    assert len(items.own) == 1 and items.examples["every-nth"].changes == {"num_workers": 5}


def test_the_commands_file_is_listed_once_until_it_is_written_anew(tmp_path):
    simloader.example("every-nth").save(path := tmp_path / "scenario.json")
    for samples, count in ((None, 1), (None, 1), (20, 2)):
        if samples:
            simloader.example("every-nth").replace(samples=samples).save(path, force=True)
        (visit := Visit(items := started())).start({"source": str(path), "name": "work"})
        items.sync()
        assert len(items.own) == count and visit.item is items.own[0] and visit.item.name.startswith("work")


def test_what_is_no_log_adds_no_item():
    with pytest.raises(InputError, match=r"001\.jpg"):
        open_upload(items := started(), "001.jpg", b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + bytes(range(256)))
    assert not items.own and not list(user_data.app_list_folder().glob("*/"))
