"""Other settings: throughput against workers, a heat map, and the comparison with a pinned run."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import streamlit as st

from simloader.advice.experiments.variants import with_safe_start
from simloader.advice.tuning.sweep import (
    Glance,
    Impossible,
    WorkerCurve,
    curve_counts,
    glance,
    is_slow_to_predict,
    kept_changes,
)
from simloader.api.parallel import map_points
from simloader.api.run import Run
from simloader.api.sweep_table import sweep
from simloader.errors import InputError
from simloader.scenario.schema import Scenario
from simloader.views.layout.blocks import (
    Layout,
    Table,
)
from simloader.views.screens.sweep import curve_account, sweep_csv
from simloader.views.text import IDLE, idle_label, key_figures
from simloader.workspace.controls import CONTROLS, differences, problem_text, trial_values
from simloader.workspace.item import without_removed
from simloader_ui import charts, layouts, panels
from simloader_ui.messages import literal, problems_shown, said
from simloader_ui.state import BY_CONTENT, predicted
from simloader_ui.widgets import showing

_MOST_VALUES = 12
_ROUGH = "These figures are rough, from one short simulation each. The full predictions will replace them."
Point = dict[str, Any]
# What is left to do once every chart has its first picture
refinements: list[Callable[[], None]] = []


def first_problem(points: Iterable[Glance]) -> str:
    problem = next((point.problem for point in points if point.problem), None)
    if isinstance(problem, Impossible) and problem.error:
        return problem_text(problem.error)
    return problem.sentence if problem else ""


@st.cache_resource(max_entries=32, hash_funcs=BY_CONTENT, show_spinner=False)
def known_points(scenario: Scenario, is_rough: bool) -> dict[str, Glance]:
    """Filled as points are simulated, so that one more value costs only its own row."""
    return {}


def glances(scenario: Scenario, points: list[Point], is_rough: bool, bar: Any) -> list[Glance]:
    def report(text: str, share: float | None) -> None:
        bar.progress(share or 0.0, text)

    def keep(point: Point, found: Glance) -> None:
        known[repr(point)] = found

    known = known_points(scenario, is_rough)
    missing = [point for point in points if repr(point) not in known]
    simulate = partial(glance, scenario, is_rough=is_rough)
    map_points(simulate, missing, lambda why: Glance(problem=Impossible(why)), report, keep=keep)
    bar.empty()
    return [known[repr(point)] for point in points]


def draw_in_stages(scenario: Scenario, points: list[Point], draw: Callable[[list[Glance]], str]) -> None:
    """A long or uneven run is first drawn roughly, so that the page need not wait for its full predictions.

    `draw` draws one chart, and returns its caption.
    """
    # A slot for each element: a container that is filled twice in one run keeps what the second filling leaves out.
    chart, caption, bar = st.empty(), st.empty(), st.empty()

    def show(is_rough: bool) -> None:
        found = glances(scenario, points, is_rough, bar)
        caption.empty()
        with chart, problems_shown():
            if all(each.problem for each in found):
                raise InputError(first_problem(found))
            if (account := draw(found)) or is_rough:
                caption.caption(literal(_ROUGH if is_rough else account))

    known = known_points(scenario, False)
    if is_slow_to_predict(item.scenario()) and any(repr(point) not in known for point in points):
        show(is_rough=True)
        refinements.append(partial(show, is_rough=False))
    else:
        show(is_rough=False)


@st.cache_resource(max_entries=16, hash_funcs=BY_CONTENT, show_spinner="Trying other numbers of workers")
def counts_of(scenario: Scenario) -> WorkerCurve:
    return curve_counts(scenario)


def show_curve(scenario: Scenario) -> None:
    st.subheader("How many workers?", anchor=False)
    if scenario.undecoded or not run.summary.total_s:
        st.warning(said(run.summary.verdict), icon=":material/warning:")
        return
    counts = counts_of(scenario)

    def draw(found: list[Glance]) -> str:
        curve = replace(counts, points=dict(zip(counts.points, found, strict=True)))
        charts.throughput(curve, scenario.loader.num_workers)
        return curve_account(curve, scenario)

    # The present count makes no difference to any point, so moving its slider finds them all known.
    others = with_safe_start(scenario).edit(loader={"num_workers": 0})
    draw_in_stages(others, [{"num_workers": count} for count in counts.points], draw)


def offer_table(opened: Scenario, ranges: dict[str, Any]) -> None:
    st.download_button(
        "CSV of this sweep",
        lambda: sweep_csv(sweep(opened, progress=False, **ranges)),
        "sweep.csv",
        "text/csv",
        key="download sweep.csv",
        icon=":material/download:",
        on_click="ignore",
        help="Every figure for each pair, as simloader sweep writes them.",
    )


def remembered(key: str, default: str, allowed: Container[str] | None = None) -> dict[str, Any]:
    """The arguments that tie a widget of the heat map to the URL."""

    def record(entered: str) -> None:
        item.heat_map[key] = entered
        item.heat_map.pop(f"{key}_values", None)

    value = item.heat_map.get(key) or default
    return showing(key, value if allowed is None or value in allowed else default, record)


def choose_side(scenario: Scenario, side: str, default: str) -> tuple[str, list[str]]:
    chosen = remembered(side, default, CONTROLS)
    name = st.selectbox(side.title(), list(CONTROLS), 0, lambda name: CONTROLS[name].label, **chosen)
    values = remembered(f"{side}_values", ", ".join(trial_values(scenario, name)))
    typed = st.text_input(f"Values {side}", label_visibility="collapsed", **values)
    return name, list(dict.fromkeys(filter(None, map(str.strip, typed.split(",")))))


def show_heat_map(scenario: Scenario) -> None:
    st.subheader("Any two settings", anchor=False)
    picture = st.container()
    left, right = st.columns(2)
    with left:
        across, across_values = choose_side(scenario, "across", "num_workers")
    with right:
        down, down_values = choose_side(scenario, "down", "prefetch_factor")
    measures = list(charts.MEASURES)
    titles = dict(zip(measures, measures, strict=True)) | {IDLE: idle_label(scenario.is_step_host_timed)}
    chosen = remembered("measure", measures[0], measures)
    measure = st.radio(
        "Measure", measures, 0, titles.__getitem__, horizontal=True, label_visibility="collapsed", **chosen
    )
    if across == down:
        raise InputError("Choose two different settings.")
    if not all(1 <= len(values) <= _MOST_VALUES for values in (across_values, down_values)):
        raise InputError(f"Give each setting 1 to {_MOST_VALUES} values, with commas between them.")
    sides = {across: across_values, down: down_values}
    # Each cell is what Watch shows once its two values are chosen in the sidebar.
    opened, typed = without_removed(item.source.model(), item.changes)
    kept, pairs = kept_changes(typed, sides), list(product(across_values, down_values))

    def draw(found: list[Glance]) -> str:
        labels = (CONTROLS[across].label, CONTROLS[down].label)
        charts.heat_map(dict(zip(pairs, found, strict=True)), labels, measure, titles[measure])
        problem = first_problem(found)
        return problem and f"The first pair that fails: {problem}"

    with picture:
        draw_in_stages(opened, [kept | dict(zip(sides, pair, strict=True)) for pair in pairs], draw)
    if "batch_size" in sides and "step_time" not in kept | sides and scenario.trainer.step_s:
        st.caption("The step is scaled in proportion to the batch size.")
    if cleared := [CONTROLS[name].label for name in typed if name not in kept | sides]:
        st.caption(f"Each preset replaces what you gave for: {', '.join(cleared)}.")
    offer_table(opened, sides | kept)


def side_by_side(runs: dict[str, Run], changed: dict[str, tuple[str, str]]) -> Table:
    first, second = (key_figures(run.summary) for run in runs.values())
    figures = {label: (first.get(label, ""), second.get(label, "")) for label in first | second}
    return Table([(label, *pair) for label, pair in (changed | figures).items()], ("", *runs))


def show_comparison(run: Run, scenario: Scenario) -> None:
    st.subheader("Against the pinned run", anchor=False)
    pinned = item.pinned_scenario()
    if item.pinned is None or pinned is None or pinned == scenario:
        st.caption("Now move a control." if pinned else "Press Pin in the sidebar, then move a control.")
        return
    runs = {"Now": run, "Pinned": predicted(pinned)}
    changed = differences(scenario, pinned)
    if item.pinned.example:
        changed = {"Pipeline": (item.name, item.pinned.example)}
    table, chart = st.columns(2, gap="large")
    with table:
        layouts.draw(Layout.of(side_by_side(runs, changed)))
        st.button("Unpin", key="unpin", icon=":material/keep_off:", on_click=item.unpin)
    with chart:
        charts.waits_overlay({name: each.showing for name, each in runs.items()})


item = panels.chosen_item(needs_model=True)
scenario = item.scenario()
run = predicted(scenario)
st.caption(literal(run.showing.title))
curve_column, map_column = st.columns(2, gap="large")
show_comparison(run, scenario)
st.subheader("Copy the result", anchor=False)
panels.snippets(item)
panels.findings(run)
with curve_column, problems_shown():
    show_curve(scenario)
with map_column, problems_shown():
    show_heat_map(scenario)
for refine in refinements:
    refine()
