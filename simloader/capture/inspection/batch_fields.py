"""What a batch holds, field by field. Like all that looks into batches, this runs none of the user's code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from simloader.capture.inspection.contents import array_facts, batch_shape, tensors_in
from simloader.trace.rows import BatchField

_DEEPEST = 4
_MOST_FIELDS = 40
_MOST_NAMED_ITEMS = 3  # of a list whose items are alike; with more, they are samples and count as one field
_MOST_ITEMS = 5000
_LONGEST_KEY = 40


def _members(value: Any) -> list[tuple[str, Any]] | None:
    kind = type(value)
    if issubclass(kind, dict):
        keys = (
            repr(key[:_LONGEST_KEY]) if type(key) is str else key if type(key) is int else "*"
            for key in dict.keys(value)
        )
        return [(f"[{key}]", part) for key, part in zip(keys, dict.values(value))][:_MOST_ITEMS]
    if issubclass(kind, (list, tuple)):
        parts = list((list if issubclass(kind, list) else tuple).__iter__(value))[:_MOST_ITEMS]
        are_samples = len(parts) > _MOST_NAMED_ITEMS and len({type(part) for part in parts}) == 1
        return [("[*]" if are_samples else f"[{number}]", part) for number, part in enumerate(parts)]
    if kind.__dictoffset__ and not callable(value) and not issubclass(kind, torch.Tensor) and not array_facts(value):
        return [(f".{name}", part) for name, part in object.__getattribute__(value, "__dict__").items()]
    return None


def _named_leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    members = _members(value) if depth < _DEEPEST else None
    if members is None:
        yield name, value
    for suffix, part in members or ():
        yield from _named_leaves(name + suffix, part, depth + 1)
    # A subclass such as MONAI's MetaTensor sends its attributes along, which may be dozens of tensors.
    if issubclass(type(value), torch.Tensor) and (attributes := object.__getattribute__(value, "__dict__")):
        yield f"{name} (its attributes)", attributes


def batch_fields(batch: Any) -> tuple[BatchField, ...]:
    """The largest first."""
    found: dict[tuple[str, str, str], list[int]] = {}
    storages = set()
    for name, leaf in _named_leaves("batch", batch, 0):
        tensors, array = tensors_in(leaf), array_facts(leaf)
        for tensor in tensors:
            storage = tensor.untyped_storage()
            sent_bytes = 0 if storage.data_ptr() in storages else storage.nbytes()
            storages.add(storage.data_ptr())
            totals = found.setdefault((name, "tensor", str(tensor.dtype).removeprefix("torch.")), [0, 0, 0])
            totals[:] = (
                totals[0] + bool(sent_bytes),
                totals[1] + tensor.numel() * tensor.element_size(),
                totals[2] + sent_bytes,
            )
        if not tensors:
            dtype, size_bytes = array or (type(leaf).__name__, batch_shape(leaf)[2])
            totals = found.setdefault((name, "array" if array else "object", dtype), [0, 0, 0])
            totals[:] = totals[0] + 1, totals[1] + size_bytes, totals[2] + size_bytes
    fields = [BatchField(*key, *totals) for key, totals in found.items()]
    return tuple(sorted(fields, key=lambda field: -field.sent_bytes)[:_MOST_FIELDS])
