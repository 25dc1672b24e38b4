"""Samples a second over a run's time, in colours that read on a light page and on a dark one."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from simloader.views.palette import colour

_GREY, _LINE = "#858a93", "#2b8fd0"


def pace_png(edges_s: Sequence[float], samples_per_s: Sequence[float], marks: Sequence[tuple[float, str]]) -> bytes:
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.stairs(samples_per_s, edges_s, baseline=None, color=_LINE, linewidth=2)
    for place, (moment_s, label) in enumerate(marks):
        axes.axvline(moment_s, color=colour("training"), linewidth=1.5)
        side = "left" if moment_s < 0.7 * edges_s[-1] else "right"
        look = {"color": colour("training"), "ha": side, "va": "top", "parse_math": False}
        axes.text(moment_s, 1 - 0.09 * (place % 3), f" {label} ", look, transform=axes.get_xaxis_transform())
    axes.set(xlim=(0, edges_s[-1] or 1), ylim=(0, 1.35 * max(samples_per_s)))
    axes.set_ylabel("samples a second", color=_GREY)
    axes.xaxis.set_major_formatter("{x:,g} s")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)
    axes.tick_params(colors=_GREY, length=0)
    axes.grid(axis="y", color=_GREY, alpha=0.25)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150, transparent=True)
    return buffer.getvalue()
