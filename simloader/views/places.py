"""Where a stage is, as a user can find it: a line of their own, with the library named."""

import re
from pathlib import Path, PurePath

from simloader.scenario.schema import Scenario, Stage

_LIBRARY = re.compile(r"^.*[/\\](?:site-packages|dist-packages|lib[/\\]python3[\d.]*)[/\\](\w+)")


def short_place(file: str, line: int | str) -> str:
    """From the working folder for a file below it, and otherwise by the file's name."""
    path = PurePath(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name}:{line}"


def place_of(stage: Stage, scenario: Scenario | None) -> str:
    """A library's stage is placed at the line that makes the dataset, or else the loader."""
    if not stage.file:
        return ""
    if not (library := _LIBRARY.match(stage.file)):
        return short_place(stage.file, stage.line)
    origin = scenario.origin if scenario else None
    own = origin and ((stage.kind != "collate" and origin.dataset_at) or origin.built_at)
    file, _, line = (own or "").rpartition(":")
    # A console script is no line of the user's.
    if file.endswith(".py") and not _LIBRARY.match(file):
        return f"{short_place(file, line)}, in {library[1]}"
    return f"{PurePath(stage.file).name}:{stage.line} of {library[1]}"
