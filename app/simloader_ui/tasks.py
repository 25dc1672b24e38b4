"""A calibration or a validation while it runs, and when it ends."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from simloader.workspace.background import Task
from simloader_ui.messages import literal

# Seldom, since redrawing takes time from the cores that are being measured.
_LOOK_EVERY_S = 1.0
# The delay lets the elements below arrive, without which the page is too short to scroll. The comment makes each
# script another, since an unchanged one does not run again.
_SCROLL = """<style>.st-key-{key} {{ scroll-margin-top: 4.5rem; }}</style><script>/* {occasion} */
setTimeout(() => document.querySelector(".st-key-{key}")?.scrollIntoView({{ block: "nearest" }}), 400);
</script>"""


@st.fragment(run_every=_LOOK_EVERY_S)
def progress(task: Task, key: str) -> None:
    if not task.is_running:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.progress(task.share, literal(f"{task.title}: {'stopping' if task.is_stopping else task.step}"))
        st.button("Stop", key=key, on_click=task.stop, disabled=task.is_stopping)


@contextmanager
def in_view(task: Task | None, key: str) -> Iterator[None]:
    """What is drawn inside is scrolled into view as the task begins, and again when it has ended."""
    stage = None if task is None else "running" if task.is_running else "ended"
    with st.container(key=key):
        yield
    if task is not None and task.shown_stage != stage:
        st.html(_SCROLL.format(key=key, occasion=f"{id(task)} {stage}"), unsafe_allow_javascript=True)
        task.shown_stage = stage
