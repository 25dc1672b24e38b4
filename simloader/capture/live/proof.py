"""The experiment that comes before a loader is changed in a real run: do other workers load the same bytes?

It runs beside the training, in processes that can write no file.
"""

from __future__ import annotations

import _thread
import copyreg
import fcntl
import io
import multiprocessing.managers
import os
import pickle
import queue
import re
import socket
import sys
import tempfile
import threading
import time
import types
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import fetch
from torch.utils.data._utils import worker as torch_worker

from simloader.capture.inspection.contents import sample_digest
from simloader.capture.live.buffer_pool import BufferPool
from simloader.capture.live.packing import Packed
from simloader.capture.live.scout import end_process
from simloader.capture.live.state_watch import StateWatch, TooLarge
from simloader.capture.live.worker_setup import WorkerSetup, forking, generators_of, leave_programs_duties
from simloader.capture.meter import worker_start
from simloader.capture.passes.sample_check import ignore_seeds

KEEPS_STATE = "its dataset keeps state from sample to sample"
TOO_LARGE = "its dataset holds too much to be watched for changes"
ON_DEVICE = "its dataset holds tensors on the accelerator"
OTHER_DRAWS = "ranks that read the same batches would get different random draws"
OTHER_BYTES = "its batches came out differently in another worker"
_SHARES_MEMORY = "its batches are parts of its dataset, which the loop could change through them"
_HOLDS_OPEN = "its dataset holds something open ({}), which workers would share"
_WRITES = "its dataset writes files ({}), which more workers might write at once"
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")
_SEED = 20
_NICENESS = 15
_WATCH_S = 10.0
_LEAST_PATIENCE_S = 30.0
_PATIENCE_TURNS = 20
_BOUND = (threading.Thread, queue.Queue, socket.socket, multiprocessing.managers.BaseProxy)
# They cannot be pickled, and yet a fork shares nothing through them.
_HARMLESS = (
    _thread.LockType,
    _thread.RLock,
    types.CellType,
    types.MappingProxyType,
    property,
    staticmethod,
    classmethod,
)


class Fetching(NamedTuple):
    """What a DataLoader's iterator loads with."""

    dataset: Any
    is_batched: bool
    collate: Callable[[Any], Any]
    worker_init: Callable[[int], None] | None
    workers: int

    @property
    def roots(self) -> list[Any]:
        return [self.dataset, self.collate, self.worker_init]


class _Seen(NamedTuple):
    refusal: str = ""
    natural: int | None = None  # the checksum of a batch, and that of its numbers alone
    numbers: int | None = None
    fixed: list[int] | None = None  # with every draw made the same
    draws: bool = False


class _Describer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        is_array = type(value).__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject
        if (is_array or isinstance(value, torch.Tensor)) and (digest := sample_digest(value)) is not None:
            # Torch loses these two on the way from a worker.
            extras = () if is_array else (value.is_conj(), sorted(vars(value)))
            return str((type(value), value.dtype, value.shape, digest, extras))
        return None


def checksum(batch: Any) -> int:
    describer = _Describer(content := io.BytesIO())
    describer.fast = True  # Which of two equal strings are one object is chance.
    describer.dump(batch)
    return zlib.crc32(content.getvalue())


def _checksum_if_sent(batch: Any) -> int:
    return checksum(pickle.loads(ForkingPickler.dumps(batch)))


def checksum_if_packed(batch: Any) -> int:
    pool = BufferPool(1)
    return checksum(pickle.loads(ForkingPickler.dumps(Packed(batch, pool))))


def _only_reads_hdf5() -> bool:
    """HDF5 reads at given offsets, so forks can share a file. An older one seeks, which the experiment notices."""
    h5py = sys.modules["h5py"]
    files = [
        h5py.h5i.get_file_id(each) for each in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_ALL & ~h5py.h5f.OBJ_DATATYPE)
    ]
    ways = {(each.get_intent(), each.get_access_plist().get_driver()) for each in files}
    return ways <= {(h5py.h5f.ACC_RDONLY, h5py.h5fd.SEC2)}


def _handle_in(watch: StateWatch) -> str:
    """What cannot be pickled is tied to this process. A library may well pickle its own parts in a way of its own."""
    for (kind, is_users), example in watch.examples.items():
        is_console = any(example is each for stream in (sys.stdout, sys.stderr) for each in (stream, stream.buffer))
        is_harmless = issubclass(kind, _HARMLESS) or kind in copyreg.dispatch_table
        is_harmless = is_harmless or kind.__name__.startswith(("dict_", "_lru_list_elem"))
        if issubclass(kind, _BOUND):
            return kind.__name__
        is_harmless = is_harmless or (kind.__module__.startswith("h5py.") and _only_reads_hdf5())
        try:
            if is_users and not (is_harmless or is_console):
                example.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:
            return kind.__name__
    return ""


def _with_own_offsets() -> dict[int, tuple[int, int]]:
    """Opens each inherited file anew, so that reading here moves no other's offset. Returns inodes and offsets."""
    offsets = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            if link.is_file() and (descriptor := int(link.name)) > 2:
                offset, own = (
                    os.lseek(descriptor, 0, os.SEEK_CUR),
                    os.open(link, fcntl.fcntl(descriptor, fcntl.F_GETFL)),
                )
                os.dup2(own, descriptor)
                os.close(own)
                offsets[descriptor] = os.fstat(descriptor).st_ino, os.lseek(descriptor, offset, os.SEEK_SET)
    return offsets


def _has_moved(descriptor: int, place: tuple[int, int]) -> bool:
    with suppress(OSError):  # It has been closed, and its number may be another file's by now.
        return os.fstat(descriptor).st_ino == place[0] and os.lseek(descriptor, 0, os.SEEK_CUR) != place[1]
    return False


class _Player:
    """One worker, or the loop's own process."""

    def __init__(self, fetching: Fetching, tasks: list[Any]) -> None:
        self._fetching, self._tasks = fetching, tasks
        fetcher = fetch._MapDatasetFetcher(fetching.dataset, fetching.is_batched, fetching.collate, False)
        self._fetch: Callable[[Any], Any] = fetcher.fetch
        self.written = ""

    def _forbid_writing(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int)
        if is_write or event in ("os.rename", "os.remove"):
            name = str(arguments[0])
            if not name.startswith(("/dev/", "/proc/")) and "pymp-" not in name:
                self.written = self.written or ("" if _BYTECODE.search(name) else name)
                raise PermissionError(name)

    def _become(self, worker: int, workers: int, start: Callable[[int], None] | None) -> None:
        if workers:
            facts = {"id": worker, "num_workers": workers, "seed": _SEED + worker, "dataset": self._fetching.dataset}
            torch_worker._worker_info = torch_worker.WorkerInfo(**facts)
        if start is not None and workers:
            start(worker)

    def _fix_draws(self) -> None:
        ignore_seeds()
        generators_of(*self._fetching.roots).seed(_SEED)
        if (info := torch_worker._worker_info) is not None:
            object.__setattr__(info, "seed", _SEED)

    def as_plain(self, worker: int) -> _Seen:
        fetching = self._fetching
        self._become(0, fetching.workers, fetching.worker_init)
        if (info := torch_worker._worker_info) is not None:
            object.__setattr__(info, "seed", _SEED + worker)
        (generators := generators_of(*fetching.roots)).seed_anew()
        before = generators.state()
        batch = self._fetch(self._tasks[0])
        seen = _Seen("", checksum(batch), sample_digest(batch), None, before != generators.state())
        if worker:
            held = [StateWatch(each, _WATCH_S, compares=False).changeable for each in ([batch], fetching.roots)]
            return _Seen(_SHARES_MEMORY) if not fetching.workers and held[0] & held[1] else seen
        return seen._replace(fixed=self._fixed_checksums(checksum))

    def _fixed_checksums(self, checksum_of: Callable[[Any], int]) -> list[int]:
        """The last task is kept for the look at the dataset's state."""
        self._fix_draws()
        return [checksum_of(self._fetch(task)) for task in self._tasks[:-1] or self._tasks]

    def as_added(self, workers: int, setup: WorkerSetup) -> _Seen:
        self._become(workers - 1, workers, setup)
        fixed = self._fixed_checksums(checksum_if_packed if setup.packs else _checksum_if_sent)
        # Only now, as a first sample may open files that stay open.
        watch = StateWatch(self._fetching.roots, _WATCH_S)
        self._fetch(self._tasks[-1])
        return _Seen(KEEPS_STATE if watch.has_own_change() else "", fixed=fixed)

    def play(self, part: Callable[[], _Seen], shares_handles: bool) -> _Seen:
        try:
            # Workers that share their handles already have shown that they can.
            if shares_handles and (handle := _handle_in(StateWatch(self._fetching.roots, _WATCH_S, compares=False))):
                return _Seen(_HOLDS_OPEN.format(handle))
            offsets = _with_own_offsets()
            tempfile.gettempdir()  # Its first call writes a file, and sending a batch calls it.
            sys.addaudithook(self._forbid_writing)
            seen = part()
            if shares_handles and any(starmap(_has_moved, offsets.items())):
                return _Seen(_HOLDS_OPEN.format("a file"))
        except TooLarge:
            seen = _Seen(TOO_LARGE)
        except BaseException as error:
            seen = _Seen(f"its dataset raised {type(error).__name__} when it was tried in another worker")
        return _Seen(_WRITES.format(Path(self.written).name)) if self.written else seen


def _play(line: Any, fetching: Fetching, tasks: list[Any], shares_handles: bool, part: str, *details: Any) -> None:
    try:
        nothing = os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            os.dup2(nothing, stream)
        leave_programs_duties()
        worker_start.become_worker()
        torch.set_num_threads(1)
        if not fetching.workers:  # The loop's own thread pools stall if another pool takes a core from them.
            os.nice(_NICENESS)
        player = _Player(fetching, tasks)
        line.send(tuple(player.play(lambda: getattr(player, part)(*details), shares_handles)))
    finally:
        os._exit(0)


class Verdict(NamedTuple):
    refusal: str
    draws: bool = False


class Proof:
    """`real` is the checksum of the first task's batch as the loop got it, where it has no workers."""

    def __init__(
        self, fetching: Fetching, tasks: list[Any], context: Any, added: tuple[int, WorkerSetup], turn_s: float
    ) -> None:
        self.real: int | None = None
        self._deadline_s = time.monotonic() + max(_LEAST_PATIENCE_S, _PATIENCE_TURNS * turn_s)
        self._lines: list[Any] = []
        shares_handles = fetching.workers < 2 and context.get_start_method() == "fork"
        for part in (("as_plain", 0), ("as_plain", 1), ("as_added", *added)):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_play, args=(theirs, fetching, tasks, shares_handles, *part), daemon=True)
            with forking():
                process.start()
            theirs.close()
            weakref.finalize(self, end_process, process, os.getpid())
            self._lines.append(ours)

    def verdict(self) -> Verdict | None:
        """None while it runs."""
        if not all(line.poll() for line in self._lines):
            is_late = time.monotonic() > self._deadline_s
            return Verdict("its dataset hung when it was tried in another worker") if is_late else None
        with suppress(EOFError):
            plain, again, added = (_Seen(*line.recv()) for line in self._lines)
            draws = plain.draws or plain.natural != again.natural
            if refusal := plain.refusal or again.refusal or added.refusal:
                return Verdict(refusal)
            is_as_real = draws or self.real is None or self.real == plain.numbers
            is_same = is_as_real and plain.fixed == added.fixed
            return Verdict("" if is_same else OTHER_BYTES, draws)
        return Verdict("its dataset crashed when it was tried in another worker")
