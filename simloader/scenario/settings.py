"""The flat names that flags and keywords use, and what changing each does to a scenario."""

from collections.abc import Mapping
from typing import Any

from simloader.errors import InputError, quote, suggest
from simloader.scenario.checking import check
from simloader.scenario.fields import Cost
from simloader.scenario.keys import TABLES, AnyScenario, ScenarioContent
from simloader.scenario.nodes import MACHINE, NODE_LIMITS, parse_node, with_measured_node
from simloader.scenario.scaling import SCALE_CPU, SCALE_STEP, on_other_accelerator, on_other_cores
from simloader.scenario.stages import SCALE_STAGE, parse_factors, scale_stages
from simloader.scenario.units import parse_number

_FACTOR_LIMITS = (1e-3, 1e3)
# Every key of the four tables is a setting, and no two tables share a key.
TABLE_OF = {key: name for name, table in TABLES.items() for key in table.model_fields}
# These are changes, of which a scenario keeps only the result.
_CHANGES = (SCALE_STAGE, SCALE_STEP, SCALE_CPU, MACHINE)
SETTING_NAMES = (*TABLE_OF, *_CHANGES)
_HARDWARE = {"cores", "threads_per_core", "step_time", SCALE_STEP, SCALE_CPU, MACHINE, *NODE_LIMITS}


def setting_value(scenario: ScenarioContent, key: str) -> Any:
    """A setting as a flag would give it: the mean of a cost, the name of a storage."""
    if key in _CHANGES:
        return {SCALE_STAGE: "", MACHINE: scenario.machine.node_name}.get(key, 1.0)
    if key == "sample_time" and _waiting_is_plain_delay(scenario):
        return scenario.data.sample_wait.mean
    value = getattr(getattr(scenario, TABLE_OF[key]), key)
    if key == "storage":
        return value.name
    return value.mean if isinstance(value, Cost) else value


def parse_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checked values for the settings that are given. None means not given, as in DataLoader."""
    if unknown := [key for key in settings if key not in SETTING_NAMES]:
        raise InputError(f"{quote(unknown[0])} is not a setting. {suggest(unknown[0], SETTING_NAMES)}")
    return {key: _parse_setting(key, value) for key, value in settings.items() if value is not None}


def _parse_setting(key: str, value: Any) -> Any:
    if key in TABLE_OF:
        return getattr(check(TABLES[TABLE_OF[key]], {key: value}), key)
    if key in (SCALE_STEP, SCALE_CPU):
        try:
            return parse_number(value, *_FACTOR_LIMITS)
        except InputError as error:
            raise error.about(key) from None
    return parse_factors(value) if key == SCALE_STAGE else parse_node(value)


def apply_settings(scenario: AnyScenario, settings: Mapping[str, Any]) -> AnyScenario:
    changes = parse_settings(settings)
    if not changes:
        return scenario
    if changes.keys() & _HARDWARE:
        scenario = with_measured_node(scenario)
    scales = {key: changes.pop(key) for key in (SCALE_STAGE, SCALE_STEP, SCALE_CPU) if key in changes}
    if node := changes.pop(MACHINE, None):
        nodes = changes.get("nodes", scenario.trainer.nodes)
        changes = node.keys | ({"ranks": node.accelerators * nodes} if node.accelerators else {}) | changes
    changes = _implied_by_storage(scenario, changes) | _implied_by_batch_size(scenario, changes) | changes
    if "samples" in changes and scenario.has_fitted_limit:
        changes.setdefault("max_batches", None)
    if "sample_time" in changes and _waiting_is_plain_delay(scenario):
        changes["sample_wait"] = changes.pop("sample_time")

    if scenario.origin and changes.get("sharding", "none") != "none":
        scenario = scenario.edit(origin={"split": "proven", "split_workers": None})  # on the user's word
    if scenario.origin and "epochs" in changes:
        scenario = scenario.edit(origin={"is_cut_short": False})

    tables: dict[str, Any] = {name: getattr(scenario, name) for name in TABLES}
    for key, value in changes.items():
        table = tables[TABLE_OF[key]]
        if isinstance(value, Cost):
            shape = value if value.has_own_shape else getattr(table, key)
            value = shape.with_mean(value.mean)
        tables[TABLE_OF[key]] = table.but(**{key: value})
    return _scaled(check(type(scenario), dict(scenario) | tables), scales)


def _scaled(scenario: AnyScenario, scales: Mapping[str, Any]) -> AnyScenario:
    if SCALE_STEP in scales:
        scenario = on_other_accelerator(scenario, scales[SCALE_STEP])
    if SCALE_CPU in scales:
        scenario = on_other_cores(scenario, scales[SCALE_CPU])
        scenario = scenario.edit(origin={"is_cpu_scaled": True}) if scenario.origin else scenario
    return scale_stages(scenario, scales.get(SCALE_STAGE, {}))


def _waiting_is_plain_delay(scenario: ScenarioContent) -> bool:
    """Measured waiting that met no ceiling is the delay that `sample_time` means."""
    data = scenario.data
    return data.sample_wait.mean > 0 and data.sample_time.mean == 0 and scenario.machine.storage.streams is None


def _implied_by_storage(scenario: ScenarioContent, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Measured waiting belongs to the storage, and to the bytes, that it was measured with."""
    data = scenario.data
    if "storage" in changes and changes["storage"].name != scenario.machine.storage.name:
        implied: dict[str, Any] = {"sample_wait": Cost(), "cold_wait": Cost(), "batch_wait": 0.0}
        if data.sample_wait.mean > 0 and not data.sample_reads and not data.sample_bytes.mean:
            implied["sample_reads"] = 1.0
        return implied
    if "sample_bytes" in changes and data.sample_bytes.mean > 0:
        factor = changes["sample_bytes"].mean / data.sample_bytes.mean
        return {
            "sample_wait": data.sample_wait.times(factor),
            "cold_wait": data.cold_wait.times(factor),
            "cold_cpu": data.cold_cpu * factor,
        }
    return {}


def _implied_by_batch_size(scenario: ScenarioContent, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A new batch size scales the step. A new step time replaces the whole of a measured step."""
    trainer, old_size = scenario.trainer, scenario.loader.batch_size
    if "step_time" in changes:
        # The host's work beside an accelerator stays, as far as it fits; a step on the CPU goes.
        kept = min(1.0, changes["step_time"].mean / trainer.step_s) if trainer.step_time.mean else 0.0
        host = {"step_cpu": trainer.step_cpu.times(kept), "launch_time": trainer.launch_time * kept}
        return host | {"scaled_from_batch_size": None}
    new_size = changes.get("batch_size", old_size)
    if new_size == old_size or trainer.step_s == 0:
        return {}
    factor = new_size / old_size
    first_size = trainer.scaled_from_batch_size or old_size
    return {
        "step_time": trainer.step_time.times(factor),
        # Launching a step on an accelerator costs the host the same at any batch size.
        "step_cpu": trainer.step_cpu.times(1.0 if trainer.step_time.mean else factor),
        "scaled_from_batch_size": None if first_size == new_size else first_size,
    }
