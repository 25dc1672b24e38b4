"""A place from which one of a loader's settings comes."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, ValidationError

from simloader.errors import InputError
from simloader.scenario.fields import Table, whole

_Place = Annotated[int, whole(0, 10**9)]
_Formula = Annotated[str, Field(max_length=300)]


class SettingSource(Table):
    """To change the setting, `text[start:end]` is replaced by `template`, with the value in place of `{}`."""

    setting: str = ""
    kind: str = ""  # as in capture/inspection/setting_sources/leads.py
    name: str = ""  # of the flag, override or variable
    file: str = ""
    line: _Place = 0
    text: str = ""  # that line, or else the command. Empty for a line that may not be kept.
    start: _Place = 0
    end: _Place = 0
    template: str = "{}"
    opener: str = ""  # written once, before all that is added at this place
    separator: str = ""  # between two things that are added there
    # In Python's spelling: what the loader got, and what stands at the source
    present: _Formula = "unknown"
    given: _Formula = "unknown"
    # The setting, from the source's value `x` and the number of workers `w`, and the code that this stands for
    formula: _Formula = "x"
    computed_at: str = ""
    remark: str = ""
    workers_name: str = ""  # of the parameter that gives a shared line its workers, which may be none
    is_certain: bool = True


def read_sources(stored: Iterable[dict[str, Any]]) -> tuple[SettingSource, ...]:
    """Of a recording's row. If one is damaged, the others would give a wrong answer."""
    with suppress(ValidationError, InputError):
        return tuple(map(SettingSource.model_validate, stored))
    return ()
