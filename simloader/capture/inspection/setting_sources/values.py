"""What an expression gives, worked out without running any of the program's code."""

from __future__ import annotations

import ast
import inspect
import math
import operator
import os
import sys
import types
from collections.abc import Mapping
from typing import Any

UNKNOWN: Any = object()
ABSENT: Any = object()  # a key or an argument that is not there
PLAIN = (int, float, bool, str, type(None))
# What a formula may call
FUNCTIONS: dict[str, Any] = {each.__name__: each for each in (int, bool, min, max, math.ceil, math.floor)}
_CONTAINERS = (tuple, list, set, frozenset)
_MOST_ITEMS = 1024
_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def is_one_of(value: Any, *others: Any) -> bool:
    """`in` would run the value's own `__eq__`."""
    return any(value is other for other in others)


def attributes_of(value: Any) -> Mapping[str, Any]:
    has_own = type(value).__dictoffset__ and not issubclass(type(value), type)
    return object.__getattribute__(value, "__dict__") if has_own else {}


def part_of(holder: Any, *keys: Any) -> Any:
    """`holder.key` or `holder[key]`, key after key: configurations allow both."""
    for key in keys:
        holder = UNKNOWN if is_one_of(holder, UNKNOWN, ABSENT) else _part(holder, key)
    return holder


def _part(holder: Any, key: Any) -> Any:
    kind = type(holder)
    if type(key) is int and kind in (list, tuple):
        return holder[key] if -len(holder) <= key < len(holder) else ABSENT
    if type(key) is not str:
        return UNKNOWN
    if holder is os.environ:
        return os.environ.get(key, ABSENT)
    if kind.__name__ == "DictConfig" and type(content := attributes_of(holder).get("_content")) is dict:
        node = content.get(key, ABSENT)
        value = attributes_of(node).get("_val", node)
        return UNKNOWN if type(value) is str and "${" in value else value
    if issubclass(kind, dict) and dict.__contains__(holder, key):
        return dict.__getitem__(holder, key)
    found = inspect.getattr_static(holder, key, ABSENT if issubclass(kind, dict) else UNKNOWN)
    if type(found) is property:
        return inspect.getattr_static(holder, f"_{key}", UNKNOWN)
    if type(found) is types.MemberDescriptorType or (kind.__name__, key) == ("device", "type"):
        return found.__get__(holder) if hasattr(found, "__set__") and kind is not type else UNKNOWN
    return found


def literal(text: str) -> Any:
    """As a command line or a configuration file means it."""
    text = text.strip("\"'")
    words = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
    return int(text) if text.removeprefix("-").isdecimal() else words.get(text.lower(), text)


def _is_plain(value: Any) -> bool:
    if type(value) in _CONTAINERS:
        return len(value) <= _MOST_ITEMS and all(type(item) in PLAIN for item in value)
    return type(value) in PLAIN


def truth(value: Any) -> bool | None:
    return bool(value) if _is_plain(value) or type(value) is dict else None


def _is_harmless(function: Any) -> bool:
    places = (("os", "cpu_count"), ("os", "getenv"), ("os", "sched_getaffinity"), ("builtins", "len"))
    others = (("multiprocessing", "cpu_count"), ("torch.distributed", "get_world_size"))
    known = [attributes_of(sys.modules.get(module)).get(name, ABSENT) for module, name in (*places, *others)]
    return is_one_of(function, *FUNCTIONS.values(), *known)


def evaluate(node: ast.AST, names: Mapping[str, Any]) -> Any:
    try:
        value = _evaluate(node, names)
    except (ArithmeticError, AttributeError, TypeError, ValueError, RuntimeError, OSError):
        return UNKNOWN
    return UNKNOWN if value is ABSENT else value


def _evaluate(node: ast.AST, names: Mapping[str, Any]) -> Any:
    def each(*nodes: ast.AST) -> list[Any]:
        return [evaluate(part, names) for part in nodes]

    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return names.get(node.id, UNKNOWN)
    if isinstance(node, ast.Attribute):
        return part_of(*each(node.value), node.attr)
    if isinstance(node, ast.Subscript):
        return part_of(*each(node.value, node.slice))
    if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
        return tuple(each(*node.elts))
    if isinstance(node, ast.IfExp) and (test := truth(*each(node.test))) is not None:
        return evaluate(node.body if test else node.orelse, names)
    if isinstance(node, ast.BoolOp):
        values, decisive = each(*node.values), isinstance(node.op, ast.Or)
        truths = [truth(value) for value in values]
        last = truths.index(decisive) if decisive in truths else len(values) - 1
        return values[last] if None not in truths[:last] or values[last] is decisive else UNKNOWN
    if isinstance(node, ast.UnaryOp) and truth(value := evaluate(node.operand, names)) is not None:
        return not value if isinstance(node.op, ast.Not) else -value if isinstance(node.op, ast.USub) else UNKNOWN
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        sides = each(node.left, node.right)
        return _ARITHMETIC[type(node.op)](*sides) if all(type(side) in (int, float) for side in sides) else UNKNOWN
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        sides, is_identity = each(node.left, *node.comparators), isinstance(node.ops[0], (ast.Is, ast.IsNot))
        can_compare = not is_one_of(UNKNOWN, *sides) and (is_identity or all(map(_is_plain, sides)))
        return _COMPARISONS[type(node.ops[0])](*sides) if can_compare else UNKNOWN
    if isinstance(node, ast.Call) and not node.keywords:
        function, *arguments = each(node.func, *node.args)
        if _is_harmless(function) and all(map(_is_plain, arguments)):
            return function(*arguments)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "get" and arguments:
            found = part_of(*each(node.func.value), arguments[0])
            return [*arguments, None][1] if found is ABSENT else found
    return UNKNOWN


def apply_formula(formula: str, given: Any, workers: int) -> Any:
    """A formula says what the program makes of `x`, the value that it is given. `w` is the number of workers."""
    try:
        tree = ast.parse(formula, mode="eval")
    except (SyntaxError, ValueError):
        return UNKNOWN
    return evaluate(tree.body, {**FUNCTIONS, "x": given, "w": workers})
