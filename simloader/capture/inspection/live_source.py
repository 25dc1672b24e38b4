"""Reads the user's source together with the values that its names have now, without running any of it."""

from __future__ import annotations

import ast
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

UNKNOWN = object()
_PLAIN = (int, float, bool, str, type(None))


def value_of(node: ast.AST, names: dict[str, Any], unknown: Any = None) -> Any:
    """Of a constant, `name` or `name.attribute`."""
    if isinstance(node, ast.Attribute):
        owner = value_of(node.value, names)
        own = object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else {}
        return own.get(node.attr, unknown)
    if isinstance(node, ast.Constant):
        return node.value
    return names.get(node.id, unknown) if isinstance(node, ast.Name) else unknown


def names_in_frame(frame: types.FrameType) -> dict[str, Any]:
    """Before Python 3.13 a function's `f_locals` is a lasting copy, which would keep the program's objects alive."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED or sys.version_info >= (3, 13):
        return {**frame.f_globals, **frame.f_locals}
    if "locals" in frame.f_code.co_names:  # The program has that very copy.
        return frame.f_globals
    names = {**frame.f_globals, **(copy := frame.f_locals)}
    copy.clear()
    return names


def _truth(test: ast.AST, names: dict[str, Any]) -> bool | None:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return None if (truth := _truth(test.operand, names)) is None else not truth
    return bool(value) if type(value := value_of(test, names, UNKNOWN)) in _PLAIN else None


def live_nodes(node: ast.AST, names: dict[str, Any], is_sure: bool = False) -> Iterator[ast.AST]:
    """Less the branches that `names` rule out. With `is_sure`, also less those that they leave open."""
    yield node
    parts: list[Any] = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.If, ast.IfExp)):
        if (truth := _truth(node.test, names)) is not None:
            taken = node.body if truth else node.orelse
            parts = taken if isinstance(taken, list) else [taken]
        elif is_sure:
            parts = []
    for part in parts:
        yield from live_nodes(part, names, is_sure)
