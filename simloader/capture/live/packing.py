"""A cheaper hand-over: a batch's small tensors, its views and its arrays travel in one buffer.

Torch sends each storage whole, through a descriptor of its own, and NumPy's arrays through a pipe. The loop gets the
same types, shapes, strides and values, and views of one storage are still views of one.
"""

from __future__ import annotations

import ctypes
import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from simloader.trace.rows import LARGE_TENSOR_BYTES

_PIPED_BYTES = 2**16  # up to which the pipe costs less than a descriptor
_ALIGNMENT_BYTES = 64
_Part = tuple[Any, ...]  # what it is, where it lies in the buffer, and how to build it


def _is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return tensor.is_cpu and tensor.layout == torch.strided and not is_special and not tensor.__dict__


def _once_each(tensor: torch.Tensor) -> torch.Tensor:
    """An expanded tensor holds a number once, however often it shows it."""
    if 0 not in tensor.stride():
        return tensor
    shape = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride())]
    return tensor.as_strided(shape, tensor.stride())


def _end_bytes(tensor: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else -1
    return int((tensor.storage_offset() + last + 1) * tensor.element_size())


class _Packer(ForkingPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._array = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._places: dict[int, int] = {}
        self.leaves: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind is torch.Tensor:
            is_leaf = _is_plain(value)
        elif kind is torch.UntypedStorage:  # of a tensor's subclass
            is_leaf = value.device.type == "cpu" and value.nbytes() < LARGE_TENSOR_BYTES
        else:
            is_leaf = kind is self._array and value.dtype.kind in "biufc"
        if not is_leaf:
            return None
        if id(value) not in self._places:
            self._places[id(value)] = len(self.leaves)
            self.leaves.append(value)
        return self._places[id(value)]


class _Buffer:
    def __init__(self) -> None:
        self._pieces: list[tuple[int, int, int, Any]] = []
        self._size_bytes = 0

    def add(self, holder: Any, address: int, size_bytes: int) -> int:
        self._pieces.append((at := self._size_bytes, address, size_bytes, holder))
        self._size_bytes += -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        return at

    def add_tensor(self, tensor: torch.Tensor) -> int:
        whole = _once_each(tensor).contiguous()
        return self.add(whole, whole.data_ptr(), whole.numel() * whole.element_size())

    def filled(self) -> Any:
        buffer: Any = bytearray(self._size_bytes or 1) if self._size_bytes <= _PIPED_BYTES else None
        if buffer is None:
            buffer = torch.empty(0, dtype=torch.uint8, device="cpu")
            buffer.set_(torch.UntypedStorage._new_shared(self._size_bytes))
        start = _address_of(buffer)
        for at, address, size_bytes, _ in self._pieces:
            ctypes.memmove(start + at, address, size_bytes)
        return buffer


def _address_of(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer)) if type(buffer) is bytearray else buffer.data_ptr()


def _pack_storage(views: dict[int, Any], buffer: _Buffer) -> _Part:
    """The tensors that share one storage, by their places among the leaves."""
    place, first = next(iter(views.items()))
    if len(views) == 1 and type(first) is torch.Tensor and first.is_contiguous():
        size_bytes = first.numel() * first.element_size()
        if size_bytes < LARGE_TENSOR_BYTES:
            layout = tuple(first.shape), first.stride()
            return "tensor", place, buffer.add(first, first.data_ptr(), size_bytes), size_bytes, layout, first.dtype
    storage = first if type(first) is torch.UntypedStorage else first.untyped_storage()
    tensors = {place: each for place, each in views.items() if type(each) is torch.Tensor}
    own_bytes = sum(each.numel() * each.element_size() for each in tensors.values())
    if storage.nbytes() >= LARGE_TENSOR_BYTES and 2 * own_bytes >= storage.nbytes():
        return "as they are", views
    if len(tensors) < len(views) or own_bytes >= storage.nbytes():
        start, end, at = 0, storage.nbytes(), buffer.add(storage, storage.data_ptr(), storage.nbytes())
    else:
        start = int(min(each.storage_offset() * each.element_size() for each in tensors.values()))
        start, end, at = start - start % _ALIGNMENT_BYTES, max(map(_end_bytes, tensors.values())), None
    shapes = [
        (place, each.dtype, each.storage_offset() - start // each.element_size(), tuple(each.shape), each.stride())
        for place, each in tensors.items()
    ]
    places = [buffer.add_tensor(each) for each in tensors.values()] if at is None else None
    return "storage", end - start, at, shapes, places, [place for place in views if place not in tensors]


def _unpack_storage(part: _Part, start: int, leaves: dict[int, Any]) -> None:
    _, size_bytes, at, shapes, places, bare = part
    storage = torch.UntypedStorage(size_bytes)
    if at is not None:
        ctypes.memmove(storage.data_ptr(), start + at, size_bytes)
    leaves.update(dict.fromkeys(bare, storage))
    for number, (place, dtype, *layout) in enumerate(shapes):
        leaves[place] = tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *layout)
        if at is None:
            target = _once_each(tensor)
            whole = target if target.is_contiguous() else torch.empty(target.shape, dtype=dtype, device="cpu")
            ctypes.memmove(whole.data_ptr(), start + places[number], whole.numel() * whole.element_size())
            if whole is not target:
                target.data.copy_(whole)


def _unpack(skeleton: bytes, parts: list[_Part], buffer: Any) -> Any:
    """As the message is read, so before a pin thread pins it. What is copied out holds no descriptor."""
    start, leaves = _address_of(buffer), dict[int, Any]()
    for part in parts:
        if part[0] == "tensor":
            _, place, at, size_bytes, layout, dtype = part
            leaves[place] = tensor = torch.empty_strided(*layout, dtype=dtype, device="cpu")
            ctypes.memmove(tensor.data_ptr(), start + at, size_bytes)
        elif part[0] == "storage":
            _unpack_storage(part, start, leaves)
        elif part[0] == "array":
            _, place, at, shape, dtype, order = part
            shared = None if type(at) is int else at.numpy()  # A large one stays where it is, as a tensor does.
            leaves[place] = array = __import__("numpy").ndarray(shape, dtype, shared, order=order)
            if shared is None:
                ctypes.memmove(array.ctypes.data, start + at, array.nbytes)
        else:
            leaves.update(part[1])
    return _Unpacker(skeleton, leaves).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, skeleton: bytes, leaves: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self._leaves = leaves

    def persistent_load(self, place: int) -> Any:
        return self._leaves[place]


class Packed:
    """It pickles as the batch that it was made of."""

    def __init__(self, batch: Any) -> None:
        packer, buffer = _Packer(skeleton := io.BytesIO()), _Buffer()
        packer.dump(batch)
        by_storage: dict[int, dict[int, Any]] = defaultdict(dict)
        self._parts: list[_Part] = []
        for place, leaf in enumerate(packer.leaves):
            if isinstance(leaf, (torch.Tensor, torch.UntypedStorage)):
                storage = leaf.untyped_storage() if isinstance(leaf, torch.Tensor) else leaf
                by_storage[storage._cdata][place] = leaf
                continue
            order = "F" if leaf.flags.f_contiguous and not leaf.flags.c_contiguous else "C"
            whole = sys.modules["numpy"].asarray(leaf, order=order)
            own = _Buffer() if whole.nbytes >= LARGE_TENSOR_BYTES else buffer
            at = own.add(whole, whole.ctypes.data, whole.nbytes)
            self._parts.append(("array", place, at if own is buffer else own.filled(), leaf.shape, leaf.dtype, order))
        self._parts += [_pack_storage(views, buffer) for views in by_storage.values()]
        self._skeleton, self._buffer = skeleton.getvalue(), buffer.filled()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._skeleton, self._parts, self._buffer)


class PackingCollate:
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, samples: Any) -> Packed:
        return Packed(self._collate(samples))
