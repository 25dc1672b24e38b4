"""Why the run is slow, the best settings, and changes to code or hardware."""

import streamlit as st

from simloader.api.reporting import tuning_and_savings
from simloader.api.run import Run
from simloader.api.tuning import Tuning
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS
from simloader.views.layout.blocks import (
    KeyFigures,
    Layout,
    Stages,
    Title,
    Verdict,
)
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.screens.run import split_answer, split_doubts
from simloader.views.screens.tuning import advice_beside_run
from simloader.views.snippets import changed_settings
from simloader.workspace.controls import PAGE_LABELS, problem_text
from simloader.workspace.item import Item
from simloader_ui import panels
from simloader_ui.layouts import draw
from simloader_ui.messages import said
from simloader_ui.state import shown_run, tuned
from simloader_ui.widgets import kept_in


def show_tuning(item: Item, run: Run, explanation: Layout) -> Tuning:
    scenario = run.fit()
    if item.shows_real_run:
        st.caption("These gains are predicted, by a simulation that is fitted to this run.")
    st.number_input(
        PAGE_LABELS["max_workers"],
        0,
        MAX_WORKERS,
        None,
        placeholder="no cap",
        width=220,
        **kept_in(item.boxes, "max_workers", None),
    )
    st.toggle(PAGE_LABELS["allow_reorder"], **kept_in(item.boxes, "allow_reorder", False))
    tuning = tuned(item, scenario)
    answer, advice = split_answer(advice_beside_run(tuning), explanation)
    draw(answer)
    if changed_settings(scenario, tuning.scenario):
        # Beside a real run, the simulation may hold other changes than the advice started from.
        changes = changed_settings(item.in_force(), tuning.scenario)
        st.button("Apply", key="apply", type="primary", icon=":material/check:", on_click=item.fix, args=(changes,))
    draw(advice)
    return tuning


item = panels.chosen_item(needs_model=False)
run = shown_run(item)
doubts, explanation = split_doubts(run.explanation_layout())
draw(Layout.of(*explanation.only(Title), *doubts, *explanation.only(Verdict, PaceChart)))
savings, tuning = st.container(), None
draw(explanation.only(Stages))
why, what = st.columns(2, gap="large")
with why:
    st.subheader("Why it waits", anchor=False)
    draw(explanation.without(Title, Verdict, KeyFigures, WaitStrip, Stages, PaceChart))
with what:
    st.subheader("What to change", anchor=False)
    try:
        tuning = show_tuning(item, run, explanation)
    except InputError as error:
        st.info(said(problem_text(error)), icon=":material/info:")
        panels.way_on(item)
with savings:
    draw(tuning_and_savings(run, tuning)[1].layout())
