"""Eviction from the page cache, checked against the kernel's own account of which pages are resident."""

import ctypes
import mmap
import os
import sys

import numpy as np
import pytest

from simloader.probe import pagecache
from simloader.probe.pagecache import evict, restore
from simloader.probe.session import new_supervisor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can evict a file")
PAGES = 1024
CONTENT = np.random.default_rng(0).bytes(PAGES * mmap.PAGESIZE)


def resident_pages(path):
    mapped, flags = np.memmap(path, mode="r"), np.zeros(PAGES, np.uint8)
    address, size = ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(len(CONTENT))
    assert ctypes.CDLL(None).mincore(address, size, ctypes.c_void_p(flags.ctypes.data)) == 0
    return int((flags & 1).sum())


@pytest.fixture
def files(tmp_path):
    """Two files that were written a moment ago, and so are cached and not yet on the disk."""
    with (tmp_path / "control").open("wb", buffering=0) as control:
        control.write(CONTENT)
        os.fsync(control.fileno())
        os.posix_fadvise(control.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if resident_pages(tmp_path / "control"):
        pytest.skip("the file system of the temporary folder cannot evict")
    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        path.write_bytes(CONTENT)
    assert [resident_pages(path) for path in paths] == [PAGES, PAGES]
    return paths


def test_only_the_named_file_leaves_the_cache_and_it_is_unchanged(files, tmp_path):
    modified_ns = files[0].stat().st_mtime_ns
    evict([str(files[0])], str(tmp_path))
    assert [resident_pages(path) for path in files] == [0, PAGES]
    assert (files[0].read_bytes() == CONTENT, files[0].stat().st_mtime_ns) == (True, modified_ns)


def test_what_was_cached_comes_back_when_the_probe_fails(files):
    with pytest.raises(KeyboardInterrupt), new_supervisor(1, print) as supervisor:
        for _ in range(2):
            evict(map(str, files), supervisor.launch.live_folder)
        assert [resident_pages(path) for path in files] == [0, 0]
        raise KeyboardInterrupt
    assert [resident_pages(path) for path in files] == [PAGES, PAGES]


def test_the_limit_counts_all_evictions_and_only_what_was_cached(files, tmp_path, monkeypatch):
    monkeypatch.setattr(pagecache, "LARGEST_EVICTION_BYTES", 1.5 * len(CONTENT))
    os.truncate(files[0], 100 * len(CONTENT))
    assert [evict([str(path)], str(tmp_path)) for path in files] == [True, False]
    assert [resident_pages(path) for path in files] == [0, PAGES]


def test_a_pipe_a_folder_and_a_missing_file_are_passed_over(files, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    paths = [str(path) for path in (tmp_path / "pipe", tmp_path, tmp_path / "missing", files[0])]
    evict(paths, str(tmp_path))
    assert resident_pages(files[0]) == 0
    restore(str(tmp_path))
    assert resident_pages(files[0]) == PAGES
