"""Where the old version of a file waits for the trial's end, and the ways of getting it there."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
from contextlib import suppress

from simloader.capture.trial.ledger import Ledger

if sys.platform != "win32":  # There are no trials there, but the commands import this.
    import fcntl

LARGEST_COPY_BYTES = 16 * 10**9
_FREE_SHARE = 0.5  # of a disk's free space, that one copy may take
_FICLONE = 0x40049409
_BLOCK_BYTES = 2**22


def is_in_stash(path: str, ledger: Ledger) -> bool:
    return os.path.dirname(path) in ledger.stashes


def place_for(path: str, ledger: Ledger) -> str:
    """A fresh name. Only on the file's own mount can it be moved or linked, which costs nothing."""
    top = folder = os.path.dirname(path)
    mount = _mount_of(folder)
    if mount == _mount_of(ledger.folder):
        return _fresh_name(ledger.folder, path)
    # As high up as can be, where the program is least likely to list or remove it.
    while folder != mount:
        folder = os.path.dirname(folder)
        top = folder if os.access(folder, os.W_OK) else top
    stash = os.path.join(top, f".simloader-{os.path.basename(ledger.folder)}")
    if stash not in ledger.stashes:
        ledger.add(stashes=[stash])
    with suppress(OSError):
        os.mkdir(stash, 0o700)
    return _fresh_name(stash if os.path.isdir(stash) else ledger.folder, path)


def _fresh_name(folder: str, path: str) -> str:
    return os.path.join(folder, f"{os.urandom(5).hex()}-{os.path.basename(path)[-60:]}")


def _mount_of(folder: str) -> str:
    while not os.path.ismount(folder):
        folder = os.path.dirname(folder)
    return folder


def copy_file(source: str, target: str, limit_bytes: float = LARGEST_COPY_BYTES) -> None:
    """With its mode and times. `target` appears only once it is whole."""
    draft = f"{target}.part"
    try:
        if os.path.islink(source):
            os.symlink(os.readlink(source), draft)
        else:
            with open(source, "rb", buffering=0) as old, open(draft, "wb", buffering=0) as new:
                _clone_or_copy(old.fileno(), new.fileno(), limit_bytes)
            with suppress(OSError):  # Some mounts keep neither.
                shutil.copystat(source, draft)
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _clone_or_copy(old: int, new: int, limit_bytes: float) -> None:
    with suppress(OSError):
        fcntl.ioctl(new, _FICLONE, old)
        return
    status, disk = os.fstat(old), os.fstatvfs(new)
    stored_bytes = min(status.st_size, status.st_blocks * 512 or status.st_size * bool(_data_ranges(old)))
    if stored_bytes > limit_bytes:
        raise OSError(errno.EFBIG, f"it is larger than the {limit_bytes / 1e9:g} GB that simloader copies")
    if disk.f_blocks and stored_bytes > _FREE_SHARE * disk.f_bavail * disk.f_frsize:
        raise OSError(errno.ENOSPC, "the disk has no room for a copy")
    copy_content(old, new)


def _data_ranges(descriptor: int) -> list[tuple[int, int]]:
    """A preallocated file is mostly holes, which take neither time nor space."""
    ranges, end = list[tuple[int, int]](), 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            return ranges if error.errno == errno.ENXIO else [(0, os.fstat(descriptor).st_size)]
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        ranges.append((start, end))


def _blocks(*descriptors: int) -> list[tuple[int, int]]:
    ranges = {each for descriptor in descriptors for each in _data_ranges(descriptor)}
    return sorted((min(_BLOCK_BYTES, end - at), at) for start, end in ranges for at in range(start, end, _BLOCK_BYTES))


def copy_content(old: int, new: int) -> None:
    """Into an empty file."""
    for size_bytes, offset in _blocks(old):
        content = os.pread(old, size_bytes, offset)
        while content:
            written = os.pwrite(new, content, offset)
            content, offset = content[written:], offset + written
    os.ftruncate(new, os.fstat(old).st_size)


def has_same_content(first: str, second: str) -> bool:
    """Writing through a memory map need not change a file's times."""
    with open(first, "rb") as one, open(second, "rb") as other:
        both = one.fileno(), other.fileno()
        if os.fstat(both[0]).st_size != os.fstat(both[1]).st_size:
            return False
        return all(os.pread(both[0], *block) == os.pread(both[1], *block) for block in _blocks(*both))


def give_own_file(path: str, old: str, keeps_content: bool) -> None:
    """Put a file at `path` that the trial may write without changing `old`."""
    if keeps_content:
        copy_file(old, path + ".simloader")
        os.replace(path + ".simloader", path)
        return
    mode = stat.S_IMODE(os.stat(old).st_mode)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, mode))
