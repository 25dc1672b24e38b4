"""Follows a command's processes with ptrace, each until the meter is inside it.

A launch script may drop the variables that load the meter, so they are put back at every exec. In a trial the tracer
also sees what a shell and its tools are about to do to files. Python says that it has the meter and is let go, so
nothing that is measured runs traced.
"""

import os
import signal
import stat
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from simloader.capture.trial.ledger import BusyError
from simloader.probe import tracee as kernel
from simloader.probe.tracee import Tracee, ptrace

_GUARDED_CALL = "/proc/simloader-is-inside"  # as in capture/boot/sitecustomize.py
_OPTIONS = 0x1F  # mark the stops at system calls, and stop at fork, vfork, clone and exec
_FORKS, _EXEC, _GROUP_STOP = (1, 2, 3), 4, 128
_AT_CALL = 5 | 0x80  # SIGTRAP, marked. Signals are numbers here, since other systems import this too.
_OF_THIS_THREAD = 0x40000000 | 0x20000000  # __WALL and __WNOTHREAD
_STOPPING = (19, 20, 21, 22)  # SIGSTOP, SIGTSTP, SIGTTIN and SIGTTOU
_MOST_IDLE_STOPS = 20_000  # without an observer: a process that works for so long and starts nothing is no launcher
_RETRY_S = 2e-4


class Observer(Protocol):
    """It raises BusyError to be told of the same event again, while other threads go on."""

    def calling(self, tracee: Tracee, call: str, pid: int) -> None: ...

    def launched(self, words: list[str]) -> None: ...

    def paused(self, thread: int, pid: int) -> None:
        """It has started another process, or has ended without an error."""


def ask_to_be_traced() -> None:
    """In a child, just before its exec. Where the system forbids that, it runs untraced."""
    with suppress(OSError):
        ptrace(kernel.TRACEME, 0)


def is_privileged(path: str) -> bool:
    """Traced, such a program would lose its rights, and sudo or fusermount would fail."""
    with suppress(OSError):
        return bool(
            Path(path).stat().st_mode & (stat.S_ISUID | stat.S_ISGID) or os.getxattr(path, "security.capability")
        )
    return False


def _status_field(thread: int, name: str) -> int:
    return int(Path(f"/proc/{thread}/status").read_text().partition(f"\n{name}:")[2].split()[0])


class Tracer:
    """All its methods belong to the thread that started the command."""

    def __init__(self, amend: Callable[[dict[str, str]], dict[str, str]], observer: Observer | None = None) -> None:
        """`amend` gives the variables that an environment lacks."""
        self._amend, self._observer = amend, observer
        self._pids: dict[int, int] = {}  # of each traced thread
        self._leaving: set[int] = set()  # threads that go at their next stop
        self._lent: set[int] = set()  # threads of a Python that has the meter, traced until they have forked
        self._stops: Counter[int] = Counter()
        self._put_off: deque[tuple[int, int]] = deque()  # threads and their statuses

    def adopt(self, pid: int) -> bool:
        """Of a child that has asked to be traced. Only a seized one can be stopped and continued as usual."""
        if not _status_field(pid, "TracerPid"):
            return False
        os.waitpid(pid, _OF_THIS_THREAD)
        ptrace(kernel.DETACH, pid, 0, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        try:
            return self._seize(pid)
        finally:
            os.kill(pid, signal.SIGCONT)

    def _seize(self, thread: int) -> bool:
        with suppress(OSError):
            pid = _status_field(thread, "Tgid")
            ptrace(kernel.SEIZE, thread, 0, _OPTIONS)
            self._pids[thread] = pid
            ptrace(kernel.INTERRUPT, thread)
        return thread in self._pids

    def borrow(self, thread: int) -> bool:
        """It is about to start a program."""
        if thread not in self._pids and self._seize(thread):
            self._lent.add(thread)
        return thread in self._pids

    def release(self, pid: int | None = None) -> None:
        """All threads of one process, or of all. With all of them the observer's work ends too."""
        if pid is None:
            self._observer = None
        for thread in [thread for thread, own in self._pids.items() if pid in (None, own)]:
            self._leaving.add(thread)
            with suppress(OSError):
                ptrace(kernel.INTERRUPT, thread)

    @property
    def is_tracing(self) -> bool:
        return bool(self._pids)

    def step(self, blocks: bool) -> tuple[int, int | None] | None:
        """Deals with one event: its thread, and that one's exit status if it has ended. None if there was no event."""
        with suppress(BusyError):
            if self._put_off:
                event = self._deal_with(*self._put_off[0])
                self._put_off.popleft()
                return event
        try:
            thread, status = os.waitpid(-1, _OF_THIS_THREAD | (0 if blocks else os.WNOHANG))
        except ChildProcessError:
            thread = status = 0
            if not self._put_off:
                self._pids.clear()
        if thread:
            try:
                return self._deal_with(thread, status)
            except BusyError:
                self._put_off.append((thread, status))
        elif self._put_off:
            time.sleep(_RETRY_S)  # No signal tells that a lock has come free.
        return (self._put_off[0][0], None) if self._put_off else None

    def _deal_with(self, thread: int, status: int) -> tuple[int, int | None]:
        if not os.WIFSTOPPED(status):
            if self._observer and not status and thread in self._pids:
                self._observer.paused(thread, self._pids[thread])
            self._forget(thread)
            return thread, os.waitstatus_to_exitcode(status)
        with suppress(ProcessLookupError, FileNotFoundError):  # It was killed meanwhile.
            self._go_on(thread, os.WSTOPSIG(status), status >> 16)
        return thread, None

    def _forget(self, thread: int) -> None:
        self._pids.pop(thread, None)
        self._stops.pop(thread, None)
        self._leaving.discard(thread)
        self._lent.discard(thread)

    def _go_on(self, thread: int, number: int, event: int) -> None:
        if thread not in self._pids:
            self._pids[thread] = _status_field(thread, "Tgid")
        with suppress(OSError):  # Its call will fail as well, or it cannot be looked into.
            if number == _AT_CALL:
                self._at_call(thread)
            elif event in _FORKS:
                self._at_fork(thread)
            elif event == _EXEC:
                self._at_exec(thread)
        delivered = 0 if event or number == _AT_CALL else number
        if thread in self._leaving:
            self._forget(thread)
            ptrace(kernel.DETACH, thread, 0, delivered)
        elif event == _GROUP_STOP and number in _STOPPING:
            ptrace(kernel.LISTEN, thread)
        else:
            ptrace(kernel.SYSCALL, thread, 0, delivered)

    def _at_fork(self, thread: int) -> None:
        self._stops.pop(thread, None)
        if thread in self._lent:
            self._leaving.add(thread)
        elif self._observer:
            self._observer.paused(thread, self._pids[thread])

    def _at_exec(self, thread: int) -> None:
        if (former := kernel.new_thread_of(thread)) != thread:
            self._forget(former)
        self._lent.discard(thread)
        Tracee(thread).amend_environment(self._amend)
        if self._observer:
            self._observer.launched(os.fsdecode(Path(f"/proc/{thread}/cmdline").read_bytes()).split("\0")[:-1])

    def _at_call(self, thread: int) -> None:
        self._stops[thread] += 1
        if self._stops[thread] > _MOST_IDLE_STOPS and (self._observer is None or thread in self._lent):
            self._leaving.add(thread)
        tracee, pid = Tracee(thread), self._pids[thread]
        if not (call := tracee.call):
            return
        if call == "execve" and is_privileged(program := tracee.path(0)):
            self._leaving.add(thread)
            if Path(program).name.startswith("fusermount"):
                self.release(_status_field(thread, "PPid"))
        elif call in ("listen", "mount", "ptrace") or _path_of(tracee, call) in (_GUARDED_CALL, "/dev/fuse"):
            # Others wait for a service, and this tracer for a file system's. A debugger needs its children itself.
            self.release(pid)
        elif self._observer and thread not in self._lent:
            self._observer.calling(tracee, call, pid)


def _path_of(tracee: Tracee, call: str) -> str:
    place = {"mkdir": 0, "open": 0, "mkdirat": 1, "openat": 1}.get(call)
    return "" if place is None else tracee.text_at(tracee.argument(place))
