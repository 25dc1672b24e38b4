"""The random generators that a worker draws from. While a program runs, only copies of them are advanced."""

from __future__ import annotations

import copy
import ctypes
import pickle
import random
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from simloader.capture.inspection.attributes import class_attributes, held_by, module_globals
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace.rows import GeneratorRow

_MOST_GENERATORS = 32
_MOST_FUNCTIONS = 200
_TELLING_DRAWS = 4  # so many in a row do not recur by chance
_SEARCHED_DRAWS = 2**15


def _source(value: Any) -> Any:
    """What holds the state, if this is a generator."""
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if numpy is not None and kind in (numpy.Generator, numpy.RandomState):
        return value._bit_generator
    return value if kind is random.Random or (kind is torch.Generator and value.device.type == "cpu") else None


def _copy_of(source: Any) -> Any:
    if type(source) is torch.Generator:
        return torch.Generator().set_state(source.get_state())
    return copy.deepcopy(source)


def _next_draws(source: Any, count: int) -> bytes:
    source = _copy_of(source)
    if type(source) is torch.Generator:
        draws = torch.empty(count, dtype=torch.int32, device="cpu").random_(generator=source)
        return ctypes.string_at(draws.data_ptr(), count * draws.element_size())
    if type(source) is random.Random:
        return bytes(source.getrandbits(32 * count).to_bytes(4 * count, "little"))
    return bytes(source.random_raw(count).tobytes())


def _continues(start: Any, now: Any) -> bool:
    # NumPy's default generator names its stream, however far it has gone.
    if (stream := getattr(start, "state", {}).get("state", {}).get("inc")) is not None:
        return bool(stream == now.state["state"]["inc"])
    return _next_draws(now, _TELLING_DRAWS) in _next_draws(start, _SEARCHED_DRAWS)


def _state_digest(source: Any) -> int:
    return zlib.crc32(_next_draws(source, _TELLING_DRAWS))


def _used_by(name: str, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Its closure, its defaults and the globals that it names."""
    code = function.__code__
    for word, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The cell is empty.
            yield f"{word} in {name}", cell.cell_contents
    defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
    yield from ((f"{word} in {name}", value) for word, value in (*defaults, *(function.__kwdefaults__ or {}).items()))
    yield from ((word, function.__globals__[word]) for word in code.co_names if word in function.__globals__)


def reached_by(dataset: Any) -> Iterator[tuple[str, Any]]:
    """What it holds, with all that the classes and the user's functions among that can get at."""
    found, holders = list(held_by(dataset)), {}
    for _, value in found:
        if callable(value) or value is dataset:
            holders[type(value)] = value
    found += [each for holder in holders.values() for each in class_attributes(holder)]
    found += module_globals(dataset)
    followed: set[int] = set()
    for name, value in found:  # The list grows meanwhile.
        yield name, value
        is_own = type(value) is types.FunctionType and is_users_file(value.__code__.co_filename)
        if is_own and id(value) not in followed and len(followed) < _MOST_FUNCTIONS:
            followed.add(id(value))
            found += _used_by(name, value)


def _candidates(dataset: Any) -> Iterator[tuple[str, Any]]:
    yield "Python's random", random._inst
    yield "torch's default generator", torch.default_generator
    if numpy := sys.modules.get("numpy.random.mtrand"):
        yield "np.random", numpy._rand
    yield from reached_by(dataset)


def _plain_state(source: Any) -> bytes:
    if type(source) is not torch.Generator:
        return pickle.dumps(source.state)
    state = source.get_state()
    return ctypes.string_at(state.data_ptr(), state.numel())


class Generators:
    """Every one that the dataset can reach. For experiments, and for workers that simloader adds."""

    def __init__(self, dataset: Any, others: Iterable[Any] = ()) -> None:
        if "numpy" in sys.modules:
            __import__("numpy.random")  # NumPy loads it on first use.
        values = [*(value for _, value in _candidates(dataset)), *others]
        found = {id(source): source for value in values if (source := _source(value)) is not None}
        self._sources = list(found.values())

    def seed(self, seed: int) -> None:
        for source in self._sources:
            if type(source) is torch.Generator:
                source.manual_seed(seed)
            elif type(source) is random.Random:
                source.seed(seed)
            else:
                source.state = type(source)(seed).state

    def seed_anew(self) -> None:
        """Each gets a stream that no other has had."""
        for source in self._sources:
            if type(source) in (torch.Generator, random.Random):
                source.seed()
            else:
                source.state = type(source)().state

    def state(self) -> list[int]:
        """It changes with any draw."""
        states = (each.getstate() if type(each) is random.Random else _plain_state(each) for each in self._sources)
        return list(map(hash, states))


def is_generator(value: Any) -> bool:
    return _source(value) is not None


class GeneratorWatch:
    """Made once worker_init_fn has run."""

    def __init__(self, dataset: Any, epoch: int, worker: int) -> None:
        self._epoch, self._worker = epoch, worker
        named: dict[int, tuple[str, Any]] = {}
        for name, value in _candidates(dataset):
            if len(named) < _MOST_GENERATORS and (source := _source(value)) is not None:
                named.setdefault(id(source), (name, source))
        self._watched = [(name, source, _copy_of(source)) for name, source in named.values()]
        self._drawn: list[tuple[Any, GeneratorRow]] = []

    def after_first_fetch(self) -> None:
        for name, source, start in self._watched:
            if (first := _state_digest(start)) != (last := _state_digest(source)):
                row = GeneratorRow(self._epoch, self._worker, name, first, last, _continues(start, source))
                self._drawn.append((source, row))

    def after_second_fetch(self) -> list[GeneratorRow]:
        """One that is used only at first may shuffle the shards, which all workers must do alike."""
        return [row for source, row in self._drawn if _state_digest(source) != row.end]
