"""Runs the probe's passes in a thread of the caller's own process, for objects that need its accelerator.

CUDA does not survive a fork, and a live model cannot be sent to a new process.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client

import psutil
import torch

from simloader.capture.passes.probe_server import ProbeServer
from simloader.capture.recorder import Recorder
from simloader.capture.requests import Hello
from simloader.capture.system.vitals import own_cores
from simloader.probe.cleanup import end_processes
from simloader.probe.jobs import Source, StepSource
from simloader.probe.pipeline_source import open_pipeline
from simloader.probe.step_source import step_maker
from simloader.probe.supervisor import Supervisor

_LEAVING_S = 5.0  # for a pass to reach its next batch, where it can end by itself


class _Serving(threading.Thread):
    def __init__(self, server: ProbeServer) -> None:
        super().__init__(name="simloader", daemon=True)
        self._server = server
        self._device = torch.cuda.current_device() if torch.cuda.is_initialized() else 0

    def run(self) -> None:
        if self._device:  # Each thread has a current device of its own.
            torch.cuda.set_device(self._device)
        self._server.serve()

    def status(self) -> int | None:
        return None if self.is_alive() else 1


def _workers_of(supervisor: Supervisor) -> list[psutil.Process]:
    """Only those that left their card with this supervisor: the caller may have children of its own."""
    pids = supervisor.worker_pids()
    return [child for child in psutil.Process().children(recursive=True) if child.pid in pids]


@contextmanager
def in_own_process(supervisor: Supervisor, source: Source, step: StepSource, listing_s: float) -> Iterator[None]:
    recorder = Recorder(supervisor.launch.config(), own_cores(), passes_only=True)
    connection = Client(supervisor.address)
    connection.send(Hello(os.getpid()))
    server = ProbeServer(connection, lambda: (open_pipeline(source, listing_s), step_maker(step)))
    serving = _Serving(server)
    recorder.install()
    try:
        serving.start()
        recorder.loop_thread = serving.ident
        supervisor.watch(serving)
        yield
    finally:
        server.is_cancelled = True
        supervisor.dismiss()
        serving.join(_LEAVING_S)
        if serving.is_alive():
            with suppress(psutil.Error):
                end_processes(_workers_of(supervisor))
        recorder.uninstall()
