"""Another node for a scenario: a common one, or that of another scenario."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from simloader.errors import InputError, quote, suggest
from simloader.files import read_bytes
from simloader.scenario.keys import USUAL_THREAD_GAIN, AnyScenario, ScenarioContent
from simloader.scenario.limits import MAX_FILE_BYTES
from simloader.scenario.parsing import parse_content

MACHINE = "machine"
NODE_LIMITS = ("memory", "shm", "open_files")
_GIB = 2**30


class NodePreset(NamedTuple):
    vendor: str
    accelerators: int
    accelerator: str
    vcpus: int
    memory_bytes: int
    threads_per_core: int = 2


# As their vendors publish them. None was measured.
NODE_PRESETS = {
    "dgx-h100": NodePreset("NVIDIA", 8, "H100", 224, 2048 * _GIB),
    "dgx-a100": NodePreset("NVIDIA", 8, "A100", 256, 1024 * _GIB),
    "p5.48xlarge": NodePreset("AWS", 8, "H100", 192, 2048 * _GIB),
    "p4d.24xlarge": NodePreset("AWS", 8, "A100", 96, 1152 * _GIB),
    "g5.12xlarge": NodePreset("AWS", 4, "A10G", 48, 192 * _GIB),
}


class NodeChoice(NamedTuple):
    keys: dict[str, Any]  # of the machine's table
    accelerators: int | None = None


def parse_node(given: object) -> NodeChoice:
    """From a preset's name, a scenario or its file."""
    if isinstance(given, ScenarioContent):
        return _node_of(given, given.name or "another scenario")
    if isinstance(given, str) and (name := given.strip().lower()) in NODE_PRESETS:
        preset = NODE_PRESETS[name]
        cores = {"cores": float(preset.vcpus), "threads_per_core": float(preset.threads_per_core)}
        # Linux makes /dev/shm half of the memory.
        limits = {"memory": float(preset.memory_bytes), "shm": preset.memory_bytes / 2}
        return NodeChoice({"node_name": name, **cores, **limits}, preset.accelerators)
    if not isinstance(given, str | os.PathLike) or not os.path.isfile(os.path.expanduser(given)):  # noqa: PTH111, PTH113
        hint = suggest(str(given), NODE_PRESETS)
        raise InputError(f"{quote(given)} is neither a node's preset nor a scenario's file. {hint}", MACHINE)
    path = Path(given).expanduser()
    return _node_of(parse_content(ScenarioContent, read_bytes(path, MAX_FILE_BYTES), str(given)), path.name)


def _node_of(other: ScenarioContent, name: str) -> NodeChoice:
    """The prices of hand-over and start-up stay, as they belong to a pipeline more than to its machine."""
    machine = other.machine
    keys = {key: getattr(machine, key) for key in ("cores", "threads_per_core", *NODE_LIMITS)}
    if machine.thread_gain != USUAL_THREAD_GAIN:
        keys["thread_gain"] = machine.thread_gain
    # A ceiling that is known only in readers holds for the reads that it was measured with.
    if machine.storage.stream_rate or machine.storage.total_rate:
        keys["storage"] = machine.storage.but(name=machine.storage.name or f"that of {name}")
    return NodeChoice({"node_name": name, **keys})


def with_measured_node(scenario: AnyScenario) -> AnyScenario:
    """Note in its origin the machine and the step that a scenario has now, unless they are noted or already changed."""
    origin, machine = scenario.origin, scenario.machine
    if origin is None or origin.step_s is not None or origin.cores is None or origin.cores != machine.cores:
        return scenario
    measured = {key: getattr(machine, key) for key in ("threads_per_core", *NODE_LIMITS)}
    return scenario.edit(origin={**measured, "step_s": scenario.trainer.step_s})
