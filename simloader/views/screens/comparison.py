"""Before and after, in sentences and tables."""

from collections.abc import Callable
from pathlib import PurePath

from simloader.advice.comparison.cost_changes import CostChange
from simloader.advice.comparison.outcome import (
    CannotCompare,
    EpochStartChanged,
    Outcome,
    Speedup,
    change_text,
    is_beyond,
    setting_text,
    speed_range,
)
from simloader.advice.comparison.setup_changes import share_measurement
from simloader.advice.comparison.side import LOADING_CPU, LOADING_WAIT, STEP, Side
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_WAIT
from simloader.scenario.units import format_bytes, format_rate, format_seconds, format_speedup, plural
from simloader.views.layout.blocks import (
    Findings,
    Layout,
    Paragraph,
    Table,
    Title,
    Verdict,
)
from simloader.views.summarizing import summary_of, worded
from simloader.views.text import IDLE, UNKNOWN_FIGURE, idle_label, key_figures

_MOST_TOLD = 3  # costs, and batch fields, in the verdict
_MOST_STAGES = 8  # rows, beyond those that changed
_LEAST_SHOWN_SHARE = 0.02
_HALF_PERCENT = 0.005
_TRAVELS = {"tensor": "tensor", "array": "NumPy array", "object": "object"}
_SUBJECTS = {LOADING_CPU: "Loading's CPU time", LOADING_WAIT: "Loading's waiting"}


def _pace(ratio: float) -> str:
    return "unchanged" if abs(ratio - 1) < _HALF_PERCENT else format_speedup(ratio)


def _range_text(speedup: Speedup) -> str:
    """Empty where both ends read alike."""
    first, second = map(_pace, sorted([speedup.low, speedup.high], reverse=speedup.high < 1))
    if first == second:
        return ""
    shared = second.partition(" ")[2]
    return f" (90% range: {first.removesuffix(f' {shared}')} to {second})"


def _verb(outcome: Outcome) -> str:
    return "is" if outcome.before.is_measured and outcome.after.is_measured else "is predicted to be"


def _whole_run_sentence(outcome: Outcome, speedup: Speedup) -> str:
    before, after = (format_rate(each.samples_per_s or 0.0) for each in (outcome.before, outcome.after))
    rates = f"over the whole run: {after} samples a second against {before}"
    if speedup.is_beyond_noise or not _range_text(speedup):
        return f"AFTER {_verb(outcome)} {_pace(speedup.value)} {rates}."
    return f"No change in speed can be told from noise {rates}."


def _steady_sentence(outcome: Outcome, speedup: Speedup) -> str:
    before, after = (format_rate(each.steady.samples_per_s) for each in (outcome.before, outcome.after) if each.steady)
    spread = _range_text(speedup)
    is_told = speedup.is_beyond_noise or not spread
    change = f"{_verb(outcome)} {_pace(speedup.value)}" if is_told else "differs by no more than the noise"
    return f"At its steady speed, without start-up, AFTER {change}{spread}: {after} samples a second against {before}."


def _place(change: CostChange) -> str:
    cost = change.after if change.after.file else change.before
    return f"{PurePath(cost.file).name}:{cost.line}" if cost.file else ""


def _cost_sentence(change: CostChange, is_stage: bool) -> str:
    before, after = format_seconds(change.before.total_s), format_seconds(change.after.total_s)
    subject = f"The stage {change.name}" if is_stage else _SUBJECTS.get(change.name, change.name.capitalize())
    subject += f" ({_place(change)})" if _place(change) else ""
    if is_stage and not (change.before.total_s and change.after.total_s):
        return f"{subject} is new, at {after} a sample." if change.after.total_s else f"{subject} no longer shows."
    return f"{subject} went from {before} to {after} a sample."


def _what_changed(outcome: Outcome) -> list[str]:
    said, costs, speedup = [], outcome.changed_costs, outcome.speedup
    # Between two versions of one scenario, another machine is a setting too.
    if settings := outcome.settings + (outcome.machine if share_measurement(outcome.before, outcome.after) else []):
        said.append(f"Settings changed: {', '.join(map(change_text, settings))}.")
    said += [_cost_sentence(each, each in outcome.stages) for each in costs[:_MOST_TOLD]]
    if fields := outcome.batch_fields:
        said.append(f"A batch differs in {', '.join(each.name for each in fields[:_MOST_TOLD])}.")
    if speedup and speedup.is_beyond_noise and not (settings or outcome.shows_cause):
        return ["The machines differ." if outcome.machine else "No setting, cost or batch field shows why."]
    sides = (outcome.before, outcome.after)
    keeps_up = all(each.steady and each.steady.lost_fraction < NOTICEABLE_WAIT for each in sides)
    if keeps_up and any(each.name != STEP for each in costs):
        said.append("The loader keeps up in both runs.")
    return said


def _gate_sentence(outcome: Outcome, tolerance: float) -> str:
    limit, speedup = f"the tolerance of {100 * tolerance:g}%", outcome.speedup
    if speedup is None:
        return f"Undecided: {limit} cannot be checked."
    are_measured = outcome.before.is_measured and outcome.after.is_measured
    if not outcome.passed and are_measured and not outcome.shows_cause:
        return (
            f"Failed, but in doubt: slower by more than {limit}, with no cause to be seen. "
            "The machine itself may have been slower. Record both again before you blame the change."
        )
    if not outcome.passed:
        return f"Failed: slower by more than {limit}, and beyond the noise."
    if (whole := outcome.whole_run) and is_beyond(whole.high, tolerance) and not is_beyond(speedup.value, tolerance):
        return f"Passed, since {limit} is on the steady speed. The whole run is {_pace(whole.value)}."
    if not is_beyond(speedup.low, tolerance):
        return f"Passed: not slower by more than {limit}."
    worst = "slightly more" if _pace(speedup.low) == _pace(1 / (1 + tolerance)) else _pace(speedup.low)
    said = f"Passed: not shown to be slower by more than {limit}, though {worst} cannot be ruled out."
    if is_beyond(speedup.value, tolerance):
        said = f"Passed, but in doubt: it seems {_pace(speedup.value)}, which exceeds {limit} but not the noise."
    return f"{said} Longer runs on a quiet machine narrow that." if are_measured else said


def verdict_of(outcome: Outcome) -> list[str]:
    """The change over the whole run and when steady, what changed, whether the batches did, and the gate's decision."""
    if outcome.speedup:
        verdict = [_whole_run_sentence(outcome, whole)] if (whole := outcome.whole_run) else []
        verdict += [_steady_sentence(outcome, outcome.speedup), " ".join(_what_changed(outcome))]
        verdict += [each.sentence for each in outcome.findings if isinstance(each, EpochStartChanged)]
    else:
        reasons = (each.sentence for each in outcome.findings if isinstance(each, CannotCompare))
        verdict = ["It cannot be told which run is faster.", " ".join(reasons)]
    if same := outcome.same_batches:
        verdict.append(same.sentence)
    if outcome.tolerance is not None:
        verdict.append(_gate_sentence(outcome, outcome.tolerance))
    return [each for each in verdict if each]


def _speed_cell(side: Side) -> str | None:
    if side.steady is None:
        return None
    low, high = map(format_rate, speed_range(side, side.steady))
    return format_rate(side.steady.samples_per_s) + (f" ({low} to {high})" if low != high else "")


def _percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.0%}"


_FIGURES: dict[str, Callable[[Side], str | None]] = {
    "Figures": lambda side: (
        f"measured, {plural(side.steady.batches, 'batch')}"
        if side.is_measured and side.steady
        else side.assessment.figures.kind
    ),
    "Samples a second": _speed_cell,
    IDLE: lambda side: _percent(side.steady.idle_fraction if side.steady else None),
    "Waiting for data": lambda side: _percent(side.steady.wait_fraction if side.steady else None),
}


def _whole_run_table(outcome: Outcome) -> Table:
    """The figures that every other view gives for each run."""
    before, after = (key_figures(summary_of(side.assessment)) for side in (outcome.before, outcome.after))
    labels = [label for label in before | after if label not in ("Stalls", "Batches")]
    rows = [(label, before.get(label, UNKNOWN_FIGURE), after.get(label, UNKNOWN_FIGURE)) for label in labels]
    return Table(rows if outcome.speedup else [], ("The whole run", "Before", "After"))


def _steady_table(outcome: Outcome) -> Table:
    sides = (outcome.before, outcome.after)
    names = {IDLE: idle_label(any(side.assessment.figures.is_step_host_timed for side in sides))}
    cells = {names.get(label, label): tuple(map(cell, sides)) for label, cell in _FIGURES.items()}
    rows = [(label, *(each or UNKNOWN_FIGURE for each in pair)) for label, pair in cells.items() if any(pair)]
    return Table(rows, ("At the steady speed", "Before", "After"))


def _cost_row(change: CostChange) -> tuple[str, ...]:
    before_s, after_s = change.before.total_s, change.after.total_s
    moved = f"{'+' if after_s > before_s else '-'}{format_seconds(abs(after_s - before_s))}"
    label = f"{change.name} ({_place(change)})" if _place(change) else change.name
    return label, format_seconds(before_s), format_seconds(after_s), moved if change.is_changed else "none shown"


def _cost_table(title: str, changes: list[CostChange]) -> Table:
    def size_s(change: CostChange) -> float:
        return max(change.before.total_s, change.after.total_s)

    least_s = _LEAST_SHOWN_SHARE * sum(map(size_s, changes))
    others = sorted((each for each in changes if not each.is_changed and size_s(each) > least_s), key=size_s)
    shown = [*(each for each in changes if each.is_changed), *others[::-1][:_MOST_STAGES]]
    return Table(list(map(_cost_row, shown)), (title, "Before", "After", "Change"))


def _field_cell(field: tuple[str, str, float] | None) -> str:
    if field is None:
        return "absent"
    kind, dtype, sample_bytes = field
    return f"{dtype} {_TRAVELS.get(kind, kind)}, {format_bytes(sample_bytes)} a sample"


def comparison_layout(outcome: Outcome, names: tuple[str, str]) -> Layout:
    settings = [
        (name, setting_text(name, before), setting_text(name, after))
        for name, before, after in (*outcome.settings, *outcome.machine)
    ]
    fields = [(name, _field_cell(before), _field_cell(after)) for name, before, after in outcome.batch_fields]
    first, *others = verdict_of(outcome)
    untold = [each for each in outcome.findings if not isinstance(each, CannotCompare | EpochStartChanged)]
    return Layout.of(
        Title(f"BEFORE is {names[0]}, AFTER is {names[1]}"),
        Verdict(first),
        *map(Paragraph, others),
        _whole_run_table(outcome),
        _steady_table(outcome),
        Table(settings, ("Set up differently", "Before", "After")),
        _cost_table("Time for a sample", outcome.parts),
        _cost_table("Stage of loading", outcome.stages),
        Table(fields, ("Batch field", "Before", "After")),
        Findings(list(map(worded, untold))),
    )
