"""Hooks into DataLoader itself and its subclasses: where one is built, and when the program iterates it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from simloader.capture import patches
from simloader.capture.inspection.setting_sources.search import Sources, SourceSearch
from simloader.capture.journal import absorb, hide_frame
from simloader.capture.loaders import adapters
from simloader.capture.loaders.settings import users_line
from simloader.capture.system.failure_facts import is_users_file

Method = Callable[..., Any]
_MOST_REMEMBERED = 1024


@dataclass
class History:
    """What is known of a loader before its first batch."""

    built_at: str = ""
    framework: str = ""
    built_within: tuple[tuple[str, int], ...] = ()  # all of the user's lines that led there
    sources: Sources = ()  # of its settings
    is_passed_over: bool = False
    is_settled: bool = False  # its settings have been replaced, if they were to be
    fixed_workers: int | None = None
    replaced: dict[str, Any] | None = None
    unreplaced: tuple[str, ...] = ()


# By the ids of loaders and of their datasets, so that nothing is added to either or kept alive
_histories: dict[int, History] = {}
# A program that simloader started gets one that knows its command.
source_search = SourceSearch()


def history_of(loader: Any) -> History:
    return _histories.setdefault(id(loader), History())


def remember(loader: Any, history: History) -> None:
    _histories[id(loader)] = history
    while len(_histories) > _MOST_REMEMBERED:
        del _histories[next(iter(_histories))]


def _is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("simloader.")


def _note_building(loader: Any, signature: inspect.Signature, given: dict[str, Any]) -> None:
    frames, dataset = list(adapters.calling_frames()), loader.dataset
    lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
    history = History(
        users_line(), adapters.framework_of(frames), tuple(each for each in lines if is_users_file(each[0]))
    )
    first = None
    if adapters.is_rebuilding(frames):
        # Accelerate may have put the user's dataset inside one of its own.
        inner = getattr(dataset, "__dict__", {}).get("dataset")
        if first := _histories.get(id(dataset)) or _histories.get(id(inner)):
            history = History(first.built_at, first.framework or history.framework, first.built_within, first.sources)
    remember(loader, history)
    remember(dataset, history)
    callers = frames[1:]  # The first is the wrapper's.
    if not first and not _is_own(callers[0]) and get_worker_info() is None:
        history.sources = source_search.sources(callers, signature, given)


def _around_init(original: Method) -> Method:
    signature = inspect.signature(original)

    def build(loader: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            original(loader, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        try:
            _note_building(loader, signature, {**dict(zip(signature.parameters, (None, *arguments))), **keywords})
        except Exception as fault:
            absorb(fault, live_folder="")  # The recording is whole without this.

    return build


def _preceded_by(event: Callable[[Any], None], original: Method) -> Method:
    def call(loader: Any, *arguments: Any, **keywords: Any) -> Any:
        event(loader)
        try:
            return original(loader, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    return call


def hook_loaders(iterating: Callable[[Any], None]) -> None:
    """`iterating` is told of every iter(loader), also of a subclass that goes on with an iterator it has kept."""

    def hook(kind: type) -> None:
        for name in ("__iter__", "_get_iterator"):
            if callable(original := vars(kind).get(name)):
                patches.replace(kind, name, wraps(original)(_preceded_by(iterating, original)))

    patches.on_restore(_histories.clear)
    patches.replace(DataLoader, "__init__", wraps(DataLoader.__init__)(_around_init(DataLoader.__init__)))
    hook(DataLoader)
    patches.in_every_subclass(DataLoader, hook)
