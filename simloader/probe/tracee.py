"""A thread that ptrace has stopped: its system call, its memory and its environment. Linux on x86-64 and Arm only."""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

TRACEME, DETACH, SYSCALL, GETEVENTMSG, SEIZE, INTERRUPT, LISTEN = 0, 17, 24, 0x4201, 0x4206, 0x4207, 0x4208
_GETREGSET, _SETREGSET, _GENERAL_REGISTERS = 0x4204, 0x4205, 1
_AT_FDCWD = -100
_WORD = struct.Struct("Q")
_PAGE_BYTES = 4096


class _Machine(NamedTuple):
    """Places in the kernel's list of registers, and the numbers of the system calls that matter here."""

    registers: int
    number: int
    arguments: tuple[int, ...]
    stack: int
    entering: tuple[int, int]  # a register, and its value as a call begins
    calls: dict[int, str]


def _numbered(text: str) -> dict[int, str]:
    return {int(number): name for name, _, number in (word.partition("=") for word in text.split())}


_MACHINES = {
    "x86_64": _Machine(
        *(27, 15, (14, 13, 12, 7, 9), 19, (10, 2**64 - 38)),
        _numbered(
            "open=2 listen=50 execve=59 truncate=76 rename=82 mkdir=83 rmdir=84 creat=85 link=86 unlink=87 symlink=88 "
            "chmod=90 ptrace=101 mount=165 openat=257 mkdirat=258 unlinkat=263 renameat=264 linkat=265 symlinkat=266 "
            "fchmodat=268 utimensat=280 renameat2=316 openat2=437"
        ),
    ),
    "aarch64": _Machine(
        *(34, 8, (0, 1, 2, 3, 4), 31, (7, 0)),
        _numbered(
            "mkdirat=34 unlinkat=35 symlinkat=36 linkat=37 renameat=38 mount=40 truncate=45 fchmodat=53 openat=56 "
            "utimensat=88 ptrace=117 listen=201 execve=221 renameat2=276 openat2=437"
        ),
    ),
}
IS_SUPPORTED = sys.platform == "linux" and platform.machine() in _MACHINES


@cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.ptrace.argtypes = (ctypes.c_long,) * 4
    return library


def ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if libc().ptrace(request, thread, address, data) < 0:
        raise OSError(ctypes.get_errno(), "ptrace failed")


def new_thread_of(thread: int) -> int:
    """At a fork or an exec: the id of the new thread, or the one that this thread had before."""
    ptrace(GETEVENTMSG, thread, 0, ctypes.addressof(message := ctypes.c_ulong()))
    return message.value


class Tracee:
    def __init__(self, thread: int) -> None:
        self.thread, self._machine = thread, _MACHINES[platform.machine()]
        self._registers = (ctypes.c_uint64 * self._machine.registers)()
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._registers), ctypes.sizeof(self._registers))
        ptrace(_GETREGSET, thread, _GENERAL_REGISTERS, ctypes.addressof(self._vector))
        if self._vector[1] != ctypes.sizeof(self._registers):
            raise OSError(0, "a 32-bit program")

    @property
    def call(self) -> str:
        """The system call that it is about to make, if that is one of those that matter."""
        place, value = self._machine.entering
        is_entering = self._registers[place] == value
        return self._machine.calls.get(self._registers[self._machine.number], "") if is_entering else ""

    def argument(self, place: int) -> int:
        return int(self._registers[self._machine.arguments[place]])

    def _read(self, address: int, is_whole: Callable[[bytes], bool]) -> bytes:
        content = b""
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            while not is_whole(content):
                at = address + len(content)
                if not (page := os.pread(memory.fileno(), _PAGE_BYTES - at % _PAGE_BYTES, at)):
                    raise OSError(0, "the process has ended")
                content += page
        return content

    def word_at(self, address: int) -> int:
        return int(_WORD.unpack_from(self._read(address, lambda content: len(content) >= _WORD.size))[0])

    def text_at(self, address: int) -> str:
        return os.fsdecode(self._read(address, lambda content: b"\0" in content).partition(b"\0")[0])

    def path(self, place: int, folder_place: int | None = None) -> str:
        """An argument as an absolute path. Without a name it is the descriptor's own file."""
        descriptor = _AT_FDCWD if folder_place is None else ctypes.c_int(self.argument(folder_place)).value
        name = self.text_at(self.argument(place)) if self.argument(place) else ""
        for own in ("/proc/self/", "/dev/fd/", "/dev/std"):
            if name.startswith(own):
                return os.devnull  # Here these would name the tracer's files. What they name there is open already.
        link = Path(f"/proc/{self.thread}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"))
        return name if name.startswith("/") else os.path.join(link.readlink(), name).removesuffix("/") or "/"  # noqa: PTH118

    def amend_environment(self, amend: Callable[[dict[str, str]], dict[str, str]]) -> None:
        """Right after an exec, when the stack holds only the arguments, the environment and the kernel's notes."""
        present = Path(f"/proc/{self.thread}/environ").read_bytes().split(b"\0")[:-1]
        variables = [os.fsdecode(each).partition("=")[::2] for each in present]
        if not (changes := amend(dict(variables))):
            return
        top = self._registers[self._machine.stack]
        first = 2 + self.word_at(top)  # after the count, the arguments and their end
        notes = first + len(present) + 1

        def table_of(content: bytes) -> list[int]:
            """Empty until the notes, which are pairs, have come to their end."""
            words = [word for (word,) in _WORD.iter_unpack(content)]
            return words[: notes + 2 * words[notes:-1:2].index(0) + 2] if 0 in words[notes:-1:2] else []

        table = table_of(self._read(top, lambda content: bool(table_of(content))))
        if table[notes - 1]:
            return
        texts = [os.fsencode(f"{name}={value}\0") for name, value in changes.items()]
        kept = [address for address, (name, _) in zip(table[first:], variables, strict=False) if name not in changes]
        texts_at = top - sum(map(len, texts))
        added = [texts_at + sum(map(len, texts[:place])) for place in range(len(texts))]
        new_table = b"".join(map(_WORD.pack, [*table[:first], *kept, *added, *table[notes - 1 :]]))
        new_top = (texts_at - len(new_table)) & -16
        with Path(f"/proc/{self.thread}/mem").open("r+b", buffering=0) as memory:
            content = new_table.ljust(texts_at - new_top, b"\0") + b"".join(texts)
            if os.pwrite(memory.fileno(), content, new_top) < len(content):
                return
        self._registers[self._machine.stack] = new_top
        ptrace(_SETREGSET, self.thread, _GENERAL_REGISTERS, ctypes.addressof(self._vector))
