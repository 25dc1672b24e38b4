"""How much a scenario file may hold. It is judged before parsing, since parsers take far more than a file's size."""

import re

from simloader.errors import InputError
from simloader.scenario.fields import MAX_VALUES

MAX_FILE_BYTES = 32 * 2**20
MAX_DEPTH = 8
# Each is above what a scenario has with 200 stages, and with every cost measured as often as it may be.
MAX_KEYS = 10_000
MAX_BRACKETS = 10_000  # tables and lists
MAX_TEXTS = 50_000  # quoted texts and comments
MAX_TEXT_CHARACTERS = 2_000_000  # of all of them together
MAX_COMMAS = 10 * MAX_VALUES
MAX_LINES = MAX_COMMAS + MAX_VALUES
MAX_OTHER_ITEMS = 25_000  # in all lists but those of costs, where each may be a complaint of its own
_LONGEST_WORD = 2**16  # a key, a number or blank space

# Closing quotes are optional, so that a text without one is not searched again from each quote within it.
_TEXT = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_DOTTED_TOO_DEEP = re.compile(rf"\.(?:[ \t]*+[\w-]++[ \t]*+\.){{{MAX_DEPTH - 1}}}")
# Brackets that open with none closing between. JSON has the document's own braces too.
_OPENED_TOO_DEEP = re.compile(rf"(?:[\[{{][^\[\]{{}}]*+){{{MAX_DEPTH + 2}}}")
_SEPARATOR = re.compile(r"[,=:\[\]{}]")


def too_deep() -> InputError:
    return InputError(f"nested too deeply. A scenario has at most {MAX_DEPTH} levels.")


def check_count(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"has more than {limit:,} {things}, which no scenario needs. Is it the right file?")


def check_text(text: str) -> None:
    """Of TOML or JSON. The exact depth and a list's length are judged after parsing."""
    check_count(text.count("\n"), MAX_LINES, "lines")
    outline, texts = _TEXT.subn("_", text, count=MAX_TEXTS + 1)
    check_count(texts, MAX_TEXTS, "keys, texts and comments")
    check_count(len(text) - len(outline), MAX_TEXT_CHARACTERS, "characters of text")
    check_count(outline.count(","), MAX_COMMAS, "values")
    if _OPENED_TOO_DEEP.search(outline):
        raise too_deep()
    check_count(outline.count("[") + outline.count("{"), MAX_BRACKETS, "tables and lists")
    check_count(outline.count("=") + outline.count(":"), MAX_KEYS, "keys")
    # tomllib's work grows as the square of a dotted key's parts, and it takes over 100 bytes for each digit.
    if _DOTTED_TOO_DEEP.search(outline):
        raise too_deep()
    for start in range(0, len(outline) - _LONGEST_WORD, _LONGEST_WORD):
        if not _SEPARATOR.search(outline, start, start + _LONGEST_WORD):
            raise InputError(f"has a key or a value of over {_LONGEST_WORD:,} characters. Is it the right file?")
