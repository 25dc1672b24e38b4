"""Says what the probe's processes were doing when no batch came."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from simloader.errors import HangError
from simloader.scenario.units import format_seconds

_LIBRARIES = tuple({sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib", str(Path(__file__).parents[1])})
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_WATCH_S = 0.5


def is_users_file(path: str) -> bool:
    return not path.startswith((*_LIBRARIES, "<frozen")) and "site-packages" not in path


def allow_stack_dumps(folder: Path, name: str) -> None:
    """Make this process write its stacks on a signal, even while a thread holds the GIL."""
    import faulthandler

    if hasattr(signal, "SIGUSR2"):
        descriptor = os.open(folder / f"{os.getpid()}.{name}.stack", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        faulthandler.register(signal.SIGUSR2, descriptor, all_threads=True)


def explain_hang(leader: int, folder: Path, hang_after_s: float) -> HangError:
    family = {process.pid: process for process in (psutil.Process(leader), *psutil.Process(leader).children(True))}
    dumps = {path: family[pid] for path in folder.glob("*.stack") if (pid := int(path.name.split(".")[0])) in family}
    before_s = {}
    for path, process in dumps.items():
        with suppress(psutil.Error):
            before_s[path] = sum(process.cpu_times()[:2])
            process.send_signal(signal.SIGUSR2)
    time.sleep(_WATCH_S)
    lines = []
    for path in sorted(before_s, key=lambda path: (len(path.name), path.name.split(".")[1])):
        with suppress(psutil.Error):
            is_busy = sum(dumps[path].cpu_times()[:2]) - before_s[path] > 0.1 * _WATCH_S
            frames = [frame for frame in _FRAME.findall(path.read_text(errors="replace")) if is_users_file(frame[0])]
            place = "".join(f" at {file}:{line} in {function}" for file, line, function in frames[:1])
            lines.append(f"  {path.name.split('.')[1]}: {'computing' if is_busy else 'blocked'}{place}")
    return HangError(
        f"No batch came for {format_seconds(hang_after_s)}.\n" + "\n".join(lines) + "\n"
        "If single batches really take this long, raise --hang-after.",
        "hang",
    )
