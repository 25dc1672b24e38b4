"""Which words are simloader's own, and which are the program's."""

import pytest

import simloader
from simloader.api import recording


class CalledError(Exception):
    """Ends a command at its call of the package, with that call's arguments."""


@pytest.fixture
def call_of(cli, monkeypatch):
    def stop(*positional, **keywords):
        raise CalledError(positional, keywords)

    class Recording:
        def __init__(self, output, **keywords):
            self.record_command = lambda command, **_: stop(output, command=command, **keywords)

    for name in ("calibrate", "validate", "tune"):
        monkeypatch.setattr(simloader, name, stop)
    monkeypatch.setattr(recording, "Recording", Recording)

    def call(typed):
        with pytest.raises(CalledError) as called:
            cli(*typed.split())
        return called.value.args

    return call


@pytest.mark.parametrize(
    ("own", "program"),
    [
        ("record -o a --stop_after 3 --force", "python -o y --stop_after 4"),
        ("record --max-size=1MB", "python x.py -- y"),
        ("record --json --", "python --help"),
        ("calibrate --", "python x.py --num_workers 2 -- y"),
        ("validate s.json --no_shuffle --", "python --seed"),
        ("tune --check --", "./train"),
    ],
)
def test_a_program_keeps_its_words(own, program, call_of):
    assert call_of(f"{own} {program}")[1]["command"] == program.split()


def test_flags_may_have_underscores_and_follow_a_scenario(call_of):
    positional, keywords = call_of("tune my_run.json --max_workers=2 --keep a_b --check -- python --max_workers=3")
    assert (positional, keywords["max_workers"], keywords["keep"]) == (("my_run.json",), "2", "a_b")
