"""Why the run is slow, the best settings, and changes to code or hardware."""

import streamlit as st

from simloader.api.explaining import Explanation, explain
from simloader.api.reporting import tuning_and_savings
from simloader.api.run import Run
from simloader.api.tuning import Tuning
from simloader.api.tuning_entry import tune
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS, Scenario
from simloader.views.box_names import PAGE_LABELS, with_flags_named
from simloader.views.exports.speedscope import flame_html
from simloader.views.screens.explanation import at_most, headline
from simloader.views.screens.tuning import (
    changed_settings,
    futile_rows,
    gain_text,
    remedy_rows,
    tuning_caveats,
)
from simloader.views.snippets import arguments_text
from simloader.workspace.item import Item
from simloader_ui import panels
from simloader_ui.messages import literal, said
from simloader_ui.state import BY_CONTENT, kept_in, shown_run


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Searching the settings")
def tuned(scenario: Scenario, max_workers: int | None, allow_reorder: bool) -> Tuning:
    return tune(scenario, max_workers=max_workers, allow_reorder=allow_reorder, progress=False)


def show_explanation(explanation: Explanation) -> None:
    st.subheader("Why it waits", anchor=False)
    st.markdown(said(f"{explanation.verdict} {headline(explanation)}"))
    for title, rows in explanation.run.explanation_sections.items():
        panels.titled_rows(title, rows)


def show_tuning(item: Item, run: Run) -> Tuning:
    scenario = run.model()
    if item.shows_real_run:
        st.caption("These gains are predicted, by a simulation that is fitted to this run.")
    max_workers = st.number_input(
        PAGE_LABELS["max_workers"],
        0,
        MAX_WORKERS,
        None,
        placeholder="no cap",
        width=220,
        **kept_in(item.boxes, "max_workers", None),
    )
    allow_reorder = st.toggle(PAGE_LABELS["allow_reorder"], **kept_in(item.boxes, "allow_reorder", False))
    tuning = tuned(scenario, max_workers, allow_reorder)
    st.markdown(said(gain_text(tuning, scenario, tuning.scenario)))
    st.code(arguments_text(tuning.settings, scenario), wrap_lines=True)
    if changed_settings(scenario, tuning.scenario):
        # Beside a real run, the simulation may hold other changes than the advice started from.
        changes = changed_settings(item.in_force(), tuning.scenario)
        st.button("Apply", key="apply", type="primary", icon=":material/check:", on_click=item.fix, args=(changes,))
    for caveat in tuning_caveats(tuning):
        if caveat not in tuning.current.findings:  # those stand in the other column
            st.caption(said(caveat.message))
    remedies = remedy_rows(tuning.remedies, tuning.scenario) + futile_rows(tuning.futile)
    panels.titled_rows("Changes to code or hardware", remedies)
    return tuning


item = panels.chosen_item(needs_model=False)
run = shown_run(item)
st.caption(literal(run.showing.title))
savings, tuning = st.container(), None
if run.stage_table.gains:
    st.html(str(flame_html(run.stage_table, bool(at_most(run.summary)))))
why, what = st.columns(2, gap="large")
with why:
    show_explanation(explain(run))
    panels.findings(run)
with what:
    st.subheader("What to change", anchor=False)
    try:
        tuning = show_tuning(item, run)
    except InputError as error:
        st.info(said(str(error)), icon=":material/info:")
        panels.way_on(item)
savings.html(with_flags_named(str(tuning_and_savings(run, tuning)[1].html())))
