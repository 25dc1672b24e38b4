"""Where a sample's time goes and what a batch holds, for screens and as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from simloader.advice.tuning.stage_gains import StageGain, StageTable
from simloader.scenario.schema import Stage
from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.summary import Record, Summary
from simloader.views.layout.blocks import (
    Call,
    Flame,
    Layout,
    Stages,
    Table,
)
from simloader.views.layout.laid_out import LaidOut
from simloader.views.palette import colour
from simloader.views.text import at_most

_LEAST_SHOWN_SHARE = 0.02
_LEAST_DRAWN_SHARE = 0.005
_MOST_SHOWN = 10
_MOST_FIELDS = 6
_NO_GAIN = 1.02
_MOSTLY = 0.5
_TRAVELS = {"tensor": "shared memory", "array": "NumPy, pickled", "object": "pickled"}


def stage_records(table: StageTable) -> list[Record]:
    return [
        Record(
            name=cost.stage.name,
            file=cost.stage.file or None,
            line=cost.stage.line or None,
            cpu_s=cost.cpu_s,
            wait_s=cost.wait_s,
            share=share,
            speedup=speedup,
        )
        for cost, share, speedup, _ in table.gains
    ]


def _place_of(stage: Stage) -> str:
    return f"{PurePath(stage.file).name}:{stage.line}" if stage.file else ""


def _gain_cell(gain: StageGain) -> str:
    if gain.speedup is None:
        return "cannot be told"
    if gain.speedup < _NO_GAIN:
        return "no gain"
    return f"{gain.speedup:.2f}x" + (", and no more waiting" if gain.ends_starving else "")


def _stage_heading(table: StageTable, is_upper_bound: bool) -> tuple[str, str, str, str]:
    sample_s = sum(gain.cost.total_s for gain in table.gains)
    gain = f"If it cost nothing{', at most' if is_upper_bound else ''}"
    return f"Where a sample's {format_seconds(sample_s)} go", "", "Share", gain


def _stage_rows(table: StageTable) -> list[tuple[str, str, str, str]]:
    shown = [gain for gain in table.gains if gain.share >= _LEAST_SHOWN_SHARE][:_MOST_SHOWN]
    rows = []
    for gain in shown:
        waiting = ", waiting" if gain.cost.wait_s > _MOSTLY * gain.cost.total_s else ""
        rows.append((gain.cost.stage.name, _place_of(gain.cost.stage), f"{gain.share:.0%}{waiting}", _gain_cell(gain)))
    if (rest := 1 - sum(gain.share for gain in shown)) >= _LEAST_SHOWN_SHARE:
        rows.append((plural(len(table.gains) - len(shown), "smaller stage"), "", f"{rest:.0%}", "not tried together"))
    return rows


def _stage_remarks(table: StageTable) -> list[str]:
    remarks = [table.next_limit.sentence] if table.next_limit else []
    stages = [gain.cost.stage for gain in table.gains]
    uneven = max(stages, key=lambda stage: stage.spread_share or 0.0, default=None)
    if uneven and (share := uneven.spread_share or 0.0) > _MOSTLY:
        remarks.append(
            f"Slow batches are slow in {uneven.name}, which makes {share:.0%} of the difference between batches."
        )
    return remarks


def _calls(stacks: Sequence[tuple[float, Sequence[str]]]) -> tuple[Call, ...]:
    """Stacks, each with its share of a sample, merged into trees."""
    by_name: dict[str, list[tuple[float, Sequence[str]]]] = {}
    for share, names in stacks:
        if names:
            by_name.setdefault(names[0], []).append((share, names[1:]))
    return tuple(Call(name, sum(share for share, _ in inner), _calls(inner)) for name, inner in by_name.items())


def _flame(gain: StageGain) -> Flame:
    cost, stage = gain.cost, gain.cost.stage
    calls = _calls([(share * gain.share, names) for share, names in stage.stacks])
    times = f"{format_seconds(cost.cpu_s)} of CPU and {format_seconds(cost.wait_s)} of waiting a sample"
    state = "handing_over" if stage.kind == "handover" else "delay" if cost.wait_s > cost.cpu_s else "computing"
    return Flame(Call(stage.name, gain.share, calls), _gain_cell(gain), f"{_place_of(stage)} {times}", colour(state))


def stages_block(table: StageTable, summary: Summary) -> Stages | None:
    if not table.gains:
        return None
    return Stages(
        Table(_stage_rows(table), _stage_heading(table, bool(at_most(summary)))),
        _stage_remarks(table),
        [_flame(gain) for gain in table.gains if gain.share >= _LEAST_DRAWN_SHARE],
    )


@dataclass(frozen=True, repr=False)
class FlameGraph(LaidOut):
    """The stages alone, as a notebook displays them."""

    table: StageTable
    summary: Summary

    def layout(self) -> Layout:
        return Layout.of(stages_block(self.table, self.summary))


def batch_rows(fields: Sequence[tuple[str, str, str, float, float, float]]) -> list[tuple[str, str]]:
    rows = []
    for name, kind, dtype, pieces, own_bytes, sent_bytes in fields[:_MOST_FIELDS]:
        parts = [format_bytes(own_bytes), dtype, *([f"{pieces:,.0f} pieces"] if pieces > 1 else [])]
        parts.append(_TRAVELS.get(kind, kind))
        if sent_bytes > 2 * own_bytes:
            parts.append(f"as a view of {format_bytes(sent_bytes)}")
        rows.append((name, ", ".join(parts)))
    return rows
