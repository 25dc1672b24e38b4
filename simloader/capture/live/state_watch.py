"""Notices any change to what a dataset can reach: its attributes, their contents, and its code's globals."""

from __future__ import annotations

import ctypes
import dis
import gc
import logging
import sys
import time
import types
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
from torch.utils.data import Dataset

from simloader.capture.inspection.generators import is_generator
from simloader.capture.system.failure_facts import is_users_file

_ATOMS = {int, float, complex, bool, str, bytes, type(None), range, torch.dtype, torch.device, torch.Size}
_INERT = (
    *(types.CodeType, types.BuiltinFunctionType, types.FrameType, logging.Logger, weakref.ref),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType, types.MethodDescriptorType),
)
_LONG_LIST = 1000
_CHUNK = 50_000  # objects between two looks at the clock
_CHECKSUM_BYTES_PER_S = 1e9


class TooLarge(Exception):
    """Looking at all of it would take longer than was allowed."""


@lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it uses, and all of its names."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    used = frozenset(each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL"))
    return used.union(*(each[0] for each in inner)), frozenset(code.co_names).union(*(each[1] for each in inner))


def _is_users(module: Any) -> bool:
    names = getattr(module, "__dict__", {})
    place = names.get("__file__") or next(iter(names.get("__path__") or ()), "")  # A package may have no file.
    return names.get("__name__") == "__main__" or bool(place and is_users_file(place))


def _is_users_class(kind: type) -> bool:
    return _is_users(sys.modules.get(kind.__module__))


def _checksum(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            storage = value.untyped_storage()
            content = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()) if storage.nbytes() else b""
            return value.shape, value.stride(), zlib.crc32(content)
    if hasattr(value, "__array_interface__"):
        is_plain = value.flags.c_contiguous and value.dtype.kind not in "OMm"
        return value.shape, zlib.crc32(value if is_plain else value.tobytes())
    return (zlib.crc32(value),)


def _address(value: Any) -> int:
    while hasattr(getattr(value, "base", None), "__array_interface__"):
        value = value.base
    return value.untyped_storage().data_ptr() if isinstance(value, torch.Tensor) else id(value)


class _Part:
    """The objects of one owner, and what they referred to when they were first seen."""

    def __init__(self) -> None:
        self.holders: list[Any] = []
        self.long_lists: list[list[Any]] = []
        self.named: list[tuple[Any, str]] = []
        self.buffers: list[Any] = []

    def state(self) -> list[Any]:
        named = [mapping.get(name) for mapping, name in self.named]
        return [gc.get_referents(*self.holders), named, list(map(_checksum, self.buffers))]

    def remember(self) -> None:
        self._state, self._copies = self.state(), list(map(list.copy, self.long_lists))

    def has_changed(self) -> bool:
        """Lists compare what is identical without looking into it, which makes this quick."""
        try:
            return self.long_lists != self._copies or self.state() != self._state
        except Exception:  # An array stands where another stood.
            return True


class StateWatch:
    """Generators are left out, since their draws may differ. Raises TooLarge after `limit_s`."""

    def __init__(self, roots: Iterable[Any], limit_s: float, compares: bool = True) -> None:
        """Without `compares` it only lists what there is."""
        deadline_s = time.monotonic() + limit_s
        # A library's objects, such as a tokenizer, often keep notes that have no bearing on their results.
        self._own, self._libraries = _Part(), _Part()
        self._seen: set[int] = set()
        self._buffer_bytes = 0
        self.is_on_device = False
        self.generators: list[Any] = []
        # One object of each kind: among those that the user's own hold, and inside a library's
        self.examples: dict[tuple[type, bool], Any] = {}
        self._modules: dict[int, tuple[dict[str, Any], set[str]]] = {}  # the user's, and the names that are watched
        self._words: set[str] = set()  # of all code that was met
        pending = [(self._own, list(roots))]
        while pending or (pending := self._take_modules()):
            part, values = pending.pop()
            if len(values) > _CHUNK:
                pending += [(part, values[at : at + _CHUNK]) for at in range(0, len(values), _CHUNK)]
            else:
                pending += self._take(part, values)
            if time.monotonic() + compares * self._buffer_bytes / _CHECKSUM_BYTES_PER_S > deadline_s:
                raise TooLarge
        self._seen.clear()
        began_s = time.thread_time()
        for part in (self._own, self._libraries) if compares else ():
            part.remember()
        self.check_s = time.thread_time() - began_s

    def has_changed(self) -> bool:
        return self._own.has_changed() or self._libraries.has_changed()

    def has_own_change(self) -> bool:
        """In a dataset or an object of the user's."""
        return self._own.has_changed()

    @property
    def changeable(self) -> set[int]:
        """The addresses of its arrays' and tensors' memory, and of its lists and dictionaries."""
        parts = (self._own, self._libraries)
        containers = [
            each for part in parts for each in (*part.holders, *part.long_lists) if type(each) in (list, dict)
        ]
        return {*map(id, containers), *(_address(each) for part in parts for each in part.buffers)} - {0}

    def _take_modules(self) -> list[tuple[_Part, list[Any]]]:
        """What the code names, and plain values that it may look up. A script's other names are its loop's."""
        names = []
        for module, watched in self._modules.values():
            is_script = module.get("__name__") == "__main__"
            plain = (name for name, value in module.items() if type(value) in _ATOMS and not is_script)
            fresh = {name for name in (*plain, *self._words) if name in module and not name.startswith("__")} - watched
            watched |= fresh
            names += [(module, name) for name in fresh]
        return [self._take_named(names)] if names else []

    def _take(self, part: _Part, values: list[Any]) -> Iterator[tuple[_Part, list[Any]]]:
        """Yields what they refer to. An index of a million tuples never meets a loop of Python's."""
        if not (kinds := set(map(type, values)) - _ATOMS):
            return
        if kinds == {tuple}:
            yield part, gc.get_referents(*values)
            return
        by_kind: dict[type, list[Any]] = defaultdict(list)
        for value in values:
            if type(value) in kinds and id(value) not in self._seen:
                self._seen.add(id(value))
                by_kind[type(value)].append(value)
        for kind, alike in by_kind.items():
            is_own = issubclass(kind, Dataset) or _is_users_class(kind)
            is_container = kind.__module__ in ("builtins", "collections", "functools")
            owner = self._own if is_own else part if is_container else self._libraries
            if issubclass(kind, types.ModuleType):
                self._modules.update({id(each): (vars(each), set()) for each in alike if _is_users(each)})
            elif is_generator(alike[0]):
                self.generators += alike
            elif not issubclass(kind, _INERT):
                yield from self._take_alike(part, owner, kind, alike)

    def _take_alike(self, part: _Part, owner: _Part, kind: type, alike: list[Any]) -> Iterator[tuple[_Part, list[Any]]]:
        numpy = sys.modules.get("numpy")
        if kind is types.FunctionType:
            yield from (each for function in alike for each in self._take_function(function))
        elif issubclass(kind, type):
            classes = {base for each in alike for base in each.__mro__ if _is_users_class(base)}
            names = [(vars(each), name) for each in classes for name in vars(each) if _is_of_use(each, name)]
            yield self._take_named(names)
        elif issubclass(kind, torch.Tensor):
            self.is_on_device |= any(not each.is_cpu for each in alike)
            self._take_buffers(part, [each for each in alike if each.is_cpu and each.layout == torch.strided])
        elif numpy is not None and issubclass(kind, numpy.ndarray):
            self._take_buffers(part, [each for each in alike if _may_be_written(each)])
            yield part, [item for each in alike if each.dtype.kind == "O" for item in each.flat]
        elif issubclass(kind, (bytearray, ctypes.Array, ctypes._SimpleCData)) or kind.__module__ == "array":
            self._take_buffers(part, alike)
        elif numpy is None or not issubclass(kind, numpy.generic):
            self.examples.setdefault((kind, part is self._own), alike[0])
            for each in alike if kind.__dictoffset__ else ():
                with suppress(AttributeError):  # Asked for later, it would be made then, and pass for a change.
                    object.__getattribute__(each, "__dict__")
            if kind is list:
                owner.long_lists += [each for each in alike if len(each) > _LONG_LIST]
            if kind is not tuple:
                owner.holders += [each for each in alike if kind is not list or len(each) <= _LONG_LIST]
            yield owner, gc.get_referents(*alike)

    def _take_buffers(self, part: _Part, buffers: list[Any]) -> None:
        part.buffers += buffers
        for each in buffers:
            is_tensor = isinstance(each, torch.Tensor)
            self._buffer_bytes += each.untyped_storage().nbytes() if is_tensor else getattr(each, "nbytes", 0)

    def _take_named(self, names: list[tuple[Any, str]]) -> tuple[_Part, list[Any]]:
        self._own.named += names
        return self._own, [mapping.get(name) for mapping, name in names]

    def _take_function(self, function: types.FunctionType) -> Iterator[tuple[_Part, list[Any]]]:
        held = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if not is_users_file(function.__code__.co_filename):
            yield self._libraries, held[:1]  # A decorator may hold a function of the user's.
            return
        (used, words), known = _names_in(function.__code__), function.__globals__
        self._words |= words
        yield self._take_named([(known, name) for name in used])
        yield self._own, held


def _is_of_use(kind: type, name: str) -> bool:
    """Python keeps notes of its own in a class."""
    is_method = type(vars(kind)[name]) is types.FunctionType
    return name != "__init__" and (is_method or not name.startswith(("__", "_abc_")))


def _may_be_written(array: Any) -> bool:
    return bool(array.flags.writeable or (hasattr(array.base, "flags") and _may_be_written(array.base)))
