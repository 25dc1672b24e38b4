"""What a prediction for another machine still takes from the one that was measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.scenario.nodes import NODE_LIMITS, NODE_PRESETS
from simloader.scenario.schema import Scenario
from simloader.trace.findings import Finding


@dataclass(frozen=True)
class CarriedOver(Finding):
    CODE = "carried-over"
    # By the setting that would replace it, with the value that was kept where there is one
    kept: tuple[tuple[str, float | None], ...]


@dataclass(frozen=True)
class PublishedNode(Finding):
    CODE = "node-preset"
    name: str
    has_assumed_shm: bool
    thread_gain: float | None  # where it is assumed


def is_elsewhere(scenario: Scenario) -> bool:
    origin, machine = scenario.origin, scenario.machine
    return bool(origin and origin.cores and (machine.cores != origin.cores or machine.node_name))


def has_measured_thread_gain(scenario: Scenario) -> bool:
    return scenario.machine.thread_gain != type(scenario.machine)().thread_gain


def carried_over(scenario: Scenario) -> dict[str, float | None]:
    origin, machine, trainer = scenario.origin, scenario.machine, scenario.trainer
    if origin is None or not is_elsewhere(scenario):
        return {}
    is_own_node = not machine.node_name or machine.node_name in NODE_PRESETS
    kept: dict[str, float | None] = {
        key: value for key in NODE_LIMITS if is_own_node and (value := getattr(machine, key)) == getattr(origin, key)
    }
    kept = {key: value for key, value in kept.items() if value}
    if not machine.node_name and machine.threads_per_core == origin.threads_per_core:
        kept["threads_per_core"] = machine.threads_per_core
    if not origin.is_cpu_scaled:
        kept["scale_cpu"] = None
    if origin.device and scenario.has_measured_step:
        kept["scale_step"] = trainer.step_s
    if not machine.storage.name and (scenario.has_reads or scenario.data.sample_wait.mean):
        kept["storage"] = None
    return kept


def node_findings(scenario: Scenario) -> Iterator[Finding]:
    machine = scenario.machine
    if preset := NODE_PRESETS.get(machine.node_name):
        gain = None if has_measured_thread_gain(scenario) or machine.threads_per_core == 1 else machine.thread_gain
        yield PublishedNode(machine.node_name, machine.shm == preset.memory_bytes / 2, gain)
    if kept := carried_over(scenario):
        yield CarriedOver(tuple(kept.items()))
