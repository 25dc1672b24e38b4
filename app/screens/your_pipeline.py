"""Open a file, measure a folder, and validate against the real loader. No code is ever taken from a visitor."""

from typing import Any

import streamlit as st

from simloader.flags import READERS
from simloader.views.layout.blocks import (
    Findings,
    Layout,
    Table,
    Title,
    Verdict,
)
from simloader.views.screens.calibration import describe_measurement
from simloader.views.text import describe_settings
from simloader.workspace.controls import PAGE_LABELS, problem_text
from simloader.workspace.item import Item
from simloader.workspace.measuring import CALIBRATION_BOXES, VALIDATION_BOXES, start_calibration, start_validation
from simloader.workspace.opening import UnreadLogError, open_path, open_upload, open_uploaded_folder
from simloader.workspace.sources import MeasuredFolder, ScenarioFile, TrainingLog
from simloader.workspace.validation import Validation
from simloader_ui import charts, panels, tasks
from simloader_ui.layouts import draw
from simloader_ui.messages import literal, problems_shown, said
from simloader_ui.state import empty_uploader, predicted, uploader_key, visit
from simloader_ui.widgets import kept_in

DEFAULTS = CALIBRATION_BOXES | VALIDATION_BOXES


def box(boxes: dict[str, Any], key: str, label: str, **layout: Any) -> str:
    return str(st.text_input(label, **layout, **kept_in(boxes, key, DEFAULTS.get(key, ""))))


def reader_box(boxes: dict[str, Any], key: str) -> None:
    hint = "The format of the files. With auto, it is told from their names and content."
    st.selectbox(PAGE_LABELS["reader"], READERS, help=hint, width=150, **kept_in(boxes, key, DEFAULTS[key]))


def go_to(item: Item) -> None:
    visit().choose(item)
    st.switch_page("screens/from_a_log.py" if isinstance(item.source, TrainingLog) else "screens/watch.py")


def show_opening() -> None:
    st.markdown("##### Open a scenario, a recording or a log", anchors=False)
    items = visit().items
    with st.form("opening", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        path = st.text_input("Its path on this computer", key="path", placeholder="scenario.json")
        is_named = st.form_submit_button("Open", key="open")
    upload = st.file_uploader("Or upload a file, or a zip of a recording", key=uploader_key("upload"))
    files = st.file_uploader(
        "Or upload a recording's folder", accept_multiple_files="directory", key=uploader_key("folder_upload")
    )
    if is_named:
        go_to(open_path(items, path))
    elif upload:
        empty_uploader("upload")
        go_to(open_upload(items, upload.name, upload.getvalue()))
    elif files:
        empty_uploader("folder_upload")
        go_to(open_uploaded_folder(items, ((file.name, file) for file in files)))


def show_calibration_form() -> None:
    st.markdown("##### Measure a folder", anchors=False)
    boxes = visit().items.boxes
    hint = "On this computer: images, arrays, shards or any files."
    box(boxes, "folder", PAGE_LABELS["data"], placeholder="~/data/train", help=hint)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        box(boxes, "probe_batch_size", "Batch size", width=150)
        hint = "How long your GPU takes for one batch. Leave it empty to see the loader's speed alone."
        box(boxes, "probe_step_time", "Training step", width=150, placeholder="none", help=hint)
        reader_box(boxes, "reader")
        box(boxes, "probe_budget", PAGE_LABELS["budget"], width=150, placeholder=DEFAULTS["probe_budget"])
    if st.button("Calibrate", key="calibrate", type="primary", icon=":material/speed:"):
        visit().choose(start_calibration(visit().items))
        st.rerun()
    if visit().items.failed_measurement:
        st.error(said(visit().items.failed_measurement), icon=":material/error:")


def show_measurement(item: Item) -> None:
    scenario = item.source.model()
    run = predicted(item.scenario())
    st.caption(literal(run.showing.title))
    st.markdown(f"**{said(run.summary.verdict)}**")
    with st.container(horizontal=True, vertical_alignment="center"):
        panels.scenario_download(item)
        st.page_link("screens/watch.py", label="Watch it run", icon=":material/play_circle:")
        st.page_link("screens/advice.py", label="See what to change", icon=":material/lightbulb:")
    if scenario.origin and scenario.origin.samples_seen:
        rows = describe_measurement(scenario, scenario.origin)
        draw(Layout.of(Table(list(rows.items()))))
        for note in scenario.origin.notes[:10]:
            st.caption(said(note))


def show_validation_form(item: Item) -> None:
    st.markdown("##### Check the prediction against a real run", anchors=False)
    st.caption(
        "Runs the real DataLoader with the sidebar's settings, and a sleep in place of the training step. "
        "Other work on this computer slows it."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        box(item.boxes, "validation_folder", PAGE_LABELS["data"], placeholder="the data that was measured")
        reader_box(item.boxes, "validation_reader")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        box(item.boxes, "repeats", PAGE_LABELS["repeats"], width=150, placeholder=DEFAULTS["repeats"])
        box(
            item.boxes, "validation_budget", PAGE_LABELS["budget"], width=150, placeholder=DEFAULTS["validation_budget"]
        )
        is_pressed = st.button("Validate", key="validate", icon=":material/fact_check:")
    if is_pressed:
        start_validation(visit().items, item)
        st.rerun()


def show_comparison(comparison: Validation) -> None:
    layout = comparison.layout()
    draw(layout.only(Title, Verdict))
    table, chart = st.columns(2, gap="large")
    with table:
        draw(layout.only(Table))
    with chart:
        # Bars are for what happened, as on the page for logs.
        charts.waits_overlay({"Measured": comparison.measured, "Predicted": comparison.predicted})
    draw(layout.only(Findings))


def show_validations(item: Item) -> None:
    """The latest result stays while a further run goes on, or if that fails."""
    task, done = item.validating, [each for _, each in sorted(item.validations.items(), reverse=True)]
    with tasks.in_view(task, "validation"):
        if task and task.is_running:
            tasks.progress(task, "stop validation")
        elif task and task.problem:
            st.error(said(task.problem), icon=":material/error:")
        if done:
            show_comparison(done[0])
    for earlier in done[1:]:
        with st.expander(literal(f"Earlier: {describe_settings(earlier.scenario)}")):
            show_comparison(earlier)


def show_item(item: Item) -> None:
    task = item.source.task if isinstance(item.source, MeasuredFolder) else None
    with tasks.in_view(task, "measurement"):
        st.subheader(literal(item.label), anchor=False)
        if isinstance(item.source, MeasuredFolder):
            st.caption(literal(item.source.folder))
        if task and (task.is_running or task.problem):
            tasks.progress(task, "stop measurement")
            return
        with problems_shown():
            show_measurement(item)
    with problems_shown():
        show_validation_form(item)
    show_validations(item)


measuring, opening = st.columns(2, border=True)
with measuring, problems_shown():
    show_calibration_form()
with opening, problems_shown():
    try:
        show_opening()
    except UnreadLogError as error:
        st.error(said(problem_text(error)), icon=":material/error:")
        if error.mended_by:
            visit().begin_log(error.log)
            st.page_link("screens/from_a_log.py", label="Go to this log and its boxes", icon=":material/description:")
st.caption(
    "The app runs no code or command of yours. To measure your own training script, run "
    "`simloader calibrate -- python train.py` in a terminal, and open the file that it writes."
)
item = visit().item
if isinstance(item.source, MeasuredFolder | ScenarioFile) and not item.example:
    show_item(item)
