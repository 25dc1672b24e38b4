"""A trial: a training program that runs until the meter in it stops it, and that then leaves no mark."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from simloader.capture.requests import Heartbeat, Stopped
from simloader.capture.system.vitals import read_text
from simloader.capture.trial.ledger import ERRORS_LINK, REFUSAL_FILE
from simloader.errors import InputError
from simloader.hangs.failure_causes import OwnFault, explain_failure
from simloader.hangs.hang_report import WatchedHang
from simloader.hangs.program_failures import ProgramFailed, ProgramHangs
from simloader.hangs.watchdog import Watchdog
from simloader.probe.guardian import Guardian
from simloader.probe.supervisor import SLOW_START_PATIENCE, JobFailed, Supervisor
from simloader.probe.trial.duty import TrialDuty
from simloader.probe.trial.launchers import why_refused
from simloader.probe.trial.output import OutputFile, reads_input
from simloader.probe.trial.processes import has_torch, is_guarded, processes_of
from simloader.probe.trial.trial_folder import Trial
from simloader.probe.trial.undoing import Undone
from simloader.trace.recording_reader import read_recording

_RANKS_PATIENCE_S = 8.0  # for the other ranks, once one has stopped
_ORPHAN_PATIENCE_S = 3.0  # for a process that the command has left in the background, once that is idle
_REMARK_EVERY_S = 30.0
_LOOK_EVERY_S = 0.5
_PROMPT_AFTER_S = 1.0  # of idling
# Less than this between two looks is the ticking of timers and of progress bars.
_ACTIVE_CPU_SHARE = 0.05
_ACTIVE_BYTES = 2**14
_SHOWN_LOG_BYTES = 3000
_BLIND = (
    "The program was stopped, because simloader cannot see into it: it loaded torch in a Python that {}. "
    "Inside the program, `with simloader.record():` measures a real run."
)


def _why_blind(process: psutil.Process) -> str:
    for word in process.cmdline()[1:]:
        if not word.startswith("-") or word.startswith(("-c", "-m")):
            break
        if not word.startswith(("--", "-W", "-X")) and (flag := next((each for each in word if each in "IES"), "")):
            return f"was started with -{flag}, which keeps the meter out; leave that flag out"
    return "has lost PYTHONPATH, or is in a container; add to PYTHONPATH there instead of replacing it"


class Program:
    def __init__(self, supervisor: Supervisor, **plan: Any) -> None:
        """`plan` holds fields of the RecorderConfig."""
        self._supervisor, launch = supervisor, supervisor.launch
        self._live_folder = launch.live_folder
        self._trial = Trial.begin(launch.live_folder, str(launch.path))
        own = {"probe_address": supervisor.address, "trial_folder": self._trial.folder, "host": self._trial.host}
        self._config = launch.config()._replace(hang_after_s=supervisor.hang_after_s, **own, **plan)
        self._printed = OutputFile.if_collected(launch.live_folder)
        self._guardian = Guardian[Undone]()
        self._status: int | None = None
        self.stopped: dict[int, Stopped] = {}
        self._signs: dict[int, Heartbeat] = {}
        self._active_s = self._asked_s = self._looked_s = self._remarked_s = time.monotonic()
        self._used = (0.0, 0)

    def start(self, command: Sequence[str]) -> None:
        self._guardian.give(
            TrialDuty(list(command), self._config, self._trial, self._printed.path if self._printed else None)
        )

    def status(self) -> int | None:
        """None while the command runs, or a process that it has left in the background is being measured."""
        self._follow_output()
        for news in self._guardian.news():
            if isinstance(news, InputError):
                raise news
            self._status = news
        if self._guardian.has_ended and self._status is None:
            self._status = -signal.SIGKILL
        if reason := read_text(f"{self._live_folder}/{REFUSAL_FILE}"):
            raise InputError(reason)
        if fault := self._supervisor.launch.fault:
            raise JobFailed(OwnFault(fault, ""))
        if self._status == 0 and (self._signs or time.monotonic() < self._active_s + _ORPHAN_PATIENCE_S):
            left = (each.pid for each in processes_of(0, self._live_folder))
            if any(pid in self._signs or not self._signs for pid in left):
                return None
        return self._status

    def end(self) -> Undone:
        undone = self._guardian.end() or Undone()
        self._trial.forget()
        self._follow_output()
        self._follow_output()  # Now it is silent, so a last line without an end is shown too.
        return undone

    def _follow_output(self) -> None:
        if self._printed:
            self._printed.follow()

    def _show_prompt(self, processes: list[psutil.Process]) -> None:
        """A program that waits for an answer has asked its question in the file."""
        if self._printed is None or self._printed.output.is_live:
            return
        output = self._printed.output
        is_asking = reads_input(each.pid for each in processes) or (
            os.isatty(0) and output.has_open_line and not self._signs
        )
        if is_asking and (prompt := output.take_prompt()):
            self._supervisor.progress(
                f"The program seems to wait for your input. It last printed:\n{prompt.expandtabs()}", None
            )

    def train(self) -> None:
        """Until every rank has stopped. `stopped` stays empty if the program came to its own end first."""
        supervisor, hangs = self._supervisor, list[WatchedHang]()
        watchdog = Watchdog(Path(self._live_folder), supervisor.hang_after_s, hangs.append)
        deadline_s = latest_s = float("inf")
        while not self.stopped or (self._signs.keys() - self.stopped.keys() and time.monotonic() < deadline_s):
            pid, message = supervisor.next_message()
            if isinstance(message, Stopped):
                self.stopped[pid], deadline_s = message, min(deadline_s, time.monotonic() + _RANKS_PATIENCE_S)
                latest_s = min(latest_s, deadline_s + supervisor.hang_after_s)
            elif isinstance(message, Heartbeat):
                if not self._signs:
                    supervisor.progress("Timing the program's own steps", 0.0)
                self._signs[pid], self._asked_s = message, time.monotonic()
                if self.stopped:  # This rank is catching up with one that was many steps ahead.
                    deadline_s = min(latest_s, time.monotonic() + _RANKS_PATIENCE_S)
            elif message is None and (status := self.status()) is not None:
                self._check_ending(status)
                return
            if not self.stopped and time.monotonic() > self._looked_s + _LOOK_EVERY_S:
                self.status()
                watchdog.look()
                if hangs:
                    raise JobFailed(hangs[0].hang)
                self._check_progress(watchdog.is_loop_waiting)
        supervisor.pids = sorted(self.stopped)

    def _check_ending(self, status: int) -> None:
        self._show_redirected_errors()
        if status != 0:
            loaders = read_recording(self._supervisor.launch.path).loaders
            ranks = [rank for loader in loaders for rank in loader.ranks if rank.status is None]
            failure = next((each for rank in ranks for each in rank.failures if each.kind != "aborted"), None)
            raise JobFailed(explain_failure(failure) if failure else ProgramFailed(status, bool(self._signs)))
        self.stopped.clear()

    def _show_redirected_errors(self) -> None:
        """A launch script's log is about to be undone, and with it the reason why the program ended."""
        with suppress(OSError):
            log = Path(self._live_folder, ERRORS_LINK)
            own = self._printed.path.stat() if self._printed else os.fstat(2)
            if log.is_file() and not os.path.samestat(log.stat(), own):
                with log.open("rb") as file:
                    file.seek(max(0, log.stat().st_size - _SHOWN_LOG_BYTES))
                    self._supervisor.progress(
                        f"The end of {log.resolve()}:\n{file.read().decode(errors='replace').expandtabs()}", None
                    )

    def _check_progress(self, is_loop_waiting: bool) -> None:
        """Start-up and the first steps may take long, as long as the program is at work on them."""
        processes = self._processes()
        now_s, used = time.monotonic(), _usage(processes)
        if not self._signs:
            self._check_sight(processes)
        if (
            abs(used[0] - self._used[0]) > _ACTIVE_CPU_SHARE * (now_s - self._looked_s)
            or used[1] - self._used[1] > _ACTIVE_BYTES
        ):
            self._active_s = now_s
        self._used, self._looked_s = used, now_s
        if is_loop_waiting:  # The watchdog will say why.
            return
        if now_s > self._active_s + _PROMPT_AFTER_S:
            self._show_prompt(processes)
        allowed_s, silent_s = self._supervisor.hang_after_s, now_s - self._asked_s
        is_warming = any(sign.is_first_step for sign in self._signs.values())
        if not is_warming and min(silent_s, now_s - self._active_s) > allowed_s:
            raise JobFailed(ProgramHangs(allowed_s, is_idle=True, has_begun=bool(self._signs)))
        if silent_s > SLOW_START_PATIENCE * allowed_s:
            is_idle = now_s - self._active_s > allowed_s
            raise JobFailed(ProgramHangs(SLOW_START_PATIENCE * allowed_s, is_idle, bool(self._signs)))
        if now_s > self._remarked_s + _REMARK_EVERY_S:
            self._remarked_s = now_s
            awaited = (
                "its optimizer steps to settle (--loader N names the loader)" if self._signs else "its first batch"
            )
            self._supervisor.progress(f"The program is still running. Waiting for {awaited}.", None)

    def _processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            assert self._guardian.process is not None
            return psutil.Process(self._guardian.process.pid).children(recursive=True)
        return []

    def _check_sight(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.Error):
                if is_guarded(process.pid, self._live_folder) or not has_torch(process.pid):
                    continue
                parent = process.parent()
                is_forked = parent is not None and parent.cmdline() == process.cmdline()
                if not is_forked:
                    raise InputError(_BLIND.format(_why_blind(process)))


def _usage(processes: list[psutil.Process]) -> tuple[float, int]:
    """CPU time, and bytes read and written."""
    cpu_s, moved_bytes = 0.0, 0
    for process in processes:
        with suppress(psutil.Error, AttributeError):
            cpu_s += sum(process.cpu_times()[:4])
            counters = process.io_counters()
            moved_bytes += counters.read_chars + counters.write_chars
    return cpu_s, moved_bytes


def check_command(command: Sequence[str]) -> None:
    if os.name != "posix":
        raise InputError("On this system simloader cannot protect a program's files. Use --dataset, or `record`.")
    if reason := why_refused(list(command), is_whole_command=True):
        raise InputError(reason)


@contextmanager
def in_program(
    supervisor: Supervisor, command: Sequence[str], tell: Callable[[Undone], None], **plan: Any
) -> Iterator[Program]:
    """Within the block the program stands still, and the ranks in `stopped` answer the supervisor."""
    supervisor.progress("Starting the program", 0.0)
    program = Program(supervisor, **plan)
    try:
        program.start(command)
        supervisor.watch(program)
        program.train()
        yield program
    finally:
        tell(program.end())
