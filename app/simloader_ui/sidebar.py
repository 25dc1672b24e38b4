"""The controls. Each control shows the value in force, and records only what is changed."""

from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from simloader.advice.tuning.sweep import value_of
from simloader.errors import InputError
from simloader.scenario.schema import MAX_WORKERS, Scenario
from simloader.scenario.stages import stage_costs
from simloader.views.screens.recording import describe_loader
from simloader.views.text import printable
from simloader.workspace.controls import (
    CONTROLS,
    GROUPS,
    PAGE_LABELS,
    REMOVABLE,
    REMOVED,
    Control,
    hint_of,
    spell,
)
from simloader.workspace.item import Item
from simloader.workspace.sources import RecordingLoader
from simloader_ui import item_list, tasks, widgets
from simloader_ui.messages import literal, problems_shown
from simloader_ui.state import visit

_STAGE_SLIDERS = 4
_OPEN_GROUPS = ("Loader", "Costs")
# The browser redraws every control on each change, so these many are sent only while their group is open.
_LAZY_GROUPS = ("Training loop", "Advanced")
_SIMULATING_PAGES = ("what_if", "plan", "compare")
_WHOLE_LINE = ("start_method", "storage", "machine")
_WHEN_EMPTY = {"gpu_price": "not given", "shards": "not known"}


_showing = partial(widgets.showing, part="sidebar")


def show(page: str) -> None:
    with st.sidebar:
        if page == "from_a_log":
            item_list.choice(visit().logs, visit().log, "Your logs")
            st.caption("This page has its own boxes. Press Open in Watch to try all the controls on your log.")
        else:
            item_list.choice(visit().items.items, visit().item, "Pipeline")
        with st.container():
            for number, task in enumerate(visit().items.running):
                if page != "your_pipeline" or task not in visit().item.tasks:
                    tasks.progress(task, f"stop {number}")
        with st.container(), problems_shown():
            if page != "from_a_log":
                _show_item(visit().item, page)
        widgets.ask_receipt("sidebar")


def _show_item(item: Item, page: str) -> None:
    if isinstance(item.source, RecordingLoader):
        _choose_loader(item.source)
    if item.source.is_real and page not in _SIMULATING_PAGES:
        st.radio(
            "Show",
            (False, True),
            format_func=lambda is_simulated: "A simulation of it" if is_simulated else "What happened",
            horizontal=True,
            label_visibility="collapsed",
            **_showing("simulated", item.prefers_simulation, partial(setattr, item, "prefers_simulation")),
        )
        if item.shows_real_run:
            if isinstance(item.source, RecordingLoader):
                _box(item, CONTROLS["gpu_price"], None)
            st.caption("This run really happened. To try other settings, choose its simulation.")
            return
    if not item.has_model:  # the page says why
        return
    _pin_and_reset(item)
    in_force = item.in_force()
    for group, controls in GROUPS.items():
        is_lazy = group in _LAZY_GROUPS
        box = st.expander(group, group in _OPEN_GROUPS, key=group, on_change="rerun" if is_lazy else "ignore")
        if box.open or not is_lazy:
            with box:
                _lay_out(item, controls, in_force)


def _choose_loader(source: RecordingLoader) -> None:
    loaders = source.recording.loaders
    if len(loaders) > 1:
        st.selectbox(
            PAGE_LABELS["loader"],
            range(len(loaders)),
            format_func=lambda number: f"{number}: {printable(describe_loader(loaders[number]))}",
            help="The program used several DataLoaders.",
            **_showing(
                "loader",
                source.number,
                lambda number: visit().choose(visit().items.other_loader(source, number)),
                source.recording_id,
            ),
        )


def _pin(item: Item) -> None:
    with suppress(InputError):  # the page says what is wrong
        item.scenario()
        item.pin()


def _pin_and_reset(item: Item) -> None:
    pin, reset = st.columns(2, gap="xsmall", wrap=False)
    is_pinned = item.is_pinned_now
    pin.button(
        "Pinned" if is_pinned else "Pin",
        key="pin",
        on_click=item.unpin if is_pinned else partial(_pin, item),
        type="primary" if is_pinned else "secondary",
        icon=":material/keep:",
        width="stretch",
        help="Now move a control, or press again to unpin."
        if is_pinned
        else "Keep this run, to compare others with it.",
    )
    reset.button(
        "Reset",
        key="reset",
        on_click=item.reset,
        icon=":material/undo:",
        width="stretch",
        disabled=not item.changes,
    )


def _lay_out(item: Item, controls: tuple[Control, ...], in_force: Scenario) -> None:
    """Boxes stand in pairs; sliders and switches take a whole line."""
    free_columns: list[Any] = []
    for control in controls:
        if control.kind == "factors":
            _stage_sliders(item)
            free_columns = free_columns if not stage_costs(item.source.model()) else []
            continue
        if control.kind in ("workers", "switch") or control.name in _WHOLE_LINE:
            free_columns = [st.container()]
        free_columns = free_columns or list(st.columns(2, gap="xsmall", vertical_alignment="bottom"))
        with free_columns.pop(0):
            _widget(item, control, value_of(in_force, control.name))


def _stage_sliders(item: Item) -> None:
    names, factors = [cost.stage.name for cost in stage_costs(item.source.model())[:_STAGE_SLIDERS]], item.stage_factors
    for name in dict.fromkeys([*names, *factors]):
        factor = factors.get(name, 1.0)
        st.slider(
            literal(name),
            0.0,
            max(2.0, factor),
            step=0.05,
            format="%.2fx",
            help="This stage costs so many times as much. 0 removes it.",
            **_showing(f"stage {name}", factor, partial(item.scale_stage, name), max(2.0, factor)),
        )


def _widget(item: Item, control: Control, in_force: Any) -> None:
    name, label, hint = control.name, control.label, hint_of(control)
    value, record = item.changes.get(name, in_force), partial(item.change, name)
    # A number's box can be emptied only if it has no default, and then gives None.
    if control.kind == "workers":
        line = st.container(horizontal=True, vertical_alignment="bottom", wrap=False)
        # The slider's reach doubles when its end is reached.
        reach = min(max(16, 2 ** int(value).bit_length()), MAX_WORKERS)
        line.slider(label, 0, reach, help=hint, **_showing(name, value, record, reach))
        typed = _showing(f"{name} typed", value, record)
        line.number_input(label, 0, MAX_WORKERS, None, label_visibility="collapsed", width=64, **typed)
    elif control.kind == "count":
        st.number_input(label, 1, value=None, step=1, help=hint, **_showing(name, value, record))
    elif control.kind == "switch":
        st.toggle(label, help=hint, **_showing(name, value, record))
    elif control.kind == "choice":
        opened = item.source.model()
        own, unnamed = value_of(opened, name), "as measured" if opened.origin else "as given"
        options = dict.fromkeys([*(() if own in control.choices else (own,)), *control.choices, value])
        spelled = lambda option: printable(option) or unnamed  # noqa: E731
        st.selectbox(
            label, list(options), format_func=spelled, help=hint, **_showing(name, value, record, (*options, unnamed))
        )
    else:
        _box(item, control, in_force)


def _box(item: Item, control: Control, in_force: Any) -> None:
    value = item.changes.get(control.name, in_force)
    text = "" if control.name in REMOVABLE and value == REMOVED else spell(control.kind, value)
    st.text_input(
        control.label,
        placeholder=_WHEN_EMPTY.get(control.name, "no limit"),
        help=hint_of(control),
        **_showing(control.name, text, partial(item.change, control.name)),
    )
