"""The data files that a fetch opens, so that the probe can drop them from the page cache."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

NOT_DATA = ("/proc/", "/sys/", "/dev/", sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib")
_CODE = (".py", ".pyc", ".so")
_opened: list[Any] | None = None


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if _opened is not None and event == "open":
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            _opened.append(path)


@cache
def _add_hook() -> None:
    """An audit hook can never be removed, so a plain recording adds none."""
    sys.addaudithook(_note_open)


def begin() -> None:
    global _opened
    _add_hook()
    _opened = []


def end() -> list[str]:
    """The files that were opened since `begin`."""
    global _opened
    opened, _opened = _opened or [], None
    names = map(os.fsdecode, opened)
    return [os.path.abspath(name) for name in names if not name.startswith(NOT_DATA) and not name.endswith(_CODE)]  # noqa: PTH100


def held() -> list[str]:
    """Files that are open for reading, which finds those that C code opened unseen by the audit hook."""
    folder, links = Path("/proc/self/fd"), []
    for link in folder.iterdir() if folder.is_dir() else ():
        with suppress(OSError):  # closed since it was listed
            if link.lstat().st_mode & stat.S_IRUSR:
                links.append(str(link.readlink()))
    return [name for name in links if name.startswith("/") and not name.startswith(NOT_DATA)]
