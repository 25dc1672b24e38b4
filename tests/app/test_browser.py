import contextlib
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

import simloader
from simloader.api import user_data
from simloader.scenario.documents import EXAMPLES
from simloader.trace.tables import Trace, batch_table
from simloader.views.layout.blocks import Verdict
from simloader.workspace.item_list import ItemList

MARKUP = "![x](/x.png) <b>b</b> **c** :red[d] :smile: $e$ www.example.com a@example.com"
TESTS = Path(__file__).parents[1]
ONE_FILE = "input[type=file]:not([webkitdirectory])"  # The box for a folder may be drawn first.
# The texts that end in an ellipsis, and whether the page scrolls sideways
CUT_OFF = """() => [...document.querySelectorAll("p, span, div, section[data-testid=stMain]")]
  .filter(each => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
  .filter(each => each.tagName === "SECTION" || getComputedStyle(each).textOverflow === "ellipsis")
  .map(each => each.innerText.slice(0, 60))"""


def picture(page, name):
    return page.locator(f"canvas.{name}").evaluate("canvas => canvas.toDataURL()")


def expect_redrawn(page, name, action):
    before = picture(page, name)
    action()
    canvas = page.locator(f"canvas.{name}").element_handle()
    page.wait_for_function("([canvas, before]) => canvas.toDataURL() !== before", arg=[canvas, before])


def open_report(page, run, folder):
    run.report(folder / "run.html")
    page.emulate_media(reduced_motion="reduce")  # the player then starts paused
    page.goto((folder / "run.html").as_uri())


def test_open_move_a_control_see_the_stall_go_play_and_download(page, server):
    page.goto(server)
    expect(page.get_by_role("heading", name="stalling at every 3rd batch")).to_be_visible()
    expect(page.locator(".caption")).to_contain_text("for batch 3 from worker 0")  # it plays by itself
    expect(page.locator(".stage")).to_be_in_viewport(ratio=1)

    page.get_by_role("slider", name="Workers").press("ArrowRight")
    expect(page.get_by_role("heading", name="The loader keeps up")).to_be_visible()
    expect(page.locator(".caption")).to_contain_text("No stall here")
    expect(page).to_have_url(re.compile("num_workers=4"))

    sent = []
    page.on("request", sent.append)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".play")).to_have_text("Play")
    expect_redrawn(page, "stage", page.locator(".play").click)
    assert not [request for request in sent if "/static/" not in request.url]

    with page.expect_download() as download:
        page.get_by_role("button", name="Report").click()
    assert "4 workers" in download.value.path().read_text()
    page.reload()
    expect(page.get_by_role("heading", name="The loader keeps up")).to_be_visible()


def settle(page):
    """Until the page's script has run to its end."""
    page.wait_for_timeout(300)
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def go(page, title):
    page.get_by_test_id("stTopNavLink").filter(has_text=title).first.click()
    settle(page)


def box(page, key):
    return page.locator(f".st-key-{key}").locator("input, textarea")


def enter(page, key, text):
    box(page, key).fill(str(text))
    box(page, key).blur()
    settle(page)


def press(page, name):
    page.get_by_role("button", name=name).first.click()
    settle(page)


def choose(page, key, option):
    box(page, key).click()
    page.get_by_role("option", name=option).first.click()
    settle(page)


def figure(page, label):
    return page.get_by_test_id("stMetric").filter(has_text=label).get_by_test_id("stMetricValue")


def watched_total(page):
    """The log's page has a total too, which stays until Watch has replaced it."""
    return figure(page.locator(".st-key-figures"), "Total time").inner_text().split(" (")[0]


def saved_scenario(page, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name="Scenario file").first.click()
    download.value.save_as(folder / "saved.json")
    return simloader.load(folder / "saved.json")


def starved_log(workers, wait_s):
    waits_s = [wait_s if batch % workers == 0 else 0.0 for batch in range(8 * workers)]
    lines = (f"step {batch} data_time {wait:.3f} batch_time {wait + 0.1:.3f}" for batch, wait in enumerate(waits_s))
    return "\n".join(lines)


@pytest.mark.slow
def test_logs_keep_their_own_paste_boxes_and_pin(still_page, server, tmp_path):
    page = still_page
    page.goto(f"{server}/from_a_log")
    enter(page, "log_text", starved_log(4, 0.4))
    press(page, "Open in Watch")
    first_total = watched_total(page)
    page.locator(".st-key-fix button").click()
    expect(page.get_by_text(f"against {first_total} for the pinned run")).to_be_visible()

    go(page, "From a log")
    expect(box(page, "log_text")).to_have_value(starved_log(4, 0.4))
    press(page, "Try an example")
    expect(box(page, "log_step_time")).to_have_value("0.5 s")
    enter(page, "log_text", starved_log(3, 0.9))
    expect(box(page, "log_step_time")).to_have_value("")
    expect(box(page, "log_try")).to_have_value("3")
    enter(page, "log_try", 5)
    assert saved_scenario(page, tmp_path).loader.num_workers == 5
    press(page, "Open in Watch")
    expect(page.get_by_text("Predicted pasted log (2): 5 workers")).to_be_visible()
    expect(page.get_by_text("for the pinned run")).to_have_count(0)
    second_total = watched_total(page)
    page.locator(".st-key-fix button").click()
    expect(page.get_by_text(f"against {second_total} for the pinned run")).to_be_visible()
    assert second_total != first_total

    go(page, "From a log")
    (tmp_path / "dropped.log").write_text(starved_log(6, 0.2))
    page.locator(ONE_FILE).set_input_files(tmp_path / "dropped.log")
    expect(box(page, "log_try")).to_have_value("6")
    go(page, "Watch")
    choose(page, "pipeline", "Example: every-nth")
    page.reload()
    expect(figure(page, "Total time")).to_have_text("7 s")
    go(page, "From a log")
    expect(box(page, "log_try")).to_have_value("6")
    press(page, "Remove")
    box(page, "your-logs").click()
    expect(page.get_by_role("option")).to_have_text(["Log: pasted log (2)", "Log: example log", "Log: pasted log"])
    page.get_by_role("option").last.click()
    expect(box(page, "log_text")).to_have_value(starved_log(4, 0.4))
    go(page, "Watch")
    expect(page.get_by_text(f"against {first_total} for the pinned run")).to_be_visible()


@pytest.mark.slow
def test_a_calibration_outlasts_other_boxes_pages_and_examples(still_page, server, shared_server, tmp_path):
    page = still_page
    (folder := tmp_path / "my arrays").mkdir()
    for number in range(48):
        np.save(folder / f"{number}.npy", np.zeros((64, 64)))
    page.goto(f"{server}/your_pipeline")
    typed = {"folder": f'"{folder}"', "probe_batch_size": 8, "probe_step_time": "5ms", "probe_budget": "1s"}
    for key, text in typed.items():
        enter(page, key, text)
    press(page, "Calibrate")
    expect(page.get_by_text("Measuring my arrays")).to_be_in_viewport()
    enter(page, "folder", tmp_path / "another")
    go(page, "Watch")
    choose(page, "pipeline", "Example: every-nth")
    expect(page.get_by_text("Measuring my arrays")).to_have_count(0, timeout=120_000)
    go(page, "Your pipeline")
    choose(page, "pipeline", "Folder: my arrays")
    expect(page.get_by_role("button", name="Scenario file")).to_be_in_viewport()
    expect(box(page, "validation_folder")).to_have_value(str(folder))
    scenario = saved_scenario(page, tmp_path)
    assert (scenario.data.samples, scenario.loader.batch_size) == (48, 8)

    enter(page, "scale_cpu", 2)
    press(page, "Validate")
    expect(page.get_by_role("alert")).to_contain_text("Scale CPU time")
    press(page, "Reset")
    enter(page, "repeats", 1)
    press(page, "Validate")
    enter(page, "folder", "")
    expect(page.get_by_role("heading", name="The prediction is off by")).to_be_in_viewport(timeout=120_000)
    page.reload()
    expect(page.get_by_role("row", name="Batches")).to_have_text(re.compile(r"Batches\s*6\s*6"))

    (other := tmp_path / "larger").mkdir()
    for number in range(48):
        np.save(other / f"{number}.npy", np.zeros((256, 256)))
    enter(page, "validation_folder", other)
    press(page, "Validate")
    expect(page.get_by_role("heading", name="This does not look like the data")).to_be_visible(timeout=120_000)
    kept = ItemList(shared_server[1] / "data" / "simloader" / "app").own[0]
    assert kept.scenario() == scenario
    verdicts = [each.layout().only(Verdict).blocks[0].text for _, each in sorted(kept.validations.items())]
    assert ["off by" in verdict for verdict in verdicts] == [True, False]


@pytest.mark.slow
def test_recordings_are_uploaded_compared_and_simulated(still_page, server):
    page = still_page
    recording = TESTS / "released" / "saved" / "recording-2"
    page.goto(f"{server}/your_pipeline")
    page.locator("input[webkitdirectory]").set_input_files(recording)
    expect(figure(page, "Batches")).to_have_text(str(simloader.explain(recording).batches))
    choose(page, "loader", re.compile("^1: "))
    expect(figure(page, "Batches")).to_have_text(str(simloader.explain(recording, loader=1).batches))

    go(page, "Your pipeline")
    page.locator(ONE_FILE).set_input_files(TESTS / "compare" / "saved.tar.xz")
    expect(box(page, "pipeline")).to_have_value("Recording: baseline")
    go(page, "Compare")
    choose(page, "before", "baseline, as it ran")
    choose(page, "after", "slow-resize, as it ran")
    expect(page.get_by_role("heading", name="slower")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Markdown").click()
    assert "Resize" in download.value.path().read_text()

    go(page, "Watch")
    press(page, "Try other settings")
    enter(page, "num_workers-typed", 37)
    expect(page.get_by_text(re.compile("^Predicted.*: 37 workers"))).to_be_visible()
    own_size = box(page, "batch_size").input_value()
    enter(page, "batch_size", 77)
    enter(page, "batch_size", "")
    expect(box(page, "batch_size")).to_have_value(own_size)
    page.locator(".st-key-pin button").first.click()
    expect(page.locator(".st-key-pin button").first).to_contain_text("Pinned")


@pytest.mark.slow
def test_no_page_is_cut_off_on_a_laptop_or_a_phone(still_page, server):
    page = still_page
    page.goto(f"{server}/?example=every-nth&num_workers=4&gpu_price=3")
    for title in ("Advice", "What if", "Plan", "Compare", "Stories", "From a log", "Your pipeline", "Watch"):
        page.set_viewport_size({"width": 1280, "height": 768})
        go(page, title)
        expect(page.get_by_test_id("stSkeleton")).to_have_count(0)
        expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
        assert page.evaluate(CUT_OFF) == [], title
    page.set_viewport_size({"width": 390, "height": 800})
    for path in ("", "advice", "from_a_log", "your_pipeline"):
        page.goto(f"{server}/{path}")
        expect(page.get_by_test_id("stCaptionContainer").last).to_be_visible()
        settle(page)
        assert page.evaluate(CUT_OFF) == [], path


def expect_workers(page, count):
    expect(box(page, "num_workers-typed")).to_have_value(str(count))
    expect(page.get_by_text(re.compile(f"^Predicted.*: {count} worker")).first).to_be_visible()
    settle(page)


def test_back_goes_back(still_page, server):
    page = still_page
    page.goto(server)
    expect_workers(page, 3)
    enter(page, "num_workers-typed", 5)
    expect_workers(page, 5)
    go(page, "From a log")
    expect(page).to_have_url(re.compile("from_a_log.*num_workers=5"))
    for step, count in ((page.go_back, 5), (page.go_back, 3), (page.go_forward, 5)):
        step()
        expect_workers(page, count)


@pytest.mark.slow
def test_an_older_tab_overwrites_nothing(still_page, server):
    page = still_page
    page.goto(f"{server}/?example=every-nth&num_workers=5")
    expect_workers(page, 5)
    newer = page.context.new_page()
    newer.emulate_media(reduced_motion="reduce")
    newer.goto(server)
    expect_workers(newer, 5)
    enter(newer, "num_workers-typed", 8)
    expect_workers(newer, 8)
    assert newer.evaluate("history.length") == 3  # the blank page, 5 workers and 8
    page.reload()
    expect_workers(page, 8)
    press(page, "Open the older ones as a copy")
    expect_workers(page, 5)
    newer.reload()
    expect_workers(newer, 8)


@pytest.mark.slow
def test_quick_steps_store_only_the_control_that_was_moved(still_page, server, staged, tmp_path):
    page = still_page
    staged.replace(step_time="10ms").save(tmp_path / "staged.toml")
    page.goto(f"{server}/your_pipeline")
    page.locator(ONE_FILE).set_input_files(tmp_path / "staged.toml")
    slider, more = page.get_by_role("slider", name="ColorJitter"), page.locator(".st-key-batch_size button").last
    expect(slider).to_be_attached()
    for pause_ms in (220, 320, 500):
        for name, step in (("scale_stage", lambda: slider.press("ArrowLeft")), ("batch_size", more.click)):
            settle(page)
            for _ in range(5):
                step()
                page.wait_for_timeout(pause_ms)
            settle(page)
            expect(page).to_have_url(re.compile(name))
            assert parse_qs(urlsplit(page.url).query).keys() == {"item", "list", name}
            press(page, "Reset")
            expect(page).not_to_have_url(re.compile(name))
    # A value that a box held before is an entry all the same.
    for _ in range(2):
        enter(page, "num_workers-typed", 6)
        expect_workers(page, 6)
        press(page, "Reset")
        expect_workers(page, 1)


@pytest.mark.slow
def test_refused_files_get_a_message_and_no_item(still_page, server, tmp_path):
    page = still_page
    Image.new("RGB", (32, 32)).save(tmp_path / "001.jpg")
    for path in ("your_pipeline", "from_a_log"):
        page.goto(f"{server}/{path}")
        page.locator(ONE_FILE).set_input_files(tmp_path / "001.jpg")
        expect(page.get_by_role("alert")).to_contain_text("001.jpg")
        assert urlsplit(page.url).path == f"/{path}"
        expect(page.get_by_role("button", name="Remove", exact=True)).to_have_count(0)
    settle(page)
    enter(page, "log_text", starved_log(4, 0.4).replace("data_time", "zeta").replace("batch_time", "omega"))
    expect(page.get_by_role("alert")).to_contain_text("with “Wait field”")
    enter(page, "log_wait_field", "zeta")
    expect(box(page, "your-logs")).to_have_value("Log: pasted log")


@pytest.mark.slow
def test_the_list_outlasts_the_app_which_opens_on_the_last_run(
    still_page, start_app, live_recording, tmp_path, monkeypatch
):
    page = still_page
    monkeypatch.chdir(tmp_path)
    with start_app(tmp_path) as address:
        page.goto(f"{address}/from_a_log")
        enter(page, "log_text", starved_log(4, 0.4))
        press(page, "Remove")
        press(page, "Undo")
        go(page, "Advice")
        choose(page, "pipeline", "Example: every-nth")
        enter(page, "max_workers", 2)
        shutil.copytree(live_recording, user_data.new_recording_path())
        go(page, "Plan")
        page.get_by_role("slider", name="Keep the GPUs this busy").press("ArrowLeft")
        expect(page.get_by_role("heading", name="94%")).to_be_visible()
        go(page, "Watch")
        press(page, "Open what was last measured here")
        expect(box(page, "pipeline")).to_have_value(re.compile("^Recording"))
        page.goto("about:blank")
    with start_app(tmp_path) as address:
        page.goto(address)
        expect(page.get_by_role("row", name="7 workers in place of 1")).to_contain_text("5.7x as fast")
        expect(page.get_by_test_id("stVegaLiteChart")).to_be_visible()
        box(page, "pipeline").click()
        expect(page.get_by_role("option")).to_have_count(2 + len(EXAMPLES))
        page.goto(f"{address}/advice?example=every-nth")
        expect(box(page, "max_workers")).to_have_value("2")
        go(page, "Plan")
        expect(page.get_by_role("heading", name="94%")).to_be_visible()
        go(page, "From a log")
        expect(box(page, "log_text")).to_have_value(starved_log(4, 0.4))
        page.goto("about:blank")


@pytest.mark.slow
def test_compare_leads_with_the_speeds_that_watch_shows(still_page, server, tmp_path):
    page = still_page
    scenario = simloader.simulate(samples=300, batch_size=30, sample_cpu="5ms", step_time="20ms").scenario
    scenario.replace(startup={"spawn": {"boot_time": 3}}).save(tmp_path / "short.toml")
    page.goto(f"{server}/your_pipeline")
    page.locator(ONE_FILE).set_input_files(tmp_path / "short.toml")
    expect_workers(page, 0)
    before = figure(page, "Samples a second").inner_text()
    page.locator(".st-key-pin button").first.click()
    choose(page, "start_method", "spawn")
    enter(page, "num_workers-typed", 2)
    expect_workers(page, 2)
    after = figure(page, "Samples a second").inner_text()
    go(page, "Compare")
    said = f"slower over the whole run: {after} samples a second against {before}"
    expect(page.get_by_role("heading", name=said)).to_be_visible()
    expect(page.get_by_text("start_method from fork to spawn")).to_be_visible()


def test_the_app_listens_on_loopback_alone(server):
    port = urlsplit(server).port
    sockets = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # the browser's helpers come and go
            sockets += child.net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN" and each.laddr.port == port} == {"127.0.0.1"}


def test_names_from_an_uploaded_file_are_shown_as_text(page, server, tmp_path):
    simloader.example("every-nth").but(name="**mine**", description=MARKUP).save(tmp_path / "mine.toml")
    page.goto(f"{server}/your_pipeline")
    page.locator(ONE_FILE).set_input_files(tmp_path / "mine.toml")
    expect(page.get_by_text("Predicted **mine**: 3 workers")).to_be_visible()
    description = page.locator("p", has_text="<b>b</b>")
    assert description.inner_text().replace("\u2060", "") == MARKUP
    assert description.locator("*").count() == 0


def test_the_player_in_a_report_obeys_its_controls(page, tmp_path):
    open_report(page, simloader.simulate("every-nth"), tmp_path)
    for batch in (0, 3, 6, 0):
        page.get_by_role("button", name="Next stall").click()
        expect(page.locator(".caption")).to_contain_text(f"for batch {batch} from worker 0")
    page.get_by_label("Time in the run").fill("0.5")
    expect(page.locator(".clock")).to_have_text("3.5 s")
    waits = page.locator("canvas.waits")
    waits.click(position={"x": waits.bounding_box()["width"] - 10, "y": 100})
    expect(page.locator(".caption")).to_have_text("No stall: the loop waits 0 s for batch 7.")
    expect_redrawn(page, "waits", lambda: page.get_by_label("Scale").select_option("log"))
    expect_redrawn(page, "timeline", page.get_by_label("Zoom in").click)
    expect_redrawn(page, "timeline", lambda: page.emulate_media(color_scheme="dark"))


def test_speed_sets_how_fast_the_clock_runs(page, tmp_path):
    page.clock.install(time=0)
    open_report(page, simloader.simulate("every-nth"), tmp_path)
    page.clock.pause_at(3600)
    page.get_by_label("Speed").select_option("2")
    page.locator(".play").dispatch_event("click")
    page.clock.run_for(2000)
    expect(page.locator(".clock")).to_have_text("4.0 s")


@pytest.mark.slow
def test_64_workers_fit_on_the_screen(page, tmp_path):
    open_report(page, simloader.simulate("every-nth", num_workers=64, samples=512, step_time="10ms"), tmp_path)
    for _ in range(2):
        page.get_by_role("button", name="Next stall").click()
    expect(page.locator(".caption")).to_contain_text("batch 64 from worker 0")
    page.locator(".theatre").evaluate("player => player.scrollIntoView({ block: 'center' })")  # the savings come first
    expect(page.locator(".theatre")).to_be_in_viewport(ratio=1)


def test_a_log_of_waits_alone_shows_only_them(page, tmp_path):
    open_report(page, simloader.Run(Trace("logged", batch_table({"wait_s": [1, np.nan, 0]}), (np.nan,))), tmp_path)
    expect(page.locator(".notes")).to_contain_text("only its waits are drawn")
    expect(page.locator(".stage")).to_be_hidden()
    expect_redrawn(page, "waits", lambda: page.get_by_label("Scale").select_option("log"))


def test_the_player_plays_inside_a_notebook_s_output(page):
    page.set_content(simloader.simulate("every-nth").animate()._repr_html_())
    expect(page.frame_locator("iframe").locator(".caption")).to_contain_text("for batch 0 from worker 0")


@pytest.mark.slow
def test_a_stage_has_a_slider_and_a_place_in_the_flame_graph(page, server, staged, tmp_path):
    staged.save(tmp_path / "staged.toml")
    page.goto(f"{server}/your_pipeline")
    page.locator(ONE_FILE).set_input_files(tmp_path / "staged.toml")
    expect(page.get_by_role("slider", name="ColorJitter")).to_be_attached()
    page.get_by_role("link", name="Advice").first.click()
    expect(page.get_by_text("Where a sample's 12 ms go").first).to_be_visible()
    expect(page.get_by_text("PIL.blend")).to_be_visible()
    page.get_by_role("slider", name="ColorJitter").press("Home")
    expect(page.get_by_text("Where a sample's 7 ms go").first).to_be_visible()
