"""Paste or drop a training log, and see what it says and how a simulation of it compares."""

from functools import partial
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from simloader.advice.assessing.log_fitting import Overlay, overlay_waits
from simloader.advice.diagnosis.verdict import MoreWorkersIfSpare
from simloader.advice.findings.self_check import poor_fit
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS
from simloader.scenario.units import plural
from simloader.views.layout.blocks import (
    Findings,
    KeyFigures,
    Table,
    Verdict,
)
from simloader.views.palette import OTHER_RUN, colour
from simloader.workspace.controls import CONTROLS, PAGE_LABELS, hint_of, problem_text
from simloader.workspace.item import Item
from simloader.workspace.sources import TrainingLog
from simloader_ui import panels
from simloader_ui.layouts import draw
from simloader_ui.messages import literal, problems_shown, said
from simloader_ui.state import empty_uploader, predicted, uploader_key, visit
from simloader_ui.widgets import showing

SETTINGS = ("num_workers", "step_time", "batch_size", "prefetch_factor")
FIELDS = {
    "wait_field": "What your log calls the wait for a batch, such as data_time. Write data_time:ms for milliseconds.",
    "time_field": "What your log calls the time of a whole iteration.",
}


def take_upload(key: str) -> None:
    if upload := st.session_state[key]:
        visit().add_log(upload.name, upload.getvalue())
        empty_uploader("log_upload")


def try_workers(item: Item, workers: int | None) -> None:
    item.change("num_workers", workers)
    visit().choose(item)


def box(name: str, label: str, placeholder: str, hint: str | None = None) -> None:
    bound = showing(f"log_{name}", str(visit().shown_log.boxes.get(name, "")), partial(visit().set_log_box, name))
    st.text_input(label, placeholder=placeholder, help=hint, width=125, **bound)


def ask_for_log(log: TrainingLog) -> None:
    pasting, dropping = st.columns([3, 2], gap="medium")
    pasting.text_area(
        "Paste a training log, or a list of waits",
        height=150,
        placeholder="Epoch: [1][5/597]  Time 11.125 (9.074)  Data 10.850 (6.591)",
        **showing("log_text", log.content if isinstance(log.content, str) else "", visit().paste_log),
    )
    key = uploader_key("log_upload")
    dropping.file_uploader(
        "Or drop a log, a CSV, a TensorBoard file or a torch.profiler trace",
        key=key,
        on_change=take_upload,
        args=(key,),
    )
    with dropping.container(horizontal=True):
        st.button("Try an example", key="log_example", on_click=visit().try_example_log)
        st.button("New log", key="log_new", on_click=visit().begin_log, disabled=not log.content)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name in SETTINGS:
            box(name, CONTROLS[name].label, "from the log", hint_of(CONTROLS[name]))
        for name, hint in FIELDS.items():
            box(name, PAGE_LABELS[name], "detected", hint)


def draw_overlay(overlay: Overlay, simulated: str) -> None:
    """Bars for the log and rings for the simulation. A window's bar is as wide as its batches."""
    table = pd.DataFrame({"first": overlay.first, "last": overlay.last, "batch": (overlay.first + overlay.last) / 2})
    table = table.assign(left=table["first"] - 0.35, right=table["last"] + 0.35, zero=0.0)
    names = ["Logged", simulated][: 1 if overlay.simulated_s is None else 2]
    title = "wait before the batch (s)" if overlay.has_single_batches else "mean wait in each window (s)"
    scale = alt.Scale(domain=[overlay.first[0] - 0.6, overlay.last[-1] + 0.6], nice=False)
    axis = alt.Axis(tickMinStep=1, tickCount=min(len(table), 8), format=",d", grid=False)
    legend = alt.Legend(orient="top", title=None, labelLimit=400)
    channels: dict[str, Any] = {
        "y": alt.Y("wait_s:Q", title=title).scale(padding=6, nice=False),
        "color": alt.Color("run:N", legend=legend).scale(domain=names, range=[colour("starving"), OTHER_RUN]),
        "tooltip": ["run:N", "first:Q", "last:Q", alt.Tooltip("wait_s:Q", format=".3~g")],
    }
    bars = alt.Chart(table.assign(run=names[0], wait_s=overlay.logged_s)).mark_rect()
    layers: list[Any] = [
        bars.encode(alt.X("left:Q", title="batch", scale=scale, axis=axis), x2="right:Q", y2="zero:Q", **channels)
    ]
    if overlay.simulated_s is not None:
        rings = alt.Chart(table.assign(run=simulated, wait_s=overlay.simulated_s).dropna())
        rings = rings.mark_point(size=60 if len(table) < 100 else 16, strokeWidth=2, opacity=1)
        layers.append(rings.encode(alt.X("batch:Q", title="batch", scale=scale, axis=axis), **channels))
    st.altair_chart(alt.layer(*layers).properties(height=300).interactive(bind_y=False))
    st.caption(f"Batches {overlay.first[0]:,.0f} to {overlay.last[-1]:,.0f} of the log's first epoch.")


def offer_watch(item: Item) -> None:
    if st.button("Open in Watch", key="log_watch", type="primary", icon=":material/play_circle:"):
        visit().choose(item)
        item.prefers_simulation = item.has_model
        st.switch_page("screens/watch.py")


def show_fitted(item: Item, run: Run) -> None:
    fitted = run.fit()
    chart, beside = st.columns([2, 1], gap="large")
    with beside:
        tried = showing("log_try", item.in_force().loader.num_workers, partial(try_workers, item))
        workers = st.number_input("Simulate with this many workers", 0, MAX_WORKERS, None, **tried)
        offer_watch(item)
        scenario = item.scenario()
        prediction = predicted(scenario)
        if misfit := poor_fit(fitted):
            st.warning(said(misfit[0].sentence), icon=":material/warning:")
        else:
            st.markdown(said(f"Predicted: {prediction.summary.verdict}"))
            if MoreWorkersIfSpare() not in prediction.assessment.verdict:
                st.caption("This assumes that cores and storage have room, which the log cannot tell.")
        if others := [CONTROLS[name].label for name in item.changes if name != "num_workers"]:
            st.caption(f"It includes what you changed in Watch: {', '.join(others)}.")
        panels.scenario_download(item)
    with chart:
        if overlay := run.log and overlay_waits(run.log, scenario):
            draw_overlay(overlay, f"Simulated, {plural(workers or 0, 'worker')}")
    for note in fitted.origin.notes if fitted.origin else ():
        st.caption(said(note))


def show_answer(item: Item, run: Run) -> None:
    st.caption(literal(item.label))
    layout = run.layout()
    draw(layout.only(Verdict, KeyFigures))
    try:
        run.fit()
    except InputError as error:
        if overlay := run.log and overlay_waits(run.log, None):
            draw_overlay(overlay, "")
        st.info(said(problem_text(error)), icon=":material/info:")
        offer_watch(item)
    else:
        with problems_shown():
            show_fitted(item, run)
    draw(layout.only(Table, Findings))


item, log = visit().log, visit().shown_log
ask_for_log(log)
if log.content:
    with st.spinner("Reading"):
        run = log.real_run()  # says why a draft is not in the list
    if item:
        show_answer(item, run)
else:
    st.caption("The log stays on this computer. On a cluster, run `simloader explain train.log`.")
