"""Opening scenarios, predicting runs and tuning them."""

import os
from typing import Any, Protocol, cast

from simloader.api.run import Run, predict
from simloader.errors import InputError
from simloader.files import fresh_path
from simloader.scenario.documents import EXAMPLES, find_scenario, load_example, load_scenario
from simloader.scenario.nodes import NODE_PRESETS
from simloader.scenario.schema import Scenario
from simloader.views.progress import Report
from simloader.views.text import command_line


class HasRun(Protocol):
    """What `record` and `explain` return."""

    @property
    def run(self) -> Run: ...


ScenarioSource = Scenario | Run | HasRun | str | os.PathLike[str]


def load(path: str | os.PathLike[str]) -> Scenario:
    """Open a TOML or JSON scenario. This never runs code."""
    return load_scenario(path)


def example(name: str) -> Scenario:
    """A built-in example: every-nth, npy-volumes, npz-shards, zarr-skip or raw-bytes."""
    return load_example(name)


def held_run(source: object, loader: int | str | None = None) -> Run | None:
    """The run that an object is or holds. None for a scenario, a path or anything else."""
    if isinstance(source, Scenario | str | os.PathLike):
        return None
    from simloader.api.recording import Recording
    from simloader.api.sources import parse_loader_number

    if isinstance(source, Recording):
        return source.run if loader is None else source.loader(parse_loader_number(loader))
    run = getattr(source, "run", source)
    if isinstance(run, Run) and loader is not None:
        raise InputError("loader picks one of a recording's loaders, and a run has only one. Leave it out.")
    return run if isinstance(run, Run) else None


def as_scenario(source: ScenarioSource, loader: int | str | None = None) -> Scenario:
    """A recording or a run stands for the scenario that is fitted to it. `loader` picks one of a recording's."""
    if run := held_run(source, loader):
        return run.fit()
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112
        from simloader.api.recorded_run import fit_recording, is_recording

        if is_recording(source):
            return fit_recording(source, loader)
    if loader is not None:
        raise InputError("--loader picks one of a recording's loaders, and this is no recording. Leave it out.")
    try:
        return find_scenario(cast("Scenario | str", source))
    except InputError:
        _refuse_log(source)
        raise


def changed_scenario(source: ScenarioSource | None, loader: int | str | None, settings: dict[str, Any]) -> Scenario:
    """With no source, the settings describe an ideal pipeline."""
    return (Scenario() if source is None else as_scenario(source, loader)).replace(**with_node_found(settings))


def with_node_found(settings: dict[str, Any]) -> dict[str, Any]:
    """The scenario that `machine` names may be a recording, a run or an example too."""
    node = settings.get("machine")
    if node is None or (isinstance(node, str) and node.strip().lower() in NODE_PRESETS):
        return settings
    is_named = isinstance(node, str | os.PathLike)
    if (is_named and (os.path.isdir(node) or node in EXAMPLES)) or held_run(node):  # noqa: PTH112
        return settings | {"machine": as_scenario(node)}
    return settings


def _refuse_log(source: object) -> None:
    """A flag could mean the logged run's setting or a new one, so a log is not fitted on the fly."""
    from simloader.api.logged_run import is_log

    if isinstance(source, str | os.PathLike) and is_log(source):
        fitting = command_line("explain", os.fspath(source), "-o", fresh_path("scenario", ".json"))
        raise InputError(f"{os.fspath(source)} is a log, not a scenario. Fit one to it first: {fitting}") from None


def simulate(
    scenario: ScenarioSource | None = None,
    *,
    every_event: bool = False,
    loader: int | str | None = None,
    progress: bool | Report = True,
    **settings: Any,
) -> Run:
    """Predict a run of a scenario (or a file, a run or an example's name), with `settings` named as the flags are.

    With no scenario the settings alone describe an ideal pipeline. A long run is simulated until it settles
    and extended from there, unless `every_event` is set. `progress` goes to standard error after two seconds.
    """
    return predict(changed_scenario(scenario, loader, settings), every_event, progress)
