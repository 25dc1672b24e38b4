import pytest

from simloader.probe import yardstick


@pytest.mark.parametrize(
    ("calibrated_s", "core_idles", "words"),
    [
        (40e-6, False, "1.50 times"),
        (120e-6, False, "0.50 times"),
        (55e-6, False, None),
        (0, False, None),
        (40e-6, True, None),
        (30e-6, True, "2.00 times"),
        (120e-6, True, "0.50 times"),
    ],
)
def test_a_change_of_the_machines_speed_is_mentioned(calibrated_s, core_idles, words, monkeypatch):
    monkeypatch.setattr(yardstick, "time_yardstick", lambda: 60e-6)
    pace = yardstick.Pace()
    pace.glance()
    assert [words in note for note in pace.notes(calibrated_s, core_idles)] == ([True] if words else [])
