"""How to give a program other loader settings: its command, or the lines to edit. Nothing is read or written."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from simloader.advice.tuning.source_choice import Choice, argument_of, choose_sources
from simloader.capture.inspection.setting_sources.leads import LAUNCH
from simloader.masking import mask, mask_command
from simloader.scenario.setting_source import SettingSource, read_sources
from simloader.trace.rows import LoaderRow

_JSON_SPELLED = (".json", ".yaml", ".yml", ".toml")


class LoaderChange(NamedTuple):
    sources: Sequence[SettingSource]
    built_at: str
    settings: Mapping[str, Any]  # that change, as a scenario names them


class NewLine(NamedTuple):
    file: str
    line: int
    text: str  # the whole line. Empty where that was not kept.
    settings: str  # what it must come to say, as in "num_workers=4"


class Unreached(NamedTuple):
    """Settings of one loader for which no place is known."""

    settings: dict[str, Any]
    built_at: str
    was_searched: bool  # False for a scenario that is typed, or of an earlier release


@dataclass(frozen=True)
class SettingsChange:
    """All of its parts together give the settings."""

    new_command: list[str] | None  # None if no word of it changes
    lines: list[NewLine]
    unreached: list[Unreached]
    remarks: list[str]
    edits: list[dict[str, Any]]
    present_command: list[str] | None

    @property
    def command(self) -> list[str] | None:
        """The one that gives all the settings, where there is one."""
        return None if self.lines or self.unreached else self.new_command


def _spelled(choice: Choice, source: SettingSource) -> str:
    if source.file.endswith(_JSON_SPELLED):
        return json.dumps(choice.written)
    return repr(choice.written) if source.file.endswith(".py") else str(choice.written)


def _rewritten(choices: Iterable[Choice]) -> str:
    """The text that they share, with all their values in it."""
    pairs = sorted(
        ((each.source, each) for each in choices if each.source), key=lambda pair: (pair[0].start, pair[0].end)
    )
    text, parts, done, opened = pairs[0][0].text, [], 0, set()
    for source, choice in pairs:
        opener = source.separator if (source.start, source.opener) in opened else source.opener
        parts += [text[done : source.start], opener, source.template.replace("{}", _spelled(choice, source))]
        done = max(done, source.end)
        opened.add((source.start, source.opener))
    return "".join(parts) + text[done:] if text else ""


def _words(text: str) -> list[str] | None:
    with suppress(ValueError):
        return mask_command(shlex.split(text)) or None
    return None


def _one_for_each_place(choices: Iterable[Choice]) -> Iterator[Choice]:
    """Loaders that share a flag or a line get the most that any of them needs."""
    by_place: dict[tuple[Any, ...], list[Choice]] = {}
    for choice in choices:
        if source := choice.source:
            by_place.setdefault((source.file, source.line, source.start, source.template), []).append(choice)
    for shared in by_place.values():
        yield max(shared, key=lambda each: each.value if isinstance(each.value, int) else 0)


def _edit(choice: Choice, loader: LoaderChange) -> dict[str, Any]:
    file, _, line = loader.built_at.rpartition(":")
    place = (file, int(line) if line.isdecimal() else 0) if not loader.sources else ("", 0)
    source = choice.source or SettingSource(file=place[0], line=place[1])
    return {
        "setting": choice.setting,
        "value": choice.value,
        "flag": mask(source.name) or None,
        "file": source.file or None,
        "line": source.line or None,
    }


def plan_change(loaders: Sequence[LoaderChange]) -> SettingsChange:
    chosen = [(loader, list(choose_sources(loader.sources, loader.settings))) for loader in loaders]
    by_line: dict[tuple[str, int], list[Choice]] = {}
    for choice in _one_for_each_place(choice for _, choices in chosen for choice in choices if choice.is_needed):
        assert choice.source is not None
        by_line.setdefault((choice.source.file, choice.source.line), []).append(choice)
    in_command = by_line.pop(("", 0), [])
    lines = [
        NewLine(file, line, mask(_rewritten(choices)), ", ".join(map(_named_value, choices)))
        for (file, line), choices in by_line.items()
    ]
    unreached = [
        Unreached(settings, loader.built_at, bool(loader.sources))
        for loader, choices in chosen
        if (settings := {each.setting: each.value for each in choices if each.is_needed and not each.source})
    ]
    launches = (source.text for loader in loaders for source in loader.sources if source.kind == LAUNCH)
    return SettingsChange(
        new_command=_words(_rewritten(in_command)) if in_command else None,
        lines=lines,
        unreached=unreached,
        remarks=list(dict.fromkeys(mask(each.remark) for _, choices in chosen for each in choices if each.remark)),
        edits=[
            _edit(each, loader)
            for loader, choices in chosen
            for each in choices
            if each.is_needed or each.setting in loader.settings
        ],
        present_command=_words(next(launches, "")),
    )


def _named_value(choice: Choice) -> str:
    name = choice.source.name if choice.source else ""
    return (
        f"{name} {choice.written}"
        if name.startswith("-")
        else f"{name or argument_of(choice.setting)}={choice.written!r}"
    )


def change_in_program(*changes: tuple[LoaderRow, Mapping[str, Any]]) -> SettingsChange:
    """For recorded loaders, each with the settings that are to change. A row knows the command that was recorded."""
    return plan_change([LoaderChange(read_sources(row.sources), row.built_at, settings) for row, settings in changes])
