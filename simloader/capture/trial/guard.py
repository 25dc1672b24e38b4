"""Sees what a Python process of a trial is about to do to files, through the interpreter's audit events."""

from __future__ import annotations

import _socket
import _thread
import atexit
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from simloader.capture.config import FAMILY_VARIABLE, RecorderConfig
from simloader.capture.journal import absorb
from simloader.capture.patches import stand_in
from simloader.capture.trial import ledger as names
from simloader.capture.trial.caching_code import Look
from simloader.capture.trial.ledger import FETCH, MODEL_BUILT, SETUP, TRAINING, Ledger
from simloader.capture.trial.safekeeping import WRITING, CannotProtectError, Safekeeper, Writer

if sys.platform != "win32":  # There are no trials there, but the commands import this.
    import fcntl

_CODE = (".py", ".pyc", ".so")
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")  # once there is a model, these are checkpoints
_FETCH_FILES = (os.path.join("_utils", "fetch.py"), os.path.join("_utils", "worker.py"))
_MOST_REMEMBERED = 4096
_SETTLE_EVERY_S = 0.5  # for files that were open at the last look
_LONGEST_WAIT_S = 60.0
_CHANGING_REQUESTS = (b"PUT ", b"DELETE ", b"PATCH ")
_F_GETPATH = 50

active: Guard | None = None


def die() -> NoReturn:
    """No `finally`, exit handler or signal handler of the program may run."""
    os.kill(os.getpid(), signal.SIGKILL)
    raise SystemExit


def refuse(reason: str, live_folder: str) -> NoReturn:
    """Ends the trial. This process only waits for that: a launcher that saw it die would go on to its next line."""
    with suppress(OSError):
        draft = Path(live_folder, f"{names.REFUSAL_FILE}-{os.getpid()}")
        draft.write_text(reason, errors="replace")
        draft.replace(Path(live_folder, names.REFUSAL_FILE))
        time.sleep(_LONGEST_WAIT_S)
    die()


def _absolute(path: Any, folder: int | None = None) -> str:
    """`path` may be a descriptor, or relative to the one that `folder` is."""
    if isinstance(path, int):
        if sys.platform == "linux":
            return os.readlink(f"/proc/self/fd/{path}")
        return os.fsdecode(fcntl.fcntl(path, _F_GETPATH, bytes(1024)).rstrip(b"\0"))
    name = os.fsdecode(path)
    return (
        name if os.path.isabs(name) else os.path.join(os.getcwd() if folder in (None, -1) else _absolute(folder), name)
    )


class Guard:
    def __init__(self, config: RecorderConfig) -> None:
        self._config = config
        self._ledger = Ledger(config.trial_folder, config.live_folder)
        self.keeper = Safekeeper(self._ledger, [config.trial_folder, config.live_folder, config.folder])
        self.has_model = self.keeps_nothing = False
        self._owner = int(os.environ.setdefault(FAMILY_VARIABLE, str(os.getpid())))
        self._busy: set[int] = set()  # threads within the guard, whose own work raises events too
        self._sought: dict[str, Look | None] = {}  # paths that the program looked for; in training, not from where
        self._caching: Look | None = None  # the latest look that led to its file
        self._written: list[str] = []
        self._settle_due_s = 0.0
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._opening,
            "os.remove": self._removing,
            "os.rmdir": self._removing,
            "os.rename": self._renaming,
            "os.mkdir": lambda path, _, folder: self.making(path, folder),
            "os.symlink": lambda _, path, folder: self.making(path, folder),
            "os.link": lambda _, path, __, folder: self.making(path, folder),
            "os.truncate": lambda path, _: self.writing(path, os.O_RDWR),
            "os.chmod": self._retouching,
            "os.utime": self._retouching,
            "sqlite3.connect": self._connecting,
            "http.client.send": self._sending,
            **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), self._launching),
        }

    @property
    def is_over(self) -> bool:
        """A service that the launch script started outlives the trial, and is then left in peace."""
        return not os.path.exists(os.path.join(self._config.live_folder, names.LOCK_FILE))

    @property
    def is_at_work(self) -> bool:
        return _thread.get_ident() in self._busy

    def install(self) -> None:
        handlers, run = self._handlers, self.run

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                run(handlers[event], *arguments)

        # Before the hook: this process is still traced, and must not hold the ledger's lock against the tracer.
        self._mark_process("")
        with suppress(OSError):
            if os.path.isfile(log := _absolute(2)):
                link = os.path.join(self._config.live_folder, names.ERRORS_LINK)
                os.symlink(log, draft := f"{link}-{os.getpid()}")
                os.replace(draft, link)
        sys.addaudithook(audit)
        os.register_at_fork(after_in_child=self._ledger.forget_lock)
        os.register_at_fork(after_in_child=self.keeper.unfinished.clear)
        atexit.register(self.settle, is_urgent=True)
        for owner, name in ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file")):
            stand_in(owner, name, self._noting_misses(getattr(owner, name)))

    def meet_torch(self) -> None:
        """From now on this process is part of the training, and so is all that it starts."""
        if self.is_over:
            # It was still starting when the trial ended. Only a service's process has a socket by now.
            if not any(name.is_socket() for name in Path("/dev/fd").iterdir()):
                die()
            return
        self._owner = os.getpid()
        os.environ[FAMILY_VARIABLE] = str(self._owner)
        self._mark_process("torch")

    def _mark_process(self, text: str) -> None:
        Path(self._config.live_folder, names.GUARDED_FOLDER, str(os.getpid())).write_text(text)

    def run(self, action: Callable[..., None], *arguments: Any) -> None:
        """Never raises. A change that cannot be made safe is not made."""
        thread = _thread.get_ident()
        if thread in self._busy or not self._handlers:
            return
        self._busy.add(thread)
        try:
            action(*arguments)
        except CannotProtectError as error:
            if not self.is_over:
                refuse(str(error), self._config.live_folder)
            self._handlers.clear()
        except (OSError, ValueError, TypeError):
            pass  # No file has such a name, as the program is about to learn.
        except Exception as fault:
            absorb(fault, self._config.live_folder)
        finally:
            self._busy.discard(thread)

    def _noting_misses(self, original: Callable[..., bool]) -> Callable[..., bool]:
        def exists(*arguments: Any, **keywords: Any) -> bool:
            if not (answer := original(*arguments, **keywords)) and arguments:
                self.run(self._seeking, arguments[0])
            return answer

        return exists

    def _seeking(self, path: Any) -> None:
        if len(self._sought) >= _MOST_REMEMBERED:
            self._sought.pop(next(iter(self._sought)), None)
        if (name := os.path.abspath(os.fsdecode(path))) not in self._sought:
            self._sought[name] = None if self._ledger.is_training else Look.here(len(self._written))

    def _writer(self) -> Writer:
        self._ledger.catch_up()
        phase = TRAINING if self._ledger.is_training else MODEL_BUILT if self.has_model else SETUP
        data = sys.modules.get("torch.utils.data")
        if hasattr(data, "get_worker_info") and (data.get_worker_info() or _is_fetching()):  # type: ignore[union-attr]
            phase = FETCH
        elif phase == MODEL_BUILT and _is_building(getattr(data, "Dataset", ())):
            phase = SETUP
        return Writer(_thread.get_native_id(), self._owner, TRAINING if self.keeps_nothing else phase)

    def _changing(self, change: Callable[..., None], *arguments: Any) -> Writer:
        writer = self._writer()
        if writer.phase != FETCH:  # There only a fetch that returns shows that its files are whole.
            self._settle()
        change(*arguments, writer)
        return writer

    def _note_written(self, path: str, writer: Writer) -> None:
        """A file that was sought and then made is a cache, and so is all that is made with it."""
        is_sought, real = os.path.abspath(path) in self._sought, os.path.realpath(path)
        look = self._sought.pop(os.path.abspath(path), None)
        if writer.phase == FETCH and is_sought:
            self.keeper.wanted([real])
        elif writer.phase == SETUP or (writer.phase == MODEL_BUILT and not path.endswith(_WEIGHTS)):
            self._written.append(real)
            if look is not None and not look.forbids_file:
                self._caching = look
                self.keeper.wanted(self._written[look.written :])
            elif self._caching is not None and self._caching.is_under_way:
                self.keeper.wanted([real])

    def writing(self, path: Any, flags: int, may_only_read: bool = False) -> None:
        name = _absolute(path)
        self._note_written(name, self._changing(lambda writer: self.keeper.opening(name, flags, writer, may_only_read)))

    def _opening(self, path: Any, _: Any, flags: int) -> None:
        if isinstance(path, int):
            return
        if flags & WRITING:
            self.writing(path, flags)
        else:
            self.reading(path)

    def reading(self, path: Any) -> None:
        if not self._ledger.is_training:
            self._ledger.catch_up()
            self._settle()
        if not (name := os.fsdecode(path)).endswith(_CODE):
            if self._ledger.is_training or not os.path.lexists(name):
                self._seeking(name)
            self.keeper.reading(name)

    def making(self, path: Any, folder: int | None = None) -> None:
        self._changing(self.keeper.making, _absolute(path, folder))

    def _removing(self, path: Any, folder: int | None) -> None:
        self._changing(self.keeper.removing, _absolute(path, folder))

    def _retouching(self, path: Any, *rest: Any) -> None:
        self._changing(self.keeper.retouching, _absolute(path, rest[-1]))

    def _renaming(self, source: Any, target: Any, source_folder: int | None, target_folder: int | None) -> None:
        name = _absolute(target, target_folder)
        self._note_written(name, self._changing(self.keeper.renaming, _absolute(source, source_folder), name))

    def _connecting(self, database: Any) -> None:
        name, _, options = os.fsdecode(database).removeprefix("file:").partition("?")
        if name not in ("", ":memory:") and not any(word in options for word in ("mode=ro", "immutable", "memory")):
            for ending in ("", "-journal", "-wal", "-shm"):
                self.writing(name + ending, os.O_RDWR | os.O_CREAT, may_only_read=True)

    def _sending(self, connection: Any, content: Any) -> None:
        """What is on a server cannot be set aside. A POST may well be a query, so that is only told of."""
        start = content[:256] if isinstance(content, bytes) else b""
        if b" HTTP/1." not in content[:8192] or self.is_over:
            return
        if start.startswith(_CHANGING_REQUESTS) and b"/api/token " not in start:  # That one only asks for credentials.
            refuse(
                f"The program was stopped before it changed something on {connection.host}, which simloader could "
                "not undo. For the trial, have it save to a local folder.",
                self._config.live_folder,
            )
        if start.startswith(b"POST ") and connection.host not in self._ledger.hosts:
            with self._ledger.locked():
                self._ledger.add(hosts=[connection.host])

    def _launching(self, *_: Any) -> None:
        """The tracer follows this thread into the new process. In a fetch that would slow what is being measured."""
        if self._writer().phase == FETCH:
            return
        self._settle_due_s = 0.0
        self._settle()
        line = _socket.socket(_socket.AF_UNIX)
        try:
            line.connect(os.path.join(self._config.live_folder, names.TRACER_SOCKET))
            line.send(str(_thread.get_native_id()).encode())
            line.recv(1)
        finally:
            line.close()

    def _settle(self) -> None:
        # An error may have closed a file that was not finished.
        is_due = (self.keeper.has_news or time.monotonic() >= self._settle_due_s) and not hasattr(sys, "last_value")
        if is_due:
            self._settle_due_s = time.monotonic() + _SETTLE_EVERY_S
            for thread in list(self.keeper.unfinished):  # One that saves in the background never comes here itself.
                self.keeper.settle(thread, os.getpid())
            self.keeper.has_news = False

    def settle(self, is_urgent: bool = False) -> None:
        """The calling thread is between two pieces of work, so the files that it has closed are whole."""
        if self.keeper.unfinished:
            self._settle_due_s *= not is_urgent
            self.run(self._settle)

    def begin_training(self) -> None:
        def note() -> None:
            with self._ledger.locked():
                self._ledger.add(is_training=True)

        if not self._ledger.is_training:
            self.settle(is_urgent=True)
            self.run(note)


def _is_fetching() -> bool:
    frame: Any = sys._getframe(1)
    while frame is not None and not frame.f_code.co_filename.endswith(_FETCH_FILES):
        frame = frame.f_back
    return frame is not None


def _is_building(kind: Any) -> bool:
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == "__init__" and issubclass(type(frame.f_locals.get("self")), kind):
            return True
        frame = frame.f_back
    return False
