"""Any two runs of the list side by side, as `simloader compare` sets them."""

import streamlit as st

from simloader.api.comparing import RunComparison
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.views.layout.blocks import (
    Findings,
    Title,
)
from simloader.workspace.contenders import Contender, contenders, first_pair
from simloader.workspace.controls import problem_text
from simloader_ui import charts, panels
from simloader_ui.layouts import draw
from simloader_ui.messages import NotYetError
from simloader_ui.state import predicted, visit
from simloader_ui.widgets import kept_in


def run_of(side: str, contender: Contender) -> Run:
    try:
        if (subject := contender.subject()) is None:
            raise InputError("Its settings no longer fit the pipeline. Pin again.")
        return subject if isinstance(subject, Run) else predicted(subject)
    except InputError as error:
        raise InputError(f"{side}: {problem_text(error)}") from None


item, items = visit().item, visit().items.items
offered = contenders(items)
chosen, labels = {}, {key: each.label for key, each in offered.items()}
for column, side, default in zip(st.columns(2), ("Before", "After"), first_pair(item, items), strict=True):
    key = side.lower()
    if item.boxes.get(key) not in offered:
        item.boxes.pop(key, None)
    picked = column.selectbox(
        side, list(offered), format_func=labels.__getitem__, **kept_in(item.boxes, key, default, labels)
    )
    chosen[side] = offered[picked]
st.caption("To add to these, open a recording under Your pipeline, or press Pin in the sidebar and move a control.")

if chosen["Before"] is chosen["After"]:
    raise NotYetError("Choose two different runs.")
runs = {side: run_of(side, contender) for side, contender in chosen.items()}
comparison = RunComparison(runs["Before"], runs["After"], (chosen["Before"].label, chosen["After"].label), None)
draw(comparison.layout().without(Title, Findings))
charts.waits_overlay({side: run.showing for side, run in runs.items()})
draw(comparison.layout().only(Findings))
with st.container(horizontal=True):
    panels.download("Markdown, for a pull request", comparison.markdown(), "comparison.md", "text/markdown")
    panels.download("HTML", f'<!doctype html><meta charset="utf-8">{comparison.html()}', "comparison.html", "text/html")
