"""The files of a recording, read into rows. Nothing in them is ever run, and a damaged line is counted and left out."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from simloader.files import read_bytes
from simloader.trace import rows
from simloader.trace.rows import CutRow
from simloader.trace.version_1 import with_names

Row = TypeVar("Row")
_KNOWN_TAGS = set(rows.TAGS.values())
_LARGEST_FILE_BYTES = 2**31


@cache
def _checker(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))


def older_half(path: Path) -> Path:
    return path.with_suffix(".old.jsonl")


class RowFile:
    """The rows of a file and of its `.old` half, by kind."""

    def __init__(self, path: Path) -> None:
        self._listed: dict[str, list[Any]] = defaultdict(list)
        self.damaged_lines = 0
        self.lost_beginning = False  # to the limit on disk use
        self.missing: list[Path] = [] if path.is_file() else [path]
        self.unfinished: list[Path] = []  # they end in the middle of a line
        for number, part in enumerate(part for part in (older_half(path), path) if part.is_file()):
            *lines, rest = read_bytes(part, _LARGEST_FILE_BYTES).split(b"\n")
            tags = list(map(self._add, lines))
            if rest:
                self.unfinished.append(part)
            if number == 0 and tags[:1] == [rows.TAGS[CutRow]]:
                self.lost_beginning = True
                if part == path:
                    self.missing.append(older_half(path))

    def _add(self, line: bytes) -> str:
        try:
            fields = json.loads(line)
            if isinstance(fields, list):
                fields = with_names(fields)
            if (tag := fields.pop("row")) in _KNOWN_TAGS:
                if "family" in fields:  # Release 0.1.0 named so a feed that could only be timed.
                    fields |= {"feed": name, "abilities": ()} if (name := fields.pop("family")) else {}
                self._listed[tag].append(fields)
                return str(tag)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            pass
        self.damaged_lines += 1
        return ""

    def take(self, kind: type[Row]) -> list[Row]:
        listed = self._listed.pop(rows.TAGS[kind], [])
        any_kind: Any = kind
        try:
            return list(_checker(any_kind).validate_python(listed))
        except ValidationError as error:
            damaged = {problem["loc"][0] for problem in error.errors()}
            self.damaged_lines += len(damaged)
            return list(_checker(any_kind).validate_python([row for at, row in enumerate(listed) if at not in damaged]))

    def take_last(self, kind: type[Row]) -> Row | None:
        return next(reversed(self.take(kind)), None)
