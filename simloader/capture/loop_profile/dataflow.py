"""Which statements of a function lead to the model, by its source. Only the loop's own thread may call this."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FILLING = ("append", "extend", "copy_", "update")
# These move a batch or count the turns, and load nothing.
_TRIFLES = frozenset(("to", "cuda", "range", "trange", "count", "enumerate", "tqdm", "len", "int", "min", "max"))


class Statement(NamedTuple):
    """A simple statement, or the heading of a compound one."""

    first: int
    last: int
    loop: int  # the line of the outermost loop that repeats it, or 0
    reads: frozenset[str]
    writes: frozenset[str]
    weights: frozenset[str]  # whose gradient it takes or uses
    loads: bool  # it calls, indexes or iterates something
    outer_calls: frozenset[str]  # those that are no innermost argument
    has_inner_call: bool  # or an indexing, among its arguments

    def has(self, line: int) -> bool:
        return self.first <= line <= self.last


@lru_cache(maxsize=16)
def _tree(file: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(record=True):
        return ast.parse("".join(linecache.getlines(file)))
    return ast.Module([], [])


def _variable(node: ast.AST) -> str:
    """`batch` of batch["x"].data, and `self.batch` of self.batch[0]."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
        return f"self.{node.attr}"
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred)):
        return _variable(node.value)
    return node.id if isinstance(node, ast.Name) and node.id != "self" else ""


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _statement(node: ast.stmt, loop: int) -> Statement:
    parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, (ast.expr, ast.withitem))]
    nodes = [inner for part in parts for inner in ast.walk(part)]
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    writes = {_variable(each) for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)}
    if isinstance(node, ast.Expr):
        writes |= {_variable(call.func) for call in calls[:1] if _called(call) in _FILLING}
    if isinstance(node, ast.Return):
        writes = set()
    reads = {_variable(each) for each in nodes if isinstance(getattr(each, "ctx", None), ast.Load)}
    weights = {_variable(each.value) for each in nodes if getattr(each, "attr", "") in ("grad", "backward")}  # type: ignore[attr-defined]
    given = [inner for call in calls for each in (*call.args, *call.keywords) for inner in ast.walk(each)]
    inner = [each for each in given if isinstance(each, (ast.Call, ast.Subscript))]
    innermost = [each for each in inner if sum(isinstance(part, ast.Call) for part in ast.walk(each)) <= 1]
    loads = any(_called(call) not in _TRIFLES for call in calls)
    loads |= any(isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load) for each in nodes) and not calls
    loads |= isinstance(node, _LOOPS[:2]) and not any(_called(call) in ("range", "trange", "count") for call in calls)
    return Statement(
        node.lineno,
        max((getattr(each, "end_lineno", None) or 0 for each in nodes), default=node.lineno),
        loop,
        reads=frozenset(reads - {""}),
        writes=frozenset(writes - {""}),
        weights=frozenset(weights - {""}),
        loads=loads,
        outer_calls=frozenset(_called(call) for call in calls if call not in innermost),
        has_inner_call=bool(innermost),
    )


def _within(node: ast.AST, loop: int) -> Iterator[Statement]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_SCOPES, ast.ClassDef, ast.expr)):
            own_loop = loop or (child.lineno if isinstance(child, _LOOPS) else 0)
            if isinstance(child, ast.stmt):
                yield _statement(child, own_loop)
            yield from _within(child, own_loop)


@lru_cache(maxsize=256)
def statements_around(file: str, line: int) -> tuple[Statement, ...]:
    """Those of the function that has this line. There are none without the source."""
    scopes = [
        node
        for node in ast.walk(_tree(file))
        if isinstance(node, _SCOPES) and node.body[0].lineno <= line <= (node.end_lineno or 0)
    ]
    return tuple(_within(max(scopes, key=lambda node: node.lineno) if scopes else _tree(file), 0))


class Flow(NamedTuple):
    work: list[Statement]  # that run the model, autograd or an optimizer
    inputs: list[Statement]  # that lead to those, and need nothing of theirs
    between: list[Statement]  # that lead from one of those to another, as a loss does
    is_looping: bool

    def is_input_call(self, line: int, callee: str) -> bool:
        """On a line that also runs the model, as in model(get_batch()) or x = get_batch(); model(x)."""
        here = [each for each in self.work if each.has(line)]
        is_outer = any(callee in each.outer_calls for each in here)
        if not is_outer and any(each.has_inner_call for each in here):
            return True
        written = {name for each in self.work for name in each.writes}
        return any(
            (callee in each.outer_calls or "next" in each.outer_calls)
            and each.writes & later.reads
            and not each.reads & written
            for at, each in enumerate(here)
            for later in here[at + 1 :]
        )


@lru_cache(maxsize=256)
def flow_to(file: str, lines: frozenset[int], is_repeated: bool, sees_forward: bool) -> Flow:
    """Of one function, whose `lines` lead to the model. `is_repeated` says that a loop further out calls it."""
    statements = statements_around(file, min(lines))
    loops = {each.loop for each in statements if any(map(each.has, lines))} - {0}
    repeated = [each for each in statements if each.loop in loops or (is_repeated and not loops)]
    work = [each for each in repeated if any(map(each.has, lines))]
    upstream = _spread(repeated, work, "reads", "writes")
    downstream = _spread(repeated, work, "writes", "reads")
    inputs = [each for each in upstream if each not in downstream and each.loads]
    if not sees_forward:
        # The forward pass is among these statements, so only those that start from nothing else are sure to load.
        weights = {name for each in repeated for name in each.weights}
        inputs = [
            each
            for each in inputs
            if not weights & (each.reads | each.writes)
            and not any(other.writes & each.reads for other in inputs if other is not each)
        ]
    between = [each for each in upstream if each in downstream or not (sees_forward or each in inputs)]
    if sees_forward:  # What follows the last of them reaches the model only in the next turn, as an environment does.
        between = [each for each in between if each.first <= max(lines)]
    return Flow(work, inputs, between, bool(loops))


def _spread(statements: list[Statement], start: list[Statement], out: str, into: str) -> list[Statement]:
    """`start`, and all that a chain of variables joins to it."""
    reached = list(start)
    for each in reached:
        reached += [other for other in statements if getattr(each, out) & getattr(other, into) and other not in reached]
    return reached
