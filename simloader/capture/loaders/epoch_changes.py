"""What a loop changes between epochs. Persistent workers would not see that, or would not persist."""

from __future__ import annotations

import ast
import types
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from simloader.capture.inspection.attributes import class_attributes, content_digest, held_by, module_globals
from simloader.capture.inspection.source_lines import loops_around
from simloader.capture.loaders import adapters
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace.rows import DATASET_CHANGES, LOADER_REBUILT

_PLAIN = (int, float, bool, str, type(None))


def dataset_state(dataset: Any) -> int:
    """A checksum of what it holds, and of the plain class attributes and globals that its code uses."""
    attributes = list(class_attributes(dataset))
    used = {word for _, part in attributes if type(part) is types.FunctionType for word in part.__code__.co_names}
    named = [*attributes, *(pair for pair in module_globals(dataset) if pair[0] in used)]
    plain = [(name, value) for name, value in named if type(value) in _PLAIN]
    return zlib.crc32(repr(plain).encode(errors="replace"), content_digest(dataset))


def _value_of(node: ast.AST, names: dict[str, Any]) -> Any:
    """Of `name` or `name.attribute`, without running any code."""
    if isinstance(node, ast.Attribute):
        owner = _value_of(node.value, names)
        return object.__getattribute__(owner, "__dict__").get(node.attr) if type(owner).__dictoffset__ else None
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _changes_dataset(loop: ast.AST, names: dict[str, Any], parts: set[int]) -> bool:
    """It assigns to the dataset or to a part of it, or makes a statement of calling one of their methods."""
    for node in ast.walk(loop):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        target: Any = node.value.func if is_call else node  # type: ignore[attr-defined]
        is_changed = is_call or isinstance(getattr(target, "ctx", None), ast.Store)
        if (
            is_changed
            and isinstance(target, (ast.Attribute, ast.Subscript))
            and id(_value_of(target.value, names)) in parts
        ):
            return True
    return False


def change_in_source(dataset: Any, built_within: Iterable[tuple[str, int]]) -> str:
    """As a loader is first iterated: a trial seldom sees a second epoch, and never the fiftieth."""
    with suppress(Exception):
        frames = [frame for frame in adapters.calling_frames() if is_users_file(frame.f_code.co_filename)]
        loops = [(frame, loop) for frame in frames for loop in loops_around(frame.f_code.co_filename, frame.f_lineno)]
        if loops and any(loops[0][1] in loops_around(*place) for place in built_within):
            return LOADER_REBUILT
        parts = {id(value) for _, value in held_by(dataset) if type(value) not in _PLAIN}
        if any(_changes_dataset(loop, {**frame.f_globals, **frame.f_locals}, parts) for frame, loop in loops):
            return DATASET_CHANGES
    return ""
