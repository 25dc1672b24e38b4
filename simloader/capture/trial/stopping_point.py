"""The batch at which all ranks stop.

NCCL does not block the host, so one rank may have launched many more steps than another. If they stopped at different
batches, its exchanges would never be answered. No exchange of ours can settle this, as it would queue among those.
"""

from __future__ import annotations

import os
import struct
import zlib
from pathlib import Path

_STATE = struct.Struct("q?")  # the most batches that any rank has been let take, and whether that is final


class StoppingPoint:
    def __init__(self, folder: str, loader_key: str) -> None:
        """`loader_key` is the same on every rank."""
        self._path = Path(folder, f"stop-{zlib.crc32(loader_key.encode(errors='replace'))}")

    def is_reached(self, batches: int, wants_to_stop: bool) -> bool:
        """For a rank that has had so many batches, and asks for another. One that wants to stop first catches up."""
        import fcntl

        # A worker that is forked meanwhile does not inherit this kind of lock.
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            furthest, is_final = _STATE.unpack(os.read(descriptor, _STATE.size).ljust(_STATE.size, b"\0"))
            if not is_final:
                furthest, is_final = max(furthest, batches + (not wants_to_stop)), wants_to_stop
                os.pwrite(descriptor, _STATE.pack(furthest, is_final), 0)
            return bool(is_final and batches >= furthest)
        finally:
            os.close(descriptor)
