"""Reads the user's source together with the values that its names have now, without running any of it."""

from __future__ import annotations

import ast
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
