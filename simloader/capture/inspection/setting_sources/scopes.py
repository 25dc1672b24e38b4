"""The source of a function or a module, beside the values of its names."""

from __future__ import annotations

import ast
import builtins
import dis
import linecache
import re
import types
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from simloader.capture.inspection.setting_sources.leads import FIXED, Lead, in_line
from simloader.capture.inspection.setting_sources.values import UNKNOWN, evaluate, part_of
from simloader.capture.inspection.source_lines import locals_of
from simloader.capture.system.failure_facts import is_users_file

Position = tuple[int, int]  # a line and a column
END: Position = (10**9, 0)
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ODD_ESCAPE = re.compile(r"(\\\\)|\\[^\n\r'\"abfnrtvxuUN0-7\x80-\U0010ffff]")
_NOTHING = ast.Module(body=[], type_ignores=[])


def start_of(node: Any) -> Position:
    return node.lineno, node.col_offset


def end_of(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset


def _parse(text: str) -> ast.Module:
    try:
        # A bad escape would be warned of again. A space for its backslash keeps every column.
        return ast.parse(_ODD_ESCAPE.sub(lambda found: found[1] or " " + found[0][1], text))
    except (SyntaxError, ValueError):
        return _NOTHING


@lru_cache(maxsize=16)
def module_tree(file: str) -> ast.Module:
    return _parse("".join(linecache.getlines(file)))


@lru_cache(maxsize=256)
def source_of(code: types.CodeType, file: str) -> str:
    """Code from two files can be equal, so the file is part of the cache's key."""
    lines, first = linecache.getlines(file), code.co_firstlineno
    last = max((line or first for _, line in dis.findlinestarts(code)), default=first)
    indent = re.match(r"[ \t]*", "".join(lines[first - 1 : first]))
    next_statement = re.compile(rf"[ \t]{{0,{indent.end() if indent else 0}}}[\w@]")
    while last < len(lines) and not next_statement.match(lines[last]):
        last += 1
    return "".join(lines[first - 1 : last])


@lru_cache(maxsize=128)
def _tree_of(code: types.CodeType, file: str) -> ast.AST:
    """A function's own lines are parsed alone, as a library's file may have thousands."""
    first = code.co_firstlineno
    if code.co_name == "<module>":
        return module_tree(file)
    if code.co_name.startswith("<"):
        found = [node for node in ast.walk(module_tree(file)) if isinstance(node, ast.Lambda) and node.lineno == first]
        return found[0] if len(found) == 1 else _NOTHING
    text = source_of(code, file)
    heading = "\n" * (first - 2) + "if 1:\n" if text[:1].isspace() else "\n" * (first - 1)
    nodes = ast.walk(_parse(heading + text))
    return next((node for node in nodes if isinstance(node, _DEFINITIONS) and node.name == code.co_name), _NOTHING)


class Branch(NamedTuple):
    test: ast.expr | None  # None where the source cannot tell whether it ran
    is_taken_if: bool
    body: list[ast.stmt]
    whole: ast.stmt


def _statements(body: list[ast.stmt], branches: tuple[Branch, ...]) -> Iterator[tuple[ast.stmt, tuple[Branch, ...]]]:
    for node in body:
        yield node, branches
        if isinstance(node, ast.If):
            yield from _statements(node.body, (*branches, Branch(node.test, True, node.body, node)))
            yield from _statements(node.orelse, (*branches, Branch(node.test, False, node.orelse, node)))
        elif not isinstance(node, _DEFINITIONS):
            yield from _statements(getattr(node, "body", []), branches)
            for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                yield from _statements(part.body, (*branches, Branch(None, True, part.body, part)))
            yield from _statements([*getattr(node, "orelse", ()), *getattr(node, "finalbody", ())], branches)


class Scope:
    """One that is not running knows only its module's names, and perhaps the call that once ran it."""

    def __init__(self, file: str, module: Mapping[str, Any], code: types.CodeType | None = None) -> None:
        self.file, self.module, self.code = file, module, code
        self.is_users = is_users_file(file)
        self.frames: list[types.FrameType] = []  # its own, after those of the comprehensions that it is in
        self.caller: Scope | None = None
        self.known: dict[str, Any] = {}

    @property
    def library(self) -> str:
        return str(self.module.get("__name__", "")).partition(".")[0]

    @property
    def is_module(self) -> bool:
        return self.code is None or self.code.co_name == "<module>"

    @cached_property
    def tree(self) -> Any:
        return module_tree(self.file) if self.code is None else _tree_of(self.code, self.file)

    @cached_property
    def statements(self) -> list[tuple[ast.stmt, tuple[Branch, ...]]]:
        return list(_statements(self.tree.body, ())) if isinstance(self.tree.body, list) else []

    @cached_property
    def names(self) -> dict[str, Any]:
        own = dict.fromkeys((*self.code.co_varnames, *self.code.co_cellvars) if self.code else (), UNKNOWN)
        names = {**vars(builtins), **self.module, **own, **self.known}
        for frame in reversed(self.frames):
            names.update(locals_of(frame))
        return names

    def value_of(self, node: ast.AST) -> Any:
        return evaluate(node, self.names)

    def running_call(self, callee_names: set[str]) -> ast.Call | None:
        """The one that its frame is in."""
        if not self.frames:
            return None
        frame, line = self.frames[0], self.frames[0].f_lineno
        around = [node for node, _ in self.statements if node.lineno <= line <= end_of(node)[0]]
        innermost = [node for node in around if node.lineno == around[-1].lineno] or [self.tree]
        nodes = dict.fromkeys(node for statement in innermost for node in ast.walk(statement))
        calls = [node for node in nodes if isinstance(node, ast.Call) and node.lineno <= line <= end_of(node)[0]]
        if positions := getattr(frame.f_code, "co_positions", None):
            _, last, _, column = next(islice(positions(), frame.f_lasti // 2, None))
            calls = [call for call in calls if end_of(call) == (last, column)]
        elif len(calls) > 1:  # Before Python 3.11 a frame knows only its line.
            calls = [call for call in calls if self._names_of(call.func) & callee_names]
        is_direct = len(calls) == 1 and type(self.value_of(calls[0].func)) is not types.BuiltinFunctionType
        return calls[0] if is_direct else None

    def _names_of(self, function: ast.expr) -> set[str]:
        value = self.value_of(function)
        names = {ast.unparse(function).rpartition(".")[2]}
        return names | {value.__name__} if issubclass(type(value), (type, types.FunctionType)) else names

    @property
    def own_names(self) -> set[str]:
        """Those by which it may have been called: its own, and those of the object that it builds."""
        if self.code is None or not self.code.co_varnames:
            return {self.code.co_name} if self.code else set()
        first = self.names.get(self.code.co_varnames[0])
        first = first if self.code.co_argcount else part_of(first, 0)
        return {self.code.co_name, *(kind.__name__ for kind in type(first).__mro__)}

    def place(self, line: int) -> str:
        return f"{self.file}:{line}" if self.is_users else f"{Path(self.file).name}:{line} of {self.library}"

    def _column(self, position: Position) -> int:
        """The parser counts bytes."""
        return len(linecache.getline(self.file, position[0]).encode()[: position[1]].decode(errors="ignore"))

    def replacing(self, node: ast.expr, **fields: Any) -> Lead:
        if not self.is_users:
            remark = f"{self.library} sets it at {Path(self.file).name}:{node.lineno}"
            return Lead(FIXED, value=fields.get("value", UNKNOWN), remark=remark)
        text = linecache.getline(self.file, node.lineno) if node.lineno == node.end_lineno else ""
        span = (self._column(start_of(node)), self._column(end_of(node))) if text else (0, 0)
        return in_line(self.file, node.lineno, text, span, **fields)

    def adding(self, node: ast.Call | ast.Dict, key: str, **fields: Any) -> Lead:
        """As the last argument or entry."""
        parts: list[Any] = [*node.args, *node.keywords] if isinstance(node, ast.Call) else node.values
        line = max(map(end_of, parts))[0] if parts else end_of(node)[0]
        text = linecache.getline(self.file, line)
        if line == node.end_lineno:
            column = len(text[: self._column(end_of(node)) - 1].rstrip(", "))
        else:
            rest = text[self._column(max(map(end_of, parts))) :]
            column = len(text) - len(rest.lstrip(")"))
        entry = f"{key}={{}}" if isinstance(node, ast.Call) else f'"{key}": {{}}'
        fields |= {"template": f", {entry}"} if parts else {"template": entry, "separator": ", "}
        return in_line(self.file, line, text, (column, column), key=key, **fields)


def scopes_of(frames: list[types.FrameType]) -> list[Scope]:
    """Innermost first, as the frames are."""
    scopes: list[Scope] = []
    inner: list[types.FrameType] = []
    for frame in frames:
        inner.append(frame)
        if frame.f_code.co_name not in _COMPREHENSIONS:
            scopes.append(scope := Scope(frame.f_code.co_filename, frame.f_globals, frame.f_code))
            scope.frames, inner = inner, []
    for scope, caller in zip(scopes, scopes[1:]):
        scope.caller = caller
    return scopes
