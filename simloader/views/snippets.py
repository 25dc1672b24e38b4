"""A scenario as text to paste."""

from collections.abc import Mapping
from typing import Any

from simloader.scenario.schema import Scenario
from simloader.views.text import command_line


def loader_call(scenario: Scenario) -> str:
    """A call that torch accepts as it stands."""
    loader = scenario.loader
    arguments: dict[str, Any] = {"batch_size": loader.batch_size}
    if scenario.data.kind == "map" and scenario.trainer.ranks == 1:
        arguments["shuffle"] = loader.shuffle
    arguments |= loader.arguments() | {"drop_last": loader.drop_last}
    if loader.num_workers and loader.start_method != "fork":
        arguments["multiprocessing_context"] = loader.start_method
    lines = ["dataset", *(f"{name}={value!r}" for name, value in arguments.items())]
    if scenario.data.kind == "map" and scenario.trainer.ranks > 1:
        lines.insert(1, f"sampler=DistributedSampler(dataset, shuffle={loader.shuffle})")
    return "DataLoader(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def simulate_command(source: str, flags: Mapping[str, Any]) -> str:
    words: list[object] = [f"./{source}" if source.startswith("-") else source]
    for key, value in flags.items():
        flag = key.replace("_", "-")
        words += [f"--{flag}" if value else f"--no-{flag}"] if isinstance(value, bool) else [f"--{flag}", value]
    return command_line("simulate", *words)
