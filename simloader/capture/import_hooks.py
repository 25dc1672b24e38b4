"""Runs a callback once the program has imported a module, without ever importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from simloader.capture import patches

_callbacks: dict[str, list[Callable[[Any], None]]] = {}


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        self._loader.exec_module(module)
        for callback in _callbacks.pop(name, ()):
            with suppress(Exception):  # A version that we do not know goes unwatched, and is otherwise unharmed.
                callback(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _callbacks:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        return spec


_finder = _Finder()


def _forget(name: str, callback: Callable[[Any], None]) -> None:
    if others := [each for each in _callbacks.pop(name, ()) if each is not callback]:
        _callbacks[name] = others
    if not _callbacks:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _finder]


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    if name in sys.modules:
        with suppress(Exception):
            callback(sys.modules[name])
        return
    _callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    patches.on_restore(lambda: _forget(name, callback))
