"""The verdict, the player and its views."""

from typing import Any

import streamlit as st

from simloader.advice.findings.in_prediction import WOULD_FAIL
from simloader.advice.tuning.worker_count import more_workers
from simloader.api.run import Run
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_seconds, plural
from simloader.views.layout.blocks import (
    KeyFigures,
    Layout,
    Paragraph,
)
from simloader.views.screens.before_and_after import ONE_LOADER
from simloader.views.screens.ranking import doubts_in
from simloader.views.screens.run import split_answer
from simloader.views.screens.tuning import advice_beside_run
from simloader.views.text import key_figure_parts
from simloader.workspace.example_stories import STORIES
from simloader.workspace.item import Item
from simloader_ui import panels
from simloader_ui.layouts import draw
from simloader_ui.messages import literal, said
from simloader_ui.state import BY_CONTENT, predicted, shown_run, tuned


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner=False)
def worker_fix(scenario: Scenario) -> dict[str, Any]:
    return more_workers(scenario)


def offered_fix(item: Item, run: Run) -> tuple[str, dict[str, Any]] | None:
    """An untouched example offers its story's fix; any other shortage of workers offers enough of them."""
    if item.example and not item.changes:
        story = STORIES[item.example]
        return story.fix_label, story.fix
    if run.scenario and run.summary.bottleneck == "workers" and (fix := worker_fix(run.scenario)):
        cap = item.boxes.get("max_workers")
        workers = fix["num_workers"] if cap is None else min(cap, fix["num_workers"])
        if workers > run.scenario.loader.num_workers:
            label = f"Use {plural(workers, 'spawned worker' if 'start_method' in fix else 'worker')}"
            return label + ("" if workers == fix["num_workers"] else ", your cap"), fix | {"num_workers": workers}
    return None


def show_against_pin(item: Item, run: Run) -> None:
    pinned = item.pinned_scenario()
    if item.pinned and not item.pinned.example and pinned and pinned != run.scenario:
        before_s, now_s = predicted(pinned).summary.total_s, run.summary.total_s
        if before_s and now_s:
            st.caption(f"{format_seconds(now_s)} in all, against {format_seconds(before_s)} for the pinned run.")


def show_answer(item: Item, run: Run) -> None:
    """For a program as it was measured: the gain, and its own command with the change."""
    if item.changes or run.pace_charts or run.log or not item.has_model:
        return
    if (origin := run.fit().origin) and (origin.sources or origin.built_at):
        draw(split_answer(advice_beside_run(tuned(item, run.fit())))[0])


def simulate(item: Item) -> None:
    item.prefers_simulation = True


item = panels.chosen_item(needs_model=False)
run = shown_run(item)
heading, action = st.columns([4, 1.3], vertical_alignment="center")
with heading, st.container(gap="xxsmall"):
    st.caption(literal(run.showing.title))
    st.markdown(f"#### {said(run.summary.verdict)}", anchors=False)
    if run.scenario and run.scenario.description and not item.changes:
        st.markdown(literal(" ".join(run.scenario.description[:600].split())))
answer = st.empty()
if run.pace_charts:
    draw(Layout.of(*run.pace_charts, Paragraph(ONE_LOADER)))
draw(Layout.of(KeyFigures(key_figure_parts(run.summary))))
warned = (*WOULD_FAIL, *(each.code for each in doubts_in(run.summary.findings, run.scenario)[:1]))
for finding in run.summary.findings:
    if finding.code in warned:
        st.warning(said(finding.message), icon=":material/warning:")
panels.player(run)
panels.findings(run, leave_out=warned)
st.subheader("Take it with you", anchor=False)
panels.downloads(run)
if not item.shows_real_run:
    panels.snippets(item)

# Last, since tuning and fitting take further simulations that the player should not wait for.
with action:
    if not item.shows_real_run:
        if fix := offered_fix(item, run):
            st.button(fix[0], key="fix", type="primary", icon=":material/build:", on_click=item.fix, args=(fix[1],))
        show_against_pin(item, run)
    elif item.has_model:
        st.button("Try other settings", key="fit", type="primary", on_click=simulate, args=(item,))
    else:
        panels.way_on(item)
with answer.container(gap="xsmall"):
    show_answer(item, run)
