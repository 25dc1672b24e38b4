"""What the source text says about a line that was sampled. Without the text, a line is only its number."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import Any

from simloader.capture.system.failure_facts import is_users_file

_SHORT_LOOP_LINES = 4  # such a loop is one piece of work, however its time falls on its lines
_MOST_SEARCHED_FILES = 200
_MOST_SITES = 8


@lru_cache(maxsize=64)
def _statements(file: str) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError, RecursionError):
        return [node for node in ast.walk(ast.parse("".join(linecache.getlines(file)))) if isinstance(node, ast.stmt)]
    return []


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a function's `f_locals` is a lasting copy, which would keep the program's objects alive."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED or sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    if "locals" in frame.f_code.co_names:  # The program has that very copy.
        return {}
    names = dict(copy := frame.f_locals)
    copy.clear()
    return names


def loop_at(file: str, line: int) -> ast.For | None:
    """The one whose heading has this line."""
    loops = (node for node in _statements(file) if isinstance(node, ast.For))
    return next((loop for loop in loops if loop.lineno <= line < loop.body[0].lineno), None)


def loops_around(file: str, line: int) -> list[ast.For | ast.While]:
    """Those in whose body the line is, the innermost first."""
    loops = (node for node in _statements(file) if isinstance(node, (ast.For, ast.While)))
    return [loop for loop in loops if loop.body[0].lineno <= line <= (loop.end_lineno or 0)][::-1]


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}".lstrip(".")
    if isinstance(node, ast.Call):
        return f"{_dotted(node.func)}()"
    return node.id if isinstance(node, ast.Name) else ""


@lru_cache(maxsize=4096)
def statement_at(file: str, line: int) -> tuple[int, str]:
    """The first line of the statement, and the outermost call that it makes."""
    around = [node for node in _statements(file) if node.lineno <= line <= (node.end_lineno or 0)]
    if not around:
        return line, ""
    statement, loops = max(around, key=lambda node: node.lineno), (ast.For, ast.While)
    for loop in (node for node in around if isinstance(node, loops)):
        has_yield = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in ast.walk(loop))
        is_on_own_line = isinstance(statement, (ast.Pass, ast.AugAssign, ast.While)) or isinstance(loop, ast.While)
        if (loop.end_lineno or 0) - loop.lineno < _SHORT_LOOP_LINES and is_on_own_line and not has_yield:
            return loop.lineno, "a loop"
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    is_compound = hasattr(statement, "body")
    call = next((node for node in calls if not is_compound or node.lineno == line), None)
    return statement.lineno, _dotted(call.func).removeprefix("self.") if call else ""


@lru_cache(maxsize=256)
def building_sites(class_name: str) -> tuple[tuple[str, int], ...]:
    """The lines of the user's own modules that call this class."""
    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)}
    own = sorted(file for file in files if isinstance(file, str) and file.endswith(".py") and is_users_file(file))
    call = re.compile(rf"^(?!\s*(?:class|def)\b)[^#]*?\b{re.escape(class_name)}\(")
    sites = [
        (file, number)
        for file in own[:_MOST_SEARCHED_FILES]
        for number, text in enumerate(linecache.getlines(file), 1)
        if class_name in text and call.search(text)
        for _ in range(len(re.findall(rf"\b{re.escape(class_name)}\(", text)))
    ]
    return tuple(sites) if len(sites) <= _MOST_SITES else ()


def names_in_frame(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **locals_of(frame)}
