import pytest

from simloader.probe import yardstick


@pytest.mark.parametrize(
    ("calibrated_s", "words"), [(40e-6, "1.50 times"), (120e-6, "0.50 times"), (55e-6, None), (0, None)]
)
def test_a_change_of_the_machines_speed_is_mentioned(calibrated_s, words, monkeypatch):
    monkeypatch.setattr(yardstick, "time_yardstick", lambda: 60e-6)
    pace = yardstick.Pace()
    pace.glance()
    assert [words in note for note in pace.notes(calibrated_s)] == ([True] if words else [])
