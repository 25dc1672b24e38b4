"""Finds the object that `FILE.py:NAME` or `package.module:NAME` names. This runs the user's code."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from simloader.errors import InputError, quote, suggest

# Tells workers that are not forked what to import, as they would import the user's own script.
PRELOAD_VARIABLE = "SIMLOADER_PRELOAD"


def split_name(spec: str) -> tuple[str, str]:
    """Check a name's form, and that its file exists, without running anything."""
    place, _, name = spec.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{quote(spec)} does not name an object. Write FILE.py:NAME or package.module:NAME.")
    if _is_file(place) and not os.path.isfile(os.path.expanduser(place)):  # noqa: PTH111, PTH113
        raise InputError(f"The file {place} does not exist. Check the path in {quote(spec)}.")
    return place, name


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py") or not all(part.isidentifier() for part in place.split("."))


def import_place(place: str) -> ModuleType:
    # The user's file may lie among the data, where nothing may be written.
    was_quiet, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _import_file(Path(place).expanduser().resolve()) if _is_file(place) else _import_module(place)
    finally:
        sys.dont_write_bytecode = was_quiet


def _import_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"There is no module {name!r}. Install it, or name a file as FILE.py:NAME.") from None


def _import_file(path: Path) -> ModuleType:
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Name one that ends in .py.")
    # As when it is run as a script: its neighbours can be imported, and it sees no arguments of ours.
    sys.path.insert(0, str(path.parent))
    arguments, sys.argv = sys.argv, [str(path)]
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.argv = arguments
    return module


def find_object(spec: str) -> Any:
    place, name = split_name(spec)
    found: Any = import_place(place)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise InputError(f"{place} has no {name!r}. {suggest(part, public[:40])}")
        found = getattr(found, part)
    return found
