"""Where in a class's source an attribute may get its value."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import types
from typing import Any

from simloader.capture.inspection.setting_sources.assignments import Keys
from simloader.capture.inspection.setting_sources.scopes import Scope, source_of
from simloader.capture.inspection.setting_sources.values import attributes_of
from simloader.capture.system.failure_facts import is_users_file


def methods_of(kind: type) -> list[types.FunctionType]:
    """A subclass's before those of its bases, without their decorators."""
    own = (each for base in kind.__mro__ for each in vars(base).values() if type(each) is types.FunctionType)
    inner = (inspect.unwrap(each, stop=lambda each: type(each) is not types.FunctionType) for each in own)
    return [each for each in inner if type(each) is types.FunctionType]


def may_assign(method: types.FunctionType, keys: Keys) -> bool:
    """By its text alone, which is far cheaper than parsing it."""
    first, last = (re.escape(str(key)) for key in (keys[0], keys[-1]))
    pattern = rf"\bself\.{first}(\S*{last}\S*)? *(:.*|\W*)= |\bself\.{first}\.update\("
    code = method.__code__
    is_named = keys[0] in code.co_names and (
        method.__name__ == "__init__" or keys[-1] in (*code.co_names, *code.co_consts)
    )
    return is_named and bool(re.search(pattern, source_of(code, code.co_filename)))


def parameters_of(method: types.FunctionType | None) -> dict[str, tuple[int | None, Any]]:
    """Each one's position, and its default."""
    parameters = inspect.signature(method).parameters.values() if method else ()
    return {
        each.name: (None if each.kind is each.KEYWORD_ONLY else position, each.default)
        for position, each in enumerate(parameters)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def calls_of_base(scope: Scope) -> list[ast.Call]:
    calls = (node.value for node, _ in scope.statements if isinstance(node, ast.Expr))
    return [call for call in calls if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".__init__")]


def class_scope(kind: type, key: Any) -> Scope | None:
    """The body of the user's class that defines this attribute."""
    owner = next((each for each in kind.__mro__ if key in vars(each)), object)
    module = attributes_of(sys.modules.get(owner.__module__))
    if type(file := module.get("__file__")) is not str or not is_users_file(file):
        return None
    for node, _ in Scope(file, module).statements:
        if isinstance(node, ast.ClassDef) and node.name == owner.__name__:
            scope = Scope(file, module)
            scope.tree = node
            return scope
    return None


def is_bound(function: ast.expr, scope: Scope) -> bool:
    """Whether Python passes `self` of its own accord."""
    value = scope.value_of(function)
    if issubclass(type(value), (type, types.MethodType, classmethod)):
        return True
    if not isinstance(function, ast.Attribute) or type(value) is staticmethod:
        return False
    return not issubclass(type(scope.value_of(function.value)), (type, types.ModuleType))
