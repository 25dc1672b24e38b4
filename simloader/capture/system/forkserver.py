"""Makes the probe's fork server behave as that of the user's own script. It is the default from Python 3.14 on."""

from __future__ import annotations

import inspect
import multiprocessing
import sys
import time
from contextlib import suppress

_is_started = False


def preloads_scripts() -> bool:
    """Only recent Pythons import a script once in the server. Older ones import it in every worker."""
    from multiprocessing import forkserver

    with suppress(OSError):
        return "init_main_from_path" in inspect.getsource(forkserver.ForkServer)
    return sys.version_info >= (3, 14)


def forget_inherited_server() -> None:
    """A forked process cannot use its parent's server: asking whether that still runs raises."""
    if forkserver := sys.modules.get("multiprocessing.forkserver"):
        preloads = forkserver._forkserver._preload_modules
        forkserver.ForkServer.__init__(forkserver._forkserver)
        forkserver.set_forkserver_preload(preloads)


def start_server() -> float:
    """Seconds that it took, or 0. A program pays them once, so they must not count as a worker's start."""
    global _is_started
    if _is_started or not preloads_scripts():
        return 0.0
    _is_started, began_s = True, time.monotonic()
    first = multiprocessing.get_context("forkserver").Process()
    first.start()
    first.join()
    return time.monotonic() - began_s
