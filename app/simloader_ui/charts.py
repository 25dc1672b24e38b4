"""Altair charts, which follow the page's theme."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st

from simloader.advice.tuning.sweep import Glance, WorkerCurve
from simloader.api.planning import Plan
from simloader.scenario.units import format_rate, format_seconds
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.palette import OTHER_RUN, colour
from simloader.views.playback.scenes import Showing
from simloader.views.text import IDLE

_GREY = "#858a93"
_LINE = "#2b8fd0"  # reads on a light page and on a dark one
# The field of a Glance, how it reads, and whether more of it is better
MEASURES: dict[str, tuple[str, Any, bool]] = {
    "Samples a second": ("samples_per_s", format_rate, True),
    IDLE: ("accelerator_idle_fraction", "{:.0%}".format, False),
    "Total time": ("total_s", format_seconds, False),
    "Share spent waiting": ("wait_fraction", "{:.0%}".format, False),
}


def waits_overlay(runs: dict[str, Showing]) -> None:
    """Bars for the first run's waits, and rings for the second's."""
    names = list(runs)
    first, second = (
        pd.DataFrame({"run": name, "batch": run.waits["position"], "wait_s": run.waits["wait_s"]})
        for name, run in runs.items()
    )
    both = pd.concat([first["batch"], second["batch"]])
    begin, count = int(both.min()), int(both.max() - both.min()) + 1
    legend = alt.Legend(orient="top", title=None)
    channels: dict[str, Any] = {
        "x": alt.X("batch:Q", title="batch")
        .scale(domain=[begin - 0.6, begin + count - 0.4], nice=False)
        .axis(tickMinStep=1, tickCount=min(count, 8), format=",d", grid=False),
        "y": alt.Y("wait_s:Q", title="wait before the batch (s)").scale(padding=6, nice=False),
        "color": alt.Color("run:N", legend=legend).scale(domain=names, range=[colour("starving"), OTHER_RUN]),
        "tooltip": ["run:N", "batch:Q", alt.Tooltip("wait_s:Q", format=".3~g")],
    }
    bars = alt.Chart(first).mark_bar(size=float(np.clip(300 / count, 1, 24))).encode(**channels)
    rings = alt.Chart(second).mark_point(size=60 if count <= 150 else 10, strokeWidth=2, opacity=1).encode(**channels)
    st.altair_chart((bars + rings).properties(height=300).interactive(bind_y=False))
    for name, run in runs.items():
        for note in (*run.shortening_notes, *run.bar_notes):
            st.caption(f"{name}. {note}")


def pace(chart: PaceChart) -> None:
    speeds, end_s = chart.samples_per_s, chart.edges_s[-1]
    points = pd.DataFrame({"time_s": chart.edges_s, "samples_per_s": [*speeds, speeds[-1]]})
    x = alt.X("time_s:Q", title="seconds into the run").scale(domain=[0, end_s], nice=False).axis(grid=False)
    y = alt.Y("samples_per_s:Q", title="samples a second").scale(domain=[0, 1.35 * max(speeds)], nice=False)
    tooltip = alt.Tooltip("samples_per_s:Q", title="samples a second", format=",.3~r")
    layers: list[Any] = [
        alt.Chart(points).mark_line(color=_LINE, interpolate="step-after").encode(x, y, tooltip=tooltip)
    ]
    for place, (moment_s, label) in enumerate(chart.marks):
        mark, ink = alt.Chart(pd.DataFrame({"time_s": [moment_s], "label": label})).encode(x), colour("training")
        side: dict[str, Any] = {"align": "left", "dx": 6} if moment_s < 0.7 * end_s else {"align": "right", "dx": -6}
        layers.append(mark.mark_rule(color=ink, strokeWidth=2))
        layers.append(mark.mark_text(color=ink, fontSize=13, y=8 + 16 * (place % 3), **side).encode(text="label:N"))
    st.altair_chart(alt.layer(*layers).properties(height=240))


def throughput(curve: WorkerCurve, current: int) -> None:
    points = pd.DataFrame(
        {"workers": count, "samples_per_s": point.samples_per_s} for count, point in curve.points.items()
    )
    most = max(curve.points)
    x = alt.X("workers:Q", title="workers").scale(domain=[0, most], nice=False, padding=12)
    x = x.axis(tickMinStep=1, tickCount=8, format="d")
    y = alt.Y("samples_per_s:Q", title="samples a second").scale(domainMax=1.3 * points["samples_per_s"].max())
    tooltip = [alt.Tooltip("workers:Q"), alt.Tooltip("samples_per_s:Q", title="samples a second", format=",.3~r")]
    line = alt.Chart(points.dropna()).mark_line(color=_LINE, point={"color": _LINE, "size": 45})
    layers: list[Any] = [line.encode(x, y, tooltip=tooltip)]
    marks = (("knee", curve.knee, colour("training")), ("rule of thumb", curve.rule_of_thumb, _GREY))
    for place, (label, count, ink) in enumerate(marks):
        if count is not None and count <= most:
            mark = alt.Chart(pd.DataFrame({"workers": [count], "label": f"{label}: {count}"})).encode(x)
            side: dict[str, Any] = {"align": "left", "dx": -4} if count < 0.7 * most else {"align": "right", "dx": 4}
            # The rules begin below both labels, which they would otherwise cross.
            dash = [5, 5] if place else [1, 0]
            layers.append(mark.mark_rule(color=ink, strokeWidth=2, strokeDash=dash, y=36, y2="height"))
            layers.append(mark.mark_text(color=ink, fontSize=13, y=8 + 18 * place, **side).encode(text="label:N"))
    now = alt.Chart(points[points["workers"] == current].dropna()).encode(x, y)
    layers.append(now.mark_point(size=220, strokeWidth=2, color=_LINE))
    layers.append(now.mark_text(text="now", dx=20, dy=18, color=_LINE, fontSize=13))
    st.altair_chart(alt.layer(*layers).properties(height=340))


def busy_by_cores(plan: Plan) -> None:
    x = alt.X("cores:Q", title="cores a node").axis(tickMinStep=1, format="d")
    y = alt.Y("busy:Q", title="accelerators busy, predicted").axis(format="%").scale(domain=[0, 1])
    tooltip = ["cores:Q", alt.Tooltip("busy:Q", format=".0%"), alt.Tooltip("num_workers:Q", title="workers")]
    line = alt.Chart(pd.DataFrame(plan.curve)).mark_line(color=_LINE, point={"color": _LINE, "size": 45})
    cores = plan.needs.cores
    need = alt.Chart(pd.DataFrame({"cores": [cores], "busy": [plan.target], "label": f"needed: {cores:,}"}))
    ink, counts = colour("training"), [point["cores"] for point in plan.curve]
    is_left = 2 * cores < min(counts) + max(counts)
    side: dict[str, Any] = {"align": "left", "dx": 6} if is_left else {"align": "right", "dx": -6}
    layers: list[Any] = [
        line.encode(x, y, tooltip=tooltip),
        need.mark_rule(color=_GREY, strokeDash=[5, 5]).encode(y),
        need.mark_rule(color=ink, strokeWidth=2).encode(x),
        need.mark_text(color=ink, fontSize=13, y=200, **side).encode(x, text="label:N"),
    ]
    st.altair_chart(alt.layer(*layers).properties(height=340))


def heat_map(cells: dict[tuple[str, str], Glance], labels: tuple[str, str], measure: str, title: str) -> None:
    field, spell, more_is_better = MEASURES[measure]
    table = pd.DataFrame(
        {
            "across": across,
            "down": down,
            "value": getattr(cell, field),
            "problem": cell.problem.sentence if cell.problem else "",
        }
        for (across, down), cell in cells.items()
    )
    table["text"] = [
        "fails" if problem else "n/a" if np.isnan(value) else spell(value)
        for value, problem in zip(table["value"], table["problem"], strict=True)
    ]
    # Shades start from zero, so that a small difference looks small.
    table["shade"] = table["value"] / (table["value"].max() or 1.0)
    base = alt.Chart(table).encode(
        alt.X("across:O", title=labels[0], sort=list(table["across"].unique())).axis(labelAngle=0),
        alt.Y("down:O", title=labels[1], sort=list(table["down"].unique())[::-1]),
    )
    details = [alt.Tooltip("across:O", title=labels[0]), alt.Tooltip("down:O", title=labels[1])]
    shades = ["#eef6fb", OTHER_RUN] if more_is_better else ["#fdf1e8", colour("starving")]
    tiles = base.mark_rect(stroke="white", strokeOpacity=0.35).encode(
        alt.Color("shade:Q", legend=None).scale(domain=[0, 1], range=shades, interpolate="rgb"),
        tooltip=[*details, alt.Tooltip("text:N", title=title)],
    )
    failed = base.transform_filter("datum.problem != ''").mark_rect(color="#d5d8dd")
    words = base.mark_text(fontSize=13).encode(
        text="text:N", color=alt.when("datum.shade > 0.7").then(alt.value("white")).otherwise(alt.value("#14181f"))
    )
    st.altair_chart(alt.layer(tiles, failed.encode(tooltip=[*details, "problem:N"]), words).properties(height=300))
