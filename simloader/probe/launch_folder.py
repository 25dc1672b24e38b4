"""A recording's folder while it is being written: one launch in it, and that launch's watchdog."""

import json
import math
import os
import shlex
import shutil
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from simloader.capture.config import RecorderConfig
from simloader.capture.journal import Journal
from simloader.capture.system.counters import HAS_PROC
from simloader.capture.system.vitals import own_cores, read_text
from simloader.errors import InputError
from simloader.hangs.hang_report import WatchedHang
from simloader.hangs.watchdog import Watchdog
from simloader.masking import mask, mask_command
from simloader.probe.machine import describe_host
from simloader.probe.machine_watch import MachineWatch
from simloader.trace import rows
from simloader.trace.recording_reader import check_manifest, is_recording, launch_folders
from simloader.trace.row_files import RowFile
from simloader.trace.rows import ExitRow, LaunchRow, MachineRow, ReportRow

_HEARTBEAT_S = 10.0
_SILENCE_S = 120.0  # a launch on another machine that gives no sign for so long was killed
_DEFAULT_LIMIT_BYTES = 2**30  # far more than any of the probe's passes takes


def _job() -> str:
    """What the nodes of one job step have in common."""
    if "SLURM_JOB_ID" not in os.environ:
        return ""
    return ".".join(os.environ.get(f"SLURM_{name}", "") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))


def _is_fellow(folder: Path) -> bool:
    """Whether a launch is another part of the run that is starting: still going, or of the same job step."""
    lines = RowFile(folder / rows.LAUNCH_FILE)
    if lines.missing:
        return False
    launch = lines.take_last(LaunchRow)
    is_recent = time.time() - (folder / rows.LAUNCH_FILE).stat().st_mtime < _SILENCE_S
    if launch is None:
        return is_recent
    if launch.host == socket.gethostname():
        return not lines.take(ExitRow) and is_recent and psutil.pid_exists(launch.pid)
    return (is_recent and not lines.take(ExitRow)) or (bool(launch.job) and launch.job == _job())


def _make_room(path: Path, force: bool, append: bool | None) -> list[Path]:
    """The earlier launches that this one replaces. `append` is None for a command that has no such flag."""
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} is a file, and a recording is a folder. Choose another name.")
    path.mkdir(exist_ok=True)
    if any(not entry.name.startswith(".") for entry in path.iterdir()):
        if not is_recording(path):
            raise InputError(f"{path} holds other files than a recording's, and is never overwritten. Choose another.")
        if not force:
            check_manifest(path)
    earlier = [] if append else [folder for folder in launch_folders(path) if not _is_fellow(folder)]
    if earlier and not force:
        remedy = "" if append is None else "add to it with --append, "
        raise InputError(f"{path} exists. Choose another name, {remedy}or overwrite it with --force.")
    # Renamed into place, so that a node that starts at the same moment never sees half of it.
    draft = path / f".{uuid.uuid4().hex}"
    draft.write_text(json.dumps({"format": rows.FORMAT, "version": rows.VERSION}) + "\n")
    draft.replace(path / rows.MANIFEST)
    return earlier


class Launch:
    """One command or `with` block. Those of several nodes share a recording, each in a folder of its own."""

    def __init__(
        self,
        path: Path,
        command: Sequence[str],
        force: bool,
        append: bool | None = None,
        live_folder: Path | None = None,
    ) -> None:
        """The live folder is for the watchdog. Without one, the launch makes and removes its own."""
        name, shared = socket.gethostname(), describe_host(is_bound=False)
        self.path, self._is_new = path, not os.path.lexists(path)
        self.folder = path.absolute() / f"{name}-{uuid.uuid4().hex[:8]}"
        self.host = describe_host()
        try:
            self._replaced = _make_room(path, force, append)
            self.folder.mkdir()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
        self.live_folder, self._owns_live_folder = str(live_folder or ""), live_folder is None
        if self._owns_live_folder:
            with suppress(OSError):
                self.live_folder = tempfile.mkdtemp(prefix="simloader-")
        self._journal = Journal(self.folder / rows.LAUNCH_FILE, math.inf, self.live_folder)
        self.add(
            LaunchRow(
                command=shlex.join(mask_command(command)),
                host=name,
                pid=os.getpid(),
                job=_job(),
                core_ids=tuple(own_cores()),
                node_cores=shared.cores,
                node_memory_bytes=shared.memory_bytes,
                has_proc=HAS_PROC,
                **self.host._asdict(),
            )
        )
        self._is_over = threading.Event()
        self._watcher: threading.Thread | None = None
        self._watchdog: Watchdog | None = None
        self._machine = MachineWatch(self.live_folder)

    def note_machine(self) -> MachineRow:
        self.add(row := self._machine.look())
        return row

    def add(self, row: tuple[Any, ...]) -> None:
        self._journal.add(row)

    def config(self, limit_bytes: int = _DEFAULT_LIMIT_BYTES, stop_after: int | None = None) -> RecorderConfig:
        return RecorderConfig(str(self.folder), self.live_folder, limit_bytes, stop_after)

    @property
    def fault(self) -> str:
        """The recorder's own, if it has met one."""
        return read_text(f"{self.live_folder}/fault") if self.live_folder else ""

    def replace_earlier(self) -> None:
        for folder in self._replaced:
            shutil.rmtree(folder, ignore_errors=True)

    def begin(self, hang_after_s: float, tell: Callable[[str], None]) -> None:
        """The program has started: only now does an earlier recording give way."""
        self.replace_earlier()

        def note(hang: WatchedHang) -> None:
            report = ReportRow(hang.code, mask(hang.sentence), hang.pid, hang.loader, hang.since_s)
            self._journal.add(report)
            if not self._is_over.is_set():
                tell(f"{report.message}\n[{report.code}] The program goes on.")

        self.note_machine()
        self._watchdog = Watchdog(Path(self.live_folder), hang_after_s, note)
        self._watcher = threading.Thread(target=self._watch, args=(self._watchdog,), name="simloader", daemon=True)
        self._watcher.start()

    def _watch(self, watchdog: Watchdog) -> None:
        beat_s = time.monotonic()
        while not self._is_over.wait(watchdog.tick_s):
            with suppress(Exception):  # Whatever this look met, the next may do better.
                if time.monotonic() - beat_s > _HEARTBEAT_S:
                    beat_s = time.monotonic()
                    os.utime(self.folder / rows.LAUNCH_FILE)
                if self.live_folder:
                    watchdog.look()
                if time.monotonic() > self._machine.due_s:
                    self.note_machine()

    def end(self, status: int) -> str:
        """Returns the recorder's own fault, if it met one."""
        self._is_over.set()
        if self._watcher is not None:
            self._watcher.join(5)
            self.note_machine()
        if self._watchdog is not None and status != 0:
            self._watchdog.look_back()
        fault, file_bytes = self.fault, {}
        for path in self.folder.glob("*/*.jsonl"):
            with suppress(OSError):  # A process that outlives the program may still rotate its files.
                file_bytes[path.relative_to(self.folder).as_posix()] = path.stat().st_size
        self.saw_torch = Path(self.live_folder, "saw-torch").exists()
        self.add(ExitRow(status, file_bytes, fault, self.saw_torch))
        self._journal.close()
        if self._owns_live_folder and self.live_folder:
            shutil.rmtree(self.live_folder, ignore_errors=True)
        return fault

    def abandon_unless_ended(self) -> None:
        """Nothing worth keeping was recorded, so leave the place as it was."""
        if self._is_over.is_set():
            return
        self.end(0)
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._is_new and not launch_folders(self.path):
            shutil.rmtree(self.path, ignore_errors=True)
