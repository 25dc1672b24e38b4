"""The flag or override that sets a key, as argparse or click knows it, or as the command spells it."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from simloader.capture.inspection.setting_sources.invocation import Invocation
from simloader.capture.inspection.setting_sources.leads import Lead
from simloader.capture.inspection.setting_sources.values import UNKNOWN, attributes_of, literal

# A parser, the words that it was given (None for the program's own), and the file and line that gave them
Parse = tuple[Any, "list[str] | None", str, int]
_TAKES_VALUE: Any = object()
_TAKES_THE_REST = ("A...", "...")  # argparse.PARSER and argparse.REMAINDER
_OWN_WORDS = re.compile(r"""parse\w*\(\s*(?:args\s*=\s*)?[\[("']""")


class Flag(NamedTuple):
    spellings: dict[str, Any]  # each with the value that it stands for, if it is a switch
    default: Any
    before: int | None = None  # the index of the argument before which it must stand
    others: Sequence[str] | None = None  # the parser's other flags, if it lets them be shortened


def _spelling_of(word: str, flag: Flag) -> tuple[str, str]:
    """The flag that a word is, and the part of the word before its value. That is empty if the value follows."""
    head, equals, _ = word.partition("=")
    longer = [each for each in flag.others or () if each.startswith(head)] if re.match(r"--\w", head) else []
    if head in flag.spellings or (longer and all(each in flag.spellings for each in longer)):
        return head if head in flag.spellings else longer[0], head + equals if equals else ""
    return (word[:2], word[:2]) if word[:2] in flag.spellings and word[2:].isdecimal() else ("", "")


def _leads_of(flag: Flag, invocation: Invocation) -> list[Lead]:
    words = invocation.arguments
    own = words[: words.index("--")] if "--" in words else words
    index = len(own) if flag.before is None else flag.before
    valued = next((each for each, gives in flag.spellings.items() if gives is _TAKES_VALUE), "")

    def opposite_of(value: Any) -> str:
        return next((each for each, gives in flag.spellings.items() if gives is (not value)), "")

    for at in reversed(range(len(own))):
        name, prefix = _spelling_of(own[at], flag)
        if not name:
            continue
        if (value := flag.spellings[name]) is not _TAKES_VALUE:
            other = opposite_of(value) or (valued and f"{valued} {{}}")
            return (
                invocation.replacing(at, "", name=name, value=value, template=other)
                if other or flag.default != value
                else []
            )
        if prefix:
            return invocation.replacing(at, prefix, name=name, value=literal(own[at][len(prefix) :]))
        if at + 1 == len(own) or own[at + 1].startswith("--"):
            return invocation.replacing(at, "", name=name, value=True, template=f"{name} {{}}")
        return invocation.replacing(at + 1, "", name=name, value=literal(own[at + 1]))
    name = valued or opposite_of(flag.default)
    value = literal(flag.default) if type(flag.default) is str else flag.default
    return invocation.adding(f"{name} {{}}" if valued else name, index, name=name, value=value) if name else []


def _spellings(action: Any) -> dict[str, Any]:
    if action.type is bool:  # Any word is true to it, so it can only be turned on.
        return dict.fromkeys(() if action.default else action.option_strings, _TAKES_VALUE)
    if action.nargs != 0:
        return dict.fromkeys(action.option_strings if action.choices is None else (), _TAKES_VALUE)
    is_pair = type(action).__name__ == "BooleanOptionalAction"
    return {each: not each.startswith("--no-") if is_pair else action.const for each in action.option_strings}


def _reads_command(parse: Parse, arguments: list[str]) -> bool:
    _, words, file, line = parse
    return words is None or (set(words) <= set(arguments) and not _OWN_WORDS.search(linecache.getline(file, line)))


def argparse_flags(key: str, parses: Sequence[Parse], invocation: Invocation) -> Iterator[tuple[list[Lead], bool]]:
    """For each parser that has the key: its leads, and whether `set_defaults` has put a value there."""
    arguments = invocation.arguments
    for parse in parses:
        parser, words = attributes_of(parse[0]), parse[1]
        actions = [each for each in parser["_actions"] if each.dest.rpartition(".")[2] == key]
        for dest in dict.fromkeys(each.dest for each in actions):
            own = [each for each in actions if each.dest == dest]
            spellings = {name: gives for each in own for name, gives in _spellings(each).items()}
            is_first = any(each.nargs in _TAKES_THE_REST for each in parser["_actions"])
            first = len(arguments) - len(words) if words and arguments[-len(words) :] == words else 0
            others = list(parser["_option_string_actions"]) if parser["allow_abbrev"] else None
            flag = Flag(spellings, own[0].default, first if is_first else None, others)
            yield _leads_of(flag, invocation) if _reads_command(parse, arguments) else [], dest in parser["_defaults"]


def click_flags(key: str, context: Any, invocation: Invocation) -> list[Lead]:
    own = attributes_of(context)
    command = attributes_of(own.get("command"))
    for option in map(attributes_of, command.get("params", ())):
        if option.get("name") == key and "is_flag" in option:
            gives = option.get("flag_value") is not False if option["is_flag"] else _TAKES_VALUE
            spellings = {**dict.fromkeys(option["opts"], gives), **dict.fromkeys(option["secondary_opts"], False)}
            value = own["params"].get(key, UNKNOWN)
            is_given = any(word in spellings for word in invocation.arguments)
            flag = Flag(spellings, not value if is_given else value, 0 if "commands" in command else None)
            return _leads_of(flag, invocation)
    return []


def words_naming(key: str, invocation: Invocation) -> list[Lead]:
    """`a.key=1`, `--key=1`, `--key 1` or `A.KEY 1`, whatever reads them. Of equal names the last counts."""
    found, words = {}, invocation.arguments
    for at, word in enumerate(words):
        name, equals, text = word.partition("=")
        if name.lstrip("+-").rpartition(".")[2].replace("-", "_").lower() != key.lower():
            continue
        if equals:
            found[name] = invocation.replacing(at, name + equals, name=name.lstrip("+"), value=literal(text))
        elif at + 1 < len(words) and type(value := literal(words[at + 1])) is not str:
            found[name] = invocation.replacing(at + 1, "", name=name, value=value)
    return [lead for leads in found.values() for lead in leads]
