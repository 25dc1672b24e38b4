"""What a prediction for another machine still takes from the one that was measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from simloader.scenario.nodes import NODE_LIMITS, NODE_PRESETS
from simloader.scenario.schema import Scenario
from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace.findings import Finding, Note


@dataclass(frozen=True)
class CarriedOver(Finding):
    CODE = "carried-over"
    # By the setting that would replace it, with the value that was kept where there is one
    kept: tuple[tuple[str, float | None], ...]

    @property
    def sentence(self) -> str:
        kept = ", ".join(carried_words(*each) for each in self.kept)
        return f"These were carried over from the machine that was measured, so set any that differ: {kept}."


def carried_words(setting: str, value: float | None) -> str:
    amount = value or 0.0
    what = {
        "memory": f"{format_bytes(amount)} of memory",
        "shm": f"{format_bytes(amount)} of /dev/shm",
        "open_files": f"a limit of {amount:,.0f} open files",
        "threads_per_core": f"{plural(amount, 'thread')} a core",
        "scale_cpu": "the speed of a core",
        "scale_step": f"the step of {format_seconds(amount)}",
        "storage": "the storage",
    }[setting]
    return f"{what} ({'open_files in the scenario' if setting == 'open_files' else '--' + setting.replace('_', '-')})"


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


def _published_node(scenario: Scenario) -> Finding:
    machine, assumed = scenario.machine, []
    node = NODE_PRESETS[machine.node_name]
    if machine.shm == node.memory_bytes / 2:
        assumed.append("/dev/shm is half of the memory, as outside a container")
    if machine.threads_per_core > 1 and not has_measured_thread_gain(scenario):
        assumed.append(f"a core's two hyper-threads do {machine.thread_gain:g} times the work of one")
    assumption = f" It is assumed that {', and that '.join(assumed)}." if assumed else ""
    return Note(
        f"The {machine.node_name} is as {node.vendor} publishes it, and was not measured: {node.accelerators} "
        f"x {node.accelerator}, {node.vcpus} vCPUs on {node.vcpus // node.threads_per_core} physical cores, "
        f"{node.memory_bytes / 2**30:,.0f} GiB of memory.{assumption}",
        code="node-preset",
    )


def node_findings(scenario: Scenario) -> Iterator[Finding]:
    if scenario.machine.node_name in NODE_PRESETS:
        yield _published_node(scenario)
    if kept := carried_over(scenario):
        yield CarriedOver(tuple(kept.items()))
