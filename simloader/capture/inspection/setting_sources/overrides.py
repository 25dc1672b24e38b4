"""What Hydra, mmengine and ultralytics call a setting on the command line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from simloader.capture.inspection.setting_sources.assignments import Keys
from simloader.capture.inspection.setting_sources.config_files import entries_in
from simloader.capture.inspection.setting_sources.flags import Parse, words_naming
from simloader.capture.inspection.setting_sources.invocation import Invocation
from simloader.capture.inspection.setting_sources.leads import SETTINGS, Lead
from simloader.capture.inspection.setting_sources.scopes import Scope
from simloader.capture.inspection.setting_sources.values import ABSENT, UNKNOWN, attributes_of, part_of

_MMENGINE_LOOP = re.compile(r"build_(train|val|test)_loop")
_DEEPEST = 8


def running(scopes: Sequence[Scope], library: str, function: str) -> Scope | None:
    return next(
        (each for each in scopes if each.library == library and each.code and each.code.co_name == function), None
    )


def _override(name: str, value: Any, invocation: Invocation, index: int | None = None, **fields: Any) -> list[Lead]:
    given = [lead for lead in words_naming(name.rpartition(".")[2], invocation) if lead.name == name]
    leads = given or invocation.adding(f"{name}={{}}", index, name=name, **fields)
    return [lead._replace(value=value) for lead in leads]


def _tables(node: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    content = attributes_of(node).get("_content")
    if type(content) is dict and len(path) < _DEEPEST and path != ("hydra",):
        yield path, node
        for key, part in content.items():
            yield from _tables(part, (*path, key))


def _path_of(node: Any) -> Keys | None:
    """Of a table that is still part of the configuration."""
    path: Keys = ()
    while type(key := part_of(attributes_of(node).get("_metadata"), "key")) is str and len(path) < _DEEPEST:
        path, node = (key, *path), attributes_of(node)["_parent"]
    return path or None


def hydra_overrides(keys: Keys, holder: Any, scopes: Sequence[Scope], invocation: Invocation) -> list[Lead]:
    if not (job := running(scopes, "hydra", "run_job")):
        return []
    tables, key, own = dict(_tables(job.names.get("config"))), keys[-1], _path_of(holder)
    if (building := running(scopes, "hydra", "_call_target")) and key in SETTINGS and not own:
        own = tuple(str(building.names.get("full_key")).split("."))
    classes = {type(each.names.get("self")).__name__ for each in scopes if each.is_users}

    def likeness(path: Keys) -> tuple[bool, bool, int]:
        target = part_of(tables[path], "_target_")
        return path == own, type(target) is str and target.rpartition(".")[2] in classes, len({*path} & {*keys[:-1]})

    paths = [path for path, table in tables.items() if path == own or part_of(table, key) is not ABSENT]
    # Hydra refuses overrides on both sides of one of its flags.
    index = max((at + 1 for at, word in enumerate(invocation.arguments) if re.match(r"[^-].*=", word)), default=None)
    leads = []
    for path in (path for path in paths if likeness(path) == max(map(likeness, paths))):
        value, name = part_of(tables[path], key), ".".join(map(str, (*path, key)))
        leads += _override(f"+{name}" if value is ABSENT else name, value, invocation, index)
    return leads


def mmengine_loader(scopes: Sequence[Scope]) -> tuple[Any, str]:
    """The Runner that is building a loader, and its name for that."""
    for scope in (each for each in scopes if each.library == "mmengine" and each.code):
        if scope.code and (found := _MMENGINE_LOOP.fullmatch(scope.code.co_name)):
            return scope.names.get("self"), f"{found[1]}_dataloader"
    return None, ""


def mmengine_overrides(
    key: str, scopes: Sequence[Scope], parses: Sequence[Parse], invocation: Invocation
) -> list[Lead]:
    runner, loader = mmengine_loader(scopes)
    value, file = part_of(runner, "cfg", "_cfg_dict", loader, key), part_of(runner, "cfg", "_filename")
    if key not in SETTINGS or value is UNKNOWN:
        return []
    actions = [each for parse in parses for each in attributes_of(parse[0])["_actions"]]
    if flag := next((each.option_strings[0] for each in actions if type(each).__name__ == "DictAction"), None):
        given = [at + 1 for at, word in enumerate(invocation.arguments) if word == flag]
        place: Any = {"index": given[-1]} if given else {"opener": f" {flag}"}
        return _override(f"{loader}.{key}", value, invocation, **place)
    leads = (
        entries_in([str(Path(file).absolute())], (loader, "num_workers" if value is ABSENT else key))
        if type(file) is str
        else []
    )
    if value is not ABSENT:
        return leads
    beside = [lead for lead in leads if lead.text[: lead.start].endswith("num_workers=")]
    return [lead._replace(start=lead.end, template=f", {key}={{}}", value=ABSENT) for lead in beside]


def ultralytics_overrides(key: str, holder: Any, scopes: Sequence[Scope], invocation: Invocation) -> list[Lead]:
    is_known = key == "workers" and running(scopes, "ultralytics", "entrypoint")
    return _override(key, part_of(holder, key), invocation) if is_known else []
