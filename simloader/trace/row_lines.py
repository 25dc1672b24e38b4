"""Rows as the lines of a recording's files. The meter imports this, so it needs the standard library alone."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from simloader.trace.rows import TAGS

_DECIMALS = 7  # a tenth of a microsecond
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@cache
def _layout(kind: Any) -> tuple[str, list[tuple[str, Any]]]:
    required = object()
    fields = [(f',"{name}":', kind._field_defaults.get(name, required)) for name in kind._fields]
    return f'{{"row":"{TAGS[kind]}"', fields


def line_of(row: tuple[Any, ...]) -> str:
    """Numbers are spelled out here: json.dumps would take most of what recording a batch costs."""
    line, fields = _layout(type(row))
    for (label, default), value in zip(fields, row):
        if value != default:
            kind = type(value)
            text = f"{value:.{_DECIMALS}f}" if kind is float else str(value) if kind is int else encode(value)
            line += label + text
    return line + "}\n"


def line_template(kind: Any, **formats: str) -> str:
    """For rows that are kept as bare tuples of these fields, where building a whole row would cost too much."""
    assert formats.keys() <= set(kind._fields)
    return f'{{"row":"{TAGS[kind]}"' + "".join(f',"{name}":{form}' for name, form in formats.items()) + "}\n"
