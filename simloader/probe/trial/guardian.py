"""The process that starts a trial's program, and that ends it and puts its files back.

It has a session of its own, so no Ctrl-C reaches it, and it does its work however simloader itself ends.
"""

import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from simloader.capture.config import RecorderConfig
from simloader.capture.trial.ledger import REFUSAL_FILE, TRACER_SOCKET, Ledger
from simloader.capture.trial.safekeeping import Safekeeper
from simloader.errors import InputError
from simloader.probe import pagecache, tracee
from simloader.probe.command import missing_variables, start_command
from simloader.probe.tracer import Tracer
from simloader.probe.trial.traced_files import TracedFiles
from simloader.probe.trial.trial_folder import Trial

_PR_SET_CHILD_SUBREAPER = 36
_EVENTS_A_LOOK = 200
_RELEASING_S = 2.0


class Order(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    config: RecorderConfig
    trial: Trial


class _RefusedError(Exception):
    """Leaves the process that it is about stopped where it is."""


def _refuse(reason: str) -> None:
    raise _RefusedError(reason)


class _Guardian:
    """It sends whether the program is traced, or else an error; and later the exit status."""

    def __init__(self, line: Connection, order: Order) -> None:
        self._line = line
        self._order: Order = order
        trial = self._trial = self._order.trial
        trial.claim()
        files = TracedFiles(Safekeeper(Ledger(trial.folder, trial.live_folder), trial.own_folders), _refuse)
        self._tracer = Tracer(lambda environment: missing_variables(environment, self._order.config), files)
        self._leader, self._is_told_to_end = 0, False
        self._wakings, waker = socket.socketpair()
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.detach(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(self, "_is_told_to_end", True))

    def _send(self, message: object) -> None:
        with suppress(OSError):
            self._line.send(message)

    def run(self) -> None:
        try:
            self._watch()
        except InputError as error:
            self._send(error)
        except _RefusedError as refusal:
            Path(self._trial.live_folder, REFUSAL_FILE).write_text(str(refusal), errors="replace")
        finally:
            undone = self._trial.end(self._leader, self._release)
        with suppress(EOFError, OSError):
            self._line.send(undone)
            while self._line.recv() is None:
                pass
            return
        # simloader was killed, so its own tidying is left to do.
        pagecache.restore(self._trial.live_folder)
        shutil.rmtree(self._trial.live_folder, ignore_errors=True)
        if undone.both_kept or undone.unprotected:
            self._trial.claim()  # The next trial tells of these.
        else:
            self._trial.forget()

    def _watch(self) -> None:
        order, requests = self._order, socket.socket(socket.AF_UNIX)
        requests.bind(str(Path(self._trial.live_folder, TRACER_SOCKET)))
        requests.listen()
        if sys.platform == "linux":
            tracee.libc().prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Only a descendant may be traced.
        with requests:
            self._program, is_traced = start_command(order.command, order.environment, order.config, self._tracer)
            self._leader = self._program.pid
            self._send(is_traced)
            shown_s = 0.0
            while not self._is_told_to_end:
                has_more = all(self._step() for _ in range(_EVENTS_A_LOOK))
                ready = wait([self._line, requests, self._wakings], 0 if has_more else 1)
                if self._line in ready:
                    return
                if self._wakings in ready:
                    self._wakings.recv(2**16)
                if requests in ready:
                    with requests.accept()[0] as asking, suppress(OSError, ValueError):
                        self._tracer.borrow(int(asking.recv(32))) if is_traced else None
                if time.monotonic() > shown_s + 1:
                    shown_s = time.monotonic()
                    self._trial.show_life()

    def _step(self) -> bool:
        event = self._tracer.step(blocks=False)
        if event is not None and event[0] == self._leader and event[1] is not None:
            self._program.returncode = event[1]
            self._send(event[1])
        return event is not None

    def _release(self) -> None:
        self._tracer.release()
        deadline_s = time.monotonic() + _RELEASING_S
        while time.monotonic() < deadline_s:
            if self._tracer.step(blocks=False) is None:
                if not self._tracer.is_tracing:
                    return
                time.sleep(0.002)


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = Connection(descriptor)
    with suppress(EOFError):
        if order := line.recv():  # A Ctrl-C may come first.
            _Guardian(line, order).run()
