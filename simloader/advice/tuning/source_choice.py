"""Which of a setting's sources to change, and to what, so that the loader gets the advised value."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from simloader.capture.inspection.setting_sources import leads
from simloader.capture.inspection.setting_sources.values import UNKNOWN, apply_formula
from simloader.scenario.setting_source import SettingSource

_MOST_GIVEN = 1024  # before the program divides it among its ranks
_WITHOUT_WORKERS = {"persistent_workers": False, "prefetch_factor": None, "start_method": None}  # torch insists
_SPELLINGS = {True: ("1", "true", "True"), False: ("0", "false", "False")}
_WRITABLE = (leads.COMMAND, leads.VARIABLE, leads.FILE)


class Choice(NamedTuple):
    setting: str
    value: Any  # that the loader is to get
    source: SettingSource | None = None
    written: Any = None  # at the source
    remark: str = ""
    is_needed: bool = True  # False where the program comes to the value by itself


def argument_of(setting: str) -> str:
    return "multiprocessing_context" if setting == "start_method" else setting


def _value(text: str) -> Any:
    return apply_formula(text, UNKNOWN, 0)


def _is_same(setting: str, result: Any, value: Any) -> bool:
    is_default = setting == "prefetch_factor" and result is None and value == 2
    return is_default or bool((int(result) if str(result).isdecimal() else result) == value)


def _solved(setting: str, source: SettingSource, value: Any, workers: int) -> Any:
    """What to write there."""
    tried: list[Any] = [value] if value is not None or source.file.endswith((".py", ".json", ".yaml", ".yml")) else []
    if isinstance(value, bool):
        tried = list(_SPELLINGS[value] + _SPELLINGS[not value]) if source.kind == leads.VARIABLE else [value, not value]
    elif isinstance(value, int):
        # Where the program divides, a whole multiple is the plainest.
        tried += [value * factor for factor in range(2, 17)] + list(range(_MOST_GIVEN + 1))
    if "{}" not in source.template:
        tried = [not _value(source.given)]  # A switch can only be turned over.
    results = ((each, apply_formula(source.formula, each, workers)) for each in tried)
    return next((each for each, result in results if _is_same(setting, result, value)), UNKNOWN)


def _place(source: SettingSource) -> str:
    return source.name or f"{Path(source.file).name}:{source.line}"


def _why_not(setting: str, sources: Sequence[SettingSource], value: Any) -> str:
    """What keeps the program's own setting from giving the value, if it has one."""
    overridden = next((each.name for each in sources if each.kind == leads.OVERRIDDEN), "")
    for source in sources:
        if source.kind == leads.FIXED and source.remark:
            ignored = overridden and f", whatever `{overridden}` is set to"
            reason = source.remark if source.given == source.present else f"it is {source.computed_at}"
            return f"{setting} is {source.present}{ignored}: {reason}."
        if source.kind in _WRITABLE and source.computed_at:
            is_known = apply_formula(source.formula, _value(source.given), 0) is not UNKNOWN
            how = f"No value of {_place(source)} gives" if is_known else f"It is not known what {_place(source)} gives"
            return f"{how} {setting}={value}, because of {source.computed_at}."
    return f"The program overrides {overridden}: its loader gets {setting}={sources[0].present}." if overridden else ""


def _choose(setting: str, sources: Sequence[SettingSource], value: Any, workers: int) -> Choice:
    own = [each for each in sources if each.kind in _WRITABLE]
    literals = ((each, _solved(setting, each, value, workers)) for each in sources if each.kind == leads.EXPRESSION)
    fallback, literal = next((pair for pair in literals if pair[1] is not UNKNOWN), (None, value))
    places = list(dict.fromkeys(map(_place, own)))
    if len({(each.file, each.line, each.start, each.name) for each in own}) > 1 and not all(
        each.is_certain for each in own
    ):
        listed = " or ".join(places if len(places) > 1 else (f"{_place(each)} at line {each.line}" for each in own))
        return Choice(
            setting, value, fallback, literal, f"simloader cannot tell whether {setting} comes from {listed}."
        )
    for source in sorted(own, key=lambda each: bool(each.file)):
        # One source may have several formulas, where it is not known which branch the program took.
        written = {_solved(setting, each, value, workers) for each in own if _place(each) == _place(source)}
        if len(written) == 1 and (one := written.pop()) is not UNKNOWN:
            remark = "" if source.name else _why_not(setting, [each for each in sources if each not in own], value)
            if not isinstance(value, bool) and one != value:
                remark = f"That gives {setting}={value}, through {source.computed_at}."
            return Choice(setting, value, source, one, remark)
    return Choice(setting, value, fallback, literal, _why_not(setting, sources, value))


def _unaided(sources: Sequence[SettingSource], workers: int | None) -> Any:
    """The value that a setting has if nothing is done about it. Some follow the number of workers."""
    following = [each for each in sources if re.search(r"\bw\b", each.formula)]
    if following and workers is not None:
        return apply_formula(following[0].formula, _value(following[0].given), workers)
    return _value(sources[0].present) if sources else UNKNOWN


def _only_with_workers(choice: Choice) -> Choice:
    """The same line may build a loader without workers, for which torch refuses these settings."""
    source = choice.source
    if source is None or not source.workers_name or choice.setting not in _WITHOUT_WORKERS or not choice.value:
        return choice
    guarded = f"{source.workers_name} > 0" if choice.value is True else f"{{}} if {source.workers_name} else None"
    template = source.template.replace("{}", guarded)
    return choice._replace(source=source.but(template=template))


def differing_from_program(sources: Sequence[SettingSource], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A scenario may have been given other settings than the program has."""
    present = {each.setting: _value(each.present) for each in sources}
    known = {name: value for name, value in settings.items() if present.get(name, UNKNOWN) is not UNKNOWN}
    return {name: value for name, value in known.items() if not _is_same(name, present[name], value)}


def choose_sources(sources: Sequence[SettingSource], changes: Mapping[str, Any]) -> Iterator[Choice]:
    def of(setting: str) -> list[SettingSource]:
        return [each for each in sources if each.setting == argument_of(setting)]

    # What the program's own code will take for the number of workers
    present = _unaided(of("num_workers"), None)
    seen, has_moved = present if isinstance(present, int) else 0, False
    if (workers := changes.get("num_workers")) is not None:
        yield (choice := _choose("num_workers", of("num_workers"), workers, workers))
        if choice.source and choice.source.kind != leads.EXPRESSION:
            seen, has_moved = workers, True
    implied = _WITHOUT_WORKERS if workers == 0 else {}
    for setting in dict.fromkeys((*changes, *_WITHOUT_WORKERS)):
        own = of(setting)
        unaided = _unaided(own, seen if has_moved else None)
        if setting in implied:
            if unaided is not UNKNOWN and unaided:
                yield _choose(setting, own, implied[setting], seen)
        elif setting in changes and setting != "num_workers":
            is_there = _is_same(setting, unaided, value := changes[setting])
            choice = Choice(setting, value, is_needed=False) if is_there else _choose(setting, own, value, seen)
            yield _only_with_workers(choice) if seen else choice
        elif setting == "persistent_workers" and unaided is True and _value(own[0].present) is False:
            yield Choice(setting, True, remark="With workers, the program also makes them persistent.", is_needed=False)
