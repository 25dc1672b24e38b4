"""A trial's own folder, which outlasts any crash, and the one way in which a trial is ended."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from simloader.capture.system.vitals import read_text
from simloader.capture.trial.ledger import ALIVE_FILE, GUARDED_FOLDER, LEDGER_FILE, LOCK_FILE, Ledger
from simloader.capture.trial.safekeeping import files_being_written
from simloader.probe.cleanup import end_processes
from simloader.probe.trial.processes import freeze_program
from simloader.probe.trial.undoing import Circumstances, Inodes, Undone, remove_folder, undo

_FACTS_FILE, _OUTCOME_FILE = "trial.json", "outcome.json"
_SLACK_NS = 3 * 10**9  # for which a program may go on after its guardian's last sign of life
_SILENCE_S = 300.0  # after which a trial on another machine was killed


def _trials_folder() -> Path:
    """In the user's own state folder. A container may have no home to write to."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "simloader", "trials").expanduser()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir(), f"simloader-trials-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder.resolve()


def _identity(pid: int) -> tuple[int, float]:
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return pid, round(process.create_time() - psutil.boot_time(), 1)
    return pid, -1.0


class Trial(NamedTuple):
    folder: str
    live_folder: str
    recording_folder: str
    working_folder: str
    host: str
    began_ns: int

    @classmethod
    def begin(cls, live_folder: str, recording_folder: str) -> Self:
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=_trials_folder()))
        (folder / LEDGER_FILE).touch()
        Path(live_folder, LOCK_FILE).touch()
        Path(live_folder, GUARDED_FOLDER).mkdir()
        trial = cls(str(folder), live_folder, recording_folder, str(Path.cwd()), os.uname().nodename, time.time_ns())
        trial.claim()
        (folder / _FACTS_FILE).write_text(json.dumps(trial._asdict()))
        return trial

    @property
    def own_folders(self) -> list[str]:
        return [self.folder, self.live_folder, self.recording_folder]

    def claim(self) -> None:
        """While a process that has done this lives, no other ends the trial."""
        with Path(self.folder, ALIVE_FILE).open("a") as file:
            file.write(json.dumps(_identity(os.getpid())) + "\n")

    def show_life(self) -> None:
        with suppress(OSError):
            os.utime(Path(self.folder, ALIVE_FILE))

    def end(self, leader: int, release: Callable[[], None] = lambda: None, is_late: bool = False) -> Undone:
        """Ends the program and undoes its changes. `release` lets the services go before their files are needed."""
        seen = Circumstances(self.working_folder, self.began_ns)
        frozen = freeze_program(leader, self.live_folder)
        if is_late and not frozen.processes:
            seen.ended_ns = Path(self.folder, ALIVE_FILE).stat().st_mtime_ns + _SLACK_NS
        pids = [process.pid for process in frozen.processes]
        try:
            seen.held, seen.appended_by_others = set().union(*map(files_being_written, pids)), _outgrown(pids)
        finally:
            end_processes(frozen.processes)
        Path(self.live_folder, LOCK_FILE).unlink(missing_ok=True)
        release()
        seen.service_families = frozen.service_families
        seen.held_by_others = set().union(*map(files_being_written, set(psutil.pids()) - {os.getpid()}))
        undone = undo(Ledger(self.folder, self.live_folder), seen, self.own_folders)
        undone.services = sorted(set(frozen.services.values()))
        Path(self.folder, _OUTCOME_FILE).write_text(json.dumps(asdict(undone)))
        Path(self.folder, ALIVE_FILE).unlink(missing_ok=True)
        return undone

    def outcome(self) -> Undone | None:
        """Of a trial that has been ended."""
        with suppress(OSError, ValueError, TypeError):
            return Undone(**json.loads(Path(self.folder, _OUTCOME_FILE).read_text()))
        return None

    def forget(self) -> None:
        with suppress(OSError):
            remove_folder(self.folder)

    @property
    def is_abandoned(self) -> bool:
        alive = Path(self.folder, ALIVE_FILE)
        if self.host != os.uname().nodename:
            return not alive.exists() or time.time() - alive.stat().st_mtime > _SILENCE_S
        claims = map(json.loads, read_text(str(alive)).splitlines())
        return alive.exists() and not any(_identity(pid) == (pid, born_s) for pid, born_s in claims)


def _outgrown(pids: list[int]) -> Inodes:
    """Files that these processes append to, and that go on beyond their last write."""
    ends: dict[tuple[int, int], tuple[int, int]] = {}
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        facts = re.match(r"pos:\s+(\d+)\s+flags:\s+(\d+)", read_text(f"{link.parents[1]}/fdinfo/{link.name}"))
        with suppress(OSError):
            if facts and int(facts[2], 8) & os.O_APPEND and int(facts[1]):
                status = link.stat()
                inode = status.st_dev, status.st_ino
                ends[inode] = max(ends.get(inode, (0, 0)), (int(facts[1]), status.st_size))
    return {inode for inode, (position, size_bytes) in ends.items() if position < size_bytes}


def end_abandoned_trials() -> Iterator[Undone]:
    """Those whose simloader and guardian were both killed, as when a job's time ran out."""
    for file in sorted(_trials_folder().glob(f"*/{_FACTS_FILE}"), reverse=True):
        with suppress(OSError, ValueError, TypeError):
            trial = Trial(**json.loads(file.read_text()))
            # The same path may be another file on another machine, so there only a shared working folder will do.
            is_here = trial.host == os.uname().nodename or Path.cwd() == Path(trial.working_folder)
            if file.stat().st_uid == os.getuid() and is_here and trial.is_abandoned:
                undone = trial.outcome() or trial.end(0, is_late=True)
                trial.forget()
                yield undone
