"""What the meter has changed in torch and in other libraries, and can put back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from simloader.capture.journal import hide_frame

_MISSING = object()
_replaced: list[tuple[Any, str, Any]] = []
_undoings: list[Callable[[], None]] = []


def replace(owner: Any, name: str, value: Any) -> None:
    _replaced.append((owner, name, vars(owner).get(name, _MISSING)))
    setattr(owner, name, value)


def stand_in(owner: Any, name: str, wrapper: Any) -> Callable[[], None]:
    """For a module's or a class's function. The wrapper pickles as the original did. Returns what undoes this."""
    original, is_class = getattr(owner, name), isinstance(owner, type)
    wraps(original)(wrapper)
    wrapper.__module__ = owner.__module__ if is_class else owner.__name__
    wrapper.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
    setattr(owner, name, wrapper)
    return lambda: setattr(owner, name, original) if getattr(owner, name) is wrapper else None


def precede(owner: Any, name: str, event: Callable[[tuple[Any, ...], dict[str, Any]], None]) -> Callable[[], None]:
    """`event` gets each call's arguments and keywords first, and must not raise."""
    original = getattr(owner, name)

    def call(*arguments: Any, **keywords: Any) -> Any:
        event(arguments, keywords)
        try:
            return original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    return stand_in(owner, name, call)


def is_replaced(owner: Any, name: str) -> bool:
    return any(owner is other and name == other_name for other, other_name, _ in _replaced)


def on_restore(undo: Callable[[], None]) -> None:
    _undoings.append(undo)


def in_every_subclass(base: type, hook: Callable[[type], None]) -> None:
    """Those that exist, and those that a library derives later."""

    def hook_new_class(kind: Any, /, **keywords: Any) -> None:
        super(base, kind).__init_subclass__(**keywords)  # type: ignore[arg-type]
        with suppress(Exception):  # That class goes unwatched.
            hook(kind)

    replace(base, "__init_subclass__", classmethod(hook_new_class))
    kinds: list[Any] = base.__subclasses__()
    for kind in kinds:
        kinds += [derived for derived in kind.__subclasses__() if derived not in kinds]
        hook(kind)


def restore_all() -> None:
    while _undoings:
        _undoings.pop()()
    while _replaced:
        owner, name, original = _replaced.pop()
        if original is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
