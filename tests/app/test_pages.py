import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import simloader
from simloader.api.opening import OPEN_AT_START
from simloader.scenario.documents import EXAMPLES, parse_scenario
from simloader.views.layout.blocks import (
    Table,
)
from simloader.views.text import key_figures
from simloader.workspace.example_stories import STORIES


def plain(markdown):
    return re.sub(r"\\(.)", r"\1", markdown).replace("\u2060", "")


def figures(app):
    assert not app.exception
    assert not [error.value for error in app.error]
    return {metric.label: plain(metric.value) for metric in app.metric}


def problem(app):
    assert not app.exception
    return plain(" ".join(error.value for error in app.error))


def item(app):
    return app.session_state.visit.item


def parameters(app):
    return {name: value[0] if isinstance(value, list) else value for name, value in app.query_params.items()}


def test_it_opens_on_a_stall_and_offers_the_fix(visit):
    app = visit()
    assert figures(app)["Stalls"] == "every 3 batches"
    assert len(app.get("bidi_component")) == 1
    app.button("fix").click().run()
    assert figures(app)["Bottleneck"] == "trainer"
    assert app.slider("num_workers").value == 4


def test_any_shortage_of_workers_offers_the_tuners_count(visit):
    # Seven workers would come within 3% of the best here.
    assert simloader.tune("every-nth", samples=400, step_time="278ms").settings["num_workers"] == 8
    assert visit(samples="400", step_time="278ms").button("fix").label == "Use 8 workers"
    assert visit(samples="400", step_time="300ms").button("fix").label == "Use 7 workers"


def test_the_url_carries_the_controls_and_the_pin(visit):
    app = visit(example="npy-volumes")
    app.button("pin").click().run()
    app.slider("num_workers").set_value(2).run()
    app.toggle("in_order").set_value(False).run()
    app.session_state["Advanced"] = True
    app.selectbox("storage").set_value("ssd").run()
    app.session_state["Advanced"] = True
    app.text_input("storage.latency").set_value("5 ms").run()
    again = visit(**parameters(app))
    assert figures(again) == figures(app) == figures(visit())
    assert item(again).scenario() == item(app).scenario()
    assert item(again).pinned_scenario() == simloader.example("npy-volumes")


def test_a_new_batch_size_shows_the_scaled_step_until_reset(visit):
    app = visit()
    app.number_input("batch_size").set_value(4).run()
    assert app.text_input("step_time").value == "1 s"
    app.button("reset").click().run()
    assert (app.number_input("batch_size").value, app.text_input("step_time").value) == (2, "500 ms")


def test_a_value_that_the_browser_still_held_is_no_entry(visit):
    app = visit()
    receipt = app.text_input("unseen-sidebar").value
    app.number_input("batch_size").set_value(4).run()
    app.text_input("unseen-sidebar").set_value(receipt)
    app.text_input("step_time").set_value("500 ms")
    app.number_input("batch_size").set_value(6).run()
    assert item(app).changes == {"batch_size": 6} and app.text_input("step_time").value == "1.5 s"
    app.text_input("step_time").set_value("500 ms").run()
    assert item(app).changes == {"batch_size": 6, "step_time": "500 ms"}


def test_a_bad_value_gives_a_message_and_the_controls_keep_theirs(visit):
    app = visit(num_workers="5")
    app.text_input("step_time").set_value("soon").run()
    assert "Training step: 'soon' is not a time" in problem(app)
    assert (app.text_input("step_time").value, app.slider("num_workers").value) == ("soon", 5)
    app.text_input("step_time").set_value("").run()
    assert figures(app)["Total time"] == "6 s"


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ({"ranks": "3", "nodes": "2"}, "In the app, see “Ranks” and “Nodes”."),
        ({"num_workers": "many"}, "left out"),
        ({"example": "every-other"}, "not a built-in example"),
        ({"file": "mine", "num_workers": "8"}, "not open"),
    ],
)
def test_a_senseless_link_gives_a_message(visit, link, words):
    assert words in problem(visit(**link))


def test_what_if_marks_the_knee_and_compares_with_the_pin(visit):
    app = visit("what_if")
    app.button("pin").click().run()
    app.slider("num_workers").set_value(4).run()
    assert not problem(app)
    assert any("knee is at 4 workers" in caption.value and "says 4" in caption.value for caption in app.caption)
    assert app.table[0].value.loc["Total time"].tolist() == ["6 s", "7 s"]
    assert len(app.get("vega_lite_chart")) == 3


def test_the_heat_map_takes_any_two_settings(visit):
    app = visit("what_if")
    app.selectbox("down").set_value("num_workers").run()
    assert "two different settings" in problem(app)
    app.selectbox("across").set_value("storage").run()
    assert not problem(app)
    assert app.text_input("across_values").value.startswith("hdd, ssd")
    assert "CSV of this sweep" in [button.proto.label for button in app.get("download_button")]
    assert visit("what_if", **parameters(app)).selectbox("across").value == "storage"


def test_the_copied_command_and_file_give_the_run_on_the_page(visit, cli):
    app = visit(example="raw-bytes", num_workers="2", in_order="false", step_time="20 ms")
    _, command, file = (code.value for code in app.code)
    total_s = simloader.simulate(item(app).scenario()).summary.total_s
    assert cli(*shlex.split(command)[1:], "--json").json["total_s"] == total_s
    assert simloader.simulate(parse_scenario(file.encode(), "copy")).summary.total_s == total_s


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_story_is_fixed_in_one_click(visit, example):
    app = visit("stories")
    app.button(f"fix {example}").click().run()
    fixed = simloader.example(example).replace(**STORIES[example].fix)
    assert figures(app)["Bottleneck"] == simloader.simulate(fixed).summary.bottleneck
    assert (item(app).scenario(), item(app).pinned_scenario()) == (fixed, simloader.example(example))


def test_a_bad_upload_is_named_and_changes_nothing(visit):
    app = visit("your_pipeline", num_workers="5")
    app.file_uploader("upload 0").set_value(("mine.toml", b"[loader]\nnum_wrkers = 2", "text/plain")).run()
    assert re.match(r"mine\.toml.*num_workers", problem(app))
    assert app.slider("num_workers").value == 5


def test_uploaded_code_is_not_run(visit, tmp_path):
    app = visit("your_pipeline")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    app.file_uploader("upload 0").set_value(("data.py", code, "text/plain")).run()
    assert "data.py" in problem(app) and not app.session_state.visit.items.own
    assert not (tmp_path / "ran").exists()


def test_the_command_chooses_what_opens(visit, tmp_path, monkeypatch):
    simloader.example("every-nth").replace(samples=20).save(path := tmp_path / "mine.toml")
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(path), "settings": {"num_workers": "4"}}))
    app = visit()
    assert (figures(app)["Batches"], app.slider("num_workers").value) == ("10", 4)


def test_a_recording_from_a_device_shows_its_idle_time(visit, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "device" / "saved.tar.xz", tmp_path, filter="data")
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(tmp_path / "partly-hidden")}))
    app = visit()
    assert any("`simloader calibrate` tests that" in each.value for each in app.markdown)
    shown, told = figures(app), key_figures(simloader.explain(tmp_path / "partly-hidden"))
    for label in ("Accelerator idle", "Waiting for data"):
        assert shown[label].replace(":small[", "").removesuffix("]") == told[label]
    assert shown["Accelerator idle"] != shown["Waiting for data"]


@pytest.mark.parametrize("page", [None, "advice", "what_if"])
def test_undecoded_data_gets_no_verdict(page, visit, tmp_path, monkeypatch):
    path = tmp_path / "raw.toml"
    path.write_text('[trainer]\nstep_time = 1\n[data]\nsamples = 9\n[origin.undecoded]\nkinds = [".dcm"]')
    monkeypatch.setenv(OPEN_AT_START, json.dumps({"source": str(path)}))
    app = visit(page)
    text = plain(" ".join(each.value for each in (*app.markdown, *app.caption, *app.warning)))
    assert "no verdict" in text and ".dcm files" in text and not re.search("keeps up|leave it|knee|is faster", text)


def test_a_log_that_tells_too_little_has_views_and_a_way_on(visit, tmp_path):
    (path := tmp_path / "waits.txt").write_text("2.10, 0, 0, 0.47, 0, 0, 0.50, 0")
    app = visit("your_pipeline")
    app.text_input("path").set_value(f'"{path}"')
    app.button("open").click().run()
    assert plain(app.info[0].value).count("“Training step”") == 1 and "--" not in plain(app.info[0].value)
    assert figures(app.switch_page("screens/watch.py").run())["Batches"] == "8"
    assert len(app.get("bidi_component")) == 1 and not app.slider and app.get("page_link")
    assert "“Training step”" in problem(app.switch_page("screens/what_if.py").run()) and app.get("page_link")
    app.switch_page("screens/from_a_log.py").run().text_input("log_step_time").set_value("0.5").run()
    assert " 4 workers" in app.switch_page("screens/plan.py").run().markdown[0].value


def test_each_kind_of_hardware_control_reaches_the_prediction(visit):
    typed = {"scale_step": "0.5", "scale_cpu": "2", "threads_per_core": "1", "gpu_price": "3"}
    app = visit(samples="64", sample_cpu="100ms")
    app.text_input("cores").set_value("3").run()
    app.selectbox("machine").set_value("g5.12xlarge").run()
    assert (app.text_input("cores").value, app.number_input("ranks").value) == ("48", 4)
    for name, value in typed.items():
        app.text_input(name).set_value(value).run()
    run = simloader.simulate("every-nth", samples=64, sample_cpu="100ms", machine="g5.12xlarge", **typed)
    assert item(app).scenario() == run.scenario
    assert figures(app)["Cost of idling"] == key_figures(run.summary)["Cost of idling"]
    assert figures(visit(**parameters(app))) == figures(app)


def test_the_advice_can_be_applied_within_a_cap(visit):
    app = visit("advice", step_time="250ms")
    assert "Nothing is special about every 3rd batch" in plain(" ".join(text.value for text in app.markdown))
    assert "num_workers=8" in app.code[0].value
    app.number_input("max_workers").set_value(4).run()
    app.switch_page("screens/watch.py").run()
    assert app.button("fix").label == "Use 4 workers, your cap"
    app.switch_page("screens/advice.py").run()
    assert app.number_input("max_workers").value == 4
    app.button("apply").click().run()
    assert not app.exception
    assert app.slider("num_workers").value == 4


def test_an_example_is_compared_with_its_fix(visit):
    expected = simloader.compare("every-nth", simloader.simulate("every-nth", num_workers=4))
    app = visit("compare")
    assert plain(app.markdown[0].value) == f"#### {expected.sentences[0]}"
    assert len(app.table) == len(expected.layout().only(Table).blocks)
    assert app.selectbox("after").set_value("every-nth now").run().info


def test_the_plan_and_the_savings_are_the_packages(visit):
    settings = {"samples": "2000", "gpu_price": "3"}
    assert (
        plain(visit("plan", **settings).markdown[0].value) == f"#### {simloader.plan('every-nth', **settings).verdict}"
    )
    page = plain(" ".join(element.value for element in visit("advice", **settings).markdown))
    assert "GPU-hours, at a cost of" in page and "What was assumed" in page
