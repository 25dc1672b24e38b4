"""A result is complete before it is shown, and says the same wherever it is shown."""

import html
from dataclasses import FrozenInstanceError

import pytest
import simpy

import simloader
from simloader.advice.findings.in_validation import CutShort
from simloader.api.briefing import brief_on
from simloader.views.layout.blocks import Verdict


@pytest.mark.parametrize(
    ("make", "samples"), [(simloader.tune, 203), (simloader.explain, 205), (simloader.plan, 207), (brief_on, 209)]
)
def test_showing_a_result_simulates_nothing_and_a_notebook_gets_its_verdict(make, samples, staged, monkeypatch):
    # Each has a length of its own, so that it finds no forecast that another left in the cache.
    result = make(staged.replace(samples=samples))
    monkeypatch.setattr(simpy.Environment, "run", lambda *_, **__: pytest.fail("Printing began a simulation."))
    (verdict,) = result.layout().only(Verdict)
    assert verdict.text in " ".join(repr(result).split())
    assert verdict.text in html.unescape(result._repr_html_())


def test_notes_make_another_run_and_leave_the_first_as_it_was(every_nth):
    before, note = list(every_nth.summary.findings), CutShort(5.0)
    noted = every_nth.with_notes(note)
    assert noted.summary.findings == [*before, {"code": note.code, "message": note.sentence}]
    assert every_nth.summary.findings == before
    with pytest.raises(FrozenInstanceError):
        every_nth.scenario = None
