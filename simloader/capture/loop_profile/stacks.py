"""Stacks as plain tuples, which keep none of the program's data alive, and what can be told from one alone."""

from __future__ import annotations

import linecache
import re
import threading
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from simloader.capture.system.failure_facts import is_users_file
from simloader.capture.system.thread_stacks import Position, StackCache, stack_of

Site = tuple[str, str, int]  # a file, a function and a line

_CAPTURE = str(Path(__file__).parents[1])
STANDARD_LIBRARY = str(Path(threading.__file__).parent)
_MODEL_FILES = re.compile(
    r"torch/(nn/modules/module\.py|autograd/(__init__|graph|function)\.py|optim/|_dynamo/|_inductor/)"
)
_LOADER_FILES = re.compile(r"torch/utils/data/dataloader\.py|simloader/capture/recorder\.py")
_QUEUE_FILES = re.compile(r"/(threading\.py|queue\.py|multiprocessing/|concurrent/futures/)")
_TRANSFORM_FILES = re.compile(r"/(transforms|augmentation)[/.]")
_CALL = re.compile(r"([A-Za-z_][\w.]*)\(")
_NOT_CALLS = (
    "if",
    "in",
    "and",
    "or",
    "not",
    "while",
    "return",
    "enumerate",
    "zip",
    "time.time",
    "time.perf_counter",
    "time.monotonic",
)
_CALLING_A_MODULE = 4  # frames from a module's call to its forward, at most
OURS, LOADER, MODEL, QUEUE, PLAIN = "ours", "loader", "model", "queue", ""

# The names that each function uses
names_of: dict[tuple[str, str], tuple[str, ...]] = {}
_shared_sites: dict[Site, Site] = {}  # Most stacks differ only in their last frames.


class Stack(NamedTuple):
    """From the outermost frame inwards, as far as the model, autograd or an optimizer."""

    sites: tuple[Site, ...]
    runs_model: bool = False
    is_in_loader: bool = False


@lru_cache(maxsize=4096)
def role_of(file: str) -> str:
    path = file.replace("\\", "/")
    if _LOADER_FILES.search(path):
        return LOADER
    if file.startswith(_CAPTURE):
        return OURS
    if _MODEL_FILES.search(path):
        return MODEL
    return (
        QUEUE if file.startswith(STANDARD_LIBRARY) and "-packages" not in path and _QUEUE_FILES.search(path) else PLAIN
    )


_stacks: StackCache[Stack] = StackCache()


def read_stack(top: FrameType | None) -> Stack:
    return _stacks.meaning_of(stack_of(top), _as_stack)


def _as_stack(frames: list[FrameType], positions: list[Position]) -> Stack:
    sites, is_in_loader = list[Site](), False
    for at, frame in enumerate(frames):
        code = frame.f_code
        file = code.co_filename
        if role := role_of(file):
            if role == MODEL and not is_in_loader and not _is_transform(frames[at : at + _CALLING_A_MODULE]):
                return Stack(tuple(sites), True)
            is_in_loader |= role == LOADER and code.co_name != "uninstall"
            if file.startswith(_CAPTURE):
                continue
        function = getattr(code, "co_qualname", code.co_name)
        site = file, function, positions[at][1]
        if site not in _shared_sites:
            _shared_sites[site], names_of[file, function] = site, code.co_names
        sites.append(_shared_sites[site])
    return Stack(tuple(sites), False, is_in_loader)


def _is_transform(frames: list[FrameType]) -> bool:
    """Libraries' transforms are modules too."""
    return any(_TRANSFORM_FILES.search(frame.f_code.co_filename) for frame in frames)


def is_at_queue(stack: Stack) -> bool:
    """Blocked until another thread or process takes or gives something."""
    if stack.runs_model or not stack.sites:
        return False
    (file, function, line), caller = stack.sites[-1], stack.sites[-2:][0]
    if role_of(file) == QUEUE or (file.endswith("selectors.py") and role_of(caller[0]) == QUEUE):
        return True
    # A queue that is polled, or written in C, leaves no frame of its own.
    call, names = call_at(file, line), names_of[file, function]
    is_polling = call.endswith("sleep") and any(name in names for name in ("Empty", "Full", "empty", "full", "qsize"))
    return (is_polling and any(name in names for name in ("get", "put", "get_nowait", "put_nowait"))) or (
        ".get()" in linecache.getline(file, line)
    )


@lru_cache(maxsize=4096)
def call_at(file: str, line: int) -> str:
    """The first call on a line. It holds no argument, and so no secret."""
    text = re.split(r"""["'#]""", linecache.getline(file, line))[0]
    return next((call for call in _CALL.findall(text) if call not in _NOT_CALLS), "").removeprefix("self.")


def stage_of(sites: tuple[Site, ...]) -> Site:
    """Of a feed's frames: the innermost transform or line of the user's, with its name in place of the function."""
    for file, function, line in reversed(sites):
        owner, _, method = function.replace(".<locals>", "").rpartition(".")
        if is_users_file(file) and not method.endswith(("comp>", "<genexpr>")):
            name = ".".join(filter(None, (owner, method.replace("<module>", ""))))
            return file, ": ".join(filter(None, (name, call_at(file, line)))), line
        if owner and method in ("__call__", "forward") and _TRANSFORM_FILES.search(file):
            return file, owner, line
    file, function, line = next((site for site in reversed(sites) if not role_of(site[0])), ("", "", 0))
    return file, function, line
