"""Reading text as people save it, and writing files without ever losing one."""

import codecs
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from simloader.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def guess_encoding(head: bytes) -> str:
    """The Unicode encoding that a file's first bytes show."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    start = head[:64]
    if start[1::2].count(0) > len(start) // 4:
        return "utf-16-le"
    if start[0::2].count(0) > len(start) // 4:
        return "utf-16-be"
    return "utf-8"


def decode_text(content: bytes) -> str:
    """Text with plain line ends, from any Unicode encoding or from Windows' legacy one."""
    try:
        text = content.decode(guess_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_typed(text: str) -> str:
    """Without what copying from a page adds: a code fence, // comments, no-break spaces. Lines stay in place."""
    return re.sub(r"(?m)^[ \t]*(?:```|//).*$", "", text.replace("\u00a0", " "))


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit_bytes:
        raise InputError(f"{path} is larger than the limit of {limit_bytes:,} bytes. Is it the right file?")
    return content


def check_writable(path: Path, force: bool) -> None:
    """Refuse a destination now, before any long work is spent on it."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        if os.path.lexists(path) and not force:
            raise InputError(f"{path} exists. Choose another name, or overwrite it with --force.")
        if not path.parent.is_dir():
            raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is not writable. Choose another.")


def fresh_path(stem: str, suffix: str) -> Path:
    """A name in the current folder that nothing has yet."""
    names = (f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


@contextmanager
def atomic_write(path: Path, force: bool) -> Iterator[Path]:
    """Yield a draft to write; it becomes `path` only once it is whole."""
    check_writable(path, force)
    draft = path.with_name(f".simloader-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        check_writable(path, force)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    finally:
        draft.unlink(missing_ok=True)
