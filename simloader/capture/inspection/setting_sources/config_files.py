"""A key's value in the configuration files that the program was told of, or names in its source."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.capture.inspection.setting_sources.leads import Lead, in_line
from simloader.capture.inspection.setting_sources.values import literal

_FILE_NAME = re.compile(r"[\w./-]{1,300}\.(?:ya?ml|json|toml|ini|cfg|conf|gin|py)\b")
_LARGEST_BYTES = 2**17  # A larger file is data.
_MOST_FILES = 16
_MOST_NAMES = 64


def small_text(path: str) -> str:
    """Empty for anything but a small plain file: reading a pipe would take the program's input."""
    with suppress(OSError, ValueError):
        if (file := Path(path)).is_file() and file.stat().st_size < _LARGEST_BYTES:
            return file.read_text(encoding="utf-8")
    return ""


def files_named(texts: Iterable[str], folders: Sequence[str | Path]) -> list[str]:
    words = (word for text in texts for word in re.findall(r"[\w./-]+", text) if "." in word)
    names = list(dict.fromkeys(word for word in words if _FILE_NAME.fullmatch(word)))[:_MOST_NAMES]
    paths = ([os.path.normpath(Path(folder, name).absolute()) for folder in folders] for name in names)
    return [path for each in paths for path in list(filter(os.path.isfile, each))[:1]]


def _sections(lines: list[str], number: int, column: int) -> set[str]:
    """The words that head the entry: before it on its line, on less indented lines, and in a `[section]`."""
    headings, indent = [lines[number][:column]], len(lines[number]) - len(lines[number].lstrip())
    for line in (line for line in lines[:number][::-1] if line.strip() and not line.lstrip().startswith("#")):
        if (own := len(line) - len(line.lstrip())) < indent or line.startswith("["):
            headings.append(line)
            indent = own
        if line.startswith("["):
            break
    return set(re.findall(r"\w+", " ".join(headings)))


def entries_in(files: Sequence[str], keys: Sequence[Any]) -> list[Lead]:
    """The files that these name in turn, as their bases, count only if none of these has the key."""
    entry = re.compile(rf"""(?<![\w-]){re.escape(str(keys[-1]))}["']? *[:=] *["']?(-?\w+)["']? *(?=$|[,;#)}}])""")
    seen: set[str] = set()
    while files := [file for file in dict.fromkeys(files) if file not in seen][: max(0, _MOST_FILES - len(seen))]:
        seen.update(files)
        texts, ranked = {file: small_text(file) for file in files}, []
        for file, lines in ((file, text.split("\n")) for file, text in texts.items() if str(keys[-1]) in text):
            for number, found in (
                (number, found) for number, line in enumerate(lines) for found in entry.finditer(line)
            ):
                if "#" not in lines[number][: found.start()]:
                    lead = in_line(file, number + 1, lines[number], found.span(1), value=literal(found[1]))
                    ranked.append((len(_sections(lines, number, found.start()) & set(keys[:-1])), lead))
        if ranked:
            return [lead for rank, lead in ranked if rank == max(rank for rank, _ in ranked)]
        files = [base for file, text in texts.items() for base in files_named([text], [Path(file).parent, "."])]
    return []
