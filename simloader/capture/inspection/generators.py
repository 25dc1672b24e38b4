"""The random generators that a worker draws from. While a program runs, only copies of them are advanced."""

from __future__ import annotations

import copy
import ctypes
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from simloader.capture.inspection.attributes import class_attributes, held_by, module_globals
from simloader.trace.rows import GeneratorRow

_MOST_GENERATORS = 32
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


def _candidates(dataset: Any) -> Iterator[tuple[str, Any]]:
    yield "Python's random", random._inst
    yield "torch's default generator", torch.default_generator
    if numpy := sys.modules.get("numpy.random.mtrand"):
        yield "np.random", numpy._rand
    holders = {}
    for name, value in held_by(dataset):
        yield name, value
        if callable(value) or value is dataset:
            holders[type(value)] = value
    for holder in holders.values():
        yield from class_attributes(holder)
    yield from module_globals(dataset)


def reseeder(dataset: Any, seed: int) -> Callable[[], None]:
    """What puts every generator that the dataset can reach into one fixed state. For experiments alone."""
    if "numpy" in sys.modules:
        __import__("numpy.random")  # NumPy loads it on first use.
    sources = {id(source): source for _, value in _candidates(dataset) if (source := _source(value)) is not None}
    resets: list[Callable[[], Any]] = []
    for source in sources.values():
        if type(source) is torch.Generator:
            resets.append(partial(source.manual_seed, seed))
        elif type(source) is random.Random:
            resets.append(partial(source.setstate, random.Random(seed).getstate()))
        else:
            resets.append(partial(setattr, source, "state", type(source)(seed).state))

    def reseed() -> None:
        for reset in resets:
            reset()

    return reseed


def is_generator(value: Any) -> bool:
    return _source(value) is not None


def generator_states(dataset: Any) -> list[int]:
    return [_state_digest(source) for _, value in _candidates(dataset) if (source := _source(value)) is not None]


def seed_anew(dataset: Any) -> None:
    """Each generator that the dataset can reach gets a stream that no other has had."""
    for source in (source for _, value in _candidates(dataset) if (source := _source(value)) is not None):
        if type(source) in (torch.Generator, random.Random):
            source.seed()
        else:
            source.state = type(source)().state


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
