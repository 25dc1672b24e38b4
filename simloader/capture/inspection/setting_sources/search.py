"""Finds the sources of a loader's settings, and keeps those that account for the values that it got."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from simloader.capture.inspection.setting_sources.flags import Parse
from simloader.capture.inspection.setting_sources.following import Follower, with_default
from simloader.capture.inspection.setting_sources.formulas import source_text
from simloader.capture.inspection.setting_sources.invocation import Invocation
from simloader.capture.inspection.setting_sources.leads import (
    EXPRESSION,
    FIXED,
    LAUNCH,
    OVERRIDDEN,
    SETTINGS,
    Lead,
    is_about,
)
from simloader.capture.inspection.setting_sources.program_settings import ProgramSettings
from simloader.capture.inspection.setting_sources.scopes import scopes_of
from simloader.capture.inspection.setting_sources.values import ABSENT, PLAIN, UNKNOWN, apply_formula
from simloader.masking import mask

Sources = tuple[dict[str, Any], ...]  # each has the fields of a scenario's SettingSource
_MOST_SEARCHES = 32
_LONGEST_FORMULA = 300
_MOST_LEADS = 4  # for one setting


def _fits(lead: Lead, present: Any, workers: int) -> bool:
    if lead.value is ABSENT:
        return False
    result = apply_formula(lead.formula, lead.value, workers)
    return result is UNKNOWN or type(present) not in PLAIN or (type(result) in PLAIN and result == present)


def _chosen(setting: str, leads: list[Lead], present: Any, workers: int, program: ProgramSettings) -> list[Lead]:
    leads = [lead for lead in leads if is_about(setting, lead)]
    fallback = [lead for lead in leads if lead.kind == EXPRESSION and lead.is_certain][:1]
    fitting = [lead for lead in leads if lead.kind != EXPRESSION and _fits(lead, present, workers)]
    fitting = [lead for lead in fitting if lead.kind != FIXED or lead.is_certain] or fitting
    passed_over = [lead for lead in leads if lead.name and lead.value is not ABSENT]
    for lead in fitting[:1] if setting == "num_workers" and not passed_over else ():
        passed_over = program.in_command((lead.key,), UNKNOWN)[0] if lead.key else []
    overridden = [Lead(OVERRIDDEN, lead.name) for lead in passed_over if lead.name][:1]
    return [*fitting[:_MOST_LEADS], *fallback, *([] if any(lead.name for lead in fitting) else overridden)]


def _stored(setting: str, lead: Lead, present: Any) -> dict[str, Any]:
    """Of the values only numbers and the like are kept."""
    defaults, formula = Lead._field_defaults, lead.formula if len(lead.formula) < _LONGEST_FORMULA else "unknown"
    lead = lead._replace(formula=formula, computed_at=mask(lead.computed_at), remark=mask(lead.remark))
    fields = {name: value for name, value in lead._asdict().items() if name not in ("value", "key")}
    fields = {name: value for name, value in fields.items() if value != defaults.get(name)}
    return {"setting": setting, "present": source_text(present), "given": source_text(lead.value), **fields}


class SourceSearch:
    """For one process. A loader that is built anew for each epoch is searched for once."""

    def __init__(self, command: Sequence[str] = (), folder: str = "", parses: Sequence[Parse] = ()) -> None:
        self._command, self._folder, self._parses = list(command), folder, parses
        self._found: dict[Any, Sources] = {}

    def sources(self, frames: list[FrameType], signature: inspect.Signature, given: Mapping[str, Any]) -> Sources:
        """The first frame has called DataLoader's `__init__`, which has this signature, with these arguments."""
        values = {
            name: given.get(name, each.default) for name, each in signature.parameters.items() if name in SETTINGS
        }
        key = (*((frame.f_code, frame.f_lasti) for frame in frames), *map(source_text, values.values()))
        if key not in self._found and len(self._found) < _MOST_SEARCHES:
            self._found[key] = ()  # A search that fails is not made again.
            self._found[key] = tuple(self._search(frames, signature, values))
        return self._found.get(key, ())

    def _search(
        self, frames: list[FrameType], signature: inspect.Signature, values: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        scopes, invocation = scopes_of(frames), Invocation(self._command, self._folder)
        program, workers = ProgramSettings(scopes, invocation, self._parses), values["num_workers"]
        call = scopes[0].running_call({"__init__", "DataLoader"})
        if call is None:
            return
        for setting, present in values.items():
            position, default = list(signature.parameters).index(setting), signature.parameters[setting].default
            leads = Follower(setting, workers, program).argument(setting, position, (), call, scopes[0])
            for lead in _chosen(setting, with_default(leads, default), present, workers, program):
                yield _stored(setting, lead, present)
        if invocation.text:
            yield {"kind": LAUNCH, "text": invocation.text}
