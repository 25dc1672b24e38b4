"""The statements of a scope that may have given a name, or a part of what it holds, its value."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from simloader.capture.inspection.setting_sources.scopes import Branch, Position, Scope, end_of, start_of
from simloader.capture.inspection.setting_sources.values import truth

Keys = tuple[Any, ...]


class Access(NamedTuple):
    holder: ast.expr | None  # None for the environment
    key: Any
    default: ast.expr | None = None


class Assignment(NamedTuple):
    value: ast.expr | None  # None where the source does not show it
    keys: Keys  # that are left to look up in the value
    statement: ast.stmt
    is_certain: bool
    condition: str
    method: str = ""  # "update" or "setdefault", which may leave the earlier value


def access_of(node: ast.AST, scope: Scope) -> Access | None:
    """`a.b`, `a["b"]`, `a.get("b", 1)`, `getattr(a, "b", 1)` and the like."""
    if isinstance(node, ast.Attribute):
        return Access(node.value, node.attr)
    parts: list[Any] = [node.value, node.slice] if isinstance(node, ast.Subscript) else []
    if isinstance(node, ast.Call) and node.args:
        arguments = [*node.args, *(each.value for each in node.keywords), ast.Constant(None)]
        function = scope.value_of(node.func)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("get", "pop"):
            parts = [node.func.value, *arguments]
        elif isinstance(node.func, ast.Attribute) and node.func.attr in ("getint", "getboolean"):  # configparser's
            section = ast.Subscript(node.func.value, node.args[0]) if node.args[1:] else node.func.value
            parts = [section, node.args[-1]]
        elif function is getattr or function is os.getenv:
            parts = arguments if function is getattr else [None, *arguments]
    key = scope.value_of(parts[1]) if parts else None
    return Access(parts[0], key, *parts[2:3]) if type(key) in (str, int) else None


def _path_of(node: ast.AST | None, scope: Scope, root: str) -> Keys:
    """Empty unless it begins with this name."""
    base = node
    while isinstance(base, (ast.Attribute, ast.Subscript)):
        base = base.value
    if node is None or not isinstance(base, ast.Name) or base.id != root:
        return ()
    if node is base:
        return (root,)
    access = access_of(node, scope)
    return (*start, access.key) if access and (start := _path_of(access.holder, scope, root)) else ()


def _pairs(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[ast.expr, ast.expr | None, str]]:
    if not isinstance(target, (ast.Tuple, ast.List)):
        yield target, value, ""
        return
    values = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
    for place, part in enumerate(target.elts):
        yield from _pairs(part, values[place] if values else None)


def _writes(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr | None, str]]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            yield from _pairs(target, node.value)
    elif isinstance(node, ast.AnnAssign) and node.value:
        yield node.target, node.value, ""
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.BitOr):
        yield node.target, node.value, "update"
    elif isinstance(node, ast.AugAssign):
        yield node.target, ast.BinOp(node.target, node.op, node.value), ""
    elif isinstance(node, ast.For):
        yield from _pairs(node.target, None)
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        if isinstance(call.func, ast.Attribute) and call.func.attr == "update":
            yield call.func.value, ast.Call(ast.Name("dict"), call.args, call.keywords), "update"
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "setdefault" and len(call.args) == 2:
            yield ast.Subscript(call.func.value, call.args[0]), call.args[1], "setdefault"


def mentions(node: ast.AST, other: ast.AST) -> bool:
    text = ast.unparse(other)
    return any(type(part) is type(other) and ast.unparse(part) == text for part in ast.walk(node))


def _has_run(branch: Branch, scope: Scope, use: Position) -> bool | None:
    if start_of(branch.body[0]) <= use <= end_of(branch.body[-1]):
        return True
    if isinstance(branch.whole, ast.If) and start_of(branch.whole) <= use <= end_of(branch.whole):
        return False
    test = None if branch.test is None else truth(scope.value_of(branch.test))
    return None if test is None else test == branch.is_taken_if


def assignments_to(path: Keys, scope: Scope, use: Position) -> Iterator[Assignment]:
    """The latest before `use` first."""
    for statement, branches in reversed(scope.statements):
        for target, value, method in _writes(statement) if start_of(statement) < use else ():
            written = _path_of(target, scope, path[0])
            if not written or written != path[: len(written)] or (end_of(statement) > use and value is not None):
                continue
            runs, condition = [], ""
            for branch in reversed(branches):
                if value and branch.test and written == path and mentions(branch.test, target):
                    # `if workers > 4: workers = 4` has changed what it tested, so the test joins the formula.
                    value = ast.IfExp(branch.test, *((value, target) if branch.is_taken_if else (target, value)))
                    continue
                runs.append(_has_run(branch, scope, use))
                condition = condition or (ast.unparse(branch.test) if branch.test and branch.is_taken_if else "")
            if False not in runs:
                yield Assignment(value, path[len(written) :], statement, None not in runs, condition, method)
