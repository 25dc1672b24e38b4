"""Where a sample's time goes and what a batch holds, for screens and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simloader.advice.tuning.stage_gains import StageGain, StageTable
from simloader.scenario.schema import Scenario
from simloader.scenario.stages import stage_costs
from simloader.scenario.units import format_bytes, format_seconds, format_speedup, plural
from simloader.trace.summary import Record, Summary
from simloader.views.layout.blocks import (
    Call,
    Code,
    Flame,
    Layout,
    Paragraph,
    Stages,
    Table,
)
from simloader.views.layout.first_screen import Part, Rank, part
from simloader.views.layout.laid_out import LaidOut
from simloader.views.layout.terminal import SCREEN_COLUMNS
from simloader.views.palette import colour
from simloader.views.places import place_of
from simloader.views.text import at_most, multiple

_LEAST_SHOWN_SHARE = 0.02
_LEAST_DRAWN_SHARE = 0.005
_MOST_SHOWN = 10
_MOST_FIELDS = 6
_NO_GAIN = 1.02
_MOSTLY = 0.5
_RANKS = (Rank.LIMIT, Rank.LIMIT, Rank.DETAIL)  # of the dearest stages
_LINE_MARGINS = 11  # the indent, the share and the spaces between the columns
_LEAST_NAME = 24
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


def _gain_cell(gain: StageGain) -> str:
    if gain.speedup is None:
        return "cannot be told"
    if gain.speedup < _NO_GAIN:
        return "no gain"
    return multiple(gain.speedup) + (", and no more waiting" if gain.ends_starving else "")


def _stage_heading(table: StageTable, is_upper_bound: bool) -> tuple[str, str, str, str]:
    sample_s = sum(gain.cost.total_s for gain in table.gains)
    gain = f"If it cost nothing{', at most' if is_upper_bound else ''}"
    return f"Where a sample's {format_seconds(sample_s)} go", "", "Share", gain


def _is_waiting(gain: StageGain) -> bool:
    return gain.cost.wait_s > _MOSTLY * gain.cost.total_s


def _stage_rows(table: StageTable, scenario: Scenario | None) -> list[tuple[str, str, str, str]]:
    shown = [gain for gain in table.gains if gain.share >= _LEAST_SHOWN_SHARE][:_MOST_SHOWN]
    rows = []
    for gain in shown:
        stage, share = gain.cost.stage, f"{gain.share:.0%}{', waiting' if _is_waiting(gain) else ''}"
        rows.append((stage.name, place_of(stage, scenario), share, _gain_cell(gain)))
    if (rest := 1 - sum(gain.share for gain in shown)) >= _LEAST_SHOWN_SHARE:
        rows.append((plural(len(table.gains) - len(shown), "smaller stage"), "", f"{rest:.0%}", "not tried together"))
    return rows


def sample_heading(scenario: Scenario) -> str:
    return f"Of the {format_seconds(sum(cost.total_s for cost in stage_costs(scenario)))} that a sample takes:"


def stage_lines(stages: Sequence[tuple[StageGain, str]], scenario: Scenario | None) -> list[str]:
    """A line for each stage and the words for its gain. To fit, a name loses its beginning; a place stays whole."""
    names = [gain.cost.stage.name + (", waiting" if _is_waiting(gain) else "") for gain, _ in stages]
    places, gains = [place_of(gain.cost.stage, scenario) for gain, _ in stages], [text for _, text in stages]
    name_width, place_width, gain_width = (max(map(len, column), default=0) for column in (names, places, gains))
    name_width = min(name_width, max(_LEAST_NAME, SCREEN_COLUMNS - _LINE_MARGINS - place_width - gain_width))
    names = [name if len(name) <= name_width else f"...{name[3 - name_width :]}" for name in names]
    return [
        f"{stage.share:<4.0%} {name:<{name_width}}  {place:<{place_width}}  {gain}".rstrip()
        for (stage, _), name, place, gain in zip(stages, names, places, gains, strict=True)
    ]


def stage_parts(table: StageTable, scenario: Scenario | None, is_trusted: bool) -> Iterator[Part]:
    """The dearest stages, each with what this run would gain without it."""
    shown = [gain for gain in table.gains[: len(_RANKS)] if gain.share >= _LEAST_SHOWN_SHARE]
    gains = [
        f"up to {format_speedup(gain.speedup)}" if is_trusted and gain.speedup and gain.speedup >= _NO_GAIN else ""
        for gain in shown
    ]
    before = None
    for line, rank in zip(stage_lines(list(zip(shown, gains, strict=True)), scenario), _RANKS, strict=False):
        heading = None if before else Paragraph(f"{_stage_heading(table, False)[0]}:")
        yield (before := part(rank, heading, Code(line), needs=before))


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


def _flame(gain: StageGain, scenario: Scenario | None) -> Flame:
    cost, stage = gain.cost, gain.cost.stage
    calls = _calls([(share * gain.share, names) for share, names in stage.stacks])
    times = f"{format_seconds(cost.cpu_s)} of CPU and {format_seconds(cost.wait_s)} of waiting a sample"
    state = "handing_over" if stage.kind == "handover" else "delay" if cost.wait_s > cost.cpu_s else "computing"
    hint = f"{place_of(stage, scenario)} {times}"
    return Flame(Call(stage.name, gain.share, calls), _gain_cell(gain), hint, colour(state))


def stages_block(
    table: StageTable, summary: Summary, scenario: Scenario | None, has_gains: bool = True
) -> Stages | None:
    """Without `has_gains`, for a screen that tells them elsewhere or not at all."""
    if not table.gains:
        return None
    columns = slice(None if has_gains else -1)
    flames = [_flame(gain, scenario) for gain in table.gains if gain.share >= _LEAST_DRAWN_SHARE]
    return Stages(
        Table(
            [row[columns] for row in _stage_rows(table, scenario)],
            _stage_heading(table, bool(at_most(summary)))[columns],
        ),
        _stage_remarks(table if has_gains else table._replace(next_limit=None)),
        flames if has_gains else [flame._replace(gain="") for flame in flames],
    )


@dataclass(frozen=True, repr=False)
class FlameGraph(LaidOut):
    """The stages alone, as a notebook displays them."""

    table: StageTable
    summary: Summary
    scenario: Scenario | None = None

    def layout(self) -> Layout:
        return Layout.of(stages_block(self.table, self.summary, self.scenario))


def batch_rows(fields: Sequence[tuple[str, str, str, float, float, float]]) -> list[tuple[str, str]]:
    rows = []
    for name, kind, dtype, pieces, own_bytes, sent_bytes in fields[:_MOST_FIELDS]:
        parts = [format_bytes(own_bytes), dtype, *([f"{pieces:,.0f} pieces"] if pieces > 1 else [])]
        parts.append(_TRAVELS.get(kind, kind))
        if sent_bytes > 2 * own_bytes:
            parts.append(f"as a view of {format_bytes(sent_bytes)}")
        rows.append((name, ", ".join(parts)))
    return rows
