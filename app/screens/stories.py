"""Each built-in example, and what mends it."""

import streamlit as st

from simloader.scenario.documents import load_example
from simloader.scenario.units import format_seconds
from simloader.workspace.example_stories import STORIES
from simloader_ui.messages import literal
from simloader_ui.state import predicted, visit

st.subheader("Five stalls that people reported", anchor=False)
st.caption("Each is a model of a public report, with what the report left open assumed. All times are predicted.")
for name, story in STORIES.items():
    scenario = load_example(name)
    with st.container(border=True):
        text, outcome = st.columns([3, 1.1], gap="large", vertical_alignment="center")
        text.markdown(f"##### {story.title} &nbsp;`{name}`", anchors=False)
        text.markdown(literal(scenario.description))
        text.caption(literal(story.lesson))
        before, after = predicted(scenario), predicted(scenario.replace(**story.fix))
        totals = [format_seconds(run.summary["total_s"]) for run in (before, after)]
        outcome.markdown(f"Total time: **{totals[0]}** → **{totals[1]}**")
        watches = outcome.button("Watch it stall", key=f"watch {name}", icon=":material/play_arrow:", width="stretch")
        fixes = outcome.button(story.fix_label, key=f"fix {name}", type="primary", width="stretch")
    if watches or fixes:
        item = visit().items.fresh_example(name, disposable=story.fix)
        visit().choose(item)
        if fixes:
            item.fix(story.fix)
        st.switch_page("screens/watch.py")
