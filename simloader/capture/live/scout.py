"""Finds out what a sampler is going to yield, without touching it: a forked copy runs ahead.

The program's own sampler goes on at a plain run's pace, so its draws and its saved position are a plain run's. What
the copy told is only a guess, and is checked against it.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import random
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from simloader.capture.live.worker_setup import forking, leave_programs_duties

_PATIENCE_S = 60.0


def _run_ahead(tasks: Iterator[Any], line: Any, python_state: Any) -> None:
    try:
        leave_programs_duties()
        # Whatever the sampler reads, writes or sends through a descriptor belongs to the real one.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in {int(each.name) for each in Path("/dev/fd").iterdir()} - {nothing, line.fileno()}:
            os.dup2(nothing, descriptor)
        torch.set_num_threads(1)
        random.setstate(python_state)  # A fork seeds it anew.
        for task in tasks:
            line.send_bytes(pickle.dumps(task))
        line.send_bytes(b"")
    finally:
        os._exit(0)


def end_process(process: Any, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(Exception):
            process.kill()
            process.join()
            process.close()


class Scout:
    """It ends early if the copy fails, which the check against the real sampler then shows."""

    def __init__(self, tasks: Iterator[Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._line, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_run_ahead, args=(tasks, theirs, random.getstate()), daemon=True)
        with forking():
            process.start()
        theirs.close()
        self.close = weakref.finalize(self, end_process, process, os.getpid())

    def __iter__(self) -> Scout:
        return self

    def __next__(self) -> Any:
        with suppress(EOFError):
            if self.close.alive and self._line.poll(_PATIENCE_S) and (message := self._line.recv_bytes()):
                return pickle.loads(message)
        self.close()
        raise StopIteration
