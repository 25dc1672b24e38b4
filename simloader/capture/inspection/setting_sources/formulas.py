"""What the program makes of a value on its way to the loader, as an expression that can be tried with others."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from simloader.capture.inspection.setting_sources.scopes import Scope
from simloader.capture.inspection.setting_sources.values import FUNCTIONS, PLAIN

_OPERATIONS = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp)
_KEPT_TEXT = re.compile(r"(?i)\d{0,4}|true|false|yes|no|fork|spawn|forkserver")  # Any other might be a secret.


def source_text(value: Any) -> str:
    is_kept = _KEPT_TEXT.fullmatch(value) if type(value) is str else type(value) in PLAIN
    return repr(value) if is_kept else "unknown"


def _function_name(node: ast.AST, scope: Scope) -> str:
    function = scope.value_of(node.func) if isinstance(node, ast.Call) and not node.keywords else None
    return next((name for name, each in FUNCTIONS.items() if each is function), "")


def is_operation(node: ast.AST, scope: Scope) -> bool:
    return isinstance(node, _OPERATIONS) or bool(_function_name(node, scope))


def operands(node: ast.expr, scope: Scope) -> Iterator[ast.expr]:
    """The names, look-ups and calls that an operation works on."""
    if is_operation(node, scope) or isinstance(node, (ast.List, ast.Tuple)):
        parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        for part in parts:
            yield from operands(part, scope) if isinstance(part, ast.expr) else ()
    elif not isinstance(node, ast.Constant):
        yield node


def formula_of(node: ast.expr, scope: Scope, symbols: Mapping[str, str]) -> str:
    """`symbols` has a formula for some operands, by their source text. The others keep their present values."""

    def fold(part: Any) -> Any:
        if isinstance(part, list):
            return [fold(each) for each in part]
        if not isinstance(part, ast.expr):
            return part
        if (text := ast.unparse(part)) in symbols:
            return ast.parse(symbols[text], mode="eval").body
        if isinstance(part, (ast.List, ast.Tuple)) or any(
            ast.unparse(each) in symbols for each in operands(part, scope)
        ):
            if isinstance(part, ast.Call):
                return ast.Call(ast.Name(_function_name(part, scope)), fold(part.args), [])
            return type(part)(**{name: fold(field) for name, field in ast.iter_fields(part)})
        return ast.parse(source_text(scope.value_of(part)), mode="eval").body

    return ast.unparse(fold(node))
