"""What samples and batches hold, found without running any of the user's code, or that of a tensor's subclass."""

from __future__ import annotations

import copy
import ctypes
import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from simloader.masking import mask

_DEEPEST = 6
_MOST_LEAVES = 20_000
_MOST_INDICES = 1024
_PLAIN = (int, float, bool, complex, type(None))
_SCALAR_BYTES = 8  # roughly, in a pickle
_LONGEST_INDEX_TEXT = 80
_CHANNELS = (1, 3, 4)
# The dense tensors in which a sparse one travels
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), ("crow_indices", "col_indices", "values")),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), ("ccol_indices", "row_indices", "values")),
}
# Inside it a subclass such as MONAI's MetaTensor is a plain tensor. Its own methods may do anything, for any time.
_as_plain_tensors = torch._C.DisableTorchFunction
_Tensor: Any = torch.Tensor.__base__


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), (numpy.ndarray, numpy.generic))


def _plain_array(value: Any) -> Any:
    return sys.modules["numpy"].asarray(value)


def array_facts(value: Any) -> tuple[str, int] | None:
    """The type and the bytes of a NumPy array."""
    return (str(_plain_array(value).dtype), _plain_array(value).nbytes) if _is_array(value) else None


def _leaves(value: Any) -> Iterator[Any]:
    pending = [(value, 0)]
    for _ in range(_MOST_LEAVES):
        if not pending:
            return
        value, depth = pending.pop()
        kind = type(value)
        if kind is torch.Tensor and value.layout in _SPARSE_PARTS:
            pending += [(getattr(value.detach(), part)(), depth) for part in _SPARSE_PARTS[value.layout]]
        elif depth >= _DEEPEST or issubclass(kind, (torch.Tensor, str, bytes, *_PLAIN)) or _is_array(value):
            yield value
        elif issubclass(kind, dict):
            pending += [(part, depth + 1) for part in dict.values(value)]
        elif issubclass(kind, (list, tuple)):
            pending += [(part, depth + 1) for part in _parts(value)]
        elif kind.__dictoffset__ and not callable(value):
            pending.append((object.__getattribute__(value, "__dict__"), depth + 1))
        else:
            yield value
    yield pending


def _dense(value: Any) -> torch.Tensor | None:
    """A plain tensor over the same memory, if this is a tensor that has its numbers in one storage."""
    kind = type(value)
    if not issubclass(kind, torch.Tensor):
        return None
    if kind is not torch.Tensor:
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None  # even its simplest operation is the subclass's code
        with _as_plain_tensors():
            value = _Tensor.detach(value)
    return value if value.layout == torch.strided and not value.is_nested and not value.is_meta else None


def tensors_in(batch: Any) -> list[torch.Tensor]:
    return [tensor for tensor in map(_dense, _leaves(batch)) if tensor is not None]


def is_on_device(holder: Any) -> bool:
    """Whether a dataset or a batch holds tensors that are on an accelerator already."""
    return any(not tensor.is_cpu for tensor in tensors_in(holder))


def with_own_containers(batch: Any) -> Any:
    """A copy from which a step may pop, and which it may move in place. It shares the numbers, and so is quick."""
    leaves = list(_leaves(batch))
    views = {id(leaf): leaf.detach() for leaf in leaves if issubclass(type(leaf), torch.Tensor)}
    return copy.deepcopy(batch, views | {id(leaf): leaf for leaf in leaves if _is_array(leaf)})


def batch_shape(batch: Any) -> tuple[int, int, int]:
    """Its storages, their bytes, and roughly the bytes that go through the pipe."""
    storages, pipe_bytes = {}, 0
    leaves = list(_leaves(batch))
    # A subclass of Tensor sends its attributes along.
    subclassed = [leaf for leaf in leaves if issubclass(type(leaf), torch.Tensor) and type(leaf) is not torch.Tensor]
    for leaf in (*leaves, *_leaves([object.__getattribute__(leaf, "__dict__") for leaf in subclassed])):
        if (tensor := _dense(leaf)) is not None:
            # A view ships its whole storage, and views of one storage ship it once.
            if size_bytes := tensor.untyped_storage().nbytes():
                storages[tensor.untyped_storage().data_ptr()] = size_bytes
        elif _is_array(leaf):
            pipe_bytes += _plain_array(leaf).nbytes
        else:
            pipe_bytes += len(leaf) if type(leaf) in (str, bytes, bytearray) else _SCALAR_BYTES
    return len(storages), sum(storages.values()), pipe_bytes


def sample_digest(sample: Any) -> int | None:
    """A checksum of every byte of a sample; None if some part cannot be read, since the rest proves nothing."""
    digest = 0
    content: Any
    for leaf in _leaves(sample):
        tensor = _dense(leaf)
        if type(leaf) in _PLAIN:
            content = repr(leaf).encode()
        elif issubclass(type(leaf), (str, bytes)):
            content = str.encode(leaf, errors="replace") if issubclass(type(leaf), str) else leaf
        elif _is_array(leaf) and not _plain_array(leaf).dtype.hasobject:
            content = _plain_array(leaf).tobytes()
        elif tensor is not None and tensor.is_cpu and tensor.data_ptr():
            whole = tensor.contiguous()
            content = (ctypes.c_char * (whole.numel() * whole.element_size())).from_address(whole.data_ptr())
        elif tensor is not None and not tensor.numel():
            continue
        else:
            return None
        digest = zlib.crc32(content, zlib.crc32(b",", digest))
    return digest


def _numbers(value: Any) -> Any:
    """A plain array, or a plain tensor on the CPU; else None."""
    if _is_array(value):
        return _plain_array(value)
    tensor = _dense(value)
    return tensor if tensor is not None and tensor.is_cpu else None


def array_ends(value: Any) -> tuple[Any, ...] | None:
    """The shape of an array or a tensor, and its first and last number."""
    if (numbers := _numbers(value)) is None:
        return None
    shape = tuple(numbers.shape)
    return (shape, *(() if 0 in shape else (numbers[(end,) * len(shape)] for end in (0, -1))))


def _plain_index(index: Any) -> int | str:
    if type(index) is int:
        return index
    if (numbers := _numbers(index)) is not None and numbers.ndim == 0:
        index = numbers.item()
    if isinstance(index, (int, str)):
        return (
            int(index) if isinstance(index, int) else (mask(index) if "://" in index else index)[:_LONGEST_INDEX_TEXT]
        )
    if type(index) is tuple:
        return str(tuple(map(_plain_index, index[:8])))[:_LONGEST_INDEX_TEXT]
    return f"<{type(index).__name__}>"


def plain_indices(task: Any) -> list[int | str] | str:
    """A task's indices as JSON can hold them: a range if they are consecutive, else the first thousand."""
    if type(task) in (tuple, range):
        task = list(task)
    elif type(task) is not list:
        if (numbers := _numbers(task)) is None or numbers.ndim != 1:
            return [_plain_index(task)]
        task = numbers.tolist()
    if set(map(type, task)) != {int}:
        return [_plain_index(index) for index in task[:_MOST_INDICES]]
    if len(task) > 2 and task[-1] - task[0] == len(task) - 1 and task == list(range(task[0], task[-1] + 1)):
        return f"{task[0]}..{task[-1]}"
    return list(task[:_MOST_INDICES])


def item_samples(item: Any) -> int:
    """Under batch_size=None: the length that all of an item's fields share, if they look like a batch's, and else 1."""
    kind = type(item)
    is_record = issubclass(kind, (dict, tuple, list))
    fields = list(dict.values(item)) if issubclass(kind, dict) else [*_parts(item)] if is_record else [item]
    lengths, deepest = set(), 0
    for field in fields:
        if (shape := _shape_of(field)) == ():
            return 1  # A bare number is one sample's label.
        if shape is not None:
            lengths.add(shape[0])
            deepest = max(deepest, len(shape))
    if len(lengths) != 1 or deepest < 2:
        return 1
    length = lengths.pop()
    is_picture = len(fields) == 1 and deepest == 3 and length in _CHANNELS
    return 1 if is_picture else max(length, 1)


def _parts(sequence: Any) -> Iterator[Any]:
    base: Any = list if issubclass(type(sequence), list) else tuple
    return islice(base.__iter__(sequence), _MOST_LEAVES)


def _shape_of(field: Any) -> tuple[int, ...] | None:
    """None for what says nothing of a batch, such as a name or a dictionary of metadata."""
    if issubclass(type(field), (list, tuple)):
        parts = list(_parts(field))
        return (len(parts), *(_shape_of(parts[0]) or ())) if parts else None
    if (tensor := _dense(field)) is not None:
        return tuple(tensor.shape)
    if _is_array(field):
        return tuple(_plain_array(field).shape)
    return () if type(field) in (int, float) else None
