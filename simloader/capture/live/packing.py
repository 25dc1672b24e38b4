"""A cheaper hand-over: a batch's small tensors, its views and its arrays travel in one buffer.

Torch sends each storage whole, through a descriptor of its own, and NumPy's arrays through a pipe. The loop gets the
same types, shapes, strides and values, and views of one storage are still views of one. What is small is copied out
of the buffer, so that a loop that keeps its labels keeps no buffer. What is large stays in it.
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
from torch.utils.data._utils import collate

from simloader.capture.live.buffer_pool import HEADER_BYTES, BufferPool, Ticket, borrow
from simloader.trace.rows import LARGE_TENSOR_BYTES

_PIPED_BYTES = 2**14  # up to which the pipe is as cheap as shared memory
_COPIED_BYTES = 2**22  # up to which collating into a new segment costs more than a copy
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
            is_leaf = value.device.type == "cpu"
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
        self.size_bytes = HEADER_BYTES

    def add(self, holder: Any, address: int, size_bytes: int) -> int:
        self._pieces.append((at := self.size_bytes, address, size_bytes, holder))
        self.size_bytes += -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        return at

    def add_tensor(self, tensor: torch.Tensor) -> int:
        whole = _once_each(tensor).contiguous()
        return self.add(whole, whole.data_ptr(), whole.numel() * whole.element_size())

    def fill(self, start: int) -> None:
        for at, address, size_bytes, _ in self._pieces:
            ctypes.memmove(start + at, address, size_bytes)


def _address_of(memory: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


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
    is_large = storage.nbytes() >= LARGE_TENSOR_BYTES
    is_whole = len(tensors) < len(views) or (2 if is_large else 1) * own_bytes >= storage.nbytes()
    if is_whole and is_large and storage.is_shared():
        return "as they are", views
    if is_whole:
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


def _unpack_storage(part: _Part, memory: Any, start: int, leaves: dict[int, Any]) -> None:
    _, size_bytes, at, shapes, places, bare = part
    if at is not None and size_bytes >= LARGE_TENSOR_BYTES:
        storage = torch.frombuffer(memory, dtype=torch.uint8, count=size_bytes, offset=at).untyped_storage()
    else:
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


def _unpack(skeleton: bytes, parts: list[_Part], sent: bytearray | Ticket) -> Any:
    """As the message is read, so before a pin thread pins it."""
    memory = sent if isinstance(sent, bytearray) else borrow(sent)
    start, leaves = _address_of(memory), dict[int, Any]()
    for part in parts:
        if part[0] == "tensor":
            _, place, at, size_bytes, layout, dtype = part
            leaves[place] = tensor = torch.empty_strided(*layout, dtype=dtype, device="cpu")
            ctypes.memmove(tensor.data_ptr(), start + at, size_bytes)
        elif part[0] == "storage":
            _unpack_storage(part, memory, start, leaves)
        elif part[0] == "array":
            _, place, at, shape, dtype, order = part
            array = __import__("numpy").ndarray(shape, dtype, memory, at, order=order)
            leaves[place] = array if array.nbytes >= LARGE_TENSOR_BYTES else array.copy(order)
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

    def __init__(self, batch: Any, pool: BufferPool) -> None:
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
            at = buffer.add(whole, whole.ctypes.data, whole.nbytes)
            self._parts.append(("array", place, at, leaf.shape, leaf.dtype, order))
        self._parts += [_pack_storage(views, buffer) for views in by_storage.values()]
        self._skeleton = skeleton.getvalue()
        self._sent: bytearray | Ticket
        if buffer.size_bytes <= _PIPED_BYTES:
            self._sent = bytearray(buffer.size_bytes)
            buffer.fill(_address_of(self._sent))
        else:
            self._lent, self._sent = pool.lend(buffer.size_bytes)  # The meter finds the batch's size in it.
            buffer.fill(self._lent.data_ptr())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._skeleton, self._parts, self._sent)


def stack_unshared() -> None:
    """For good, in a worker that packs. Torch stacks each field into a new segment, which would only be copied."""
    kind: Any = torch.storage.TypedStorage
    new_shared = kind._new_shared

    def new(like: Any, size: int, **place: Any) -> Any:
        size_bytes = size * like._element_size()
        if size_bytes > _COPIED_BYTES or sys._getframe(1).f_globals is not vars(collate):
            return new_shared(like, size, **place)
        return kind(wrap_storage=torch.UntypedStorage(size_bytes), dtype=like.dtype, _internal=True)

    kind._new_shared = new


class PackingCollate:
    def __init__(self, collate_fn: Callable[[Any], Any], pool: BufferPool) -> None:
        self._collate_fn, self._pool = collate_fn, pool

    def __call__(self, samples: Any) -> Packed:
        return Packed(self._collate_fn(samples), self._pool)
