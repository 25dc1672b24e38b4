import io
import itertools
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

import simloader
from simloader.api.reporting import FORMATS
from simloader.views.layout.blocks import (
    Code,
    Paragraph,
)
from simloader.views.palette import colour

MARKUP = "</script><img src=x onerror=alert(1)> $\\frac{$"


def player_data(page):
    return json.loads(re.search(r'querySelector\("\.player"\), (\{.*\})\);', page)[1])


def starving_pixels(image):
    return (np.asarray(image.convert("RGB")) == ImageColor.getrgb(colour("starving"))).all(axis=2).sum()


def test_the_page_holds_the_verdict_and_the_waits_and_links_nothing(cli):
    assert cli("report", "every-nth", "-o", "run.html").status == 0
    with open("run.html") as file:  # noqa: PTH123
        page = file.read()
    assert "stalling at every 3rd batch" in page
    assert player_data(page)["waits"]["wait_s"] == [2, 0, 0, 0.5, 0, 0, 0.5, 0]
    assert not re.search(r"https?://|\b(src|href)=", page)


def test_the_csv_has_every_batch_and_says_that_it_is_simulated(cli):
    assert cli("report", "every-nth", "--num-workers", 4, "-o", "run.csv").status == 0
    table = pd.read_csv("run.csv")
    assert table["wait_s"].tolist() == [2] + [0] * 7
    assert set(table["kind"]) == {"simulated"}


def test_pictures_show_the_stalls(every_nth):
    assert starving_pixels(Image.open(io.BytesIO(FORMATS[".png"](every_nth).content))) > 10_000
    assert ElementTree.fromstring(FORMATS[".svg"](every_nth).content).tag.endswith("svg")
    gif = Image.open(io.BytesIO(FORMATS[".gif"](every_nth).content))
    areas = []
    for frame in (10, 30, 37):  # at 1 s, 3 s and 3.7 s
        gif.seek(frame)
        areas.append(starving_pixels(gif))
    assert areas[0] > 2 * areas[1] < areas[2]


def test_the_perfetto_trace_has_named_threads_whose_slices_do_not_overlap():
    run = simloader.simulate("npy-volumes", step_time=1, ranks=2, max_batches=12)
    events = json.loads(FORMATS[".json"](run).content)["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert sorted(names.values()) == sorted(2 * ["Trainer", *(f"Worker {number}" for number in range(6))])
    slices = [event for event in events if event["ph"] == "X"]
    for thread in names:
        own = [event for event in slices if event["tid"] == thread]
        assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in itertools.pairwise(own))
    trained_us = sum(event["dur"] for event in slices if event["name"] == "training")
    assert trained_us / 1e6 == pytest.approx(run.batches["step_s"].sum(), abs=1e-3)


def test_a_million_predicted_batches_give_a_small_report_that_says_how():
    run = simloader.simulate("every-nth", samples=2_000_000)
    for suffix in (".html", ".json"):
        content = FORMATS[suffix](run).content
        assert len(content) < 4e6
        assert b"Thinned: the run has 1,000,000 batches" in content


def test_a_million_real_batches_keep_their_one_long_stall(real_run):
    waits_s = np.zeros(1_000_000)
    waits_s[765_432] = 30
    page = FORMATS[".html"](real_run(wait_s=waits_s, step_s=0.1)).content.decode()
    data = player_data(page)
    assert len(page) < 4e6
    assert "each bar is the longest wait among 500 neighbours" in page
    assert data["waits"]["row"][data["waits"]["wait_s"].index(30)] == 765_432
    assert "30 s for batch 765,432" in next(iter(data["scenes"][1]["stalls"].values()))


@pytest.mark.parametrize("suffix", [suffix for suffix in FORMATS if "speedscope" not in suffix])
def test_a_run_that_saw_only_the_loop_is_drawn_and_never_called_predicted(real_run, suffix):
    run = real_run(total_s=0.5, wait_s=[0.2, 0.1], step_s=0.1, asked_s=[0, 0.3], delivered_s=[0.2, 0.4])
    content = FORMATS[suffix](run).content
    if suffix in (".png", ".gif"):
        picture = Image.open(io.BytesIO(content))
        picture.seek(getattr(picture, "n_frames", 1) - 1)
        assert starving_pixels(picture) > 1000
    else:
        assert re.search(b"[Mm]easured", content) and not re.search(b"Predicted|simulated", content)


def test_a_log_of_waits_alone_is_drawn_but_not_animated(real_run):
    run = real_run("logged", wait_s=[0.2, np.nan, 0.1])
    data = player_data(FORMATS[".html"](run).content.decode())
    assert (data["kind"], data["scenes"], data["waits"]["wait_s"]) == ("From a log", [], [0.2, None, 0.1])
    assert len(run.plot(log=True).axes) == 1
    for suffix in (".gif", ".json"):
        with pytest.raises(simloader.InputError, match="how its time passed"):
            FORMATS[suffix](run)


@pytest.mark.parametrize("settings", [{"samples": 1}, {"samples": 1, "step_time": 1}, {"num_workers": 300}])
def test_odd_runs_are_drawn(settings):
    run = simloader.simulate(**settings)
    assert player_data(FORMATS[".html"](run).content.decode())["batchCount"] == run.summary.batches
    assert FORMATS[".png"](run).content.startswith(b"\x89PNG")


def test_names_stay_text(every_nth):
    run = simloader.simulate(every_nth.scenario.but(name=MARKUP, description=MARKUP))
    for page in (FORMATS[".html"](run).content.decode(), run._repr_html_(), run.animate()._repr_html_()):
        assert "<img src=x" not in page
        assert "onerror=alert(1)" in page
    assert b"frac{$" in FORMATS[".svg"](run).content


def test_the_report_has_the_tunings_own_advice_and_the_verdict_once(every_nth):
    page = FORMATS[".html"](every_nth).content.decode()
    advice = page[page.index("<h1>") : page.index('class="player"')]
    assert all(each.text in advice for each in simloader.tune(every_nth).layout().only(Paragraph, Code))
    assert page.count("stalling at every 3rd batch") == 1


def test_no_file_is_lost(cli, every_nth):
    every_nth.scenario.save("own.json")
    assert "--force" in cli("report", "every-nth", "-o", "own.json").err
    assert cli("report", "own.json", "-o", "own.json", "--force").status == 2
    assert simloader.load("own.json") == every_nth.scenario
    assert cli("report", "every-nth", "-o", "own.json", "--force").status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("report", "every-nth", "-o", "run.pdf"), ".html, .png"),
        (("report", "missing.toml", "-o", "run.html"), "missing.toml"),
        (("app", "missing.toml"), "missing.toml"),
        (("app", "--port", "many"), "port"),
    ],
)
def test_bad_input_is_named(cli, arguments, words):
    outcome = cli(*arguments)
    assert outcome.status == 2
    assert words in outcome.err


def test_simulating_imports_nothing_heavy():
    script = "import sys; from simloader.cli.main import main; main(['simulate', 'every-nth']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "simpy" in loaded
    assert not {"matplotlib", "pandas", "streamlit", "torch"} & set(loaded)
