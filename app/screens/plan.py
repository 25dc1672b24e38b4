"""The least that a node needs to keep its accelerators busy."""

import streamlit as st

from simloader.api.planning import Plan, plan
from simloader.scenario.schema import Scenario
from simloader.views.layout.blocks import (
    Findings,
    Table,
    TextChart,
    Verdict,
)
from simloader_ui import charts, panels
from simloader_ui.layouts import draw
from simloader_ui.messages import literal
from simloader_ui.state import BY_CONTENT
from simloader_ui.widgets import kept_in


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Trying nodes")
def planned(scenario: Scenario, target: float) -> Plan:
    return plan(scenario, target=target, progress=False)


item = panels.chosen_item(needs_model=True)
scenario = item.scenario()
st.caption(
    f"What a machine needs for {literal(item.name)}. To plan for other hardware, use the sidebar: "
    "“Node” and “Storage” under Machine, and “Scale the step” under Costs for a faster GPU."
)
percent = st.slider("Keep the GPUs this busy", 50, 99, format="%d%%", width=400, **kept_in(item.boxes, "target", 95))
answer = planned(scenario, percent / 100)
layout = answer.layout()
draw(layout.only(Verdict))
figures, curve = st.columns(2, gap="large")
with figures:
    draw(layout.only(Table).without(TextChart))
with curve:
    if answer.curve:
        charts.busy_by_cores(answer)
draw(layout.only(Findings))
