"""Reads from the source what a program does when it misses a file: `if not exists(path):` makes a cache."""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from typing import NamedTuple

from simloader.capture.system.failure_facts import is_users_file

_INSISTS = re.compile(r"\b(?:assert|raise|exit|quit)\b|\.error\(")
_CONTINUES = re.compile(r"\s*(?:$|#|\)|else\b|elif\b|except\b)")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class Look(NamedTuple):
    """The user's line that looked for a file."""

    frame_id: int
    file: str
    line: int
    written: int  # files, by then

    @classmethod
    def here(cls, written: int) -> Look:
        frames = (
            (frame, line)
            for frame, line in traceback.walk_stack(sys._getframe(1))
            if is_users_file(frame.f_code.co_filename)
        )
        return next(
            (cls(id(frame), frame.f_code.co_filename, line, written) for frame, line in frames), cls(0, "", 0, written)
        )

    def _text(self, line: int) -> str:
        return linecache.getline(self.file, line)

    @property
    def forbids_file(self) -> bool:
        """It refuses to run where the file exists, which is how a program guards an earlier run's folder."""
        own, following = self._text(self.line), self._text(self.line + 1)
        return bool(_INSISTS.search(own + following * (_indent(following) > _indent(own))))

    @property
    def is_under_way(self) -> bool:
        """Whether this thread is still in the code that runs only because the file was missing."""
        lines = (line for frame, line in traceback.walk_stack(sys._getframe(1)) if id(frame) == self.frame_id)
        if (now := next(lines, 0)) <= self.line:
            return now == self.line > 0
        own, between = self._text(self.line), [self._text(line) for line in range(self.line + 1, now + 1)]
        inside = [text for text in between if _indent(text) > _indent(own) or _CONTINUES.match(text)]
        return len(inside) == len(between) or any(re.search(r"\breturn\b", text) for text in (own, *inside[:3]))
