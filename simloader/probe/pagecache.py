"""Drops chosen files from the page cache, which needs no root and changes no file, and later puts them back.

What was dropped is listed in the live folder first, so that whichever process outlives the probe can put it back.
"""

import ctypes
import json
import mmap
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CAN_EVICT = hasattr(os, "posix_fadvise")
LARGEST_EVICTION_BYTES = 2**31  # of what is cached: others may be using it
_WRITEBACK_S = 120  # Linux writes dirty pages out well within this
_LIST = "evicted.jsonl"
_BLOCK_BYTES = 2**20
_RESIDENT = re.compile(rb"[^\0]+")
Ranges = list[tuple[int, int]]


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype, libc.mmap.argtypes = ctypes.c_long, (ctypes.c_long,) * 6
    libc.mincore.argtypes, libc.munmap.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_char_p), (ctypes.c_long,) * 2
    return libc


@contextmanager
def _opened(path: str) -> Iterator[int]:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise OSError
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _cached_ranges(descriptor: int) -> Ranges:
    """The whole file where the kernel does not tell, as of one that this user may not write."""
    size_bytes, libc = os.fstat(descriptor).st_size, _libc()
    if (address := libc.mmap(0, size_bytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)) == -1:
        return [(0, size_bytes)]
    pages = ctypes.create_string_buffer(-(-size_bytes // mmap.PAGESIZE))
    has_failed = libc.mincore(address, size_bytes, pages)
    libc.munmap(address, size_bytes)
    runs = (found.span() for found in _RESIDENT.finditer(pages.raw))
    return [(0, size_bytes)] if has_failed else [(start * mmap.PAGESIZE, end * mmap.PAGESIZE) for start, end in runs]


def _listed(live_folder: str) -> dict[str, Ranges]:
    listed: dict[str, Ranges] = {}
    with suppress(OSError, ValueError):
        for line in Path(live_folder, _LIST).read_bytes().splitlines():
            listed |= json.loads(line)
    return listed


def evict(paths: Iterable[str], live_folder: str) -> bool:
    """False, with nothing done, past the limit. The kernel too may decline (tmpfs, some network mounts)."""
    names, listed, found = list(paths) if CAN_EVICT else [], _listed(live_folder), {}
    for path in set(names) - listed.keys():
        with suppress(OSError), _opened(path) as descriptor:
            found[path] = _cached_ranges(descriptor)
    if sum(end - start for ranges in (listed | found).values() for start, end in ranges) > LARGEST_EVICTION_BYTES:
        return False
    with Path(live_folder, _LIST).open("a") as file:
        file.write(json.dumps(found) + "\n")
    for path in names:
        with suppress(OSError), _opened(path) as descriptor:
            # Pages that someone wrote a moment ago stay cached until they are on the disk.
            if time.time() - os.fstat(descriptor).st_ctime < _WRITEBACK_S:
                with suppress(OSError):
                    os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return CAN_EVICT


def restore(live_folder: str) -> None:
    """Read all that was cached before its first eviction."""
    for path, ranges in _listed(live_folder).items():
        with suppress(OSError), _opened(path) as descriptor:
            for start, end in ranges:
                for offset in range(start, end, _BLOCK_BYTES):
                    os.pread(descriptor, min(_BLOCK_BYTES, end - offset), offset)
    Path(live_folder, _LIST).unlink(missing_ok=True)
