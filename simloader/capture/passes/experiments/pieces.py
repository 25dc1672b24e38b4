"""The bulky parts of a value: arrays, bytes, pictures and frames."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch

ARRAY, BYTES, PICTURE, FRAME = "array", "bytes", "picture", "frame"
_DEEPEST = 4
_MOST_PIECES = 5000
_LEAST_BYTES = 1024
_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 16


class Piece(NamedTuple):
    path: tuple[Any, ...]  # the keys that lead to it
    value: Any
    kind: str
    size_bytes: int


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return isinstance(value, torch.Tensor) or bool(numpy and isinstance(value, numpy.ndarray))


def is_pil_image(value: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def picture_size(value: Any) -> tuple[int, int] | None:
    """Width and height, if it has a picture's shape."""
    if is_pil_image(value):
        return value.width, value.height
    shape = tuple(value.shape) if is_array(value) else ()
    if len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS):
        shape = shape[1:] if shape[0] in _CHANNELS else shape[:2]
    return (shape[1], shape[0]) if len(shape) == 2 and min(shape) >= _LEAST_SIDE else None


def _kind_and_bytes(value: Any) -> tuple[str, int]:
    if is_pil_image(value):
        return PICTURE, value.width * value.height * len(value.getbands())
    if is_array(value):
        size_bytes = value.numel() * value.element_size() if isinstance(value, torch.Tensor) else value.nbytes
        return PICTURE if picture_size(value) and "uint8" in str(value.dtype) else ARRAY, size_bytes
    if type(value) in (bytes, bytearray):
        return BYTES, len(value)
    if hasattr(type(value), "planes"):  # PyAV's
        return FRAME, sum(plane.buffer_size for plane in value.planes)
    return "", 0


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[Piece]:
    if not isinstance(value, (dict, list, tuple)):
        yield Piece(path, value, *_kind_and_bytes(value))
    elif len(path) < _DEEPEST:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(part, (*path, key))


def leaves_of(value: Any, most: int = _MOST_PIECES) -> list[Piece]:
    """Those that are not bulky have no kind."""
    return list(islice(_walk(value, ()), most))


def pieces_of(value: Any, most: int = _MOST_PIECES) -> list[Piece]:
    return [piece for piece in leaves_of(value, most) if piece.size_bytes >= _LEAST_BYTES]


def with_piece(value: Any, path: tuple[Any, ...], new: Any) -> Any:
    """A copy of the containers on the way, in which that piece is another."""
    if not path:
        return new
    changed = list(value) if isinstance(value, tuple) else copy.copy(value)
    changed[path[0]] = with_piece(value[path[0]], path[1:], new)
    return getattr(type(value), "_make", type(value))(changed) if isinstance(value, tuple) else changed
