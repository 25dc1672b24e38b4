"""Widgets that show the visit's state, keep none of their own, and record only what the user entered.

The browser sends every widget's value with each change. If the app has meanwhile given a widget another value, the old
one comes back and looks like an entry. So a hidden box follows each part of the page with a serial number: until the
browser returns that, the values that it may still hold are echoes. A box can lag behind that number, so such a value is
also an echo where it comes beside a new entry in another widget.
"""

from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import streamlit as st


class _Sent(NamedTuple):
    serial: int
    values: list[Any]  # that the browser may hold, the latest last


def _sent() -> dict[str, _Sent]:
    found: dict[str, _Sent] = st.session_state.setdefault("sent", {})
    return found


def is_on_its_way(key: str, part: str) -> bool:
    receipt = st.session_state.get(f"unseen-{part}", "")
    return key in _sent() and _sent()[key].serial > (int(receipt) if receipt.isdecimal() else 0)


def note_sent(key: str, part: str, *values: Any) -> None:
    earlier = _sent()[key].values if is_on_its_way(key, part) else []
    st.session_state["serial"] = serial = st.session_state.get("serial", 0) + 1
    _sent()[key] = _Sent(serial, [*(each for each in earlier if each not in values), *values])


def ask_receipt(part: str) -> None:
    """Call it after the part's last widget."""
    st.session_state[f"unseen-{part}"] = str(st.session_state.get("serial", 0))
    st.text_input("Serial number", key=f"unseen-{part}")


def _may_be_echo(key: str) -> bool:
    return key in _sent() and st.session_state[key] in _sent()[key].values


def _has_new_entry() -> bool:
    state = st.session_state
    return any(key in state and state[key] != value and not _may_be_echo(key) for key, value in state["shown"].items())


def showing(
    key: str, value: Any, record: Callable[[Any], object], choices: object = None, part: str = "page"
) -> dict[str, Any]:
    """The arguments for a widget that shows `value`, and hands what the visitor enters to `record`.

    `choices` are its bounds or options, if those can change: it then starts afresh.
    """

    def take_entry() -> None:
        entered = st.session_state[key]
        if not (_may_be_echo(key) and (is_on_its_way(key, part) or _has_new_entry())):
            _sent().pop(key, None)
            record(entered)

    st.session_state.setdefault("shown", {})[key] = value
    known_choices = st.session_state.setdefault("choices", {})
    held = [st.session_state[key]] if key in st.session_state else []
    # Setting an equal value could overwrite what was typed while this rerun was under way.
    if held != [value] or known_choices.get(key) != choices:
        note_sent(key, part, *held, value)
        known_choices[key] = choices
    if is_on_its_way(key, part):  # also again, since a rerun drops what was not yet delivered
        st.session_state[key] = value
    return {"key": key, "on_change": take_entry}


def kept_in(boxes: MutableMapping[str, Any], key: str, default: Any, choices: object = None) -> dict[str, Any]:
    """The same, for a widget whose value lives in `boxes`."""

    def record(value: Any) -> None:
        boxes[key] = value.strip() if isinstance(value, str) else value

    return showing(key, boxes.get(key, default), record, choices)
