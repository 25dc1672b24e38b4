"""Takes tokens, keys, passwords and signed URLs out of what is saved or shown. The meter imports this."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from functools import lru_cache

MASK = "***"
_SECRET_ENDINGS = re.compile(
    r"(?:token|secret|password|passwd|passphrase|credentials?|authorization)$|(?:api|secret|access|private)_?keys?$|^token_(?:hf|hub)$"
    r"|(?:^|_)(?:key|pw|pwd|wandb_api|pass|auth|pat|dsn|cookie|signature|sas|bearer|connection_string)$"
)
# In training, most tokens are a vocabulary's and most keys a dictionary's.
_PLAIN_NAMES = re.compile(
    r"(?:^|_)(?:[be]o[st]|pad|unk|mask|sep|cls|start|end|stop|special|placeholder|initializer|class|image|per|max)_token$"
    r"|(?:^|_)(?:label|image|text|input|output|target|data|sort|metric|cache|split|checkpoint|prompt|model)_key$"
    r"|(?:^|_)(?:one|two|single|first|second|multi|forward|backward|high|low)_pass$|^(?:old)?pwd$"
)
_PLAIN_VALUES = re.compile(r"(?i)true|false|none|null|yes|no|\d{1,3}|\*\*\*|")
_LEAST_KNOWN_LENGTH = 8  # a shorter secret is masked where it is named, and not wherever its letters recur
_VALUE = r"""(?P<value>"[^"]*"|'[^']*'|[^\s"']+)"""
_NAMED = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\w.-])(?P<name>[\w.-]{1,80})=(?=" + _VALUE + ")",
        r"(?<![\w-])--?(?P<name>[\w.-]{1,80}) +(?:\\\n\s*)?(?![-\\])(?=" + _VALUE + ")",
        r"""["'](?P<name>[\w.-]{1,80})["'] *: *(?=(?P<value>"[^"]*"|'[^']*'|[^\s,}]+))""",
        r"[{,] *(?P<name>[\w.-]{1,80}): *(?=(?P<value>[^\s,}]+) *[,}])",
        r"(?i)\b(?P<name>authorization|cookie|[a-z]{1,20}-[a-z-]{0,40}(?:key|token)): *(?=(?P<value>[^\"'\n]+))",
    )
]
_SHAPED = re.compile(
    r"""(?x)
    ://[^\s/:@]*:(?!\d+/)([^\s"']{1,500}?)@(?![^\s/"']*@)        # a URL's password
    | \b(?:https?|wss?)://([^\s/:@"']+)@                         # a token in place of its user
    | ://[^\s?"']{1,2000}\?([^\s"']*=[^\s"']*)                   # its query, in which any field may be the signature
    | ://hooks\.slack\.com/([^\s"']+) | /api/webhooks/([^\s"']+)
    | /bot\d+:([\w-]+) | \bwandb\ +login\ +(?:--\S+\ +)*([^\s"';&|-][^\s"';&|]*)
    | \bBearer\ +([\w.~+/=-]{8,})
    | (?<![\w-])(?:-u|--user)[\ =][^\s:]+:([^\s"']+)
    | \b(hf_[A-Za-z0-9]{30,} | sk-[\w-]{20,} | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
       | xox[abprs]-[\w-]{10,} | (?:AKIA|ASIA)[0-9A-Z]{16} | AIza[\w-]{35} | wandb_v1_\w{20,}
       | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)
    """
)
_from_commands: set[str] = set()  # an error message may repeat a secret without its name


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = re.sub(r"[.-]+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
    return bool(_SECRET_ENDINGS.search(words)) and not _PLAIN_NAMES.search(words)


def _is_secret(name: str, value: str) -> bool:
    return _is_secret_name(name) and not _PLAIN_VALUES.fullmatch(value.strip("\"'"))


def _secret_spans(text: str) -> list[tuple[int, int]]:
    spans = [
        found.span("value")
        for pattern in _NAMED
        for found in pattern.finditer(text)
        if _is_secret(found["name"], found["value"])
    ]
    start = 0
    while found := _SHAPED.search(text, start):  # One URL can have both a password and a signature.
        spans.append(found.span(found.lastindex or 0))
        start = found.start() + 1
    return sorted(
        (begin + 1, end - 1) if text[begin] in "\"'" and end - begin > 1 else (begin, end) for begin, end in spans
    )


def _secrets_in(words: list[str]) -> list[str]:
    found = [word[begin:end] for word in words for begin, end in _secret_spans(word)]
    return found + [value for flag, value in zip(words, words[1:]) if _is_secret_argument(flag, value)]


def _is_secret_argument(flag: str, value: str) -> bool:
    if flag in ("-u", "--user"):
        return bool(re.fullmatch(r"[\w.@-]+:\S+", value))
    # mmengine, detectron2 and `wandb login` take a name and its value as two bare words.
    is_name = bool(re.fullmatch(r"--?[\w.-]+|\w+[._][\w.]+|[A-Z]+", flag))
    return not value.startswith("--") and ((is_name and _is_secret(flag, value)) or flag == "login")


@lru_cache(maxsize=1)
def _own_secrets() -> list[str]:
    named = [value for name, value in os.environ.items() if _is_secret(name, value) and not value.startswith(os.sep)]
    return named + _secrets_in(list(getattr(sys, "argv", ())))


def mask(text: str) -> str:
    parts, done = [], 0
    for begin, end in _secret_spans(text):
        parts += [text[done:begin], MASK] if begin >= done else []
        done = max(done, end)
    text = "".join(parts) + text[done:]
    for secret in sorted({*_from_commands, *_own_secrets()}, key=len, reverse=True):
        if len(secret) >= _LEAST_KNOWN_LENGTH:
            text = text.replace(secret, MASK)
    return text


def _mask_word(word: str) -> str:
    """Within one word of a command, a value may have spaces."""
    name, _, value = word.partition("=")
    is_named = re.fullmatch(r"[\w.+-]+", name) and not re.search(
        r"\bpython|\.(?:py|sh)\b", value
    )  # It is no shell line.
    return f"{name}={MASK}" if is_named and _is_secret(name, value) else mask(word)


def mask_command(command: Iterable[str]) -> list[str]:
    words = list(command)
    _from_commands.update(_secrets_in(words))
    return [MASK if _is_secret_argument(flag, word) else _mask_word(word) for flag, word in zip(["", *words], words)]
