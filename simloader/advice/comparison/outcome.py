"""Two sides against each other: the speedup with its range, what changed, and what to be wary of."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simloader.advice.comparison import cost_changes as costs
from simloader.advice.comparison import setup_changes as setups
from simloader.advice.comparison.cost_changes import CostChange
from simloader.advice.comparison.same_batches import SameBatches, same_batches
from simloader.advice.comparison.setup_changes import Change
from simloader.advice.comparison.side import LOADING_CPU, LOADING_WAIT, STEP, Z_90, Side, Steady
from simloader.advice.diagnosis.bottleneck import NOTICEABLE_GAIN
from simloader.advice.experiments.uncertainty import Uncertainty, range_of, uncertainty_of_ratio
from simloader.advice.findings.self_check import BusyMachine
from simloader.scenario.units import format_bytes, format_seconds
from simloader.trace.findings import Finding, Note

# Standard errors of a speed between equal real runs, beyond what the blocks within one run show. They are allowances:
# one for any run, and one for the share of its pace that depends on the cores. docs/measurements.md checks them.
_RUN_TO_RUN = 0.01
_CPU_RUN_TO_RUN = 0.025
_START_TO_START = 0.25  # of the time outside the steady state, which one run shows only once or a few times
_MOST_MODEL_ERROR = 0.5  # of a change between two settings of one scenario: the model errs alike at both
_OTHER_LENGTH = 1.25
_NOTABLE_CPU_FACTOR = 1.05
# An epoch's start is noisy, so it must change by such a factor and by so much
_EPOCH_START_FACTOR = 2
_EPOCH_START_S = 0.5
# Findings of either run that bear on a comparison, and those that say nothing about the pipeline
_WARNING_CODES = ("busy-machine", "partial-recording", "extrapolated", "carried-over", "step-scaled", "upper-bound")
_NOTE_CODES = ("measurement", "loader-speed", "extended", "cached", "max-batches", "settings-replaced", "poor-fit")
_SIZES = ("memory", "shm", "bytes")
_TIMES = ("_time", "_cpu", "_wait", "latency")


@dataclass(frozen=True)
class CannotCompare(Finding):
    CODE = "not-comparable"
    sides: tuple[str, ...]
    obstacle: Finding

    @property
    def sentence(self) -> str:
        if len(self.sides) > 1:
            return f"Neither run has a speed that can be compared, for the same reason. {self.obstacle.sentence}"
        return f"The {self.sides[0].upper()} run has no speed that can be compared. {self.obstacle.sentence}"


@dataclass(frozen=True)
class EpochStartChanged(Finding):
    before_s: float
    after_s: float

    @property
    def sentence(self) -> str:
        before, after = format_seconds(self.before_s), format_seconds(self.after_s)
        return f"Starting an epoch takes {after} instead of {before}. The steady speed leaves that out."


def setting_text(name: str, value: object) -> str:
    if value is None:
        return "not set"
    if isinstance(value, bool | str):
        return str(value)
    if name.endswith(_SIZES) and isinstance(value, int | float):
        return format_bytes(value)
    if name.endswith(_TIMES) and isinstance(value, int | float):
        return format_seconds(value)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def change_text(change: Change) -> str:
    before, after = (setting_text(change.name, value) for value in (change.before, change.after))
    name = re.sub(r"^(data|trainer|machine)\.", "", change.name)  # as the flag is named
    return f"{name} from {before} to {after}"


def _runs(sides: tuple[str, ...]) -> str:
    return "both runs" if len(sides) > 1 else f"the {sides[0].upper()} run"


class Speedup(NamedTuple):
    """After over before, with the ends of its 90% range."""

    value: float
    low: float
    high: float

    @property
    def is_beyond_noise(self) -> bool:
        return not self.low <= 1 <= self.high


@dataclass(frozen=True)
class Outcome:
    before: Side
    after: Side
    speedup: Speedup | None  # of the steady speed
    parts: list[CostChange]
    stages: list[CostChange]  # those that changed first, the largest change first
    settings: list[Change]
    machine: list[Change]
    batch_fields: list[Change]
    findings: list[Finding]
    tolerance: float | None

    @property
    def whole_run(self) -> Speedup | None:
        """What the user would get, start-up included. Its range only decides whether a change is claimed."""
        steady, old, new = self.speedup, self.before.samples_per_s, self.after.samples_per_s
        if not (steady and old and new):
            return None
        is_exact = setups.share_measurement(self.before, self.after)
        starts = (
            0.0 if is_exact else _START_TO_START * math.hypot(self.before.unsteady_share, self.after.unsteady_share)
        )
        below, above = (math.hypot(math.log(end / steady.value), starts) for end in (steady.low, steady.high))
        value = float(f"{new / old:.9g}")
        return Speedup(value, value * math.exp(-below), value * math.exp(above))

    @property
    def passed(self) -> bool | None:
        """Slower means a longer time for a sample: by more than the tolerance, and beyond the noise."""
        if self.tolerance is None or self.speedup is None:
            return None
        return not (self.speedup.high < 1 and is_beyond(self.speedup.value, self.tolerance))

    @property
    def same_batches(self) -> SameBatches | None:
        return same_batches(self.before.delivered, self.after.delivered)

    @property
    def changed_costs(self) -> list[CostChange]:
        """Stages stand for the loading that they are part of. The weightiest for the run's pace comes first."""
        stages = [each for each in self.stages if each.is_changed]
        parts = [each for each in self.parts if each.is_changed]
        parts = [each for each in parts if not (stages and each.name in (LOADING_CPU, LOADING_WAIT))]
        weights = [each.loading_weight for each in (self.before, self.after)]
        workers = max(1, self.after.loader.num_workers)

        def effect_s(change: CostChange) -> float:
            weight = 1 - min(weights) if change.name == STEP else max(weights) / workers
            return abs(change.own_change_s) * max(weight, NOTICEABLE_GAIN)

        return sorted([*stages, *parts], key=effect_s, reverse=True)

    @property
    def shows_cause(self) -> bool:
        return bool(self.settings or self.changed_costs or self.batch_fields)


def is_beyond(speedup: float, tolerance: float) -> bool:
    return round(1 / speedup - 1, 9) > tolerance


def _run_error(side: Side, steady: Steady) -> float:
    """A scenario that was measured holds the luck of that one measurement."""
    if side.scenario and side.scenario.origin is None:
        return steady.error
    return math.hypot(steady.error, _RUN_TO_RUN, _CPU_RUN_TO_RUN * side.cpu_share)


def _speed_uncertainty(side: Side, steady: Steady, has_model_error: bool = True) -> Uncertainty:
    """A side's shifts are of its time, and these are of its speed."""
    shifts = {key: -shift for key, shift in side.uncertainty.shifts.items()}
    return Uncertainty(shifts, math.hypot(side.uncertainty.rest * has_model_error, Z_90 * _run_error(side, steady)))


def speed_range(side: Side, steady: Steady) -> list[float]:
    return range_of(steady.samples_per_s, _speed_uncertainty(side, steady))


def _log_range(before: Side, old: Steady, after: Side, new: Steady, has_same_settings: bool) -> tuple[float, float]:
    """How far the range of the speedup's logarithm reaches below and above it."""
    if before.scenario and before.scenario == after.scenario:
        return 0.0, 0.0
    if setups.share_measurement(before, after):
        most = _MOST_MODEL_ERROR * abs(math.log(new.samples_per_s / old.samples_per_s))
        low, high = range_of(1.0, uncertainty_of_ratio(before.uncertainty, after.uncertainty))
        luck = Z_90 * math.hypot(old.error, new.error)
        return math.hypot(min(most, -math.log(low)), luck), math.hypot(min(most, math.log(high)), luck)
    # The model errs alike on two calibrations of one setup.
    has_model_error = before.is_measured or after.is_measured or not has_same_settings
    (old_low, old_high), (new_low, new_high) = (
        map(math.log, range_of(1.0, _speed_uncertainty(*each, has_model_error)))
        for each in ((before, old), (after, new))
    )
    return math.hypot(new_low, old_high), math.hypot(new_high, old_low)


def _speedup(before: Side, after: Side, has_same_settings: bool, cpu_factor: float) -> Speedup | None:
    """The range reaches to the speedup that the two runs would have had on an even machine."""
    if before.steady is None or after.steady is None:
        return None
    value = after.steady.samples_per_s / before.steady.samples_per_s
    below, above = _log_range(before, before.steady, after, after.steady, has_same_settings)
    evened = math.log(1 + (cpu_factor - 1) * before.cpu_share)
    evened += math.log((1 - before.lost_to_others) / (1 - after.lost_to_others))
    ends = (value, value * math.exp(min(evened, 0.0) - below), value * math.exp(max(evened, 0.0) + above))
    return Speedup(*(float(f"{each:.9g}") for each in ends))


def _of_runs(sides: tuple[str, ...], finding: Finding, is_alone: bool) -> Finding:
    """One of the runs' own findings. With `is_alone`, it is a fault that the other side lacks."""
    return Note(f"{'Only in' if is_alone else 'In'} {_runs(sides)}: {finding.sentence}", code=finding.code)


def _findings_of_runs(sides: dict[str, Side]) -> Iterator[Finding]:
    if crowded := tuple(name for name, side in sides.items() if side.lost_to_others):
        yield Note(
            f"Other programs or machines took some of the cores during {_runs(crowded)}. The range allows for what "
            "that cost, and may hide a real change. Record again on a quiet machine.",
            code=BusyMachine.CODE,
        )
    # A prediction has findings that no recording can have, and the reverse.
    are_alike = len({side.is_measured for side in sides.values()}) == 1
    for (name, side), other in zip(sides.items(), reversed(sides.values()), strict=True):
        theirs = other.assessment.findings
        usual_codes = {*_NOTE_CODES, *(each.code for each in theirs)}
        for finding in side.assessment.findings:
            if isinstance(finding, BusyMachine) and name in crowded and not finding.interference.is_throttled:
                continue
            if finding.code in _WARNING_CODES:
                if finding not in theirs or name == "before":
                    yield _of_runs(tuple(sides) if finding in theirs else (name,), finding, False)
            elif are_alike and finding.code not in usual_codes and finding != side.obstacle:
                yield _of_runs((name,), finding, True)


def _warnings(sides: dict[str, Side], has_changed: bool) -> Iterator[Finding]:
    before, after = sides.values()
    if {before.is_cold, after.is_cold} == {True, False}:
        cold_side = "before" if before.is_cold else "after"
        yield Note(
            f"The {cold_side.upper()} run read its data from the disk, and the other found it in the page cache. "
            "Run the program once before recording either.",
            code="other-cache",
        )
    if before.is_measured != after.is_measured:
        simulated_side = "after" if before.is_measured else "before"
        yield Note(
            f"The {simulated_side.upper()} run is simulated and the other measured, so a difference may be the "
            "model's error. The range includes that."
        )
    if before.steady and after.steady and before.epoch_start_s is not None and after.epoch_start_s is not None:
        short_s, long_s = sorted([before.epoch_start_s, after.epoch_start_s])
        if long_s > max(_EPOCH_START_FACTOR * short_s, short_s + _EPOCH_START_S):
            yield EpochStartChanged(before.epoch_start_s, after.epoch_start_s)
    old, new = (side.assessment.figures.samples for side in sides.values())
    if before.steady and after.steady and old and new and max(old, new) > _OTHER_LENGTH * min(old, new):
        yield Note(
            f"BEFORE has {old:,.0f} samples and AFTER has {new:,.0f}, so start-up weighs differently in their whole "
            "runs. The steady speed does not depend on that.",
            code="other-length",
        )
    yield from _findings_of_runs(sides)
    if has_changed and (unseen := tuple(name for name, side in sides.items() if side.is_measured and not side.stages)):
        yield Note(f"To see which stage of loading changed, record {_runs(unseen)} with --stages.")


def _obstacles(sides: dict[str, Side]) -> list[Finding]:
    before, after = sides.values()
    if before.obstacle and before.obstacle == after.obstacle:
        return [CannotCompare(tuple(sides), before.obstacle)]
    return [CannotCompare((name,), side.obstacle) for name, side in sides.items() if side.obstacle]


def _machine_speed(cpu_factor: float, has_same_settings: bool) -> Finding:
    moved = f"{abs(cpu_factor - 1):.0%} {'more' if cpu_factor > 1 else 'less'}"
    said = f"All stages take about {moved} CPU time alike, so no one of them is blamed for that."
    cause = "It comes from the machine's speed, or from how crowded the settings make its cores."
    if has_same_settings:
        cause = "It points to the machine's speed, and the range allows for it. Record both again to be sure."
    return Note(f"{said} {cause}", code="machine-speed")


def compare_sides(before: Side, after: Side, tolerance: float | None) -> Outcome:
    sides, is_exact = {"before": before, "after": after}, setups.share_measurement(before, after)
    settings, fields = setups.setting_changes(before, after), setups.field_changes(before, after)
    machine, has_same_settings = setups.machine_changes(before, after), not (settings or fields)
    findings = _obstacles(sides)
    # Costs from a run that cannot be compared are no better than its speed.
    stage_pairs = {} if findings else costs.matched_stages(before, after)
    part_pairs = {} if findings else costs.matched_parts(before, after)
    cpu_factor = 1.0 if is_exact or findings else costs.common_cpu_factor(before, after)
    parts, stages = (
        costs.cost_changes(pairs, before, after, cpu_factor, is_exact) for pairs in (part_pairs, stage_pairs)
    )
    stages.sort(key=lambda each: (each.is_changed, abs(each.own_change_s)), reverse=True)
    if machine:
        findings.append(
            Note(
                f"The machines differ ({', '.join(map(change_text, machine))}), so a change in speed may be "
                "theirs. To judge a change to the code, run both on one machine.",
                code="other-machine",
            )
        )
    if max(cpu_factor, 1 / cpu_factor) >= _NOTABLE_CPU_FACTOR:
        findings.append(_machine_speed(cpu_factor, has_same_settings))
    findings += _warnings(sides, any(each.is_changed and each.name in (LOADING_CPU, LOADING_WAIT) for each in parts))
    speedup = _speedup(before, after, has_same_settings, cpu_factor if has_same_settings else 1.0)
    return Outcome(before, after, speedup, parts, stages, settings, machine, fields, findings, tolerance)
