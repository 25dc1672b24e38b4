"""What was set up differently in two runs: settings, the machine, and what a batch holds."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from simloader.advice.comparison.side import Side
from simloader.scenario.nodes import NODE_LIMITS
from simloader.scenario.schema import Scenario

_SIZES = ("memory", "shm")
_SAME_SIZE = 0.02  # the memory that a system reports varies a little from boot to boot
_SAME_FIELD = 0.25  # only one batch was looked into, and padded ones differ
# Told as costs, as the machine or under a shorter name
_TOLD_ELSEWHERE = (
    *("name", "description", "origin", "loader", "data.stages", "machine.storage.name", "machine.cache"),
    *("machine.cores", "machine.memory", "machine.shm", "trainer.ranks", "trainer.nodes", "trainer.accumulate"),
    *("machine.threads_per_core", "trainer.scaled_from_batch_size"),
)
_SAMPLE_COSTS = ("data.sample_cpu", "data.sample_time", "data.sample_wait")
# What a change of settings writes into an origin, which is still the same measurement
_NOTED_LATER = {"is_cpu_scaled", "step_s", "threads_per_core", *NODE_LIMITS}


class Change(NamedTuple):
    name: str
    before: Any
    after: Any


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
    """Only what both know."""
    return [Change(name, value, after[name]) for name, value in before.items() if after.get(name, value) != value]


def share_measurement(before: Side, after: Side) -> bool:
    """Whether both are scenarios that were typed, or made from one measurement, so that each difference is meant."""
    if before.scenario is None or after.scenario is None:
        return False
    origins = (each.origin for each in (before.scenario, after.scenario))
    old, new = (origin and origin.model_dump(exclude=_NOTED_LATER) for origin in origins)
    return old == new


def _keys(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items() if isinstance(table, dict) else table:
        if (key := f"{prefix}{name}") in _TOLD_ELSEWHERE:
            continue
        if isinstance(value, dict) or hasattr(value, "model_dump"):
            yield from _keys(value, f"{key}.")
        elif not isinstance(value, tuple):
            yield key.removesuffix(".mean"), value


def _key_changes(before: Scenario, after: Scenario) -> list[Change]:
    """A storage preset's name stands for its figures, and a scaled stage for the cost of a sample."""
    implied = ("machine.storage.",) if before.machine.storage.name != after.machine.storage.name else ()
    implied_costs = _SAMPLE_COSTS if before.data.stages != after.data.stages else ()
    changes = _changes(dict(_keys(before)), dict(_keys(after)))
    return [each for each in changes if not each.name.startswith((*implied, *implied_costs))]


def setting_changes(before: Side, after: Side) -> list[Change]:
    changes = _changes(dict(before.loader), dict(after.loader)) + _changes(before.settings, after.settings)
    if before.scenario and after.scenario and share_measurement(before, after):
        changes += _key_changes(before.scenario, after.scenario)
    return changes


def _are_near(one: float | None, other: float | None, share: float) -> bool:
    return one is not None and other is not None and abs(one - other) <= share * min(one, other)


def machine_changes(before: Side, after: Side) -> list[Change]:
    changes = _changes(before.machine, after.machine)
    return [each for each in changes if not (each.name in _SIZES and _are_near(each.before, each.after, _SAME_SIZE))]


def field_changes(before: Side, after: Side) -> list[Change]:
    """A field is its way of travelling, its type and its bytes for a sample, or None where it is absent."""
    if not (before.batch_fields and after.batch_fields):
        return []
    changes = []
    for name in before.batch_fields | after.batch_fields:
        old, new = before.batch_fields.get(name), after.batch_fields.get(name)
        # Pickled objects have a size of their own beside that of their samples.
        is_resized = before.loader.batch_size != after.loader.batch_size and old and old[0] == "object"
        if not (old and new and old[:2] == new[:2] and (is_resized or _are_near(old[2], new[2], _SAME_FIELD))):
            changes.append(Change(name, old, new))
    return changes
