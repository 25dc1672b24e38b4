"""Matplotlib figures of a run. None goes through pyplot, so no window opens and no global state changes."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from simloader.scenario.units import format_seconds
from simloader.trace.activity import STATES
from simloader.trace.tables import TRAINER
from simloader.views.palette import LOOKS, OTHER_RUN, colour
from simloader.views.playback.scenes import Scene, Showing

INK, MUTED, FAINT = "#22262e", "#6b7078", "#e6e8ec"
_WIDTH_INCHES = 10
_TIMELINE_ROUNDS = 8


class RunFigure(Figure):
    """A figure that a notebook displays whether or not pyplot was imported."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=100)


def render(figure: Figure, file_format: str, dpi: int = 150) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure.savefig(buffer := io.BytesIO(), format=file_format, dpi=dpi, facecolor="white")
    return buffer.getvalue()


def wrapped(texts: Iterable[str], width: int) -> str:
    return "\n".join(textwrap.fill(text, width) for text in texts)


def sentences(verdict: str) -> list[str]:
    """What happens, and then why."""
    return verdict.replace(". ", ".\n", 1).splitlines()


def run_figure(showing: Showing, log: bool = False) -> Figure:
    """The verdict, the waits, the timeline, queue depth and the use of cores and storage: all that the run knows."""
    scene = showing.scenes[0] if showing.scenes else None
    heights = {"waits": 1.7}
    if scene:
        heights["timeline"] = min(0.75 + 0.24 * len(showing.lanes), 4.0)
        heights |= {"queue": 0.7} if scene.queue and showing.slots else {}
        heights |= {name: 0.7 for name in ("cores", "storage") if scene.usage and scene.usage[name].any()}
    figure = RunFigure(figsize=(_WIDTH_INCHES, sum(heights.values()) + 2.3), layout="constrained")
    axes = figure.subplot_mosaic([[name] for name in heights], height_ratios=list(heights.values()))
    notes = [*showing.shortening_notes, *showing.bar_notes, *showing.scene_notes]
    draw_waits(axes["waits"], showing, log)
    if scene:
        end_s = scene.start_s + scene.opening_s(_TIMELINE_ROUNDS)
        _draw_over_time([axes[name] for name in heights if name != "waits"], list(heights)[1:], showing, scene, end_s)
        if end_s < np.nanmax(showing.batches["asked_s"], initial=scene.end_s):
            notes.append(f"The timeline shows the first {format_seconds(end_s - scene.start_s)}.")
    _frame(figure, [showing.title, *sentences(showing.summary.verdict)], notes)
    return figure


def waits_figure(showing: Showing) -> Figure:
    figure = RunFigure(figsize=(_WIDTH_INCHES, 2.2), layout="constrained")
    draw_waits(figure.subplots(), showing, log=False)
    _frame(figure, [], [*showing.shortening_notes, *showing.bar_notes])
    return figure


def overlay_figure(first: Showing, second: Showing, log: bool = False) -> Figure:
    """Two runs' waits on one axis: bars for the first, rings for the second."""
    figure = RunFigure(figsize=(_WIDTH_INCHES, 3.8), layout="constrained")
    axes = figure.subplots()
    draw_waits(axes, first, log)
    ring: dict[str, Any] = {"marker": "o", "linestyle": "", "markerfacecolor": "none", "color": OTHER_RUN}
    (rings,) = axes.plot(second.waits["position"], second.waits["wait_s"], markersize=5, clip_on=False, **ring)
    axes.autoscale(axis="both")
    if not log:
        axes.set_ylim(bottom=0)
    labels = [
        showing.title + (f"; {format_seconds(showing.summary.total_s)} in all" if showing.summary.total_s else "")
        for showing in (first, second)
    ]
    legend = figure.legend([Patch(color=colour("starving")), rings], labels, loc="outside upper left", frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    _frame(figure, [], [note for each in (first, second) for note in (*each.shortening_notes, *each.bar_notes)])
    return figure


def _frame(figure: Figure, heading: Sequence[str], notes: Sequence[str]) -> None:
    plain: dict[str, Any] = {"x": 0.01, "ha": "left", "parse_math": False}
    if heading:
        figure.suptitle(wrapped(heading, 120), fontsize=10.5, color=INK, linespacing=1.5, **plain)
    if notes:
        figure.supxlabel(wrapped([" ".join(notes)], 160), fontsize=8, color=MUTED, **plain)


def style(axes: Axes, title: str = "") -> None:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(colors=MUTED, labelsize=8.5, length=0, which="both")
    axes.set_axisbelow(True)
    axes.set_title(title, loc="left", fontsize=9.5, fontweight="bold", color=INK, pad=4)


def boxes(left: Any, right: Any, low: Any, high: Any, **look: Any) -> PolyCollection:
    left, right, low, high = np.broadcast_arrays(left, right, low, high)
    corners = np.array([(left, low), (right, low), (right, high), (left, high)])
    return PolyCollection(list(corners.transpose(2, 0, 1)), **look)


def draw_waits(axes: Axes, showing: Showing, log: bool) -> None:
    waits = showing.waits
    positions, waits_s = waits["position"], np.nan_to_num(waits["wait_s"])
    half = 0.4 * np.ptp(positions) / (len(positions) - 1) if len(positions) > 1 else 0.4
    top_s = float(waits_s.max()) or 1.0
    floor_s = max(float(waits_s[waits_s > 0].min(initial=top_s)) / 3, top_s / 1e6) if log else 0.0
    colours = np.where(waits["is_stall"], colour("starving"), MUTED).tolist()
    bars = boxes(positions - half, positions + half, floor_s, waits_s.clip(min=floor_s), color=colours, linewidths=0.5)
    axes.add_collection(bars)
    axes.set_yscale("log" if log else "linear")
    axes.set(xlim=(positions[0] - 2 * half, positions[-1] + 2 * half), ylim=(floor_s, top_s * 1.05))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda wait_s, _: format_seconds(wait_s)))
    axes.yaxis.set_minor_formatter("")
    axes.set_xlabel("batch, counted over all epochs" if showing.has_epochs else "batch", fontsize=8.5, color=MUTED)
    axes.grid(axis="y", color=FAINT)
    style(axes, "Mean wait before a batch" if showing.has_means else "Wait before each batch")


def draw_lanes(axes: Axes, showing: Showing, scene: Scene, end_s: float) -> list[str]:
    """Draws a lane for each worker and the trainer's, and returns the states that occur in them."""
    count = len(showing.lanes)
    shown = (scene.activity["start_s"] < end_s) & (scene.activity["lane"] < count)
    spans = {name: values[shown] for name, values in scene.activity.items()}
    trainer_height = max(1.0, count / 10)
    is_trainer = spans["lane"] == TRAINER
    low = np.where(is_trainer, count + 0.2, spans["lane"])
    high = low + 0.84 * np.where(is_trainer, trainer_height, 1.0)
    is_wide = spans["end_s"] - spans["start_s"] > (end_s - scene.start_s) / 120
    colours = [colour(STATES[state]) for state in spans["state"]]
    has_edge = is_wide & (is_trainer | (count <= 16))
    look = {"facecolors": colours, "edgecolors": "white", "linewidths": np.where(has_edge, 0.5, 0.0)}
    axes.add_collection(boxes(spans["start_s"], spans["end_s"], low, high, snap=False, **look))
    named = range(0, count, -(-count // 16) or 1)
    middles = [*(lane + 0.42 for lane in named), count + 0.2 + 0.42 * trainer_height]
    axes.set_yticks(middles, [*(showing.lanes[lane] for lane in named), "Trainer"])
    axes.set(xlim=(scene.start_s, end_s), ylim=(count + 0.3 + trainer_height, -0.1))
    axes.xaxis.set_major_formatter("{x:,g} s")
    style(axes)
    return [STATES[state] for state in np.unique(spans["state"])]


def add_legend(axes: Axes, states: Sequence[str], columns: int = 8) -> None:
    handles = [Patch(color=colour(state), label=LOOKS[state].label) for state in states]
    look: dict[str, Any] = {"fontsize": 8, "handlelength": 0.9, "handletextpad": 0.4, "columnspacing": 1.1}
    look |= {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": columns}
    axes.legend(handles=handles, frameon=False, borderpad=0, borderaxespad=0.3, labelcolor=INK, **look)


def _draw_over_time(stack: list[Axes], names: list[str], showing: Showing, scene: Scene, end_s: float) -> None:
    cores = showing.scenario.machine.cores if showing.scenario else None
    for axes, name in zip(stack, names, strict=True):
        if name == "timeline":
            add_legend(axes, draw_lanes(axes, showing, scene, end_s))
            style(axes, "Timeline")
            continue
        steps = scene.queue if name == "queue" else scene.usage
        shown = slice(int(np.searchsorted(steps["time_s"], end_s)) + 1)
        layers = {"ready": "ready", "held": "held"} if name == "queue" else {name: "computing"}
        layers = {name: "reading"} if name == "storage" else layers
        levels = [steps[column][shown] for column in layers]
        colours = [colour(state) for state in layers.values()]
        axes.stackplot(steps["time_s"][shown], levels, colors=colours, step="post", linewidth=0)
        axes.sharex(stack[0])
        axes.yaxis.set_major_locator(MaxNLocator(2, integer=name != "storage"))
        axes.grid(axis="y", color=FAINT)
        if name == "queue":
            add_legend(axes, list(layers))
        elif name == "storage":
            axes.set_ylim(0, 1)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        elif cores:
            axes.set_ylim(0, cores)
        style(axes, {"queue": "Queue depth, in batches", "cores": "Cores busy", "storage": "Storage busy"}[name])
    for axes in stack[:-1]:
        axes.tick_params(labelbottom=False)
