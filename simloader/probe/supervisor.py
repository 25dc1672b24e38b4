"""The probe's end of its talk with the processes that hold the pipeline. Silence, whosever fault, is a hang."""

import json
import os
import queue
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, Protocol

from simloader.capture.requests import BadInput, Failed, Heartbeat, Hello, Open, PipelineFacts, RunPass, TimeStep
from simloader.capture.system.failure_facts import death_of
from simloader.capture.system.heartbeat import PROBE_SLOT, Card
from simloader.capture.trial.ledger import LEDGER_FILE
from simloader.errors import InputError
from simloader.hangs.failure_causes import OwnFault, explain_death, explain_failure
from simloader.hangs.hang_causes import explain_hang, unsent_batch
from simloader.probe.launch_folder import Launch
from simloader.trace.findings import Finding
from simloader.trace.recording import RecordedRank
from simloader.trace.recording_reader import read_pass
from simloader.trace.rows import PINNED_STEP, STEP, FailureRow, PassRow

# Called with a text and the share that is done; a share of None marks a remark.
Progress = Callable[[str, float | None], None]
_TICK_S = 0.25
SLOW_START_PATIENCE = 10  # times --hang-after, for what may compile a model or prepare data
_UNSENT_AFTER_S = 1.0
_LONGEST_SCRATCH_BASE = 50  # sockets are made in there, and their paths are limited to about a hundred characters


class JobFailed(Exception):
    """The pipeline failed, died or hung."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class Supervised(Protocol):
    def status(self) -> int | None: ...


@contextmanager
def scratch_folder() -> Iterator[Path]:
    is_short = len(tempfile.gettempdir()) < _LONGEST_SCRATCH_BASE or os.name != "posix"
    scratch = Path(tempfile.mkdtemp(prefix="simloader-", dir=None if is_short else "/tmp"))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class Supervisor:
    """Each process that connects to `address` gets every request."""

    def __init__(self, launch: Launch, hang_after_s: float, progress: Progress) -> None:
        self.launch = launch
        self.progress = progress
        self.pids: list[int] = []
        self.passes = 0
        self.hang_after_s = hang_after_s
        self._live_folder = Path(launch.live_folder)
        self._live_prefix = f"{self._live_folder.resolve()}{os.sep}"
        self._listener = Listener(str(self._live_folder / "probe") if os.name == "posix" else None)
        self.address = self._listener.address
        self._connections: dict[int, Any] = {}
        self._messages: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._is_closed = False

    def watch(self, process: Supervised) -> None:
        """Once it has been started: a fork would lose the thread that begins here."""
        self._process = process
        self._accepting.start()

    def close(self) -> None:
        self._is_closed = True
        if self._accepting.is_alive():
            with suppress(OSError):
                Client(self.address).close()  # Nothing else ends a wait for connections.
            self._accepting.join(_TICK_S)
        self._listener.close()

    def dismiss(self) -> None:
        """Tell those that answer requests that there are no more."""
        for connection in self._connections.values():
            with suppress(OSError):
                connection.send(None)

    def worker_pids(self) -> set[int]:
        cards = (Card(*json.loads(path.read_bytes())) for path in self._live_folder.glob("*-*-*.card"))
        return {card.pid for card in cards}

    def _accept(self) -> None:
        with suppress(OSError):
            while not self._is_closed:
                threading.Thread(target=self._read, args=(self._listener.accept(),), daemon=True).start()

    def _read(self, connection: Any) -> None:
        with connection, suppress(EOFError, OSError):
            hello = connection.recv()
            self._connections[hello.pid] = connection
            self._messages.put((hello.pid, hello))
            while True:
                self._messages.put((hello.pid, connection.recv()))

    def next_message(self) -> tuple[int, Any]:
        """From a pid, or (0, None) after a moment without any."""
        with suppress(queue.Empty):
            return self._messages.get(timeout=_TICK_S)
        return 0, None

    def _check_alive(self) -> None:
        # Orphaned workers can keep a connection open after its process is gone.
        if (status := self._process.status()) is not None and self._messages.empty():
            raise JobFailed(explain_death(death_of(-1, status), "main"))

    def open(self, changes: dict[str, Any]) -> PipelineFacts:
        """Imports and building the dataset may take as long as they like."""
        while not self.pids:
            pid, message = self.next_message()
            self.pids += [pid] if isinstance(message, Hello) else []
            self._check_alive()
        facts: PipelineFacts = self.ask(Open(changes), may_be_slow=True)
        return facts

    def ask(self, request: Any, may_be_slow: bool = False) -> Any:
        """The first process's answer, once all have given theirs."""
        asked_s = time.monotonic()
        for pid in self.pids:
            with suppress(OSError):  # It has died, which is noticed below.
                self._connections[pid].send(request)
        answers: dict[int, Any] = {}
        signs = dict.fromkeys(self.pids, (asked_s, Heartbeat()))
        while len(answers) < len(self.pids):
            pid, message = self.next_message()
            if isinstance(message, Heartbeat) and pid in signs:
                signs[pid] = time.monotonic(), message
            elif pid in signs:
                answers[pid] = message
            else:
                self._check_alive()
            for silent in () if may_be_slow else signs.keys() - answers.keys():
                self._check_silence(silent, *signs[silent], asked_s)
        for answer in answers.values():
            if isinstance(answer, BadInput):
                raise InputError(answer.message)
            if isinstance(answer, Failed):
                raise JobFailed(explain_failure(self._nearest_cause(request, answer.failure)))
        if fault := self.launch.fault:
            raise JobFailed(OwnFault(fault, ""))
        return answers[self.pids[0]]

    def _check_silence(self, pid: int, since_s: float, latest: Heartbeat, asked_s: float) -> None:
        silence_s = time.monotonic() - since_s
        allowed_s = self.hang_after_s * (SLOW_START_PATIENCE if latest.is_first_step else 1)
        if silence_s > min(_UNSENT_AFTER_S, allowed_s) and (lost := unsent_batch(self._live_folder, pid, PROBE_SLOT)):
            raise JobFailed(lost)
        if silence_s > allowed_s:
            raise JobFailed(explain_hang(self._live_folder, pid, allowed_s, PROBE_SLOT, asked_s))

    def _nearest_cause(self, request: Any, failure: FailureRow) -> FailureRow:
        """What reaches the loop is only torch's news of what the meter saw in a worker."""
        if isinstance(request, RunPass) and failure.kind in ("raised", "died"):
            seen = [each for rank in read_pass(self.launch.folder, request.number) for each in rank.failures]
            return next((each for each in seen if each.kind != "aborted"), failure)
        return failure

    def next_number(self) -> int:
        self.passes += 1
        return self.passes - 1

    def step_request(self, seconds: float) -> TimeStep:
        request = TimeStep(self.next_number(), self.next_number(), self.next_number(), seconds)
        for number, purpose in zip(request, (STEP, STEP, PINNED_STEP), strict=False):
            self.launch.add(PassRow(int(number), purpose))
        return request

    def run_pass(self, request: RunPass) -> tuple[Any, RecordedRank, list[list[str]]]:
        """The answer, what the first process measured, and the files that were opened, by fetch."""
        answer = self.ask(request)
        opened: list[tuple[float, list[str]]] = []
        for listing in self._live_folder.glob("*.files"):
            opened += map(json.loads, listing.read_bytes().split(b"\n")[:-1])
            listing.unlink()
        ranks = read_pass(self.launch.folder, request.number)
        measured = next(rank for rank in ranks if rank.row.pid == self.pids[0])
        return answer, measured, [list(filter(self._is_data, names)) for _, names in sorted(opened)]

    def _is_data(self, name: str) -> bool:
        """A worker also holds our own files open, and temporary ones that have no name."""
        return not name.startswith(self._live_prefix) and not name.endswith((os.sep + LEDGER_FILE, " (deleted)"))
