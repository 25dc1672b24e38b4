import json

import pytest

from simloader import InputError, Scenario
from simloader.scenario import parsing
from simloader.scenario.documents import parse_scenario
from simloader.scenario.fields import MAX_VALUES
from simloader.scenario.keys import MAX_STAGES
from simloader.scenario.saving import dump_scenario

EXCESSIVE = {
    "dotted header": (lambda: "[" + "a." * 200_000 + "a]", "nested too deeply"),
    "dotted key": (lambda: "a . " * 20_000 + "a = 1", "nested too deeply"),
    "quoted dotted key": (lambda: "data = {" + "\"a\".'='." * 10_000 + "a = 1}", "nested too deeply"),
    "unknown keys": (lambda: json.dumps({"data": dict.fromkeys(map(str, range(60_000)), 0)}), "keys"),
    "bare keys": (lambda: "".join(f"k{number} = 1\n" for number in range(20_000)), "10,000 keys"),
    "tables": (lambda: "[[data.stages]]\n" * 20_000, "tables and lists"),
    "empty lists": (lambda: '{"data": [' + "[]," * 20_000 + "[]]}", "tables and lists"),
    "values": (lambda: "data.sample_cpu = [" + "1," * 1_000_001, "1,000,000 values"),
    "one number": (lambda: "data.cold_cpu = 0." + "1" * 200_000, "a key or a value of over"),
    "one text": (lambda: 'name = "' + '\\"' * 1_500_000, "characters of text"),
    "comments": (lambda: "#\n" * 60_000, "comments"),
    "blank lines": (lambda: "\n" * 2_000_000, "lines"),
}


@pytest.mark.parametrize("case", EXCESSIVE)
def test_an_excessive_file_is_refused_before_it_is_parsed(case, monkeypatch):
    monkeypatch.setattr(parsing, "_parse_document", lambda _: pytest.fail("It was parsed."))
    write, message = EXCESSIVE[case]
    with pytest.raises(InputError, match=message):
        parse_scenario(write().encode(), "file")


def test_a_cost_with_too_many_values_is_refused_by_its_key():
    with pytest.raises(InputError, match=r"data.sample_cpu: .* at most 100,000 numbers") as refusal:
        parse_scenario(json.dumps({"data": {"sample_cpu": [1] * (MAX_VALUES + 1)}}).encode(), "file")
    assert len(str(refusal.value)) < 500


@pytest.mark.parametrize("depth", [10, 4000])
@pytest.mark.parametrize("template", ["data = {}", '{{"data": {}}}'])
def test_lists_that_nest_too_deeply_are_refused(template, depth):
    with pytest.raises(InputError, match="at most 8 levels"):
        parse_scenario(template.format("[[], " * depth + "[]" + "]" * depth).encode(), "file")


def test_a_long_list_of_mistakes_is_refused_as_a_whole():
    with pytest.raises(InputError, match="items in its lists"):
        parse_scenario(json.dumps({"origin": {"caches": [0] * 30_000}}).encode(), "file")


@pytest.mark.parametrize("quotes", ['"', "'", '"""', "'''"])
def test_texts_and_comments_may_hold_anything(quotes):
    text = "a.b.c.d.e.f.g.h.i.j.k [[[[[[[[[[[[ # ="
    content = f"# it's {text}\nname = {quotes}{text}{quotes}\n[data]\nsamples = 1"
    assert parse_scenario(content.encode(), "file").name == text


@pytest.mark.parametrize("as_toml", [False, True])
def test_a_scenario_with_as_many_stages_and_values_as_it_may_have_opens(as_toml):
    stacks = [[0.1, ["a.call"] * 6]] * 8
    stages = [{"name": f"s{number}", "file": "a.py", "line": 1, "stacks": stacks} for number in range(MAX_STAGES)]
    scenario = Scenario().replace(stages=stages, sample_cpu=[1, 2] * (MAX_VALUES // 2))
    assert parse_scenario(dump_scenario(scenario, as_toml).encode(), "file") == scenario
