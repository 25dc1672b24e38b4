"""What a loop changes between epochs. Persistent workers would not see that, or would not persist."""

from __future__ import annotations

import ast
import dis
import types
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from simloader.capture.inspection.attributes import class_attributes, content_digest, held_by
from simloader.capture.inspection.live_source import value_of
from simloader.capture.inspection.source_lines import loop_at, loops_around, names_in_frame
from simloader.capture.loaders import adapters
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace.rows import DATASET_CHANGES, LOADER_REBUILT, STEP_CHANGES

_PLAIN = (int, float, bool, str, type(None))


def _sent_to_workers(loader: Any) -> list[Any]:
    return [each for each in (loader.dataset, loader.collate_fn, loader.worker_init_fn) if each is not None]


@lru_cache(maxsize=4096)
def _globals_in(code: types.CodeType) -> tuple[str, ...]:
    """Its other names are attributes: `self.epoch` is not the loop's `epoch`."""
    return tuple(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")


def state_of(value: Any) -> int:
    attributes = list(class_attributes(value))
    functions = [part for part in (value, *(part for _, part in attributes)) if type(part) is types.FunctionType]
    # Reading instructions is slow, and few functions have a plain global among their names.
    functions = [
        each
        for each in functions
        if any(type(each.__globals__.get(word, each)) in _PLAIN for word in each.__code__.co_names)
    ]
    used = [(word, each.__globals__.get(word)) for each in functions for word in _globals_in(each.__code__)]
    plain = [(name, part) for name, part in (*attributes, *used) if type(part) in _PLAIN]
    return zlib.crc32(repr(plain).encode(errors="replace"), content_digest(value))


def dataset_state(loader: Any) -> int:
    """A checksum of all that workers get a copy of, with the plain class attributes and globals that its code uses."""
    return hash(tuple(map(state_of, _sent_to_workers(loader))))


def _changed_owners(loop: ast.AST) -> Iterator[ast.AST]:
    """What it assigns to, or makes a statement of calling a method of."""
    for node in ast.walk(loop):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        target: Any = node.value.func if is_call else node  # type: ignore[attr-defined]
        is_changed = is_call or isinstance(getattr(target, "ctx", None), ast.Store)
        if is_changed and isinstance(target, (ast.Attribute, ast.Subscript)):
            yield target.value


def _changes(loop: ast.AST, frame: types.FrameType, values: Iterable[Any]) -> bool:
    """One of the values, or something that it reaches through one."""
    names, ids = names_in_frame(frame), {id(value) for value in values if type(value) not in _PLAIN}
    return any(id(value_of(node, names)) in ids for owner in _changed_owners(loop) for node in _chain(owner))


def _chain(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        yield from _chain(node.value)


def change_in_source(loader: Any, built_within: Iterable[tuple[str, int]]) -> str:
    """As a loader is first iterated: a trial seldom sees a second epoch, and never the fiftieth."""
    with suppress(Exception):
        frames = [frame for frame in adapters.calling_frames() if is_users_file(frame.f_code.co_filename)]
        over_batches = loop_at(frames[0].f_code.co_filename, frames[0].f_lineno)
        if over_batches and _changes(over_batches, frames[0], _sent_to_workers(loader)):
            return STEP_CHANGES
        loops = [(frame, loop) for frame in frames for loop in loops_around(frame.f_code.co_filename, frame.f_lineno)]
        if loops and any(loops[0][1] in loops_around(*place) for place in built_within):
            return LOADER_REBUILT
        parts = [value for each in _sent_to_workers(loader) for _, value in held_by(each)]
        if any(_changes(loop, frame, parts) for frame, loop in loops):
            return DATASET_CHANGES
    return ""
