"""The app's state, without a page."""

import io
import shutil
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

import simloader
from simloader.errors import InputError
from simloader.scenario.documents import parse_scenario
from simloader.workspace import measuring, unpacking
from simloader.workspace.contenders import contenders, first_pair
from simloader.workspace.controls import CONTROLS, hint_of, naming_boxes, problem_text
from simloader.workspace.item_list import ItemList
from simloader.workspace.opening import open_path, open_upload
from simloader.workspace.sources import ScenarioFile
from simloader.workspace.visit import Visit

RECORDING = Path(__file__).parents[1] / "released" / "saved" / "recording-2"


@pytest.fixture
def items():
    return ItemList()


@pytest.fixture
def item(items):
    return items.examples["every-nth"]


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def recording_files(prefix=""):
    return {f"{prefix}{path.relative_to(RECORDING)}": path.read_bytes() for path in RECORDING.rglob("*.json*")}


def test_items_of_one_name_keep_their_own_changes_and_pins(items):
    first, second = (items.add("data", ScenarioFile(simloader.example("every-nth"))) for _ in range(2))
    first.fix({"num_workers": 4})
    assert (first.name, second.name, second.changes, second.pinned) == ("data", "data (2)", {}, None)
    items.remove(first)
    assert items.own == [second] and items.add("data", second.source).id not in (first.id, second.id)


def test_a_second_fix_pins_the_run_that_it_mends(item):
    item.fix({"num_workers": 4})
    item.fix({"num_workers": 8})
    assert (item.pinned_scenario().loader.num_workers, item.scenario().loader.num_workers) == (4, 8)


def test_a_story_keeps_what_was_changed_in_its_example(items, item):
    item.change("step_time", "1 s")
    assert items.fresh_example("every-nth", disposable={}).changes == {}
    assert items.own[0].scenario().trainer.step_s == 1


def test_an_error_in_one_box_leaves_the_others_in_force(item):
    item.change("cores", "many")
    item.change("batch_size", 4)
    assert item.in_force().trainer.step_s == 1
    item.change("batch_size", None)
    assert item.in_force().loader.batch_size == 2


def test_a_value_can_be_set_back_against_a_preset(item):
    item.change("machine", "dgx-h100")
    item.change("ranks", 1)
    assert item.scenario().trainer.ranks == 1


def test_a_batch_limit_can_be_removed_also_in_a_link_and_a_file(items):
    visit = Visit(items)
    visit.choose(item := items.add("cut", ScenarioFile(simloader.example("every-nth").replace(max_batches=3)), "cut"))
    item.change("max_batches", "")
    name, text = item.scenario_file()
    assert simloader.simulate(parse_scenario(text.encode(), name)).summary.batches == 8
    assert item.command() is None
    link = visit.link() | {"list": "another"}
    item.reset()
    Visit(items).follow(link)
    assert item.scenario().trainer.max_batches is None


@pytest.mark.parametrize("name", [name for name, each in CONTROLS.items() if each.kind not in ("switch", "choice")])
def test_an_error_names_its_box(item, name):
    item.changes[name] = "wrong"
    with pytest.raises(InputError) as raised:
        item.scenario()
    assert problem_text(raised.value).startswith(f"{CONTROLS[name].label}: ")


def test_an_error_names_the_boxes_that_mend_it(item):
    item.changes |= {"batch_size": 100, "drop_last": True}
    with pytest.raises(InputError) as raised:
        item.scenario()
    assert problem_text(raised.value) == f"{raised.value} In the app, see “Batch size” and “Drop a short last batch”."


def test_an_error_in_a_file_keeps_the_files_keys():
    with pytest.raises(InputError) as raised:
        parse_scenario(b"[loader]\nbatch_size = 'many'", "batch_size")
    assert problem_text(raised.value).startswith("batch_size: line 2: loader.batch_size: 'many'")


@pytest.mark.parametrize(
    ("sentence", "in_app"),
    [
        ("Give the step time (--step-time).", "Give the step time (“Training step”)."),
        ("The data has 300. Give --samples 300.", "The data has 300. Set “Samples” to 300."),
        ("Name it with --wait-field NAME, then.", "Name it with “Wait field”, then."),
        ("Enlarge it (in Docker, --shm-size).", None),
        ("Run `simloader tune --max-workers 4`.", None),
        ("Try: python train.py --batch-size 8", None),
    ],
)
def test_a_sentence_names_boxes_and_a_command_keeps_its_flags(sentence, in_app):
    assert naming_boxes(sentence) == (in_app or sentence)


def test_a_box_tells_its_flag():
    assert hint_of(CONTROLS["step_time"]).endswith("`--step-time`.")
    assert hint_of(CONTROLS["storage.latency"]) is None


def test_a_log_gets_no_other_logs_boxes(items):
    visit = Visit(items)
    visit.set_log_box("num_workers", "3")
    visit.paste_log("not yet a log")
    visit.paste_log("1.5, 0, 0, 1.5")
    visit.try_example_log()
    visit.paste_log("2.5, 0, 2.5, 0")
    assert [(log.source.content[0], log.source.boxes) for log in visit.logs] == [
        ("2", {}),
        ("2", {"step_time": "0.5 s", "batch_size": "2"}),
        ("1", {"num_workers": "3"}),
    ]


def test_the_commands_flags_describe_a_logged_run(items, tmp_path):
    (path := tmp_path / "waits.txt").write_text("2.10, 0, 0, 0.47, 0, 0, 0.50, 0")
    visit = Visit(items)
    visit.start({"source": str(path), "settings": {"step_time": "0.5"}})
    assert visit.item.shows_real_run and not visit.item.changes and visit.item.scenario().trainer.step_s == 0.5


def test_a_released_link_may_pin_another_example(items):
    visit, link = Visit(items), {"example": "raw-bytes", "pinned": "example=every-nth&num_workers=4"}
    visit.follow(link)
    assert visit.item.pinned_scenario() == simloader.example("every-nth").replace(num_workers=4)
    assert link.items() < visit.link().items()


def test_a_recording_opens_in_every_form(items, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "gztar", RECORDING)
    opened = [
        open_path(items, str(RECORDING)),
        open_path(items, f" '{RECORDING / 'recording.json'}' "),
        open_path(items, packed),
        open_upload(items, "run.zip", zipped(recording_files("runs/first/"))),
    ]
    assert {each.real_run().summary.total_s for each in opened} == {simloader.explain(RECORDING).total_s}
    other = items.other_loader(opened[0].source, 1)
    assert other.real_run().summary.total_s == simloader.explain(RECORDING, loader=1).total_s
    assert items.other_loader(other.source, 0) is opened[0]
    assert first_pair(opened[1], [opened[1], opened[0]]) == (f"{opened[0].id} real", f"{opened[1].id} real")


def test_an_archive_writes_only_a_recordings_files_and_only_in_its_folder(tmp_path):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name in ("../out.jsonl", str(tmp_path / "absolute.jsonl"), "code.py", "kept.jsonl"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("link.jsonl")
        link.type, link.linkname = tarfile.SYMTYPE, "kept.jsonl"
        archive.addfile(link)
    assert unpacking.unpack_recordings(unpacking.archive_members(content), tmp_path / "inside", "it") == []
    assert [path.name for path in tmp_path.rglob("*.*")] == ["kept.jsonl"]


def test_a_refused_upload_adds_nothing(items, monkeypatch):
    with pytest.raises(InputError, match="Upload the whole folder"):
        open_upload(items, "recording.json", (RECORDING / "recording.json").read_bytes())
    monkeypatch.setattr(unpacking, "MOST_BYTES", 100)
    with pytest.raises(InputError, match=r"run\.zip unpacks to over"):
        open_upload(items, "run.zip", zipped(recording_files()))
    assert not items.own


def test_a_changed_item_is_first_compared_with_its_past(items, item):
    item.change("num_workers", 4)
    item.fix({"num_workers": 8})
    before, after = (contenders(items.items)[key].subject() for key in first_pair(item, items.items))
    assert (before.loader.num_workers, after.loader.num_workers) == (4, 8)


@pytest.mark.parametrize(
    ("box", "text", "label"),
    [
        ("folder", "", "Folder"),
        ("folder", "python train.py", "Folder"),
        ("probe_batch_size", "", "Batch size"),
        ("probe_step_time", "soon", "Training step"),
        ("probe_budget", "long", "Time limit"),
    ],
)
def test_a_wrong_box_starts_nothing(items, tmp_path, box, text, label):
    items.boxes |= {"folder": str(tmp_path), box: text}
    with pytest.raises(InputError) as raised:
        measuring.start_calibration(items)
    assert problem_text(raised.value).startswith(f"{label}: ")
    assert not items.own


def test_one_measurement_runs_at_a_time_until_it_is_stopped(items, tmp_path, monkeypatch):
    may_go_on = threading.Event()
    monkeypatch.setattr(measuring, "calibrate", lambda progress, **_: (may_go_on.wait(), progress("On", 0.5)))
    items.boxes["folder"] = str(tmp_path)
    item = measuring.start_calibration(items)
    with pytest.raises(InputError, match="still going on"):
        measuring.start_calibration(items)
    item.source.task.stop()
    may_go_on.set()
    item.source.task.wait()
    with pytest.raises(InputError, match="stopped"):
        item.scenario()
    items.sync()
    assert not items.running and not items.own and "stopped" in items.failed_measurement
