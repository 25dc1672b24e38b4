"""Takes down the facts of a failure where it happens, while they can still be checked."""

from __future__ import annotations

import multiprocessing.queues
import os
import re
import signal
import site
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simloader.capture.system.vitals import read_text, shm_bytes
from simloader.masking import mask
from simloader.trace.rows import FailureRow

LIBRARIES = (*{sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib"}, str(Path(__file__).parents[2]) + os.sep)
# An installed command, such as `yolo`, is a stub that calls its library.
LIBRARIES += tuple(f"{prefix}{os.sep}bin{os.sep}" for prefix in (sys.prefix, site.getuserbase()))
_FETCH_FILE = str(Path("_utils", "fetch.py"))
_LOADER_FILE = "dataloader.py"
_MOST_FRAMES = 8
_MOST_INDICES = 8


def is_users_file(path: str, libraries: tuple[str, ...] = LIBRARIES) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and not path.startswith((*libraries, "<frozen"))


def _oom_kills() -> int | None:
    found = re.search(r"^oom_kill (\d+)", read_text("/proc/vmstat"), re.MULTILINE)
    return int(found[1]) if found else None


_OOM_KILLS_AT_START = _oom_kills()


def open_files_limit() -> int | None:
    if os.name != "posix":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if 0 < limit < 2**53 else None


def _with_circumstances(kind: str, worker: int, cause: str, lines: str = "", sample: str = "") -> FailureRow:
    limit, kills = open_files_limit(), _oom_kills()
    new_kills = None if kills is None or _OOM_KILLS_AT_START is None else kills - _OOM_KILLS_AT_START
    return FailureRow(
        kind,
        worker,
        mask(cause[:8000])[:2000],
        mask(lines[-4000:]),
        mask(sample[:2000])[:200],
        *shm_bytes(),
        limit,
        new_kills,
    )


def death_of(worker: int, exit_code: int, kind: str = "died") -> FailureRow:
    return _with_circumstances(kind, worker, str(exit_code))


def death_notice(error: BaseException) -> tuple[int, int] | None:
    """The pid and exit code, if this is torch's news of a worker's death. That can interrupt any line of the loop."""
    found = isinstance(error, RuntimeError) and re.match(r"DataLoader worker \(pid\S* (\d+)", str(error))
    if not found:
        return None
    text = f"{error} {error.__cause__}"
    codes = [-number for number in signal.Signals if f"signal: {signal.strsignal(number)}." in text]
    codes += [int(code) for code in re.findall(r"exit code (\d+)", text)]
    return int(found[1]), codes[0] if codes else 0


def _frame_lines(frame: traceback.FrameSummary) -> str:
    place = f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n'
    return f"{place}    {frame.line}\n" if frame.line else place


def failure_of(error: BaseException, worker: int, kind: str = "raised") -> FailureRow:
    if notice := death_notice(error):
        return death_of(-1, notice[1])
    frames = traceback.extract_tb(error.__traceback__)
    fetching = [number for number, frame in enumerate(frames) if frame.filename.endswith(_FETCH_FILE)]
    own = [frame for frame in frames[fetching[0] if fetching else 0 :] if is_users_file(frame.filename)]
    lines = "".join(map(_frame_lines, frames[-_MOST_FRAMES:] if kind == "own" else own[-_MOST_FRAMES:] or frames[-1:]))
    cause = "".join(traceback.format_exception_only(type(error), error)).strip()
    sample = sample_among([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
    return _with_circumstances(kind, worker, cause, lines.rstrip(), sample)


def probe_failure_of(error: BaseException) -> FailureRow:
    """Of what the probe caught while it ran a pipeline."""
    if isinstance(error, SystemExit):
        return _with_circumstances("exited", -1, repr(error.code))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in frames]
    is_launching = any(module.startswith("multiprocessing.popen_") for module, _ in places)
    if is_launching and ("multiprocessing.reduction", "dump") in places and not isinstance(error, OSError):
        return _with_circumstances("unpicklable", -1, str(error))
    files = [frame.f_code.co_filename for frame in frames]
    # An error that the loader raised may have come from a worker, whose frames are not in the traceback.
    is_theirs = any(is_users_file(file) or file.endswith((_FETCH_FILE, _LOADER_FILE)) for file in files)
    return failure_of(error, -1, "raised" if is_theirs else "own")


def sample_among(frames: list[Any]) -> str:
    """The index that torch was asking the dataset for or, failing that, the indices of the batch."""
    start = next((number for number, frame in enumerate(frames) if frame.f_code.co_filename.endswith(_FETCH_FILE)), -1)
    if start < 0 or hasattr(frames[start].f_locals.get("self"), "dataset_iter"):
        return ""
    task = frames[start].f_locals.get("possibly_batched_index")
    if not getattr(frames[start].f_locals.get("self"), "auto_collation", True) or not isinstance(task, list):
        return f"sample {task!r}"
    for frame in frames[start : start + 3]:
        code = frame.f_code
        is_getter = code.co_name == "__getitem__" and code.co_argcount > 1
        name = "idx" if code.co_filename.endswith(_FETCH_FILE) else code.co_varnames[1] if is_getter else ""
        # The dataset may have given its argument another value.
        if name in frame.f_locals and any(frame.f_locals[name] is index for index in task):
            return f"sample {frame.f_locals[name]!r}"
    listed = ", ".join(map(repr, task[:_MOST_INDICES]))
    return f"the batch of samples {listed}, ..." if len(task) > _MOST_INDICES else f"the batch of samples {listed}"


def watch_feeder(worker: int, note: Callable[[FailureRow], None]) -> None:
    """A batch that a worker cannot send is printed about and dropped, and the loop waits for it for good."""
    queue: Any = multiprocessing.queues.Queue
    original = queue._on_queue_feeder_error

    def note_and_print(error: BaseException, message: Any) -> None:
        with suppress(Exception):
            note(failure_of(error, worker, "unsent"))
        original(error, message)

    queue._on_queue_feeder_error = staticmethod(note_and_print)
