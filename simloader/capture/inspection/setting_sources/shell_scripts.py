"""The shell text that stands between the user's command and the program: scripts, a Makefile, or `bash -c`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simloader.capture.inspection.setting_sources.config_files import small_text

Span = tuple[int, int]
GAP = r"(?:[ \t]|\\\r?\n)+"
WORD = r"""(?:"[^"\n]*"|'[^'\n]*'|\$\(\([^\n]*?\)\)|\$\([^)\n]*\)|\$\{[^}\n]*\}|[^\s"';&|<>()\\`])+"""
_ARGUMENTS = re.compile(rf"(?:{GAP}(?!#|\d*[<>]){WORD})*")
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch")
_SHELLS = ("sh", "bash", "zsh", "dash")
_MOST_SCRIPTS = 8


class Script(NamedTuple):
    text: str
    file: str = ""
    word: int = 0  # of the command: the one that holds the text, or names the file. 0 for a script's script.

    def find(self, pattern: str, within: Span | None = None) -> list[re.Match[str]]:
        """Outside comments and messages."""
        found = re.compile(pattern).finditer(self.text, *(within or (0, len(self.text))))
        return [
            each
            for each in found
            if not re.search(
                r"(?:^|\s)#|^\s*@?(?:echo|printf)\b[^;&|]*$", self.text[: each.start()].rpartition("\n")[2]
            )
        ]

    def launches(self, names: set[str]) -> Iterator[Span]:
        """The arguments, on each line that starts a program of one of these names."""
        for found in self.find(rf"""(?<!\S)(["']?)(?:[^\s=]*/)?(?:{"|".join(map(re.escape, names))})\1(?![\w./:-])"""):
            arguments = _ARGUMENTS.match(self.text, found.end())
            if arguments and not re.search(r"\b(?:cp|mv|cat|ls|-[ef])\s+$", self.text[: found.start()]):
                yield arguments.span()


def scripts_behind(command: Sequence[str], folder: str) -> list[Script]:
    scripts = []
    for at, word in enumerate(command):
        is_after_shell = any(Path(each).name in _SHELLS for each in command[:at])
        if is_after_shell and re.fullmatch(r"-\w*c", command[at - 1]):
            scripts.append(Script(word, "", at))
            continue
        path = os.path.normpath(Path(folder, "Makefile" if word == "make" else word))
        is_named = word.endswith(_SHELL_SUFFIXES) or word == "make" or Path(command[at - 1]).name in _SHELLS
        text = small_text(path) if is_named or at == 0 else ""
        if text and (is_named or re.match(r"#!.*sh\b", text)):
            scripts.append(Script(text, path, at))
    for script in scripts:  # It grows meanwhile.
        for found in script.find(r"[\w./-]+\.(?:ba)?sh\b"):
            # "$HERE/common.sh" is most likely beside the script.
            for path in map(os.path.normpath, (Path(folder, found[0]), Path(script.file).parent / Path(found[0]).name)):
                is_new = len(scripts) < _MOST_SCRIPTS and all(path != each.file for each in scripts)
                if is_new and (text := small_text(path)):
                    scripts.append(Script(text, path))
    return scripts
