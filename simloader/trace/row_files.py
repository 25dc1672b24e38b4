"""The files of a recording, read into rows. Nothing in them is ever run, and a damaged line is counted and left out."""

import json
from array import array
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json

from simloader.files import read_bytes
from simloader.trace import rows
from simloader.trace.rows import CutRow
from simloader.trace.version_1 import with_names

Row = TypeVar("Row")
_KINDS = {tag: kind for kind, tag in rows.TAGS.items()}
_LINES_AT_ONCE = 500  # as dicts they take several times the memory of their rows
_LARGEST_FILE_BYTES = 2**31


@cache
def _checker(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))


def _checked(kind: Any, listed: list[Any]) -> Any:
    """Without those that are damaged."""
    try:
        return _checker(kind).validate_python(listed)
    except ValidationError as error:
        damaged = {problem["loc"][0] for problem in error.errors()}
        return _checker(kind).validate_python([row for at, row in enumerate(listed) if at not in damaged])


def _fields_of(line: bytes) -> Any:
    # pydantic's parser is three times as fast, but refuses the lone surrogates that a file's name may have.
    fields = json.loads(line) if b"\\" in line else from_json(line, cache_strings="keys")
    if isinstance(fields, list):
        fields = with_names(fields)
    if "family" in fields:  # Release 0.1.0 named so a feed that could only be timed.
        fields |= {"feed": name, "abilities": ()} if (name := fields.pop("family")) else {}
    if type(indices := fields.get("indices")) is list:
        try:  # noqa: SIM105
            fields["indices"] = array("I", indices)
        except (TypeError, OverflowError):
            pass
    return fields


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
            tags = self._add(lines[:1])
            for first in range(1, len(lines), _LINES_AT_ONCE):
                self._add(lines[first : first + _LINES_AT_ONCE])
            if rest:
                self.unfinished.append(part)
            if number == 0 and rows.TAGS[CutRow] in tags:
                self.lost_beginning = True
                if part == path:
                    self.missing.append(older_half(path))

    def _add(self, lines: list[bytes]) -> list[str]:
        """Returns their tags."""
        by_tag = defaultdict(list)
        for line in lines:
            try:
                fields = _fields_of(line)
                by_tag[fields.pop("row")].append(fields)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                self.damaged_lines += 1
        for tag, listed in by_tag.items():
            checked = _checked(_KINDS[tag], listed) if tag in _KINDS else []
            self._listed[tag] += checked
            self.damaged_lines += len(listed) - len(checked)
        return list(by_tag)

    def take(self, kind: type[Row]) -> list[Row]:
        return self._listed.pop(rows.TAGS[kind], [])

    def take_last(self, kind: type[Row]) -> Row | None:
        return next(reversed(self.take(kind)), None)
