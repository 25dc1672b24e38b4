"""Rewrites the user's functions so that an experiment can watch any of their expressions, or put a value in its place.

`f(x)` becomes `hooks.leave(site, f(x)) if hooks.enter(site) else hooks.instead(site)`.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import gc
import linecache
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from simloader.capture.stages.expressions import iterated_by
from simloader.capture.system.failure_facts import is_users_file
from simloader.masking import mask

# Kinds of site
VALUE, ENTERED, CLOSING, ITERATED, LOOP, ATTEMPT = "value", "entered", "closing", "iterated", "loop", "attempt"
_HOOKS = "_simloader_hooks"
_EXPRESSIONS = (ast.Call, ast.Subscript, ast.BinOp, ast.Compare, ast.ListComp, ast.SetComp, ast.DictComp)
_MOST_FUNCTIONS = 60
_LONGEST_TEXT = 80
_LAMBDA = "<lambda>"
Function = Any  # an ast.FunctionDef or an ast.Lambda


class Site(NamedTuple):
    kind: str
    file: str
    node: Any
    function: Function

    @property
    def text(self) -> str:
        return mask(ast.unparse(self.node).partition("\n")[0].rstrip(":"))

    @property
    def place(self) -> dict[str, Any]:
        """As fields of a CauseRow."""
        text = self.text
        short = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
        return {"file": self.file, "line": self.node.lineno, "subject": short}

    @property
    def bound_names(self) -> list[str]:
        """The function's variables that it mentions, other than the parameters."""
        stored = names_in(self.function, ast.Store) - {each.arg for each in parameters_of(self.function)}
        return sorted(names_in(self.node) & stored)


class Hooks:
    """These change nothing. A site is given by its number."""

    def enter(self, site: int) -> bool:
        """Whether to run it."""
        return True

    def leave(self, site: int, value: Any) -> Any:
        """Of a loop, the value is None."""
        return value

    def instead(self, site: int) -> Any:
        """Of a loop, the values of its `bound_names`."""

    def each(self, site: int, items: Iterable[Any]) -> Iterable[Any]:
        return items

    def attempt(self, site: int) -> None:
        """A `try` begins."""

    def failed(self, site: int) -> None:
        """One of its handlers begins."""


def names_in(node: ast.AST, use: type = ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def name_of(function: Function) -> str:
    return getattr(function, "name", _LAMBDA)


def _is_function(code: types.CodeType) -> bool:
    """And no comprehension or module."""
    return code.co_name == _LAMBDA or not code.co_name.startswith("<")


def parameters_of(function: Function) -> list[ast.arg]:
    return [each for each in ast.walk(function.args) if isinstance(each, ast.arg)]


def variables_at_site() -> dict[str, Any]:
    """For a hook: those of the function that called it. A comprehension may have a frame of its own."""
    frame: Any = sys._getframe(2)
    found = dict(frame.f_locals)
    while not _is_function(frame.f_code) and frame.f_back is not None:
        frame = frame.f_back
        if frame.f_code.co_filename == sys._getframe(2).f_code.co_filename:
            found = {**frame.f_locals, **found}
    return {**sys._getframe(2).f_globals, **found}


def users_code_in(work: Callable[[], Any]) -> list[types.CodeType]:
    seen: dict[types.CodeType, None] = {}
    sys.settrace(lambda frame, *_: seen.setdefault(frame.f_code))
    try:
        work()
    finally:
        sys.settrace(None)
    own = [code for code in seen if is_users_file(code.co_filename) and _is_function(code)]
    return own[:_MOST_FUNCTIONS]


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


def _key(kind: str, node: Any) -> tuple[Any, ...]:
    return kind, type(node), node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _sites_in(function: Function) -> Iterator[tuple[str, Any]]:
    pending: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else list(function.body)
    entered = {each.context_expr for each in ast.walk(function) if isinstance(each, ast.withitem)}
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.JoinedStr)):
            continue
        pending += ast.iter_child_nodes(node)
        pauses = any(isinstance(each, (ast.Yield, ast.YieldFrom, ast.NamedExpr)) for each in ast.walk(node))
        if isinstance(node, ast.Try) and node.handlers:
            yield ATTEMPT, node
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "close":
            yield CLOSING, node
        elif isinstance(node, _EXPRESSIONS) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and not pauses:
            yield ENTERED if node in entered else VALUE, node
        elif isinstance(node, (ast.For, ast.While)) and not pauses:
            yield LOOP, node
        if isinstance(node, (ast.For, ast.comprehension)):
            yield ITERATED, iterated_by(node.iter)


def _hook(name: str, site: int, *arguments: ast.expr) -> ast.expr:
    method = ast.Attribute(ast.Name(_HOOKS, ast.Load()), name, ast.Load())
    return ast.Call(method, [ast.Constant(site), *arguments], [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, sites: dict[int, Site]) -> None:
        self._sites = sites
        self._numbers = {_key(site.kind, site.node): number for number, site in sites.items()}

    def visit(self, node: Any) -> Any:
        self.generic_visit(node)
        new = node
        for kind in (VALUE, ENTERED, CLOSING, ITERATED, LOOP, ATTEMPT) if hasattr(node, "end_col_offset") else ():
            if (number := self._numbers.get(_key(kind, node))) is not None:
                new = ast.copy_location(self._hooked(kind, number, new), node)
        return new

    def _hooked(self, kind: str, number: int, node: Any) -> Any:
        if kind == ITERATED:
            return _hook("each", number, node)
        if kind == ATTEMPT:
            for name, part in (("attempt", node), *(("failed", handler) for handler in node.handlers)):
                part.body.insert(0, ast.Expr(_hook(name, number)))
            return node
        if kind == LOOP:
            names = ast.Tuple([ast.Name(name, ast.Store()) for name in self._sites[number].bound_names], ast.Store())
            left = ast.Expr(_hook("leave", number, ast.Constant(None)))
            return ast.If(_hook("enter", number), [node, left], [ast.Assign([names], _hook("instead", number))])
        return ast.IfExp(_hook("enter", number), _hook("leave", number, node), _hook("instead", number))


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield each
            yield from _nested_code(each)


class _Block(NamedTuple):
    """A statement at the top of a module, such as a class. Its functions compile as they did in the module."""

    file: str
    source: str


class UsersCode:
    """The functions that had this code, and the `sites` in them."""

    def __init__(self, codes: list[types.CodeType]) -> None:
        self.sites: list[Site] = []
        self._code_of: list[types.CodeType] = []  # by site
        self._blocks: dict[types.CodeType, _Block] = {}
        self._functions: list[tuple[Any, types.CodeType]] = []
        for file in dict.fromkeys(code.co_filename for code in codes):
            with suppress(SyntaxError, ValueError):
                self._read(file, [code for code in codes if code.co_filename == file])

    def _read(self, file: str, codes: list[types.CodeType]) -> None:
        lines, wanted = linecache.getlines(file), {(code.co_name, code.co_firstlineno): code for code in codes}
        for top in ast.parse("".join(lines)).body:
            start = _first_line(top) - 1
            if not any(start < line <= (top.end_lineno or 0) for _, line in wanted):
                continue
            block = _Block(file, "\n" * start + "".join(lines[start : top.end_lineno]))
            functions = [node for node in ast.walk(top) if isinstance(node, (ast.FunctionDef, ast.Lambda))]
            keys = [(name_of(node), _first_line(node)) for node in functions]
            for node, key in zip(functions, keys):
                # Two lambdas on one line cannot be told apart.
                if (code := wanted.get(key)) and keys.count(key) == 1:
                    self._blocks[code] = block
                    for kind, part in _sites_in(node):
                        self.sites.append(Site(kind, file, part, node))
                        self._code_of.append(code)

    def of_kind(self, *kinds: str) -> list[int]:
        return [number for number, site in enumerate(self.sites) if site.kind in kinds]

    def _rewritten(self, numbers: Iterable[int]) -> dict[types.CodeType, types.CodeType]:
        by_block: dict[_Block, dict[int, Site]] = {}
        for number in numbers:
            by_block.setdefault(self._blocks[self._code_of[number]], {})[number] = self.sites[number]
        found: dict[types.CodeType, types.CodeType] = {}
        for block, sites in by_block.items():
            tree = ast.fix_missing_locations(_Rewriter(sites).visit(ast.parse(block.source)))
            module = compile(tree, block.file, "exec", __future__.annotations.compiler_flag, dont_inherit=True)
            new = {(code.co_name, code.co_firstlineno): code for code in _nested_code(module)}
            found |= {old: new[old.co_name, old.co_firstlineno] for old in self._blocks if self._blocks[old] == block}
        return found

    @contextmanager
    def hooked(self, numbers: Iterable[int], hooks: Hooks) -> Iterator[None]:
        """Only at these sites, so that the others cost what they did."""
        rewritten = self._rewritten(numbers)
        if rewritten and not self._functions:
            gc.unfreeze()
            holders = gc.get_referrers(*self._blocks)
            self._functions = [(each, each.__code__) for each in holders if type(each) is types.FunctionType]
        setattr(builtins, _HOOKS, hooks)
        try:
            for function, old in self._functions:
                function.__code__ = rewritten.get(old, old)
            yield
        finally:
            for function, old in self._functions:
                function.__code__ = old
