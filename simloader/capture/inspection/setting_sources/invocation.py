"""Where the program's arguments and variables are written: in the user's command, or in a script that it runs."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from simloader.capture.inspection.setting_sources.leads import COMMAND, SETTINGS, VARIABLE, Lead, in_line, is_named_for
from simloader.capture.inspection.setting_sources.shell_scripts import GAP, WORD, Script, Span, scripts_behind
from simloader.capture.inspection.setting_sources.values import part_of
from simloader.masking import MASK

_RANK_FLAG = re.compile(r"--local[_-]rank=\d+")  # A launcher adds it.
_REFERENCE = re.compile(r"""["]?\$(?:(\w+)|[{(](\w+)(?::?[-=][^}]*)?[})])["]?""")


class Invocation:
    def __init__(self, command: Sequence[str], folder: str) -> None:
        """The command has its secrets masked, and is empty where it is not known."""
        self.command, self.folder, self.text = command, folder, shlex.join(command)
        self.arguments = [word for word in sys.argv[1:] if not _RANK_FLAG.fullmatch(word)]
        pairs = zip(command[::-1], self.arguments[::-1])
        differing = (count for count, (own, word) in enumerate(pairs) if own != word and MASK not in own)
        self._shared = next(differing, min(len(command), len(self.arguments)))  # words that end both
        self._offset = len(command) - len(self.arguments)

    @cached_property
    def _names(self) -> set[str]:
        module = part_of(sys.modules.get("__main__"), "__spec__", "name")
        modules = {module.removesuffix(".__main__")} if type(module) is str else set()
        return {Path(sys.argv[0]).name, *modules}

    @cached_property
    def _is_direct(self) -> bool:
        """A launcher such as torchrun may stand before it, and hands on all that follows its name."""
        is_whole = self._shared == len(self.arguments) and self._offset > 0
        return is_whole and Path(self.command[self._offset - 1]).name in self._names

    @cached_property
    def _scripts(self) -> list[Script]:
        return [] if self._is_direct else scripts_behind(self.command, self.folder)

    @cached_property
    def _launches(self) -> list[tuple[Script, Span]]:
        """Of several, those whose plain words the program has got."""
        found = [(script, span) for script in self._scripts for span in script.launches(self._names)]

        def is_this_one(script: Script, span: Span) -> bool:
            words = re.findall(WORD, script.text[slice(*span)])
            return all(word in self.arguments for word in words if re.fullmatch(r"[\w./=+-]+", word))

        return [each for each in found if len(found) == 1 or is_this_one(*each)]

    def _start_of(self, word: int) -> int:
        return len(shlex.join(self.command[:word])) + bool(word)

    def _in_word(self, word: int, span: Span, **fields: Any) -> Lead:
        own = self.command[word]
        start = self._start_of(word) + (shlex.quote(own) != own)
        begin, end = (start + len(own[:place].replace("'", "'\"'\"'")) for place in span)
        return Lead(COMMAND, text=self.text, start=begin, end=end)._replace(**fields)

    def _in_script(self, script: Script, span: Span, **fields: Any) -> Lead:
        if not script.file:
            return self._in_word(script.word, span, **fields)
        first = script.text.rfind("\n", 0, span[0]) + 1
        text, line = script.text[first:].partition("\n")[0], script.text.count("\n", 0, first) + 1
        return in_line(script.file, line, text, (span[0] - first, span[1] - first), **fields)

    def replacing(self, index: int, prefix: str, **fields: Any) -> list[Lead]:
        """What follows `prefix` in this argument. With a template of its own, the argument is a switch."""
        word, is_switch = self.arguments[index], "template" in fields
        first = index if prefix or is_switch else index - 1
        if self._is_direct or first >= len(self.arguments) - self._shared:
            return [self._in_word(index + self._offset, (len(prefix), len(word)), **fields)]
        before = re.escape(prefix) if first == index else re.escape(self.arguments[max(first, 0)]) + GAP
        changed = rf"{re.escape(word)}(?![\w=-])" if is_switch else WORD
        pattern = rf"(?<![\w.+-]){before}({changed})"
        found = [(script, each) for script, span in self._launches for each in script.find(pattern, span)[-1:]]
        found = found or [(script, each) for script in self._scripts for each in script.find(pattern)]
        value = word[len(prefix) :]
        leads = [lead for script, each in found for lead in self._written(script, each.span(1), value, fields)]
        return [lead._replace(is_certain=len(leads) == 1) for lead in leads]

    def _written(self, script: Script, span: Span, value: str, fields: dict[str, Any], seen: str = "") -> list[Lead]:
        """Where a shell's word gets this value from."""
        word = script.text[slice(*span)]
        reference = _REFERENCE.fullmatch(word)
        name = (reference[1] or reference[2]) if reference else ""
        if name.isdecimal() and script.file and self.command[script.word + int(name) :][:1] == [value]:
            return [self._in_word(script.word + int(name), (0, len(value)), **fields)]
        if name and name == seen:
            return self._inherited(name, fields)
        if not seen and any(is_named_for(setting, name) for setting in SETTINGS):
            return self._variable(name, value, fields)
        is_other = "$" not in word and word.strip("\"'") != value
        return [] if is_other else [self._in_script(script, span, **fields)]

    def _variable(self, name: str, value: str, fields: dict[str, Any]) -> list[Lead]:
        pattern = rf"(?<![\w${{-]){re.escape(name)}(?: *[:?]?= *(?=\d)|=)({WORD})"
        found = [(script, each.span(1)) for script in self._scripts for each in script.find(pattern)]
        leads = [lead for script, span in found for lead in self._written(script, span, value, fields, name)]
        return leads if found else self._inherited(name, fields)

    def _inherited(self, name: str, fields: dict[str, Any]) -> list[Lead]:
        fields = {**fields, "name": name}
        for at, word in enumerate(self.command):
            if word.startswith(f"{name}="):
                return [self._in_word(at, (len(name) + 1, len(word)), **fields)]
        return [Lead(COMMAND, text=self.text, template=f"{name}={{}} ", opener="env ")._replace(**fields)]

    def variable(self, name: str, value: Any) -> list[Lead]:
        if not self.command or not name.isidentifier():
            return []
        leads = self._variable(name, value, {"name": name, "value": value})
        return [lead._replace(kind=lead.kind if lead.file else VARIABLE, is_certain=len(leads) == 1) for lead in leads]

    def adding(self, words: str, index: int | None = None, **fields: Any) -> list[Lead]:
        """Before the argument with this index, or else last."""
        fields["template"], index = f" {words}", len(self.arguments) if index is None else index
        is_handed_on = index == len(self.arguments) and len(self._launches) == 1
        for script, span in self._launches if is_handed_on else ():
            is_handed_on = bool(script.file) and script is self._scripts[0] and script.text[: span[1]].endswith('"$@"')
        if self._is_direct or is_handed_on:
            end = self._start_of(index + self._offset) - 1
            return [Lead(COMMAND, text=self.text, start=end, end=end)._replace(**fields)]
        leads = []
        for script, span in self._launches:
            ends = [span[0]] if index == 0 else [span[1]] if index == len(self.arguments) else []
            ends = ends or [each.end() for each in script.find(re.escape(self.arguments[index - 1]) + r"(?!\S)", span)]
            leads += [self._in_script(script, (end, end), **fields) for end in ends[-1:]]
        return [lead._replace(is_certain=len(leads) == 1) for lead in leads]
