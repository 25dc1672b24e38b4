import json
import re

import pytest

import simloader
from simloader.api.briefing import brief_on
from simloader.cli.main import main
from simloader.views.screens.calibration import describe_measurement

JUDGEMENTS = re.compile(r"keeps? up|is the limit|no other loader setting|can gain more|no gain", re.I)
SPEED = r"\d+ [kMG]B/s with 1 worker"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The folder of one real calibration, of files that no reader knows. Its step is far longer than the reading."""
    folder = tmp_path_factory.mktemp("undecoded")
    (folder / "data").mkdir()
    for number in range(40):
        (folder / "data" / f"{number}.dcm").write_bytes(bytes(50_000))
    flags = ["--data", folder / "data", "--step-time", "50ms", "--batch-size", 4, "--budget", 1]
    assert main(list(map(str, ["calibrate", *flags, "-o", folder / "s.toml", "--keep", folder / "kept"]))) == 0
    return folder


def check_no_verdict(summary):
    first = summary["findings"][0]
    assert (summary["bottleneck"], first["code"]) == ("unknown", "not-decoded")
    assert ".dcm files" in first["message"] and re.search(SPEED, first["message"])
    assert not JUDGEMENTS.search(json.dumps(summary))


def test_the_calibration_gives_the_speed_of_reading_and_no_more(measured):
    scenario = simloader.load(measured / "s.toml")
    assert scenario.origin.undecoded.kinds == (".dcm",)
    assert re.search(SPEED, describe_measurement(scenario, scenario.origin)["Reading"])
    for each in (scenario, scenario.replace(step_time=0)):
        briefing = brief_on(each)
        check_no_verdict(briefing.run.summary)
        screen = " ".join(repr(briefing).split())
        assert "no verdict" in screen and not JUDGEMENTS.search(screen) and not briefing.trial


@pytest.mark.parametrize("command", ["simulate", "explain", "tune"])
@pytest.mark.parametrize(("source", "flags"), [("s.toml", ()), ("kept", ("--num-workers", 2, "--storage", "s3"))])
def test_no_command_judges_the_loader_later(command, source, flags, measured, cli):
    screen = " ".join(cli(command, measured / source, *flags).out.split())
    assert "[not-decoded]" in screen and not JUDGEMENTS.search(screen)
    answer = cli(command, measured / source, *flags, "--json").json
    check_no_verdict(answer.get("best", answer))
    assert not answer.get("max_speedup") and not answer.get("remedies") and answer.get("speedup", 1) == 1


def test_the_report_does_not_either(measured, tmp_path):
    simloader.simulate(measured / "s.toml").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "not decoded" in page and not JUDGEMENTS.search(page)


def test_nor_does_a_real_run(measured, cli):
    answer = cli(
        "validate", measured / "s.toml", "--data", measured / "data", "--samples", 8, "--repeats", 1, "--json"
    ).json
    check_no_verdict(answer["predicted"])
    check_no_verdict(answer["measured"])


def test_it_rests_on_data_and_not_on_sentences(measured):
    scenario = simloader.load(measured / "s.toml")
    check_no_verdict(simloader.simulate(scenario.edit(origin={"notes": (), "findings": ()})).summary)
    earlier = scenario.edit(origin={"undecoded": None})
    assert simloader.simulate(earlier).summary.bottleneck == "unknown"
    assert simloader.simulate(earlier.edit(origin={"source": "images"})).summary.bottleneck != "unknown"
