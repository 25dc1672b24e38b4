"""A scenario and its settings as text to paste."""

from collections.abc import Mapping
from typing import Any

from simloader.advice.findings.own_feed import feed_setting
from simloader.scenario.arguments import keywords, training_arguments
from simloader.scenario.schema import Scenario
from simloader.views.text import command_line, printable


def _is_for_trainer(scenario: Scenario) -> bool:
    return scenario.origin is not None and scenario.origin.framework == "transformers"


def _built_at_comment(scenario: Scenario) -> str:
    """A file's name must not end the comment and become code."""
    built_at = " ".join(scenario.origin.built_at.split()) if scenario.origin else ""
    return f"  # at {printable(built_at)}" if built_at else ""


def arguments_text(settings: Mapping[str, Any], scenario: Scenario) -> str:
    """DataLoader's arguments, in the words of the program that the scenario was measured in."""
    if scenario.own_feed:
        return printable(" ".join(feed_setting(scenario)[2].splitlines()))
    if _is_for_trainer(scenario):
        return training_arguments(settings)
    return f"DataLoader(..., {keywords(settings)})"


def loader_call(scenario: Scenario) -> str:
    """A call that torch accepts as it stands, or the Trainer's arguments where it builds the loader."""
    loader = scenario.loader
    if scenario.own_feed:
        return arguments_text({}, scenario)
    if _is_for_trainer(scenario):
        return training_arguments(loader.arguments())
    arguments: dict[str, Any] = {"batch_size": loader.batch_size}
    if scenario.data.kind == "map" and scenario.trainer.ranks == 1:
        arguments["shuffle"] = loader.shuffle
    arguments |= loader.arguments() | {"drop_last": loader.drop_last}
    if loader.num_workers and loader.start_method != "fork":
        arguments["multiprocessing_context"] = loader.start_method
    lines = ["dataset", *(f"{name}={value!r}" for name, value in arguments.items())]
    if scenario.data.kind == "map" and scenario.trainer.ranks > 1:
        lines.insert(1, f"sampler=DistributedSampler(dataset, shuffle={loader.shuffle})")
    return f"DataLoader({_built_at_comment(scenario)}\n" + "".join(f"    {line},\n" for line in lines) + ")"


def simulate_command(source: str, flags: Mapping[str, Any]) -> str:
    words: list[object] = [f"./{source}" if source.startswith("-") else source]
    for key, value in flags.items():
        flag = key.replace("_", "-")
        words += [f"--{flag}" if value else f"--no-{flag}"] if isinstance(value, bool) else [f"--{flag}", value]
    return command_line("simulate", *words)


def settings_flags(settings: Mapping[str, Any]) -> list[str]:
    """The flags that set these keywords."""
    flags = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{'' if value else 'no-'}{flag}")
        elif value is not None:
            flags += [f"--{flag}", str(value)]
    return flags


def changed_settings(given: Scenario, tuned: Scenario) -> dict[str, Any]:
    """What must change, leaving out what has no effect without workers."""
    changes = {key: value for key, value in tuned.loader if value != getattr(given.loader, key)}
    return {
        key: value for key, value in changes.items() if tuned.loader.num_workers or key in ("num_workers", "pin_memory")
    }
