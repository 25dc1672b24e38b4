"""The visit behind this browser tab, and widgets that show its state and keep none of their own."""

import json
import os
from collections.abc import Callable, MutableMapping
from typing import Any

import streamlit as st

from simloader.api.opening import OPEN_AT_START
from simloader.api.run import Run, predict
from simloader.scenario.schema import Scenario
from simloader.workspace.item import Item
from simloader.workspace.item_list import ItemList
from simloader.workspace.visit import Visit

BY_CONTENT: dict[str | type[Any], Any] = {Scenario: Scenario.model_dump_json}


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Simulating")
def predicted(scenario: Scenario) -> Run:
    run = predict(scenario)
    _ = run.summary
    return run


def visit() -> Visit:
    found: Visit = st.session_state["visit"]
    return found


def shown_run(item: Item) -> Run:
    return item.real_run() if item.shows_real_run else predicted(item.scenario())


@st.cache_resource(show_spinner=False)
def _kept_lists() -> dict[str, ItemList]:
    """Those with items of a visitor's own, by the key in their URL. They outlast a reload."""
    return {}


def begin() -> None:
    if "visit" not in st.session_state:
        link = st.query_params.to_dict()
        st.session_state["visit"] = Visit(_kept_lists().get(link.get("list", "")) or ItemList())
        visit().follow(link, json.loads(os.environ.get(OPEN_AT_START, "{}")))


def write_url() -> None:
    items = visit().items
    if items.own:
        _kept_lists()[items.key] = items
    else:
        _kept_lists().pop(items.key, None)
    if (wanted := visit().link()) != st.query_params.to_dict():
        st.query_params.from_dict(wanted)


def showing(key: str, value: Any, record: Callable[[Any], object]) -> dict[str, Any]:
    """The arguments for a widget that shows `value`, and hands what the visitor enters to `record`."""
    # Setting an equal value could overwrite what was typed while this rerun was under way.
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: record(st.session_state[key])}


def kept_in(boxes: MutableMapping[str, Any], key: str, default: Any) -> dict[str, Any]:
    """The same, for a widget whose value lives in `boxes`."""

    def record(value: Any) -> None:
        boxes[key] = value.strip() if isinstance(value, str) else value

    return showing(key, boxes.get(key, default), record)


def uploader_key(name: str) -> str:
    return f"{name} {st.session_state.get(f'{name} uses', 0)}"


def empty_uploader(name: str) -> None:
    """Once its file is an item. An uploader can be emptied only by giving it a new key."""
    st.session_state[f"{name} uses"] = st.session_state.get(f"{name} uses", 0) + 1
