"""The fields that the user names as the wait and the time, and those that a file has to choose from."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from simloader.errors import InputError, quote
from simloader.logs import timing_names
from simloader.logs.line_shapes import shape_of

_MOST_LISTED = 30
_LONGEST_NAME = 200
_SURVEYED_BYTES = 2**18  # from each end of a file's beginning: a configuration may fill the first
_FIGURE = re.compile(
    r"""(?<![\w./-])([A-Za-z_][\w./-]{0,60}+(?: [A-Za-z_]{1,20}+(?= ?[:=]))?(?: ?\(\w{1,8}\))?)"""
    r"""['"]?(?: ?[:=] *+| ++)['"\[]?-?\.?\d"""
)
_NUMBER = re.compile(r"\s*-?\.?\d[\d.,e+-]*\s*")


class UnknownFieldError(InputError):
    """The file does not show which of its fields is the wait or the time, so the user has to say."""


class Field(NamedTuple):
    name: str
    unit: str  # empty where neither the name nor the user gives one


def _field(flag: str, value: object) -> Field | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip(" :=") or len(value) > _LONGEST_NAME:
        raise InputError(f"{flag}: {quote(value)} is no field's name. Write it as the log does, such as data_time.")
    if given := re.fullmatch(rf"(.+):({timing_names.UNIT})", value.strip()):
        return Field(given[1].strip(), given[2])
    name = value.strip(" :=")
    unit = re.search(rf"{timing_names.NAME_UNIT}$", name.lower())
    return Field(name, unit["name_unit"] if unit else "")


@dataclass(frozen=True)
class Fields:
    wait: Field | None = None
    time: Field | None = None

    @classmethod
    def named(cls, wait: object = None, time: object = None) -> "Fields":
        fields = cls(_field("--wait-field", wait), _field("--time-field", time))
        if fields.wait and fields.time and fields.wait.name.lower() == fields.time.name.lower():
            raise InputError(f"--wait-field and --time-field both name {quote(fields.wait.name)}. Name two fields.")
        return fields

    @cached_property
    def roles(self) -> dict[str, Field]:
        """A time with a name such as `step_time` leaves the wait out."""
        roles = {"wait": self.wait} if self.wait else {}
        if self.time:
            is_step = re.fullmatch(rf"(?:.*/)?{timing_names.STEP}{timing_names.NAME_UNIT}?", self.time.name.lower())
            roles["step" if is_step else "time"] = self.time
        return roles

    @cached_property
    def _stand_ins(self) -> list[tuple[str, str]]:
        """The longer name comes first, since it may hold the other."""
        pairs = [(name, f"named_{role}{unit and '_'}{unit}") for role, (name, unit) in self.roles.items()]
        return sorted(pairs, key=lambda pair: -len(pair[0]))

    def renamed(self, text: bytes) -> bytes:
        """With a stand-in for each name. A line's shape has no digits, and so could not tell `t1` from `t2`."""
        for name, stand_in in self._stand_ins:
            words = rb" +".join(map(re.escape, name.encode(errors="replace").split()))
            text = re.sub(rb"(?i)(?<![\w./-])" + words + rb"(?![\w/])", stand_in.encode(), text)
        return text

    def restored(self, shape: str) -> str:
        for name, stand_in in self._stand_ins:
            shape = shape.replace(stand_in, shape_of(name.encode(errors="replace")).decode())
        return shape


NO_FIELDS = Fields()


def fields_in(head: bytes) -> list[str]:
    """A table's column titles, or else the names that stand before numbers, the most frequent first."""
    if len(head) > 2 * _SURVEYED_BYTES:
        head = head[:_SURVEYED_BYTES] + b"\n" + head[-_SURVEYED_BYTES:]
    text = head.decode(errors="replace")
    lines = [line[:10_000] for line in text.split("\n", 200)[:200] if line.strip()]
    for delimiter in sorted("\t;,| ", key=lambda mark: mark not in "".join(lines[-2:])):
        rows = [[cell for cell in next(csv.reader([line], delimiter=delimiter)) if cell.strip()] for line in lines]
        for titles, cells in zip(rows, rows[1:], strict=False):  # noqa: RUF007
            is_header = len(titles) == len(cells) and not any(map(_NUMBER.fullmatch, titles))
            if is_header and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells):
                return [title.strip() for title in titles]
    return [name for name, _ in Counter(_FIGURE.findall(text)).most_common()]


def with_choices(error: InputError, names: Iterable[str]) -> InputError:
    """The refusal, with the fields that were seen and the way to name one."""
    if not (names := list(dict.fromkeys(names))):
        return InputError(str(error))
    # Where not all can be listed, those that sound like a timing are.
    if len(names) > _MOST_LISTED:
        names.sort(key=lambda name: not re.search(r"(?i)time|wait|load|cost|sec|dur|_m?s\b", name))
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    listed = ", ".join(repr(name[:_LONGEST_NAME]) for name in names[:_MOST_LISTED])
    return InputError(
        f"{error} Fields that were seen: {listed}{more}. Name the wait for a batch with --wait-field NAME, "
        "and a whole iteration's time with --time-field NAME (NAME:ms for milliseconds).",
        mended_by=("wait_field", "time_field"),
    )
