"""A layout as Streamlit's elements."""

from dataclasses import replace
from typing import assert_never

import pandas as pd
import streamlit as st

from simloader.views.layout.blocks import (
    Block,
    Bullets,
    Code,
    Findings,
    Heading,
    KeyFigures,
    Layout,
    Paragraph,
    Stages,
    Table,
    Title,
    Verdict,
)
from simloader.views.layout.html import as_html
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.layout.terminal import as_text
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.text import printable
from simloader.workspace.controls import naming_boxes
from simloader_ui import charts
from simloader_ui.messages import literal, said

_SHORT_LABEL = 13  # characters
_FIGURES_STYLE = """<style>
.st-key-figures { gap: 0.2rem 1.5rem; }
.st-key-figures [data-testid=stMetricValue] { font-size: 1.15rem; font-weight: 600; }
.st-key-figures [data-testid=stMetricValue] span { font-weight: 400; }
</style>"""


def _key_figures(figures: KeyFigures) -> None:
    with st.container(horizontal=True, gap="medium", key="figures"):
        for label, figure in figures.by_label.items():
            aside = f" :small[{literal(f'({figure.detail})')}]" if figure.detail else ""
            st.metric(literal(label), literal(figure.value) + aside, width="content")
    st.html(_FIGURES_STYLE)


def _columns(table: Table) -> None:
    columns = list(map(literal, table.columns))
    cells = pd.DataFrame([list(map(said, row)) for row in table.rows], columns=columns)
    st.table(cells.set_index(columns[0]), border="horizontal")


def _labelled_rows(table: Table) -> None:
    width = 90 if all(len(row[0]) <= _SHORT_LABEL for row in table.rows) else 140
    with st.container(gap="xsmall"):
        for label, *cells in table.rows:
            # Columns would stack on a phone, and part a label from its text.
            row = st.container(horizontal=True, wrap=False)
            row.markdown(f"**{literal(label)}**" if label else "&nbsp;", width=width)
            row.container().markdown(said(" ".join(cells)))


def _heading(text: str) -> None:
    if text:
        st.markdown(f"##### {literal(text)}", anchors=False)


def _draw(block: Block) -> None:
    match block:
        case Title():
            st.caption(literal(str(block)))
        case Verdict(text):
            st.markdown(f"#### {said(text)}", anchors=False)
        case Heading(text):
            _heading(text)
        case Paragraph(text, is_strong):
            st.markdown(f"**{said(text)}**" if is_strong else said(text))
        case Code(text):
            st.code(printable(text), wrap_lines=True)
        case KeyFigures():
            _key_figures(block)
        case Table(columns=columns, title=title):
            _heading(title)
            (_columns if columns else _labelled_rows)(block)
            if isinstance(block, PaceChart):
                charts.pace(block)
        case Bullets(title, items):
            _heading(title)
            st.markdown("\n".join(f"- {said(item)}" for item in items))
        case Findings(findings):
            for finding in findings:
                st.caption(said(finding.message))
        case Stages():
            st.html(str(as_html(Layout.of(replace(block, remarks=list(map(naming_boxes, block.remarks)))))))
        case WaitStrip():
            st.code(as_text(Layout.of(block)), language=None)
        case _:
            assert_never(block)


def draw(layout: Layout) -> None:
    for before, block in zip([None, *layout], layout, strict=False):
        if isinstance(before, Code) and isinstance(block, Paragraph) and not block.is_strong:
            st.markdown(literal(block.text))  # The flags in a remark on a command are that command's, and not ours.
        else:
            _draw(block)
