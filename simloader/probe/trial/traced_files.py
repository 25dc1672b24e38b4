"""Turns the system calls of a shell and its tools into the changes that a trial must be able to undo."""

import os
from collections.abc import Callable

from simloader.capture.trial.ledger import SETUP, TRAINING
from simloader.capture.trial.safekeeping import WRITING, CannotProtectError, Safekeeper, Writer
from simloader.probe.tracee import Tracee
from simloader.probe.trial.launchers import why_refused

_RENAME_EXCHANGE = 2
# Each call's change, and the places of its path and of the folder that the path is relative to
_CHANGES: dict[str, tuple[str, int, int | None]] = {
    **dict.fromkeys(("unlink", "rmdir"), ("removing", 0, None)),
    "unlinkat": ("removing", 1, 0),
    "mkdir": ("making", 0, None),
    "mkdirat": ("making", 1, 0),
    **dict.fromkeys(("link", "symlink"), ("making", 1, None)),
    "linkat": ("making", 3, 2),
    "symlinkat": ("making", 2, 1),
    "chmod": ("retouching", 0, None),
    **dict.fromkeys(("fchmodat", "utimensat"), ("retouching", 1, 0)),
}


def _opened(tracee: Tracee, call: str) -> tuple[str, int]:
    if call.startswith("openat"):
        return tracee.path(1, 0), tracee.word_at(tracee.argument(2)) if call == "openat2" else tracee.argument(2)
    flags = {"creat": os.O_WRONLY | os.O_CREAT | os.O_TRUNC, "truncate": os.O_RDWR}.get(call)
    return tracee.path(0), tracee.argument(1) if flags is None else flags


class TracedFiles:
    """The tracer's observer. `refuse` ends the trial, and the process that it is about never goes on."""

    def __init__(self, keeper: Safekeeper, refuse: Callable[[str], None]) -> None:
        self._keeper, self._refuse = keeper, refuse

    def calling(self, tracee: Tracee, call: str, pid: int) -> None:
        keeper = self._keeper
        keeper.ledger.catch_up()
        writer = Writer(tracee.thread, pid, TRAINING if keeper.ledger.is_training else SETUP)
        try:
            if call in _CHANGES:
                change, *places = _CHANGES[call]
                getattr(keeper, change)(tracee.path(*places), writer)  # type: ignore[arg-type]
            elif call.startswith("rename"):
                paths = [tracee.path(0), tracee.path(1)] if call == "rename" else [tracee.path(1, 0), tracee.path(3, 2)]
                keeper.renaming(paths[0], paths[1], writer)
                if call == "renameat2" and tracee.argument(4) & _RENAME_EXCHANGE:
                    keeper.renaming(paths[1], paths[0], writer)
            elif call != "execve":
                path, flags = _opened(tracee, call)
                keeper.opening(path, flags, writer) if flags & WRITING else keeper.reading(path)
        except CannotProtectError as error:
            self._refuse(str(error))

    def launched(self, words: list[str]) -> None:
        if reason := why_refused(words):
            self._refuse(reason)

    def paused(self, thread: int, pid: int) -> None:
        self._keeper.settle(thread, pid)
