"""Choosing from the list, removing from it, and what a visitor should know about it."""

from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from simloader.api.user_data import last_measured, name_of_measurement
from simloader.workspace.item import Item
from simloader.workspace.item_list import REMOVED_DAYS
from simloader.workspace.opening import file_stamp, open_once
from simloader_ui.messages import literal, problems_shown, said
from simloader_ui.state import visit
from simloader_ui.widgets import showing


def choice(items: list[Item], chosen: Item | None, label: str) -> None:
    labels = {item.id: item.label for item in items}

    def choose(item_id: str | None) -> None:
        if item := visit().items.find(item_id):
            visit().choose(item)
        else:
            visit().begin_log()

    with st.container(gap="xsmall"):
        line = st.container(horizontal=True, gap="xsmall", vertical_alignment="bottom")
        if items:
            line.selectbox(
                label,
                list(labels),
                None if chosen is None else 0,
                format_func=labels.__getitem__,
                placeholder="Your earlier logs",
                label_visibility="collapsed",
                **showing(label.lower(), chosen and chosen.id, choose, (labels, chosen is None), "sidebar"),
            )
        if chosen and not chosen.example:
            line.button("Remove", key="remove", on_click=visit().remove, args=(chosen,))
        _removed_items()
        if (last := last_measured()) and not visit().items.opened_from(file_stamp(last)):
            _offer(last)


def _removed_items() -> None:
    if removed := visit().items.removed:
        with st.popover(f"Removed ({len(removed)})", type="tertiary", icon=":material/delete:"):
            st.caption(f"These are deleted {REMOVED_DAYS} days after their removal. Your own files are never touched.")
            for item in removed:
                st.button(
                    literal(f"Restore {item.label}"), f"restore {item.id}", on_click=visit().restore, args=(item,)
                )
            st.button("Delete them for good", "delete", type="tertiary", on_click=visit().items.delete_removed)


def _offer(path: Path) -> None:
    if st.button("Open what was last measured here", "last", icon=":material/history:", width="stretch"):
        with problems_shown():
            visit().choose(open_once(visit().items, str(path), name_of_measurement(path)))
            st.rerun()


def notices(page: str) -> None:
    items = visit().items
    for problem in items.problems:
        st.warning(literal(problem), icon=":material/warning:")
    if items.failed_measurement and page != "your_pipeline":  # which has it below its form
        with _notice(said(items.failed_measurement)):
            st.button("Close", "close failure", on_click=setattr, args=(items, "failed_measurement", ""))
    if (removed := visit().just_removed) in items.removed and removed:
        with _notice(literal(f"{removed.label} was removed from the list.")):
            st.button("Undo", "undo", icon=":material/undo:", on_click=visit().restore, args=(removed,))
    if visit().has_older_link:
        with _notice("This address had older settings. The page shows your latest ones."):
            st.button("Open the older ones as a copy", "older", on_click=visit().open_older_link)
            st.button("Close", "close older", on_click=visit().ignore_older_link)


def _notice(markdown: str) -> DeltaGenerator:
    row = st.container(horizontal=True, vertical_alignment="center", border=True)
    row.markdown(markdown, width="stretch")
    return row
