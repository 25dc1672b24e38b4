"""A guardian's duty in a trial: to start the program, to trace it, to end it, and to put its files back."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from simloader.capture.config import RecorderConfig
from simloader.capture.trial.ledger import REFUSAL_FILE, TRACER_SOCKET, Ledger
from simloader.capture.trial.safekeeping import Safekeeper
from simloader.errors import InputError
from simloader.probe import tracee
from simloader.probe.command import missing_variables, start_command
from simloader.probe.guardian import Duty
from simloader.probe.tracer import Tracer
from simloader.probe.trial.output import inherited_output
from simloader.probe.trial.traced_files import TracedFiles
from simloader.probe.trial.trial_folder import Trial
from simloader.probe.trial.undoing import Undone

_PR_SET_CHILD_SUBREAPER = 36
_EVENTS_A_LOOK = 200
_RELEASING_S = 2.0


class _RefusedError(Exception):
    """Leaves the process that it is about stopped where it is."""


def _refuse(reason: str) -> None:
    raise _RefusedError(reason)


class TrialDuty(Duty[Undone]):
    """Its news is the exit status, or an InputError for a command that cannot be started."""

    def __init__(self, command: list[str], config: RecorderConfig, trial: Trial, output: Path | None = None) -> None:
        self._command, self._environment, self._config, self._trial = command, dict(os.environ), config, trial
        self.live_folder, self._output = trial.live_folder, output
        if output:
            # Into a file Python would hold its lines back, and lose them when the program is stopped.
            self._environment.setdefault("PYTHONUNBUFFERED", "1")
        self._leader, self._is_traced, self._is_told_to_end = 0, True, False

    def watch(self, line: Connection) -> None:
        self._line, trial = line, self._trial
        trial.claim()
        ledger = Ledger(trial.folder, trial.live_folder, may_wait=False)
        files = TracedFiles(Safekeeper(ledger, trial.own_folders), _refuse)
        self._tracer = Tracer(lambda environment: missing_variables(environment, self._config), files)
        try:
            with socket.socket(socket.AF_UNIX) as requests:
                requests.bind(str(Path(self.live_folder, TRACER_SOCKET)))
                requests.listen()
                self._run(requests, self._catch_signals())
        except InputError as error:
            self._send(error)
        except _RefusedError as refusal:
            Path(self.live_folder, REFUSAL_FILE).write_text(str(refusal), errors="replace")

    def end(self) -> Undone:
        undone = self._trial.outcome() or self._trial.end(self._leader, self._release if self._leader else lambda: None)
        undone.is_traced = self._is_traced
        return undone

    def tidy(self, outcome: Undone) -> None:
        super().tidy(outcome)
        if outcome.both_kept or outcome.unprotected:
            self._trial.claim()  # The next trial tells of these.
        else:
            self._trial.forget()

    def _send(self, message: object) -> None:
        with suppress(OSError):
            self._line.send(message)

    def _catch_signals(self) -> socket.socket:
        """Each makes the socket readable. A scheduler's ends the trial."""
        self._wakings, waker = socket.socketpair()  # It stays open while the trial is being ended.
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.detach(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(self, "_is_told_to_end", True))
        return self._wakings

    def _run(self, requests: socket.socket, wakings: socket.socket) -> None:
        if sys.platform == "linux":
            tracee.libc().prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Only a descendant may be traced.
        with inherited_output(self._output):
            self._program, self._is_traced = start_command(self._command, self._environment, self._config, self._tracer)
        self._leader, shown_s = self._program.pid, 0.0
        # A thread that asks may be traced already, and then says nothing until this loop lets it go on.
        askers: list[socket.socket] = []
        while not self._is_told_to_end:
            has_more = all(self._step() for _ in range(_EVENTS_A_LOOK))
            ready = wait([self._line, requests, wakings, *askers], 0 if has_more else 1)
            if self._line in ready:
                return
            if wakings in ready:
                wakings.recv(2**16)
            if requests in ready:
                askers.append(requests.accept()[0])
            for asking in [each for each in askers if each in ready]:
                askers.remove(asking)
                with asking, suppress(OSError, ValueError):
                    thread = int(asking.recv(32))
                    if self._is_traced:
                        self._tracer.borrow(thread)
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
