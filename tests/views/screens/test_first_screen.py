"""What reaches the first screen, in which order, and that it fits."""

import re

import pytest

import simloader
from simloader.api.tuning import GainCheck
from simloader.scenario.schema import Origin
from simloader.views.layout.blocks import Code, Paragraph
from simloader.views.layout.first_screen import Gap, Part, Rank, fit, part
from simloader.views.layout.terminal import print_tight, wrapped
from simloader.views.screens.tuning import tuning_parts

GAIN = r"\d(?:\.\d+)?x\b"
LIBRARY = "/opt/env/lib/python3.12/site-packages/torchvision/datasets/folder.py"


@pytest.fixture
def measured(staged):
    """As a trial leaves it: one epoch of a program that was stopped."""

    def make(**origin):
        scenario = staged.replace(samples=600, cores=2)
        facts = {"cores": 2, "workers": (1, 2, 4), "built_at": "/home/ann/train.py:40", "is_cut_short": True}
        return scenario.but(origin=Origin(**facts | origin))

    return make


@pytest.fixture
def shown(capsys):
    def show(tuning, lines=14):
        print_tight(fit(tuning_parts(tuning), lines))
        printed = capsys.readouterr().out.splitlines()
        assert len(printed) <= lines and max(map(len, printed)) <= 100
        return " ".join(" ".join(printed).split())

    return show


def checked(tuning, speedup, **more):
    facts = {"predicted_speedup": tuning.speedup, "measured_speedup": speedup, "same_samples": True} | more
    rates = {"predicted_samples_per_s": [1, 2], "measured_samples_per_s": [1, 2], "compared_samples": 8}
    return tuning.with_check(GainCheck(dict.fromkeys(GainCheck.__annotations__), **rates, **facts))


def test_the_weightiest_parts_get_the_room_and_keep_their_order():
    short = part(Rank.CAUSE, Paragraph("short"))
    parts = [
        part(Rank.EXTRA, Paragraph("extra")),
        Gap(),
        short,
        Part(Rank.CURE, [Paragraph("long\nform")], replaces=short),
        tall := part(Rank.LIMIT, Paragraph("a\nb\nc\nd\ne\nf")),
        part(Rank.DETAIL, Paragraph("of the tall one"), needs=tall),
        Gap(),
        part(Rank.ALWAYS, Paragraph("harm")),
    ]
    texts = [[block and block.text for block in fit(parts, lines)] for lines in (0, 2, 3, 6)]
    assert texts == [["harm"], ["short", "harm"], ["long\nform", "harm"], ["extra", None, "long\nform", None, "harm"]]


def test_a_command_or_a_path_is_never_broken(capsys):
    command, path = "python train.py " + "--some-flag value " * 12, "/data/" + "long-name/" * 15 + "a.py:3"
    print_tight([Code(command.strip())])
    assert capsys.readouterr().out == f"  {command.strip()}\n"
    assert wrapped(f"See {path} or `simloader explain -v run`.", 20) == [
        "See",
        path,
        "or",
        "`simloader explain -v run`.",
    ]
    assert fit([part(Rank.EXTRA, Code(command))], 2) == []


def test_the_hours_are_those_of_the_planned_epochs_and_none_are_invented(measured, shown):
    tuning = simloader.tune(measured(planned_epochs=2000))
    hours = tuning.current.epoch_s[0] * 2000 / 3600
    saved, whole = re.search(r"saves ([\d.]+) h of the run's ([\d.]+) h \(2,000 epochs\)", shown(tuning)).groups()
    assert (float(saved), float(whole)) == pytest.approx((hours * (1 - 1 / tuning.speedup), hours), rel=0.01)
    assert "1 of 2,000 epochs" in repr(tuning) and "Total time" not in repr(tuning)
    assert "that an epoch takes" in (text := shown(simloader.tune(measured()))) and "the run's" not in text
    assert "saves" not in shown(simloader.tune(measured(guessed_samples=600)))
    assert (
        "(1 epoch)" not in (text := shown(simloader.tune(measured(planned_epochs=90), epochs=1))) and "90" not in text
    )


def test_doubt_comes_first_and_once_and_no_figure_follows(measured, shown):
    busy = ("busy-machine", "Other programs kept the cores busy.")
    tuning = simloader.tune(measured(findings=(busy,), was_crowded=True))
    assert shown(tuning).startswith(busy[1]) and "num_workers=" in shown(tuning)
    for text in (shown(tuning), " ".join(repr(tuning).split())):
        assert text.count(busy[1]) == 1 and not re.search(f"{GAIN}|saves", text)
    assert "1.7x as fast (measured)" in shown(checked(tuning, 1.7))
    unfit = simloader.tune(measured(findings=(busy,), observed_s=10, replayed_s=5))
    assert shown(unfit).startswith("The model does not fit") and repr(unfit).count("does not fit") == 1
    assert re.search(GAIN, shown(simloader.tune(measured(findings=(busy,), was_crowded=False))))


def test_a_measured_gain_leads_and_a_loss_takes_the_change_back(measured, shown):
    tuning = simloader.tune(measured())
    text = shown(checked(tuning, 2.5))
    assert re.findall(r"[\d.]+x", text)[0] == "2.5x" and "(measured;" in text and "num_workers=" in text
    text = shown(checked(tuning, 0.8))
    assert "Keep the present settings" in text and "25% slower" in text and "num_workers=" not in text
    assert "only predicted. It broke." in shown(checked(tuning, None, error="It broke."))


def test_harm_and_a_new_kind_of_cause_outrank_stages_and_notes(measured, shown):
    filler = " This goes on and on." * 12
    minor = [(code, f"Minor {code}.{filler}") for code in ("float64", "tiny-tensors", "pickled-arrays")]
    weighty = [(code, f"Found {code}.{filler}") for code in ("a-new-cause", "duplicate-data", "repeated-epochs")]
    tuning = simloader.tune(measured(findings=(*minor, *weighty)))
    assert all(f"Found {code}." in shown(tuning) for code, _ in weighty)
    assert "Found duplicate-data." in (tight := shown(tuning, 7)) and "Minor" not in tight


def test_a_stage_has_one_gain_and_the_users_own_line(measured, shown):
    scenario = measured(dataset_at="/home/ann/train.py:27")
    jitter, resize, fetch = scenario.data.stages
    tuning = simloader.tune(scenario.edit(data={"stages": (jitter, resize.but(file=LIBRARY, line=260), fetch)}))
    gain = re.search(r"ColorJitter train.py:31 up to ([\d.]+x) more", shown(tuning))[1]
    full = " ".join(repr(tuning).split())
    assert f"up to {gain} as fast Less time in ColorJitter" in full and not re.search(r"% faster|cost nothing", full)
    assert "Resize train.py:27, in torchvision" in shown(tuning) and "folder.py" not in shown(tuning) + full


def test_a_loader_that_keeps_up_is_given_no_edit_that_only_saves_memory(measured, shown):
    tuning = simloader.tune(measured().replace(num_workers=8, step_time=5), progress=False)
    text = shown(tuning)
    assert tuning.settings["num_workers"] < 8
    assert "No other loader setting is clearly faster" in text and "num_workers=" not in text
