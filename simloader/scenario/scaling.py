"""A scenario on other hardware: an accelerator or cores that take so many times as long."""

from typing import Any

from simloader.errors import InputError
from simloader.scenario.fields import Table
from simloader.scenario.keys import AnyScenario, ScenarioContent

SCALE_STEP = "scale_step"
SCALE_CPU = "scale_cpu"
_DATA_CPU = ("sample_cpu", "batch_cpu", "refill_cpu", "cold_cpu", "first_batch_cpu", "shuffle_cpu", "sampler_cpu")


def scaled_fields(table: Table, factor: float, *names: str) -> dict[str, Any]:
    values = {name: getattr(table, name) for name in names}
    return {
        name: value.times(factor) if hasattr(value, "times") else value and value * factor
        for name, value in values.items()
    }


def is_device_timed(scenario: ScenarioContent) -> bool:
    """Whether the accelerator's part of the step is known apart from the host's."""
    return scenario.trainer.step_time.mean > 0 and not scenario.is_step_host_timed


def on_other_accelerator(scenario: AnyScenario, factor: float) -> AnyScenario:
    """A faster accelerator does not launch its own work faster, so the host's part stays where it is known."""
    if not scenario.trainer.step_s:
        raise InputError("this scenario has no training step to scale. Give its time (--step-time).", SCALE_STEP)
    host = () if is_device_timed(scenario) else ("step_cpu", "launch_time")
    return scenario.edit(trainer=scaled_fields(scenario.trainer, factor, "step_time", "validation_step_time", *host))


def on_other_cores(scenario: AnyScenario, factor: float) -> AnyScenario:
    machine, handover = scenario.machine, scenario.machine.handover
    startup = {
        method: costs.but(**scaled_fields(costs, factor, "launch_cpu", "boot_cpu", "stop_cpu"))
        for method, costs in machine.startup.items()
    }
    handover = handover.but(**scaled_fields(handover, factor, *type(handover).model_fields))
    return scenario.edit(
        data=scaled_fields(scenario.data, factor, *_DATA_CPU),
        trainer=scaled_fields(scenario.trainer, factor, "step_cpu"),
        machine={"fault_time": machine.fault_time * factor, "handover": handover, "startup": startup},
    )
