"""The visit behind this browser tab, and its address."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from simloader.api.opening import OPEN_AT_START
from simloader.api.run import Run, predict
from simloader.api.tuning import Tuning
from simloader.api.tuning_entry import tune
from simloader.api.user_data import app_list_folder
from simloader.scenario.schema import Scenario
from simloader.workspace.item import Item
from simloader.workspace.item_list import ItemList
from simloader.workspace.visit import Visit
from simloader_ui import widgets

BY_CONTENT: dict[str | type[Any], Any] = {Scenario: Scenario.model_dump_json}
# Streamlit adds an entry to the history whenever the app completes an address: as it opens, and on each new page. Back
# would return to the incomplete one, and so to the same place.
_ONE_HISTORY_ENTRY = """<script>{
  const opening = "%s";
  if (opening) history.replaceState({}, "", "?" + opening);
  history.pushState = (state, title, url) => {
    const isSamePlace = !location.search && new URL(url, location).pathname === location.pathname;
    History.prototype[isSamePlace ? "replaceState" : "pushState"].call(history, state, title, url);
  };
}</script>"""


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Simulating")
def predicted(scenario: Scenario) -> Run:
    run = predict(scenario)
    _ = run.summary
    return run


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Searching the settings")
def _tuned(scenario: Scenario, max_workers: int | None, allow_reorder: bool) -> Tuning:
    return tune(scenario, max_workers=max_workers, allow_reorder=allow_reorder, progress=False)


def tuned(item: Item, scenario: Scenario) -> Tuning:
    """Within what the item's boxes on Advice allow."""
    return _tuned(scenario, item.boxes.get("max_workers"), item.boxes.get("allow_reorder", False))


def visit() -> Visit:
    found: Visit = st.session_state["visit"]
    return found


def shown_run(item: Item) -> Run:
    return item.real_run() if item.shows_real_run else predicted(item.scenario())


@st.cache_resource(show_spinner=False)
def _list_in(folder: Path) -> ItemList:
    return ItemList(folder)


def begin() -> None:
    link = st.query_params.to_dict()
    if "visit" not in st.session_state:
        (items := _list_in(app_list_folder())).sync()
        st.session_state["visit"] = Visit(items)
        visit().start(json.loads(os.environ.get(OPEN_AT_START, "{}")))
        visit().follow(link)
        return
    visit().items.sync()
    # The browser has had the latest address and now sends another, so Back or Forward was pressed.
    is_known = link in ({}, st.session_state.get("address"), st.session_state.get("opening address"))
    if not (is_known or widgets.is_on_its_way("address", "address")):
        visit().follow(link)


def write_url() -> None:
    visit().items.sync()
    present, wanted, is_opening = st.query_params.to_dict(), visit().link(), "address" not in st.session_state
    st.session_state["address"], st.session_state["opening address"] = wanted, present if is_opening else None
    if wanted != present and not is_opening:
        widgets.note_sent("address", "address", wanted)
        st.query_params.from_dict(wanted)
    widgets.ask_receipt("address")
    with st.container(key="unseen-script"):
        st.html(_ONE_HISTORY_ENTRY % (urlencode(wanted) if is_opening else ""), unsafe_allow_javascript=True)


def uploader_key(name: str) -> str:
    return f"{name} {st.session_state.get(f'{name} uses', 0)}"


def empty_uploader(name: str) -> None:
    """Once its file is an item. An uploader can be emptied only by giving it a new key."""
    st.session_state[f"{name} uses"] = st.session_state.get(f"{name} uses", 0) + 1
