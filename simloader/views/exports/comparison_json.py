"""A comparison as `compare --json` prints it."""

from typing import Any

from simloader.advice.comparison.cost_changes import CostChange
from simloader.advice.comparison.outcome import Outcome, speed_range
from simloader.advice.comparison.setup_changes import Change
from simloader.advice.comparison.side import Side
from simloader.trace.summary import Record
from simloader.views.screens.comparison import verdict_of
from simloader.views.summarizing import worded


def _steady_record(side: Side) -> Record | None:
    if (steady := side.steady) is None:
        return None
    return Record(
        samples_per_s=float(f"{steady.samples_per_s:.12g}"),
        samples_per_s_range=speed_range(side, steady),
        batches=steady.batches,
        wait_fraction=steady.wait_fraction,
        accelerator_idle_fraction=steady.idle_fraction,
    )


def _cost_record(change: CostChange) -> Record:
    before_s, after_s = change.before.total_s, change.after.total_s
    return Record(
        name=change.name, before_s=before_s, after_s=after_s, change_s=after_s - before_s, changed=change.is_changed
    )


def _stage_record(change: CostChange) -> Record:
    place = change.after if change.after.file else change.before
    return Record(_cost_record(change), file=place.file or None, line=place.line or None)


def _field_record(change: Change) -> Record:
    before, after = (
        field and Record(kind=field[0], dtype=field[1], sample_bytes=field[2])
        for field in (change.before, change.after)
    )
    return Record(name=change.name, before=before, after=after)


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    speedup, same = outcome.speedup, outcome.same_batches
    return {
        "whole_run_speedup": outcome.whole_run and outcome.whole_run.value,
        "speedup": speedup and speedup.value,
        "speedup_range": speedup and [speedup.low, speedup.high],
        "passed": outcome.passed,
        "same_batches": same.is_same if same else None,
        "compared_batches": same.compared if same else 0,
        "steady": Record(before=_steady_record(outcome.before), after=_steady_record(outcome.after)),
        "stages": list(map(_stage_record, outcome.stages)),
        "costs": list(map(_cost_record, outcome.parts)),
        "settings": [Record(each._asdict()) for each in outcome.settings],
        "machine": [Record(each._asdict()) for each in outcome.machine],
        "batch_fields": list(map(_field_record, outcome.batch_fields)),
        "verdict": " ".join(verdict_of(outcome)),
        "findings": list(map(worded, outcome.findings)),
    }
