"""The package's messages name flags and keys. In the app they name the box that sets the same thing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from simloader.errors import InputError
from simloader.workspace.controls import CONTROLS

# The pages' own boxes, by the flag or keyword that each stands for
PAGE_LABELS = {
    "data": "Folder",
    "reader": "Read as",
    "budget": "Time limit",
    "repeats": "Real runs",
    "wait_field": "Wait field",
    "time_field": "Time field",
    "max_workers": "Most workers for each GPU",
    "allow_reorder": "Batches may come in any order",
    "loader": "Loader",
}
_LABELS = {name: control.label for name, control in CONTROLS.items()} | PAGE_LABELS
# A command to copy stays as it is, and so does a value that the user typed.
_KEPT = r"""\bsimloader [a-z]+(?: [^\s`]+)*?(?=[.,;)]?(?:$|`|\n)|[.,;)] )|(?<!\w)'[^'\n]*'(?!\w)"""
_FLAG = re.compile(rf"{_KEPT}|(?<![\w/-])(?:(?:tune|simulate) )?--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/=-])")
_KEY = re.compile(rf"{_KEPT}|(?<![\w/.-])(?P<name>[a-z]+(?:_[a-z]+)+(?![\w/=-]|\.\w)|[a-z]+(?= = ))")
_SUBJECT = re.compile(r"(?m)^[a-z_.]+(?=: )")
_START_METHOD = re.compile(r"(?<=^startup\.)\w+\.")


def _box(found: re.Match[str]) -> str:
    label = _LABELS.get((found["name"] or "").replace("-", "_"))
    return f"“{label}”" if label else found[0]


def with_flags_named(text: str) -> str:
    """For any sentence. A flag that has no box stays."""
    return _FLAG.sub(_box, text)


def with_keys_named(message: str) -> str:
    """For an error that boxes caused. One about a file's content must keep the file's keys."""
    named = _SUBJECT.sub(lambda found: _LABELS.get(_START_METHOD.sub("", found[0]), found[0]), message)
    return with_flags_named(_KEY.sub(_box, named))


@contextmanager
def naming_boxes() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(with_keys_named(str(error))) from None
