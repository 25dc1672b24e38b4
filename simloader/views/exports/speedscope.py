"""The stages and the calls within them, as a flame graph for pages and as a file for speedscope."""

import json
from dataclasses import dataclass, field

from markupsafe import Markup

from simloader.advice.tuning.stage_gains import StageTable
from simloader.scenario.units import format_seconds
from simloader.views.exports.page import render_html
from simloader.views.palette import colour
from simloader.views.screens.stages import gain_cell, place_of, stage_heading, stage_remarks, stage_rows

_LEAST_DRAWN_SHARE = 0.005


@dataclass
class _Box:
    name: str
    share: float = 0.0  # of a sample
    inner: dict[str, "_Box"] = field(default_factory=dict)


def flame_html(table: StageTable, is_upper_bound: bool = False) -> Markup:
    """It has no script, so it also shows where pages are sanitized."""
    stages = []
    for gain in (gain for gain in table.gains if gain.share >= _LEAST_DRAWN_SHARE):
        cost, root = gain.cost, _Box(gain.cost.stage.name, gain.share)
        for share, calls in cost.stage.stacks:
            box = root
            for call in calls:
                box = box.inner.setdefault(call, _Box(call))
                box.share += share * gain.share
        times = f"{format_seconds(cost.cpu_s)} of CPU and {format_seconds(cost.wait_s)} of waiting a sample"
        ink = colour(
            "handing_over" if cost.stage.kind == "handover" else "delay" if cost.wait_s > cost.cpu_s else "computing"
        )
        stages.append({"box": root, "gain": gain_cell(gain), "hint": f"{place_of(cost.stage)} {times}", "colour": ink})
    heading, rows, remarks = stage_heading(table, is_upper_bound), stage_rows(table), stage_remarks(table)
    return render_html("stages.html", stages=stages, heading=heading, rows=rows, remarks=remarks)


class FlameGraph:
    """As a notebook displays it."""

    def __init__(self, table: StageTable, is_upper_bound: bool) -> None:
        self._html = flame_html(table, is_upper_bound)

    def _repr_html_(self) -> str:
        return str(self._html)


def speedscope_file(table: StageTable, name: str) -> bytes:
    """One sample of the dataset, as sampled profiles of its whole time, its CPU time and its waiting."""
    frames: dict[tuple[str, str, int], int] = {}
    stacks: list[tuple[list[int], float, float]] = []
    for cost in (gain.cost for gain in table.gains):
        stage = cost.stage
        for share, calls in (*stage.stacks, (max(0.0, 1 - sum(share for share, _ in stage.stacks)), ())):
            keys = [(stage.name, stage.file, stage.line), *((call, "", 0) for call in calls)]
            stacks.append(
                ([frames.setdefault(key, len(frames)) for key in keys], share * cost.cpu_s, share * cost.wait_s)
            )

    def profile(title: str, cpu_weight: int, wait_weight: int) -> dict[str, object]:
        weights_s = [cpu_weight * cpu_s + wait_weight * wait_s for _, cpu_s, wait_s in stacks]
        extent = {"unit": "seconds", "startValue": 0, "endValue": sum(weights_s)}
        return {
            "type": "sampled",
            "name": title,
            **extent,
            "samples": [each[0] for each in stacks],
            "weights": weights_s,
        }

    listed = [{"name": name, **({"file": file, "line": line} if file else {})} for name, file, line in frames]
    return json.dumps(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "name": name,
            "exporter": "simloader",
            "shared": {"frames": listed},
            "profiles": [profile("A sample", 1, 1), profile("Its CPU time", 1, 0), profile("Its waiting", 0, 1)],
        }
    ).encode()
