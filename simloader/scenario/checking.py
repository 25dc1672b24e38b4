"""Turns pydantic's complaints into messages that name the key, the value and the remedy."""

import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from simloader.errors import InputError, quote, suggest
from simloader.scenario.fields import Table

AnyTable = TypeVar("AnyTable", bound=Table)
_MAX_COMPLAINTS = 5
_SHOWN_KEY_CHARACTERS = 200
_MOST_SEARCHED_CHARACTERS = 2**20  # Finding a key's line in a larger file takes seconds.


def check(model: type[AnyTable], content: Mapping[str, Any], text: str = "") -> AnyTable:
    """Validate `content`. `text` is the document that it was parsed from, for line numbers."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        text = text if len(text) <= _MOST_SEARCHED_CHARACTERS else ""
        complaints = [_complaint(model, detail, text) for detail in error.errors()[:_MAX_COMPLAINTS]]
        raise (complaints[0] if len(complaints) == 1 else InputError("\n".join(map(str, complaints)))) from None


def _complaint(model: type[Table], detail: Mapping[str, Any], text: str) -> InputError:
    keys = [key[:_SHOWN_KEY_CHARACTERS] for key in detail["loc"] if isinstance(key, str) and key != "[key]"]
    if detail["type"] == "extra_forbidden":
        problem = f"unknown key. {_nearest_key(model, keys)}"
    elif detail["type"] == "value_error":
        problem = str(detail["ctx"]["error"])
    elif detail["type"].startswith("bool"):
        problem = f"{quote(detail['input'])} is not a switch. Use true or false."
    elif detail["type"] in ("model_type", "dict_type"):
        problem = f"{quote(detail['input'])} is not a table. Give keys and values here."
    else:
        problem = f"{quote(detail['input'])} does not fit. {detail['msg']}."
    if not keys:
        cause = detail.get("ctx", {}).get("error")
        return cause if isinstance(cause, InputError) else InputError(problem)
    key, line = ".".join(keys)[:_SHOWN_KEY_CHARACTERS], _line_of(keys, text)
    return InputError(f"line {line}: {key}: {problem}") if line else InputError(problem, key)


def _table_in(annotation: Any) -> type[Table] | None:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return annotation
    return next(filter(None, map(_table_in, typing.get_args(annotation))), None)


def _nearest_key(root: type[Table], keys: list[str]) -> str:
    *parents, unknown = keys
    table = root
    for key in parents:
        if key in table.model_fields:
            table = _table_in(table.model_fields[key].annotation) or table
    for name, field in root.model_fields.items():
        home = _table_in(field.annotation)
        if home and home is not table and unknown in home.model_fields:
            return f"It belongs in the table [{name}]."
    return suggest(unknown, table.model_fields)


def _line_of(keys: list[str], text: str) -> int | None:
    """The line on which the last key stands, found by following the keys through the text."""
    position = None
    for key in keys:
        spelling = re.escape(key).replace("_", "[_-]")
        pattern = re.compile(rf"^[^#\n]*?(?<![\w-])({spelling})[\"']?\s*[\]=:.]", re.MULTILINE | re.IGNORECASE)
        start = text.rfind("\n", 0, position or 0) + 1
        if found := pattern.search(text, start):
            position = found.start(1)
    return None if position is None else text.count("\n", 0, position) + 1
