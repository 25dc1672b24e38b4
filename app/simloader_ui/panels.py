"""The parts that several pages show."""

import time
from collections.abc import Callable
from functools import partial

import streamlit as st

from simloader.api.reporting import FORMATS
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.scenario.stages import stage_costs
from simloader.views.layout.blocks import (
    Findings,
    Layout,
)
from simloader.views.playback.player import player_data, player_script
from simloader.views.snippets import loader_call, simulate_command
from simloader.views.templates import asset
from simloader.workspace.item import Item
from simloader.workspace.sources import MeasuredFolder, TrainingLog
from simloader_ui.layouts import draw
from simloader_ui.messages import NotYetError
from simloader_ui.state import visit

# Streamlit calls this again on every rerun; the player starts afresh only when its run is another.
_MOUNT = """
export default function ({ parentElement: host, data }) {
  if (host.shown?.data !== data) {
    host.shown?.stop();
    const root = host.querySelector(".player").cloneNode(true);
    host.querySelector(".player").replaceWith(root);
    host.shown = { data, stop: mountPlayer(root, JSON.parse(data)) };
  }
  return () => {
    host.shown?.stop();
    host.shown = null;
  };
}
"""
_DOWNLOADS = {
    ".html": ("Report", "text/html"),
    ".png": ("PNG", "image/png"),
    ".svg": ("SVG", "image/svg+xml"),
    ".gif": ("GIF", "image/gif"),
    ".csv": ("CSV of batches", "text/csv"),
    ".json": ("Perfetto trace", "application/json"),
    ".speedscope.json": ("Stages for speedscope", "application/json"),
}
_PAINTING_S = 0.15
_MOST_CSV_BATCHES = 200_000


def player(run: Run) -> None:
    component = st.components.v2.component(
        "simloader_player", html=asset("player.html"), css=asset("player.css"), js=player_script() + _MOUNT
    )
    component(data=player_data(run.showing), key="player")
    # The browser paints nothing while elements keep coming, so a new picture gets a head start on the rest.
    if st.session_state.get("played", run) is not run:
        time.sleep(_PAINTING_S)
    st.session_state["played"] = run


def findings(run: Run, leave_out: tuple[str, ...] = ()) -> None:
    draw(Layout.of(Findings([each for each in run.summary.findings if each.code not in leave_out])))


def downloads(run: Run) -> None:
    """Each file is made only when it is asked for."""
    too_long = run.summary.batches * (run.scenario.trainer.ranks if run.scenario else 0) > _MOST_CSV_BATCHES
    timeless = "" if run.showing.scenes else "This run does not tell how its time passed."
    obstacles = {".gif": timeless, ".json": timeless}
    if not (stage_costs(run.scenario) if run.scenario else run.stage_table.gains):
        obstacles[".speedscope.json"] = "This run has no stages."
    if too_long:
        obstacles[".csv"] = "Too long for the app: use simloader report."
    with st.container(horizontal=True):
        for suffix, (label, mime) in _DOWNLOADS.items():
            content = partial(lambda make: make(run).content, FORMATS[suffix])
            download(label, content, f"simloader{suffix}", mime, obstacles.get(suffix, ""))


def download(label: str, content: str | Callable[[], bytes], name: str, mime: str, obstacle: str = "") -> None:
    st.download_button(
        label,
        content,
        name,
        mime,
        key=f"download {name}",
        icon=":material/download:",
        on_click="ignore",
        disabled=bool(obstacle),
        help=obstacle or None,
    )


def scenario_download(item: Item) -> None:
    name, text = item.scenario_file()
    download("Scenario file", text, name, "text/plain")


def snippets(item: Item) -> None:
    name, text = item.scenario_file()
    call, command, file = st.tabs(["DataLoader arguments", "Command line", "Scenario file"])
    call.code(loader_call(item.scenario()), "python")
    command.code(item.command() or simulate_command(name, {}), "bash", wrap_lines=True)
    if not item.command():
        command.caption("Flags alone cannot describe this pipeline: download its scenario file first.")
    with file:
        download(name, text, name, "text/plain")
        st.code(text, name.rpartition(".")[2], height=300)


def way_on(item: Item) -> None:
    """A link to the page on which this item can be given what it lacks."""
    if isinstance(item.source, TrainingLog):
        st.page_link("screens/from_a_log.py", label="Go to this log and its boxes", icon=":material/description:")
    elif isinstance(item.source, MeasuredFolder):
        st.page_link("screens/your_pipeline.py", label="Go to this measurement", icon=":material/speed:")


def chosen_item(needs_model: bool) -> Item:
    """Raises InputError, below a link onward, if the item has nothing yet that the page could show."""
    item = visit().item
    if isinstance(item.source, MeasuredFolder) and item.source.scenario is None:
        raise NotYetError("This folder is still being measured. This page will show it when that is done.")
    try:
        item.real_run() if item.shows_real_run and not needs_model else item.source.model()
    except InputError:
        way_on(item)
        raise
    return item
