"""A log's bytes as a stream of clean UTF-8, in bounded memory, however it was saved."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import IO, Any

from xopen import xopen

from simloader.errors import InputError
from simloader.files import guess_encoding

CHUNK_BYTES = 2**20
MAX_LINE_BYTES = 4 * 2**20
# Real logs shrink 5 to 30 times.
MAX_EXPANSION = 100
_EXPANSION_ALLOWED_BYTES = 16 * 2**20
# A read that meets the end of a cut-off archive is lost whole, so reads are short.
_READ_BYTES = 4096
_FIRST_EVENT_BYTES = 64

_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive, a workbook or a checkpoint. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the sheet as CSV",
}
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")
# A progress bar ends no line, so whatever is printed next stands right behind it.
_BAR_END = re.compile(
    rb"(/(?:(?:(?<=[\d?]it/)|(?<=[\d?]step/)|(?<=[\d?]batch/))s|(?<=\ds/)[a-z]++)(?:, [^\]\n]*+)?\])(?= *[^\s,\]])"
)
_FULL_WIDTH = re.compile(rb"\xef[\xbc\xbd][\x80-\xbf]")
_LOOKALIKES = {"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\ufeff": "", "\u200b": "", "\u201c": '"', "\u201d": '"'}


class _CountingStream(io.RawIOBase):
    """Makes any stream, a pipe too, one that can be peeked into, and counts what it gave."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._stream.read(len(buffer))
        # The first bytes name the compression, and a pipe may give them one by one.
        while not self.read_bytes and 0 < len(content) < 8 and (more := self._stream.read(len(buffer) - len(content))):
            content += more
        buffer[: len(content)] = content
        self.read_bytes += len(content)
        return len(content)


def is_event_file(head: bytes) -> bool:
    """TensorBoard's first event names the format's version."""
    return b"\x1a\rbrain.Event:" in head[:_FIRST_EVENT_BYTES]


def text_chunks(stream: IO[bytes], notes: list[str]) -> Iterator[bytes]:
    """Pieces of about CHUNK_BYTES that end anywhere. What the reader should be told is added to `notes`."""
    decoder = None
    for number, chunk in enumerate(_filled(_unpacked(stream, notes))):
        if number == 0 and not is_event_file(chunk):
            for magic, remedy in _NOT_TEXT.items():
                if chunk.startswith(magic):
                    raise InputError(f"it is {remedy}.")
            # Figures are ASCII, which UTF-8 and the legacy encodings spell alike.
            if (encoding := guess_encoding(chunk)).startswith(("utf_16", "utf_32")):
                decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        yield decoder.decode(chunk).encode() if decoder else chunk


def _filled(pieces: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


def _unpacked(stream: IO[bytes], notes: list[str]) -> Iterator[bytes]:
    counted = _CountingStream(stream)
    buffered = io.BufferedReader(counted)
    file = xopen(buffered, "rb", threads=0)
    unpacked_bytes = 0
    try:
        with file:
            while piece := file.read1(CHUNK_BYTES if file is buffered else _READ_BYTES):  # type: ignore[attr-defined]
                unpacked_bytes += len(piece)
                if unpacked_bytes > max(_EXPANSION_ALLOWED_BYTES, MAX_EXPANSION * counted.read_bytes):
                    raise InputError(
                        f"it unpacks to over {MAX_EXPANSION} times its size, as a decompression bomb does. "
                        "If you trust it, unpack it yourself: zcat FILE | simloader explain -"
                    )
                yield piece
    except EOFError:
        notes.append("The compressed file is cut off; what comes before the cut was read.")
    except Exception as error:  # Each decompressor has errors of its own.
        if file is buffered or isinstance(error, InputError):
            raise
        raise InputError(f"its compression is damaged ({error}). Copy it again.") from None


def line_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines, each ending in a plain newline. A last line that has none comes as a block of its own."""
    rest = b""
    for chunk in chunks:
        text = rest + chunk
        # A final carriage return may be the first half of a CRLF.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        rest = text[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(
                f"it has a line longer than {MAX_LINE_BYTES // 2**20} MiB, which no logger writes. "
                "Is it the right file? If so, keep the lines with timings: grep -ai data FILE | simloader explain -"
            )
        if end:
            yield clean(text[:end])
    if rest := clean(rest):
        yield rest


def clean(text: bytes) -> bytes:
    """Without colours, look-alike characters and carriage returns, which end a line here."""
    if b"\x00" in text:
        # PowerShell's >> appends UTF-16 to a file of any encoding, and a crash leaves runs of zeros.
        text = text.replace(b"\x00", b"").replace(b"\xff\xfe", b"")
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in text:
        text = _TERMINAL_CODE.sub(b"", text)
    if not text.isascii():
        for character, plain in _LOOKALIKES.items():
            if all(byte in text for byte in character.encode()):  # far quicker than a search in vain
                text = text.replace(character.encode(), plain.encode())
        text = _FULL_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0].decode()).encode(), text)
    return _BAR_END.sub(rb"\1\n", text).replace(b"\x1a", b"").replace(b"\b", b"")
