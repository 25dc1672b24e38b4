"""The process that holds a named or a given pipeline for the probe."""

import multiprocessing
import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import psutil

from simloader.capture.requests import Hello
from simloader.capture.system.forkserver import forget_inherited_server, preloads_scripts
from simloader.capture.system.vitals import own_cores
from simloader.probe.jobs import Job


def _await_end() -> None:
    """The guardian ends this process together with its workers."""
    while True:
        # Torch's signal handler raises here when it sees the workers being killed.
        with suppress(RuntimeError):
            time.sleep(60)


def _prepare(scratch: str) -> None:
    # Standard output belongs to the supervisor's answer, so the user's prints go to standard error.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    # Workers put their sockets here, and a killed worker cannot remove its own.
    multiprocessing.current_process()._config["tempdir"] = scratch  # type: ignore[attr-defined]


def _serve(job: Job) -> None:
    cores = own_cores()  # Loading OpenMP may bind this process to one.
    was_imported, began_cpu_s = "torch" in sys.modules, time.thread_time()
    from simloader.capture.passes.probe_server import ProbeServer
    from simloader.capture.recorder import Recorder
    from simloader.probe.pipeline_source import import_source, open_pipeline
    from simloader.probe.step_source import step_maker

    import_cpu_s, memory = time.thread_time() - began_cpu_s, psutil.Process().memory_info()

    def open_job() -> Any:
        source, step = pickle.loads(job.pipeline) if isinstance(job.pipeline, bytes) else job.pipeline
        source_cpu_s = import_source(source)
        if not was_imported:
            private_bytes = memory.rss - getattr(memory, "shared", 0)
            server.facts.update(import_cpu_s=import_cpu_s + source_cpu_s, import_memory_bytes=private_bytes)
        pipeline = open_pipeline(source, job.listing_s)
        Recorder(job.config, cores, passes_only=True).install()
        # Torch's optimizers make this folder, even though nothing is compiled.
        if step.model is not None:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(job.config.live_folder, "inductor")))
        return pipeline, step_maker(step)

    connection = Client(job.address)
    connection.send(Hello(os.getpid()))
    server = ProbeServer(connection, open_job)
    server.serve()


def serve_forked(job: Job) -> None:
    _prepare(job.config.live_folder)
    multiprocessing.current_process()._config.pop("daemon", None)  # type: ignore[attr-defined]
    forget_inherited_server()
    # OpenMP's threads did not survive the fork, and the thread that owned them would wait for them for good.
    server = threading.Thread(target=_serve, args=(job,))
    server.start()
    server.join()
    _await_end()


def main() -> None:
    job = pickle.load(sys.stdin.buffer)
    if "forkserver" in multiprocessing.get_all_start_methods() and preloads_scripts():
        # The server preloads no main module that was run with -m, as this one is.
        multiprocessing.set_forkserver_preload(["simloader.probe.preloaded", "simloader.probe.pipeline_source"])
    _prepare(job.config.live_folder)
    _serve(job)
    _await_end()


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    # A spawned worker imports the user's script before it reads its dataset. Do as that would.
    from simloader.probe import preloaded  # noqa: F401
