"""What a dataset holds, found without running any of its code."""

from __future__ import annotations

import sys
import types
import zlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from simloader.capture.inspection.contents import array_ends, sample_digest

_MOST_OBJECTS = 1500
_DEEPEST = 7
_MOST_ENTRIES = 24  # of a list or a dictionary: a pipeline has fewer transforms, and more are the data's index
_MOST_ATTRIBUTES = 200
_OPAQUE = (types.ModuleType, type, types.BuiltinFunctionType, types.GeneratorType)
_VALUES = (int, float, bool, str, bytes, type(None))


def _named_parts(name: str, value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        entries = islice(dict.items(value), _MOST_ENTRIES)
        return [(f"{name}[{key!r}]" if type(key) in _VALUES else f"{name}[...]", part) for key, part in entries]
    if issubclass(kind, (list, tuple)):
        base: Any = list if issubclass(kind, list) else tuple
        return [(f"{name}[{at}]", part) for at, part in enumerate(islice(base.__iter__(value), _MOST_ENTRIES))]
    if kind is types.MethodType:
        return [(name, value.__self__)]
    if kind is partial:
        return [(f"{name}.func", value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords)]
    if issubclass(kind, _OPAQUE) or not kind.__dictoffset__:
        return []
    attributes = islice(object.__getattribute__(value, "__dict__").items(), _MOST_ATTRIBUTES)
    return [(f"{name}.{key}", part) for key, part in attributes]


def held_by(dataset: Any) -> Iterator[tuple[str, Any]]:
    """The nearest first, each with the expression that reaches it."""
    pending, seen = deque([("dataset", dataset, 0)]), set()
    for _ in range(_MOST_OBJECTS):
        if not pending:
            return
        name, value, depth = pending.popleft()
        if type(value) in _VALUES or id(value) not in seen:
            seen.add(id(value))
            yield name, value
            if depth < _DEEPEST and type(value) not in _VALUES:
                pending.extend((*part, depth + 1) for part in _named_parts(name, value))


def class_attributes(value: Any) -> Iterator[tuple[str, Any]]:
    for kind in type(value).__mro__[:-1]:
        yield from ((f"{kind.__name__}.{key}", part) for key, part in list(vars(kind).items()))


def module_globals(value: Any) -> list[tuple[str, Any]]:
    return list(getattr(sys.modules.get(type(value).__module__), "__dict__", {}).items())


def _asks_for_rank(dataset: Any) -> bool:
    methods = (part for _, part in class_attributes(dataset) if type(part) is types.FunctionType)
    words = (word for method in methods for word in (*method.__code__.co_names, *method.__code__.co_consts))
    return any(type(word) is str and word.isidentifier() and "rank" in word.lower() for word in words)


def dataset_digest(dataset: Any) -> int | None:
    """Equal on ranks that hold the same data. None where the dataset's code looks at the rank."""
    asks = any(hasattr(type(value), "__getitem__") and _asks_for_rank(value) for _, value in held_by(dataset))
    return None if asks else content_digest(dataset)


def content_digest(dataset: Any) -> int:
    digest = 0
    for _, value in held_by(dataset):
        content = value if type(value) in _VALUES else array_ends(value)
        length = len(value) if type(value) in (list, tuple, dict) else 0
        digest = zlib.crc32(f"{type(value).__name__} {length} {sample_digest(content)}".encode(), digest)
    return digest
