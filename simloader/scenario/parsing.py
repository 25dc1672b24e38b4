"""A scenario's text: TOML as people type it, and JSON as the probe writes it."""

import json
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from simloader.errors import InputError, quote
from simloader.files import as_typed, decode_text
from simloader.scenario import limits
from simloader.scenario.checking import check
from simloader.scenario.fields import Cost
from simloader.scenario.keys import FORMAT_VERSION, TABLES, AnyScenario

_MEASURED_LISTS = {"values"} | {
    key for table in TABLES.values() for key, field in table.model_fields.items() if field.annotation is Cost
}


def parse_content(kind: type[AnyScenario], content: bytes, label: str) -> AnyScenario:
    """`label` names the file in messages."""
    text = as_typed(decode_text(content))
    try:
        limits.check_text(text)
        document = _parse_document(text)
        _check_version(document)
        limits.check_count(_count_other_items(document), limits.MAX_OTHER_ITEMS, "items in its lists")
        return check(kind, document, text)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _parse_document(text: str) -> dict[str, Any]:
    is_json = re.match(r"\s*(\{|\[\s*[\[\]{\d\"])", text) is not None
    try:
        parsed = json.loads(text, object_pairs_hook=_unique_keys) if is_json else tomllib.loads(text)
        document = _plain_keys(parsed, depth=0)
    except RecursionError:
        raise limits.too_deep() from None
    except InputError:
        raise
    except ValueError as error:
        advice = _syntax_advice(text, is_json)
        raise InputError(f"not valid {'JSON' if is_json else 'TOML'}: {error}. {advice}") from None
    if not isinstance(document, dict) or not document.keys() - {"version", "name", "description"}:
        raise InputError(f"holds no scenario. Give it at least one of the tables {', '.join(TABLES)}.")
    return document


def _syntax_advice(text: str, is_json: bool) -> str:
    if re.search(r"[=:]\s*[\u201c\u2018]", text):
        return 'Use straight quotes, as in "250ms".'
    if is_json:
        return (
            "Remove the comma before a closing bracket."
            if re.search(r",\s*[}\]]", text)
            else "The file may be cut off."
        )
    if re.search(r"(?m)=\s*\d+,\d+\s*$", text):
        return "Write numbers with a decimal point and no commas."
    return (
        'Write key = value, and put words and values with units in quotes, as in "250ms".'
        if not re.search(r"=\s*[\d.]+\s*[a-zA-Z]", text)
        else 'Values with units need quotes, as in "250ms".'
    )


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise InputError(f"the key {quote(key)} is given twice. Keep one.")
        table[key] = value
    return table


def _plain_keys(value: Any, depth: int) -> Any:
    """Keys may be spelled like their flags (`num-workers`), in any letter case."""
    if depth > limits.MAX_DEPTH:
        raise limits.too_deep()
    if isinstance(value, dict):
        return _unique_keys(
            (key.strip().lower().replace("-", "_"), _plain_keys(item, depth + 1)) for key, item in value.items()
        )
    return [_plain_keys(item, depth + 1) for item in value] if isinstance(value, list) else value


def _count_other_items(value: Any) -> int:
    """In lists, leaving out the measured values of costs."""
    if isinstance(value, dict):
        return sum(_count_other_items(item) for key, item in value.items() if key not in _MEASURED_LISTS)
    return len(value) + sum(map(_count_other_items, value)) if isinstance(value, list) else 0


def _check_version(document: dict[str, Any]) -> None:
    version = document.get("version")
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise InputError(
            f"format version {quote(version)} is newer than this simloader reads ({FORMAT_VERSION}). Upgrade simloader."
        )
