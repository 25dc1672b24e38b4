"""Reading /proc cheaply enough to do so a hundred times a second."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from simloader.hangs.process_counters import parse_schedstat
from simloader.hangs.wait_channels import Wait, wait_in

ROOT = "/proc"
_MOST_OPEN_FILES = 400  # well within the usual limit of 1024
_MOST_BYTES = 4096
_TICKS_PER_S = 100  # Linux's unit towards programs, whatever its own clock
START_TIME_ERROR_S = 1 / _TICKS_PER_S


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    cpu_s: float  # with that of the children that have ended
    born_s: float  # on the monotonic clock
    caught_signals: int

    def catches(self, *numbers: signal.Signals) -> bool:
        return all(self.caught_signals >> (number - 1) & 1 for number in numbers)


class Look(NamedTuple):
    """A thread at one moment. Two looks with equal `turns` saw one and the same sleep."""

    wait: Wait | Literal["running", "gone"]
    turns: int


class Proc:
    """Keeps the files of threads open, which makes a look several times cheaper. An ended thread's read as empty."""

    def __init__(self) -> None:
        self._descriptors: dict[tuple[str, str], int] = {}
        self._looks: dict[str, tuple[bytes, Look]] = {}
        # A start time counts the time for which the machine was suspended, and our clock does not.
        self._suspended_s = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()

    def _read_bytes(self, folder: str, file: str) -> bytes:
        try:
            if (descriptor := self._descriptors.get((folder, file))) is not None:
                return os.pread(descriptor, _MOST_BYTES, 0)
            descriptor = os.open(f"{ROOT}/{folder}/{file}", os.O_RDONLY)
            if len(self._descriptors) < _MOST_OPEN_FILES:
                self._descriptors[folder, file] = descriptor
                return os.pread(descriptor, _MOST_BYTES, 0)
            try:
                return os.read(descriptor, _MOST_BYTES)
            finally:
                os.close(descriptor)
        except OSError:
            return b""

    def read(self, folder: int | str, file: str) -> str:
        return self._read_bytes(str(folder), file).decode(errors="replace")

    def close(self) -> None:
        """It can be used again."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        self._looks.clear()

    def stat(self, folder: int | str) -> Stat | None:
        name, _, rest = self.read(folder, "stat").partition("(")[2].rpartition(")")
        if not (words := rest.split()):
            return None
        cpu_s, born_s = sum(map(int, words[11:15])) / _TICKS_PER_S, int(words[19]) / _TICKS_PER_S
        return Stat(name, words[0], int(words[1]), cpu_s, born_s - self._suspended_s, int(words[31]))

    def _wait(self, folder: str) -> Wait | Literal["running", "gone"]:
        if (wait := wait_in(self.read(folder, "wchan"))) not in ("hidden", "other"):
            return wait
        match self.read(folder, "stat").rpartition(")")[2][1:2]:
            case "R":
                return "running"
            case "D":
                return "storage"
            case "T" | "t":
                return "stopped"
            case "" | "Z" | "X":
                return "gone"
        return wait

    def look_afresh(self, folder: str) -> Look:
        """Unlike `look`, it sees a sleep end while the thread still queues for a core."""
        self._looks.pop(folder, None)
        return self.look(folder)

    def look(self, folder: str) -> Look:
        """A thread whose counters have not moved has not left a core, and is as it was. It may have been woken."""
        counters = self._read_bytes(folder, "schedstat")
        known = self._looks.get(folder)
        if known and known[0] == counters and known[1].turns and known[1].wait != "hidden":
            return known[1]
        look = Look(self._wait(folder), parse_schedstat(counters.decode()).turns)
        self._looks[folder] = counters, look
        return look

    def threads(self, pid: int) -> list[str]:
        """Their folders, the main thread's first."""
        try:
            return [f"{pid}/task/{task}" for task in os.listdir(f"{ROOT}/{pid}/task")]  # noqa: PTH208
        except OSError:
            return []

    def children(self, pid: int) -> list[int]:
        if Path(f"{ROOT}/{pid}/task/{pid}/children").exists():
            return [int(child) for folder in self.threads(pid) for child in self.read(folder, "children").split()]
        with suppress(psutil.Error):  # Without that file, it takes a walk over all of the machine's processes.
            return [child.pid for child in psutil.Process(pid).children()]
        return []

    def tree(self, roots: list[int]) -> dict[int, Stat]:
        """These processes and their descendants, parents first."""
        found, pids = {}, list(roots)
        for pid in pids:
            if pid not in found and (stat := self.stat(pid)):
                found[pid] = stat
                pids += self.children(pid)
        return found
