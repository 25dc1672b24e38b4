"""Names the very expression that a frame is in."""

from __future__ import annotations

import ast
import linecache
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType

# They only hand on what another makes.
_PASSING = ("enumerate", "zip", "islice", "iter", "next", "list", "tuple", "tqdm")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def iterated_by(node: ast.expr) -> ast.expr:
    """What makes the items of `enumerate(x)` and its like."""
    while isinstance(node, ast.Call) and node.args and _text(node.func).rpartition(".")[2] in _PASSING:
        if isinstance(node.args[0], ast.Starred):
            break
        node = node.args[0]
    return node


def _text(node: ast.AST) -> str:
    """Without arguments and keys, which may be long or secret."""
    if isinstance(node, ast.Attribute):
        return f"{_text(node.value)}.{node.attr}".lstrip(".")
    if isinstance(node, ast.Call):
        return f"{_text(node.func)}()"
    if isinstance(node, ast.Subscript):
        return f"{_text(node.value)}[...]"
    return node.id if isinstance(node, ast.Name) else ""


def _source(node: ast.AST) -> ast.expr | None:
    """What a loop or a comprehension goes over."""
    if isinstance(node, _COMPREHENSIONS):
        return node.generators[0].iter
    return node.iter if isinstance(node, ast.For) else None


def _name(node: ast.AST) -> str:
    if source := _source(node):
        node = iterated_by(source)
        if isinstance(node, (ast.Name, ast.Attribute)):
            return f"a loop over {_text(node).removeprefix('self.')}"
    elif isinstance(node, ast.Call) and isinstance(inner := iterated_by(node), ast.Call):
        node = inner
    if isinstance(node, ast.BinOp):
        left, right = (_text(each).removeprefix("self.") or "..." for each in (node.left, node.right))
        return ast.unparse(ast.BinOp(ast.Name(left), node.op, ast.Name(right)))
    text = _text(node.func) if isinstance(node, ast.Call) else _text(node) if isinstance(node, ast.Subscript) else ""
    return text.removeprefix("self.")


@lru_cache(maxsize=64)
def _by_extent(file: str) -> dict[tuple[int | None, ...], ast.AST]:
    """An expression is known by its end: the code for a method's call may begin at the method's name."""
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        wanted = [
            each for each in nodes if isinstance(each, (ast.Call, ast.Subscript, ast.BinOp, ast.For, *_COMPREHENSIONS))
        ]
        found: dict[tuple[int | None, ...], ast.AST] = {}
        for node in wanted:
            found[node.end_lineno, node.end_col_offset] = node
            # From Python 3.12 on, a loop's code has the place of what it goes over.
            for part in filter(None, (node, _source(node))):
                found.setdefault((part.lineno, part.end_lineno, part.col_offset, part.end_col_offset), node)
        return found
    return {}


@lru_cache(maxsize=4096)
def expression_at(code: CodeType, offset: int) -> str:
    """Empty before Python 3.11, whose code knows only its lines."""
    if not hasattr(code, "co_positions") or offset < 0:
        return ""
    extent, nodes = next(islice(code.co_positions(), offset // 2, None), ()), _by_extent(code.co_filename)
    node = nodes.get(extent) or nodes.get(extent[1::2])
    return _name(node) if node else ""
