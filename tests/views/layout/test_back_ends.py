import re
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from simloader.trace.summary import WordedFinding
from simloader.views.layout import blocks as b
from simloader.views.layout.html import as_html
from simloader.views.layout.markdown import as_markdown
from simloader.views.layout.terminal import as_text
from simloader.views.layout.wait_strip import MeansStrip
from simloader.views.text import KeyFigure


def every_block(text):
    """With `text` in each place that can hold some."""
    table = b.Table([(text, text)], (text, "Other"), text)
    flame = b.Flame(b.Call(text, 1.0, (b.Call(text, 0.5, ()),)), text, text, "#000")
    return [
        b.Title(text, text),
        b.Verdict(text),
        b.Heading(text),
        b.Paragraph(text),
        b.Paragraph(text, is_strong=True),
        b.Code(text),
        b.KeyFigures({text: KeyFigure(text, text)}),
        table,
        b.Table([(text, text)]),
        b.Bullets(text, [text]),
        b.Findings([WordedFinding(code="idle-workers", message=text)]),
        b.Stages(table, [text], [flame]),
        MeansStrip(np.array([0.1, 0.2]), text),
    ]


def _page(layout):
    from simloader_ui.layouts import draw

    draw(layout)


@pytest.fixture
def in_streamlit(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "app")
    # Streamlit puts its script in the place of the main module, which later tests' spawned processes would import.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def sent(layout):
        app = AppTest.from_function(_page, args=(layout,), default_timeout=60).run()
        assert not app.exception
        texts = [each.value for each in (*app.markdown, *app.caption, *app.code, *app.metric)]
        texts += [each.label for each in app.metric] + [each.value.to_csv() for each in app.table]
        return "\n".join([*texts, *(each.proto.body for each in app.get("html"))])

    return sent


@pytest.fixture(params=["terminal", "markdown", "html", "streamlit"])
def draw(request, in_streamlit):
    return {"terminal": as_text, "markdown": as_markdown, "html": as_html, "streamlit": in_streamlit}[request.param]


def test_every_back_end_draws_every_block_without_secrets_or_control_characters(draw):
    blocks = every_block("Shown\x1b[2J https://ann:hunter2@host/")
    assert all(any(isinstance(block, kind) for block in blocks) for kind in get_args(b.Block))
    for block in blocks:
        drawn = draw(b.Layout.of(block))
        assert "Shown" in drawn and "\x1b" not in drawn and "hunter2" not in drawn, block


def test_markup_stays_text(in_streamlit):
    layout = b.Layout.of(*every_block("<img> [red]*x*"))
    assert as_text(layout.only(b.Verdict)) == "<img> [red]*x*"
    assert "<img>" not in as_html(layout) and "&lt;img&gt; [red]*x*" in as_html(layout)
    prose = layout.without(b.Code, MeansStrip, b.Stages)
    for markdown in (as_markdown(prose), in_streamlit(prose)):
        assert r"\<img\> \[red\]\*x\*" in markdown and not re.search(r"<img>|\[red]|\*x\*", markdown)


def test_code_cannot_end_its_fence():
    assert as_markdown(b.Layout.of(b.Code("```\n<img>"))) == "````\n```\n<img>\n````\n"


def test_blocks_with_nothing_to_say_leave_no_gap():
    empty = (None, b.Table([], title="Empty"), b.Findings([]), b.Paragraph(""))
    assert as_text(b.Layout.of(b.Title("Run"), *empty, b.Verdict("Fast."))) == "Run\n\nFast."


def test_a_page_can_leave_out_findings_that_it_has_elsewhere():
    old, new = (WordedFinding(code="idle-workers", message=text) for text in ("Old.", "New."))
    layout = b.Layout.of(b.Findings([old, new]))
    assert as_text(layout.without_findings([old])) == "- New. [idle-workers]"
    assert not layout.without_findings([old, new])
